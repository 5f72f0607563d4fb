//! Prometheus metrics. They name no user, job or queue, because anyone who can reach the port can
//! read them.
//!
//! Only the metrics of requests are kept here. The others are gathered anew for each scrape.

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
use regatta_model::cluster::Cluster;
use regatta_model::job::JobState;

use super::ApiState;
use super::problem::{ApiError, ApiResult};
use crate::app::{Census, Vitals};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const KNOWN_METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge>;

pub struct Metrics {
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let new_histogram: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.001, 2.0, 15));
        Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(new_histogram),
        }
    }
}

impl Metrics {
    /// Records a request whose response has begun.
    pub fn record(
        &self,
        method: &Method,
        route: Option<&MatchedPath>,
        status: StatusCode,
        duration: Duration,
    ) {
        // A client can make up methods and paths, and each would be a series of its own.
        let method = match method.as_str() {
            known if KNOWN_METHODS.contains(&known) => known,
            _ => "other",
        };
        let route = route.map_or("other", MatchedPath::as_str);

        let mut labels = vec![("method", method.to_owned()), ("route", route.to_owned())];
        let seconds = duration.as_secs_f64();
        self.durations.get_or_create(&labels).observe(seconds);
        labels.push(("status", status.as_str().to_owned()));
        self.requests.get_or_create(&labels).inc();
    }

    fn register(&self, registry: &mut Registry) {
        registry.register("http_requests", "Requests answered", self.requests.clone());
        registry.register(
            "http_request_duration_seconds",
            "Time until the response began",
            self.durations.clone(),
        );
    }
}

pub async fn export(State(api): State<ApiState>) -> ApiResult<Response> {
    let health = &api.app.health;
    let mut registry = Registry::with_prefix("regatta");
    api.metrics.register(&mut registry);
    register_vitals(&mut registry, &health.vitals());

    let (census, database) = tokio::join!(health.census(), health.check_database());
    registry.register(
        "database_up",
        "Whether the database answered this scrape and takes writes",
        ConstGauge::new(i64::from(database.is_ok())),
    );
    // A scrape still succeeds while the database is away, only without the figures from it.
    if let Ok(census) = census {
        register_jobs(&mut registry, &census);
        register_clusters(&mut registry, &census.clusters);
    }

    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| ApiError::internal(&error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Registers a family of gauges, and returns a handle through which to set them.
fn new_gauges(registry: &mut Registry, name: &str, help: &str) -> Gauges {
    let gauges = Gauges::default();
    registry.register(name, help, gauges.clone());
    gauges
}

fn set(gauges: &Gauges, labels: &Labels, value: i64) {
    gauges.get_or_create(labels).set(value);
}

fn register_vitals(registry: &mut Registry, vitals: &Vitals) {
    let ages = new_gauges(
        registry,
        "loop_age_seconds",
        "Time since this server last finished a pass",
    );
    let failing = new_gauges(
        registry,
        "loop_failing",
        "Whether this server's passes keep failing",
    );
    let failures = Family::<Labels, Counter>::default();
    for (name, status) in &vitals.loops {
        let labels = vec![("loop", (*name).to_owned())];
        set(&ages, &labels, status.age.as_secs() as i64);
        set(&failing, &labels, status.is_failing.into());
        failures.get_or_create(&labels).inc_by(status.failures);
    }
    registry.register("loop_failures", "Passes that have failed", failures);
    registry.register(
        "database_write_failures",
        "Writes refused by a database that is read-only or full",
        ConstCounter::new(vitals.refused_writes),
    );
    registry.register(
        "request_memory_bytes",
        "Memory reserved by large requests and unread answers",
        ConstGauge::new(vitals.reserved_bytes as i64),
    );
}

fn register_jobs(registry: &mut Registry, census: &Census) {
    let jobs = new_gauges(registry, "jobs", "Jobs that have not ended");
    // The census leaves out a state that has no jobs, but its series must still read zero.
    for state in JobState::ALL.iter().filter(|state| !state.is_final()) {
        let counted = census.jobs.iter().find(|jobs| jobs.state == *state);
        let count = counted.map_or(0, |jobs| jobs.count);
        let labels = vec![("state", state.to_string())];
        set(&jobs, &labels, count);
    }
    registry.register(
        "webhook_calls_pending",
        "Calls that have not succeeded yet",
        ConstGauge::new(census.webhook_calls),
    );
}

fn register_clusters(registry: &mut Registry, clusters: &[Cluster]) {
    let healthy = new_gauges(
        registry,
        "cluster_healthy",
        "Whether an executor reaches the cluster and its reports are stored",
    );
    let runs = new_gauges(registry, "cluster_runs", "Runs that have not ended");
    let sync_ages = new_gauges(
        registry,
        "cluster_sync_age_seconds",
        "Time since the executor was last sure to know every object",
    );
    for cluster in clusters {
        let name = &cluster.settings.name;
        let labels = vec![("cluster", name.clone())];
        set(&healthy, &labels, cluster.healthy.into());
        set(&runs, &labels, cluster.runs);
        for (kind, synced_at) in &cluster.synced_at {
            let labels = vec![("cluster", name.clone()), ("kind", kind.clone())];
            let age = Utc::now() - synced_at;
            set(&sync_ages, &labels, age.num_seconds().max(0));
        }
    }
}
