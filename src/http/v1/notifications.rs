//! The routes for a user's own notifications.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use regatta_model::auth::Caller;
use regatta_model::notification::{NotificationPatch, NotificationSettings};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::Body;
use crate::http::problem::ApiResult;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new().routes(routes!(get_notifications, update_notifications))
}

/// Get where the caller's notifications go
#[utoipa::path(
    get,
    path = "/me/notifications",
    tag = "access",
    responses((status = 200, body = NotificationSettings))
)]
async fn get_notifications(
    State(app): State<Arc<App>>,
    caller: Caller,
) -> ApiResult<Json<NotificationSettings>> {
    Ok(Json(app.events.notification_settings(&caller).await?))
}

/// Change where the caller's notifications go, and when
#[utoipa::path(
    patch,
    path = "/me/notifications",
    tag = "access",
    request_body = NotificationPatch,
    responses((status = 200, body = NotificationSettings))
)]
async fn update_notifications(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(patch): Body<NotificationPatch>,
) -> ApiResult<Json<NotificationSettings>> {
    Ok(Json(
        app.events
            .change_notification_settings(&caller, patch)
            .await?,
    ))
}
