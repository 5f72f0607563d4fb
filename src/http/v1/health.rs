//! The route that reports the server's health in detail. The probes are in `operations`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use regatta_model::auth::Caller;
use regatta_model::health::Health;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::problem::ApiResult;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(get_health))
}

/// Say whether the server can do its work
///
/// The answer is 200 whatever the checks say. Behind a load balancer, it is that of one replica.
#[utoipa::path(
    get,
    path = "/health",
    tag = "clusters",
    responses((status = 200, body = Health))
)]
async fn get_health(State(app): State<Arc<App>>, caller: Caller) -> ApiResult<Json<Health>> {
    let health = app.health.health(&caller).await?;
    Ok(Json(health))
}
