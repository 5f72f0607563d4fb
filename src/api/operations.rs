//! The routes for probes and monitoring, which need no token.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use super::problem::{Answer, Refusal};
use super::{App, document, metrics};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::export))
        .route("/openapi.json", get(openapi))
        .route(
            "/job.schema.json",
            get(async || ([(header::CONTENT_TYPE, "application/schema+json")], super::job_schema())),
        )
}

async fn ready(State(app): State<App>) -> Answer<&'static str> {
    if app.options.shutdown.is_cancelled() {
        return Err(Refusal::unavailable("The server is shutting down."));
    }
    app.service.check_database().await?;
    Ok("ok\n")
}

async fn openapi() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(document);
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}
