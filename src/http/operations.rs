//! The routes that need no token: probes, metrics, and the documents that describe the API.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

use super::problem::{ApiError, ApiResult};
use super::{ApiState, metrics};

pub fn routes() -> Router<ApiState> {
    Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::export))
        .route("/openapi.json", get(openapi))
        .route("/job.schema.json", get(job_schema))
}

async fn alive() -> &'static str {
    "ok\n"
}

async fn ready(State(api): State<ApiState>) -> ApiResult<&'static str> {
    if api.options.shutdown.is_cancelled() {
        return Err(ApiError::unavailable("The server is shutting down."));
    }
    api.app.health.check_database().await?;
    Ok("ok\n")
}

async fn openapi() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(super::document);
    let headers = [(header::CONTENT_TYPE, "application/json")];
    (headers, DOCUMENT.as_str())
}

async fn job_schema() -> impl IntoResponse {
    let headers = [(header::CONTENT_TYPE, "application/schema+json")];
    (headers, super::job_schema())
}
