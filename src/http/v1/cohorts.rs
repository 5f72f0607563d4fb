//! The routes for cohorts.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::cohort::Cohort;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name, OneDocument};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_cohort, list_cohorts))
        .routes(routes!(get_cohort, update_cohort, delete_cohort))
}

/// Create a cohort
#[utoipa::path(
    post,
    path = "/cohorts",
    tag = "cohorts",
    request_body = Cohort,
    responses((status = 201, body = Cohort))
)]
async fn create_cohort(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(cohort): Body<Cohort>,
) -> ApiResult<(StatusCode, Json<Cohort>)> {
    let created = app.catalogue.create_cohort(&caller, cohort).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List the cohorts above the queues on which the caller has a role
#[utoipa::path(
    get,
    path = "/cohorts",
    tag = "cohorts",
    params(Paging),
    responses((status = 200, body = Page<Cohort>))
)]
async fn list_cohorts(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Cohort>>> {
    Ok(Json(app.catalogue.list_cohorts(&caller, &paging).await?))
}

/// Get a cohort
#[utoipa::path(
    get,
    path = "/cohorts/{name}",
    tag = "cohorts",
    params(("name" = String, Path)),
    responses((status = 200, body = Cohort))
)]
async fn get_cohort(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Cohort>> {
    Ok(Json(app.catalogue.cohort(&caller, &name).await?))
}

/// Change a cohort with a merge patch
#[utoipa::path(
    patch,
    path = "/cohorts/{name}",
    tag = "cohorts",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"borrowingLimit": {"gpu": "16"}})),
    responses((status = 200, body = Cohort))
)]
async fn update_cohort(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Cohort>> {
    let cohort = app.catalogue.update_cohort(&caller, &name, patch).await?;
    Ok(Json(cohort))
}

/// Delete a cohort's settings
///
/// Its members go on sharing with each other, and with nobody outside.
#[utoipa::path(
    delete,
    path = "/cohorts/{name}",
    tag = "cohorts",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_cohort(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.catalogue.delete_cohort(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
