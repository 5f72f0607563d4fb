//! The routes for roles on queues.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::{Caller, Grant, NewGrant};
use regatta_model::page::{Page, Paging};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_grant, list_grants))
        .routes(routes!(delete_grant))
}

/// Give a user or a group a role on a queue
#[utoipa::path(
    post,
    path = "/grants",
    tag = "access",
    request_body = NewGrant,
    responses((status = 201, body = Grant))
)]
async fn create_grant(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(grant): Body<NewGrant>,
) -> ApiResult<(StatusCode, Json<Grant>)> {
    let created = app.auth.grant(&caller, grant).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List the caller's grants, and all on the queues that they manage
#[utoipa::path(
    get,
    path = "/grants",
    tag = "access",
    params(Paging),
    responses((status = 200, body = Page<Grant>))
)]
async fn list_grants(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Grant>>> {
    let page = app.auth.list_grants(&caller, &paging).await?;
    Ok(Json(page))
}

/// Take a grant back
#[utoipa::path(
    delete,
    path = "/grants/{id}",
    tag = "access",
    params(("id" = i64, Path)),
    responses((status = 204))
)]
async fn delete_grant(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<StatusCode> {
    app.auth.revoke_grant(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
