//! Prometheus metrics. They name no user, job or queue, since anyone who can reach the port can read them.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::App;
use super::problem::{Answer, Refusal};
use crate::model::job::JobState;

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    jobs: Family<Labels, Gauge>,
    clusters: Family<Labels, Gauge>,
    database: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.001, 2.0, 15))) as fn() -> Histogram);
        let (requests, jobs, clusters, database) = Default::default();
        let mut metrics =
            Self { registry: Registry::with_prefix("regatta"), requests, durations, jobs, clusters, database };
        let registry = &mut metrics.registry;
        registry.register("http_requests", "Requests answered", metrics.requests.clone());
        registry.register("http_request_duration_seconds", "Time until the response began", metrics.durations.clone());
        registry.register("jobs", "Jobs that have not ended", metrics.jobs.clone());
        registry.register(
            "cluster_healthy",
            "Whether an executor is connected and reaches the cluster",
            metrics.clusters.clone(),
        );
        registry.register("database_up", "Whether the database answered this scrape", metrics.database.clone());
        metrics
    }
}

pub async fn measure(State(app): State<App>, request: Request, next: Next) -> Response {
    // A client can make up methods and paths, and each would be a series of its own.
    let known = [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE]
        .contains(request.method());
    let method = if known { request.method().as_str() } else { "other" };
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str);
    let (mut labels, began) = (vec![("method", method.to_owned()), ("route", route.to_owned())], Instant::now());
    let response = next.run(request).await;
    app.metrics.durations.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
    labels.push(("status", response.status().as_str().to_owned()));
    app.metrics.requests.get_or_create(&labels).inc();
    response
}

pub async fn export(State(app): State<App>) -> Answer<Response> {
    let (metrics, census) = (&app.metrics, app.service.census().await);
    metrics.database.set(census.is_ok().into());
    if let Ok(census) = census {
        for state in JobState::ALL.iter().filter(|state| !state.is_final()) {
            let count = census.jobs.iter().find(|(counted, _)| counted == state).map_or(0, |(_, count)| *count);
            metrics.jobs.get_or_create(&vec![("state", state.to_string())]).set(count);
        }
        for cluster in census.clusters {
            metrics.clusters.get_or_create(&vec![("cluster", cluster.name)]).set(cluster.healthy.into());
        }
    }
    let mut text = String::new();
    encode(&mut text, &metrics.registry).map_err(|error| Refusal::internal(&error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
