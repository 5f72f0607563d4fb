//! The routes for probes and monitoring.

use std::sync::LazyLock;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use regatta_model::auth::Caller;
use regatta_model::health::Health;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::problem::{Answer, ApiError};
use super::v1::document;
use super::{ApiState, metrics};

pub fn documented_routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(get_health))
}

/// Say whether the server can do its work
///
/// The answer is 200 whatever the checks say. Behind a load balancer, it is that of one replica.
#[utoipa::path(get, path = "/health", tag = "clusters", responses((status = 200, body = Health)))]
async fn get_health(State(api): State<ApiState>, caller: Caller) -> Answer<Json<Health>> {
    Ok(Json(api.app.health.health(&caller).await?))
}

/// These need no token.
pub fn routes() -> Router<ApiState> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::export))
        .route("/openapi.json", get(openapi))
        .route(
            "/job.schema.json",
            get(async || {
                (
                    [(header::CONTENT_TYPE, "application/schema+json")],
                    super::job_schema(),
                )
            }),
        )
}

async fn ready(State(api): State<ApiState>) -> Answer<&'static str> {
    if api.options.shutdown.is_cancelled() {
        return Err(ApiError::unavailable("The server is shutting down."));
    }
    api.app.health.check_database().await?;
    Ok("ok\n")
}

async fn openapi() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(document::document);
    (
        [(header::CONTENT_TYPE, "application/json")],
        DOCUMENT.as_str(),
    )
}
