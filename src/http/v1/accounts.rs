//! The routes for logging in, users, tokens and the audit trail.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::{
    AuditEntry, AuditFilter, Caller, Credentials, Login, NewToken, NewUser, Token, User, UserPatch,
};
use regatta_model::page::{Page, Paging};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, ClientAddress, Name};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};
use crate::http::upload::LOGIN_LIMIT;

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(login))
        .routes(routes!(get_me))
        .routes(routes!(create_user, list_users))
        .routes(routes!(get_user, update_user, delete_user))
        .routes(routes!(create_token, list_tokens))
        .routes(routes!(revoke_token))
        .routes(routes!(list_audit))
}

/// Get a token for a name and password
#[utoipa::path(
    post,
    path = "/login",
    tag = "access",
    security(()),
    request_body = Credentials,
    responses((status = 200, body = Login))
)]
async fn login(
    State(app): State<Arc<App>>,
    ClientAddress(address): ClientAddress,
    Body(credentials): Body<Credentials, LOGIN_LIMIT>,
) -> ApiResult<Json<Login>> {
    let login = app.auth.login(credentials, address).await?;
    Ok(Json(login))
}

/// Get the caller's own account
#[utoipa::path(
    get,
    path = "/me",
    tag = "access",
    responses((status = 200, body = User))
)]
async fn get_me(State(app): State<Arc<App>>, caller: Caller) -> ApiResult<Json<User>> {
    let user = app.auth.user(&caller, &caller.name).await?;
    Ok(Json(user))
}

/// Create an account for a person or a bot
#[utoipa::path(
    post,
    path = "/users",
    tag = "access",
    request_body = NewUser,
    responses((status = 201, body = User))
)]
async fn create_user(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(user): Body<NewUser>,
) -> ApiResult<(StatusCode, Json<User>)> {
    let created = app.auth.create_user(&caller, user).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List accounts
#[utoipa::path(
    get,
    path = "/users",
    tag = "access",
    params(Paging),
    responses((status = 200, body = Page<User>))
)]
async fn list_users(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<User>>> {
    let page = app.auth.list_users(&caller, &paging).await?;
    Ok(Json(page))
}

/// Get an account
#[utoipa::path(
    get,
    path = "/users/{name}",
    tag = "access",
    params(("name" = String, Path)),
    responses((status = 200, body = User))
)]
async fn get_user(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<User>> {
    let user = app.auth.user(&caller, &name).await?;
    Ok(Json(user))
}

/// Change an account
#[utoipa::path(
    patch,
    path = "/users/{name}",
    tag = "access",
    params(("name" = String, Path)),
    request_body = UserPatch,
    responses((status = 200, body = User))
)]
async fn update_user(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    ClientAddress(address): ClientAddress,
    Body(patch): Body<UserPatch>,
) -> ApiResult<Json<User>> {
    let user = app.auth.update_user(&caller, &name, patch, address).await?;
    Ok(Json(user))
}

/// Delete an account that owns no jobs
#[utoipa::path(
    delete,
    path = "/users/{name}",
    tag = "access",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_user(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.auth.delete_user(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Create an API token
#[utoipa::path(
    post,
    path = "/tokens",
    tag = "access",
    request_body = NewToken,
    responses((status = 201, body = Token))
)]
async fn create_token(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(token): Body<NewToken>,
) -> ApiResult<(StatusCode, Json<Token>)> {
    let created = app.auth.create_token(&caller, token).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TokenFilter {
    /// Administrators can list another account's tokens.
    user: Option<String>,
}

/// List tokens, without their secrets
#[utoipa::path(
    get,
    path = "/tokens",
    tag = "access",
    params(TokenFilter, Paging),
    responses((status = 200, body = Page<Token>))
)]
async fn list_tokens(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, paging }: Query<TokenFilter, Paging>,
) -> ApiResult<Json<Page<Token>>> {
    let user = params.user.as_deref();
    let page = app.auth.list_tokens(&caller, user, &paging).await?;
    Ok(Json(page))
}

/// Revoke a token
#[utoipa::path(
    delete,
    path = "/tokens/{id}",
    tag = "access",
    responses((status = 204)),
    params(("id" = String, Path, description = "`current` stands for the token of this request."))
)]
async fn revoke_token(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(id): Name,
) -> ApiResult<StatusCode> {
    app.auth.revoke_token(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List who changed what, newest first
#[utoipa::path(
    get,
    path = "/audit",
    tag = "access",
    params(AuditFilter, Paging),
    responses((status = 200, body = Page<AuditEntry>))
)]
async fn list_audit(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { params, paging }: Query<AuditFilter, Paging>,
) -> ApiResult<Json<Page<AuditEntry>>> {
    let page = app.auth.audit_trail(&caller, &params, &paging).await?;
    Ok(Json(page))
}
