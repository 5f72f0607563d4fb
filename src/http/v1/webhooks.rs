//! The routes for webhooks.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging};
use regatta_model::webhook::{NewWebhook, Webhook};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::ApiState;
use crate::http::extract::{Body, Name};
use crate::http::problem::Answer;
use crate::http::query::Query;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_webhook, list_webhooks))
        .routes(routes!(get_webhook, delete_webhook))
}

/// Have a URL called when jobs change state
#[utoipa::path(post, path = "/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = 201, body = Webhook)))]
async fn create_webhook(
    State(api): State<ApiState>,
    caller: Caller,
    Body(wanted): Body<NewWebhook>,
) -> Answer<(StatusCode, Json<Webhook>)> {
    Ok((
        StatusCode::CREATED,
        Json(api.app.events.create_webhook(&caller, wanted).await?),
    ))
}

/// List the caller's webhooks, or for an administrator, all
#[utoipa::path(get, path = "/webhooks", tag = "webhooks", params(Paging), responses((status = 200, body = Page<Webhook>)))]
async fn list_webhooks(
    State(api): State<ApiState>,
    caller: Caller,
    Query(paging, _): Query<Paging>,
) -> Answer<Json<Page<Webhook>>> {
    Ok(Json(api.app.events.list_webhooks(&caller, &paging).await?))
}

/// Get a webhook
#[utoipa::path(get, path = "/webhooks/{id}", tag = "webhooks", params(("id" = String, Path)), responses((status = 200, body = Webhook)))]
async fn get_webhook(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
) -> Answer<Json<Webhook>> {
    Ok(Json(api.app.events.webhook(&caller, &id).await?))
}

/// Delete a webhook, with the calls that it is still owed
#[utoipa::path(delete, path = "/webhooks/{id}", tag = "webhooks", params(("id" = String, Path)), responses((status = 204)))]
async fn delete_webhook(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
) -> Answer<StatusCode> {
    api.app.events.delete_webhook(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
