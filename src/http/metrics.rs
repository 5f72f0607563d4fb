//! Prometheus metrics. They name no user, job or queue, since anyone who can reach the port can read them.

use std::time::Duration;

use axum::extract::{MatchedPath, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use chrono::Utc;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use regatta_model::job::JobState;

use super::ApiState;
use super::problem::{Answer, ApiError};
use crate::app::{Census, Vitals};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations = Family::new_with_constructor(
            (|| Histogram::new(exponential_buckets(0.001, 2.0, 15))) as fn() -> Histogram,
        );
        Self {
            requests: Family::default(),
            durations,
        }
    }
}

impl Metrics {
    pub fn count(
        &self,
        method: &Method,
        route: Option<&MatchedPath>,
        status: StatusCode,
        time: Duration,
    ) {
        // A client can make up methods and paths, and each would be a series of its own.
        let known = [
            Method::GET,
            Method::HEAD,
            Method::POST,
            Method::PUT,
            Method::PATCH,
            Method::DELETE,
        ]
        .contains(method);
        let (method, route) = (
            if known { method.as_str() } else { "other" },
            route.map_or("other", MatchedPath::as_str),
        );
        let mut labels = vec![("method", method.to_owned()), ("route", route.to_owned())];
        self.durations
            .get_or_create(&labels)
            .observe(time.as_secs_f64());
        labels.push(("status", status.as_str().to_owned()));
        self.requests.get_or_create(&labels).inc();
    }
}

pub async fn export(State(api): State<ApiState>) -> Answer<Response> {
    let mut registry = Registry::with_prefix("regatta");
    registry.register(
        "http_requests",
        "Requests answered",
        api.metrics.requests.clone(),
    );
    registry.register(
        "http_request_duration_seconds",
        "Time until the response began",
        api.metrics.durations.clone(),
    );
    describe_server(&mut registry, &api.app.health.vitals());
    let (census, writes) = tokio::join!(api.app.health.census(), api.app.health.check_database());
    let is_up = ConstGauge::new(i64::from(writes.is_ok()));
    registry.register(
        "database_up",
        "Whether the database answered this scrape and takes writes",
        is_up,
    );
    census
        .iter()
        .for_each(|census| describe(&mut registry, census));
    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| ApiError::internal(&error.to_string()))?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
        .into_response())
}

fn gauge(
    registry: &mut Registry,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (Labels, i64)>,
) {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}

fn describe_server(registry: &mut Registry, vitals: &Vitals) {
    let loops = || {
        vitals
            .loops
            .iter()
            .map(|(name, vitals)| (vec![("loop", (*name).to_owned())], vitals))
    };
    let ages = loops().map(|(labels, vitals)| (labels, vitals.age.as_secs() as i64));
    gauge(
        registry,
        "loop_age_seconds",
        "Time since this server last finished a pass",
        ages,
    );
    let failing = loops().map(|(labels, vitals)| (labels, vitals.is_failing.into()));
    gauge(
        registry,
        "loop_failing",
        "Whether this server's passes keep failing",
        failing,
    );
    let failures = Family::<Labels, Counter>::default();
    for (labels, vitals) in loops() {
        failures.get_or_create(&labels).inc_by(vitals.failures);
    }
    registry.register("loop_failures", "Passes that have failed", failures);
    let refused_writes = ConstCounter::new(vitals.refused_writes);
    registry.register(
        "database_write_failures",
        "Writes refused by a database that is read-only or full",
        refused_writes,
    );
    let reserved = ConstGauge::new(vitals.reserved_bytes as i64);
    registry.register(
        "request_memory_bytes",
        "Memory reserved by large requests and unread answers",
        reserved,
    );
}

fn describe(registry: &mut Registry, census: &Census) {
    let count = |state| {
        census
            .jobs
            .iter()
            .find(|(counted, _)| counted == state)
            .map_or(0, |(_, count)| *count)
    };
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

    let clusters = || {
        census
            .clusters
            .iter()
            .map(|cluster| (vec![("cluster", cluster.settings.name.clone())], cluster))
    };
    let health = clusters().map(|(labels, cluster)| (labels, cluster.healthy.into()));
    gauge(
        registry,
        "cluster_healthy",
        "Whether an executor reaches the cluster and its reports are stored",
        health,
    );
    gauge(
        registry,
        "cluster_runs",
        "Runs that have not ended",
        clusters().map(|(labels, cluster)| (labels, cluster.runs)),
    );
    let ages = clusters().flat_map(|(labels, cluster)| {
        cluster.synced_at.iter().map(move |(kind, time)| {
            (
                [labels.clone(), vec![("kind", kind.clone())]].concat(),
                (Utc::now() - time).num_seconds().max(0),
            )
        })
    });
    gauge(
        registry,
        "cluster_sync_age_seconds",
        "Time since the executor was last sure to know every object",
        ages,
    );
}
