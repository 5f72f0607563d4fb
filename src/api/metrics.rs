//! Prometheus metrics. They name no user, job or queue, since anyone who can reach the port can read them.

use std::time::Duration;

use axum::extract::{MatchedPath, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::Utc;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::App;
use super::problem::{Answer, Refusal};
use crate::model::job::JobState;
use crate::service::Census;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.001, 2.0, 15))) as fn() -> Histogram);
        Self { requests: Family::default(), durations }
    }
}

impl Metrics {
    pub fn count(&self, method: &Method, route: Option<&MatchedPath>, status: StatusCode, time: Duration) {
        // A client can make up methods and paths, and each would be a series of its own.
        let known =
            [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE].contains(method);
        let (method, route) =
            (if known { method.as_str() } else { "other" }, route.map_or("other", MatchedPath::as_str));
        let mut labels = vec![("method", method.to_owned()), ("route", route.to_owned())];
        self.durations.get_or_create(&labels).observe(time.as_secs_f64());
        labels.push(("status", status.as_str().to_owned()));
        self.requests.get_or_create(&labels).inc();
    }
}

pub async fn export(State(app): State<App>) -> Answer<Response> {
    let mut registry = Registry::with_prefix("regatta");
    registry.register("http_requests", "Requests answered", app.metrics.requests.clone());
    registry.register("http_request_duration_seconds", "Time until the response began", app.metrics.durations.clone());
    let ages =
        app.service.loop_ages().into_iter().map(|(name, age)| (vec![("loop", name.to_owned())], age.as_secs() as i64));
    gauge(&mut registry, "loop_age_seconds", "Time since this server last finished a pass", ages);
    let census = app.service.census().await;
    registry.register(
        "database_up",
        "Whether the database answered this scrape",
        ConstGauge::new(i64::from(census.is_ok())),
    );
    census.iter().for_each(|census| describe(&mut registry, census));
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| Refusal::internal(&error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}

fn gauge(registry: &mut Registry, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, i64)>) {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}

fn describe(registry: &mut Registry, census: &Census) {
    let count = |state| census.jobs.iter().find(|(counted, _)| counted == state).map_or(0, |(_, count)| *count);
    let live = JobState::ALL.iter().filter(|state| !state.is_final());
    gauge(
        registry,
        "jobs",
        "Jobs that have not ended",
        live.map(|state| (vec![("state", state.to_string())], count(state))),
    );
    registry.register(
        "webhook_calls_pending",
        "Calls that have not succeeded yet",
        ConstGauge::new(census.webhook_calls),
    );

    let clusters = || census.clusters.iter().map(|cluster| (vec![("cluster", cluster.settings.name.clone())], cluster));
    let health = clusters().map(|(labels, cluster)| (labels, cluster.healthy.into()));
    gauge(registry, "cluster_healthy", "Whether an executor is connected and reaches the cluster", health);
    gauge(
        registry,
        "cluster_runs",
        "Runs that have not ended",
        clusters().map(|(labels, cluster)| (labels, cluster.runs)),
    );
    let ages = clusters().flat_map(|(labels, cluster)| {
        cluster.synced_at.iter().map(move |(kind, time)| {
            ([labels.clone(), vec![("kind", kind.clone())]].concat(), (Utc::now() - time).num_seconds().max(0))
        })
    });
    gauge(registry, "cluster_sync_age_seconds", "Time since the executor was last sure to know every object", ages);
}
