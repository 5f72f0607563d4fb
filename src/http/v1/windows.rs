//! The routes for maintenance windows.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::page::{Page, Paging};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name, OneDocument};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_window, list_windows))
        .routes(routes!(get_window, update_window, delete_window))
}

/// Plan a maintenance window
#[utoipa::path(
    post,
    path = "/windows",
    tag = "windows",
    request_body = MaintenanceWindow,
    responses((status = 201, body = MaintenanceWindow))
)]
async fn create_window(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(window): Body<MaintenanceWindow>,
) -> ApiResult<(StatusCode, Json<MaintenanceWindow>)> {
    let created = app.catalogue.create_window(&caller, window).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List maintenance windows
#[utoipa::path(
    get,
    path = "/windows",
    tag = "windows",
    params(Paging),
    responses((status = 200, body = Page<MaintenanceWindow>))
)]
async fn list_windows(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<MaintenanceWindow>>> {
    Ok(Json(app.catalogue.list_windows(&caller, &paging).await?))
}

/// Get a maintenance window
#[utoipa::path(
    get,
    path = "/windows/{name}",
    tag = "windows",
    params(("name" = String, Path)),
    responses((status = 200, body = MaintenanceWindow))
)]
async fn get_window(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<MaintenanceWindow>> {
    Ok(Json(app.catalogue.window(&caller, &name).await?))
}

/// Change a maintenance window with a merge patch
#[utoipa::path(
    patch,
    path = "/windows/{name}",
    tag = "windows",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"end": "2027-01-09T14:00:00Z"})),
    responses((status = 200, body = MaintenanceWindow))
)]
async fn update_window(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<MaintenanceWindow>> {
    let window = app.catalogue.update_window(&caller, &name, patch).await?;
    Ok(Json(window))
}

/// Call off a maintenance window, or end it early
#[utoipa::path(
    delete,
    path = "/windows/{name}",
    tag = "windows",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_window(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.catalogue.delete_window(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
