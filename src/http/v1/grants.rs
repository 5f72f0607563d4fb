//! The routes for roles on queues.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::{Caller, Grant, NewGrant};
use regatta_model::page::{Page, Paging};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::ApiState;
use crate::http::extract::{Body, Name};
use crate::http::problem::Answer;
use crate::http::query::Query;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_grant, list_grants))
        .routes(routes!(delete_grant))
}

/// Give a user or a group a role on a queue
#[utoipa::path(post, path = "/grants", tag = "access", request_body = NewGrant, responses((status = 201, body = Grant)))]
async fn create_grant(
    State(api): State<ApiState>,
    caller: Caller,
    Body(grant): Body<NewGrant>,
) -> Answer<(StatusCode, Json<Grant>)> {
    Ok((
        StatusCode::CREATED,
        Json(api.app.auth.grant(&caller, grant).await?),
    ))
}

/// List the caller's grants, and all on the queues that they manage
#[utoipa::path(get, path = "/grants", tag = "access", params(Paging), responses((status = 200, body = Page<Grant>)))]
async fn list_grants(
    State(api): State<ApiState>,
    caller: Caller,
    Query(paging, _): Query<Paging>,
) -> Answer<Json<Page<Grant>>> {
    Ok(Json(api.app.auth.list_grants(&caller, &paging).await?))
}

/// Take a grant back
#[utoipa::path(delete, path = "/grants/{id}", tag = "access", params(("id" = i64, Path)), responses((status = 204)))]
async fn delete_grant(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
) -> Answer<StatusCode> {
    api.app.auth.revoke_grant(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
