//! The routes for schedules.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging};
use regatta_model::schedule::{Schedule, ScheduleSpec};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Name, OneDocument};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_schedule, list_schedules))
        .routes(routes!(get_schedule, update_schedule, delete_schedule))
}

/// Have a job submitted at each tick of a cron line
///
/// The body may also be a Kubernetes CronJob.
#[utoipa::path(
    post,
    path = "/schedules",
    tag = "schedules",
    request_body = ScheduleSpec,
    responses((status = 201, body = Schedule))
)]
async fn create_schedule(
    State(app): State<Arc<App>>,
    caller: Caller,
    OneDocument(document): OneDocument,
) -> ApiResult<(StatusCode, Json<Schedule>)> {
    let created = app
        .schedules
        .create(&caller, ScheduleSpec::read(&document)?)
        .await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List the caller's schedules, or for an administrator, all
///
/// Their jobs lack `files`, `manifest` and `configMaps` here.
#[utoipa::path(
    get,
    path = "/schedules",
    tag = "schedules",
    params(Paging),
    responses((status = 200, body = Page<Schedule>))
)]
async fn list_schedules(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Schedule>>> {
    Ok(Json(app.schedules.list(&caller, &paging).await?))
}

/// Get a schedule, with its next ticks and its latest
#[utoipa::path(
    get,
    path = "/schedules/{name}",
    tag = "schedules",
    params(("name" = String, Path)),
    responses((status = 200, body = Schedule))
)]
async fn get_schedule(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Schedule>> {
    Ok(Json(app.schedules.get(&caller, &name).await?))
}

/// Change a schedule with a merge patch
#[utoipa::path(
    patch,
    path = "/schedules/{name}",
    tag = "schedules",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"paused": true})),
    responses((status = 200, body = Schedule))
)]
async fn update_schedule(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Schedule>> {
    Ok(Json(app.schedules.update(&caller, &name, patch).await?))
}

/// Delete a schedule, and leave its jobs alone
#[utoipa::path(
    delete,
    path = "/schedules/{name}",
    tag = "schedules",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_schedule(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.schedules.delete(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
