//! The routes for webhooks.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging};
use regatta_model::webhook::{NewWebhook, Webhook};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_webhook, list_webhooks))
        .routes(routes!(get_webhook, delete_webhook))
}

/// Have a URL called when jobs change state
#[utoipa::path(
    post,
    path = "/webhooks",
    tag = "webhooks",
    request_body = NewWebhook,
    responses((status = 201, body = Webhook))
)]
async fn create_webhook(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(webhook): Body<NewWebhook>,
) -> ApiResult<(StatusCode, Json<Webhook>)> {
    let created = app.events.create_webhook(&caller, webhook).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List the caller's webhooks, or for an administrator, all
#[utoipa::path(
    get,
    path = "/webhooks",
    tag = "webhooks",
    params(Paging),
    responses((status = 200, body = Page<Webhook>))
)]
async fn list_webhooks(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Webhook>>> {
    let page = app.events.list_webhooks(&caller, &paging).await?;
    Ok(Json(page))
}

/// Get a webhook
#[utoipa::path(
    get,
    path = "/webhooks/{id}",
    tag = "webhooks",
    params(("id" = String, Path)),
    responses((status = 200, body = Webhook))
)]
async fn get_webhook(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<Json<Webhook>> {
    let webhook = app.events.webhook(&caller, &id).await?;
    Ok(Json(webhook))
}

/// Delete a webhook, with the calls that it is still owed
#[utoipa::path(
    delete,
    path = "/webhooks/{id}",
    tag = "webhooks",
    params(("id" = String, Path)),
    responses((status = 204))
)]
async fn delete_webhook(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<StatusCode> {
    app.events.delete_webhook(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
