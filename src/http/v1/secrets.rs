//! The routes for stored secrets.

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

use crate::http::ApiState;
use crate::http::extract::{Body, Name};
use crate::http::problem::Answer;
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
#[utoipa::path(post, path = "/secrets", tag = "secrets", request_body = NewSecret, responses((status = 201, body = Secret)))]
async fn put_secret(
    State(api): State<ApiState>,
    caller: Caller,
    Body(secret): Body<NewSecret>,
) -> Answer<(StatusCode, Json<Secret>)> {
    Ok((
        StatusCode::CREATED,
        Json(api.app.auth.put_secret(&caller, secret).await?),
    ))
}

/// List secrets, without their values
#[utoipa::path(get, path = "/secrets", tag = "secrets", params(SecretOwner, Paging), responses((status = 200, body = Page<Secret>)))]
async fn list_secrets(
    State(api): State<ApiState>,
    caller: Caller,
    Query(holder, paging): Query<SecretOwner, Paging>,
) -> Answer<Json<Page<Secret>>> {
    Ok(Json(
        api.app
            .auth
            .list_secrets(&caller, holder.queue.as_deref(), &paging)
            .await?,
    ))
}

/// Delete a secret
#[utoipa::path(delete, path = "/secrets/{name}", tag = "secrets", params(("name" = String, Path), SecretOwner), responses((status = 204)))]
async fn delete_secret(
    State(api): State<ApiState>,
    caller: Caller,
    Name(name): Name,
    Query(holder, _): Query<SecretOwner>,
) -> Answer<StatusCode> {
    api.app
        .auth
        .delete_secret(&caller, holder.queue.as_deref(), &name)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
