//! The routes for stored secrets.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::auth::secret::{NewSecret, Secret};
use regatta_model::page::{Page, Paging};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name};
use crate::http::problem::ApiResult;
use crate::http::query::Query;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(put_secret, list_secrets))
        .routes(routes!(delete_secret))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SecretOwner {
    /// This queue's secrets, instead of the caller's own.
    queue: Option<String>,
}

/// Store or replace a secret
#[utoipa::path(
    post,
    path = "/secrets",
    tag = "secrets",
    request_body = NewSecret,
    responses((status = 201, body = Secret))
)]
async fn put_secret(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(secret): Body<NewSecret>,
) -> ApiResult<(StatusCode, Json<Secret>)> {
    let created = app.auth.put_secret(&caller, secret).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List secrets, without their values
#[utoipa::path(
    get,
    path = "/secrets",
    tag = "secrets",
    params(SecretOwner, Paging),
    responses((status = 200, body = Page<Secret>))
)]
async fn list_secrets(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, paging }: Query<SecretOwner, Paging>,
) -> ApiResult<Json<Page<Secret>>> {
    let queue = params.queue.as_deref();
    let page = app.auth.list_secrets(&caller, queue, &paging).await?;
    Ok(Json(page))
}

/// Delete a secret
#[utoipa::path(
    delete,
    path = "/secrets/{name}",
    tag = "secrets",
    params(("name" = String, Path), SecretOwner),
    responses((status = 204))
)]
async fn delete_secret(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Query { params, .. }: Query<SecretOwner>,
) -> ApiResult<StatusCode> {
    let queue = params.queue.as_deref();
    app.auth.delete_secret(&caller, queue, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
