//! The routes for logging in, users, tokens and the audit trail.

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

use crate::http::ApiState;
use crate::http::extract::{Body, ClientAddress, LOGIN_LIMIT, Name};
use crate::http::problem::Answer;
use crate::http::query::Query;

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
#[utoipa::path(post, path = "/login", tag = "access", security(()), request_body = Credentials, responses((status = 200, body = Login)))]
async fn login(
    State(api): State<ApiState>,
    ClientAddress(from): ClientAddress,
    Body(credentials): Body<Credentials, LOGIN_LIMIT>,
) -> Answer<Json<Login>> {
    Ok(Json(api.app.auth.login(credentials, from).await?))
}

/// Get the caller's own account
#[utoipa::path(get, path = "/me", tag = "access", responses((status = 200, body = User)))]
async fn get_me(State(api): State<ApiState>, caller: Caller) -> Answer<Json<User>> {
    Ok(Json(api.app.auth.user(&caller, &caller.name).await?))
}

/// Create an account for a person or a bot
#[utoipa::path(post, path = "/users", tag = "access", request_body = NewUser, responses((status = 201, body = User)))]
async fn create_user(
    State(api): State<ApiState>,
    caller: Caller,
    Body(user): Body<NewUser>,
) -> Answer<(StatusCode, Json<User>)> {
    Ok((
        StatusCode::CREATED,
        Json(api.app.auth.create_user(&caller, user).await?),
    ))
}

/// List accounts
#[utoipa::path(get, path = "/users", tag = "access", params(Paging), responses((status = 200, body = Page<User>)))]
async fn list_users(
    State(api): State<ApiState>,
    caller: Caller,
    Query(paging, _): Query<Paging>,
) -> Answer<Json<Page<User>>> {
    Ok(Json(api.app.auth.list_users(&caller, &paging).await?))
}

/// Get an account
#[utoipa::path(get, path = "/users/{name}", tag = "access", params(("name" = String, Path)), responses((status = 200, body = User)))]
async fn get_user(
    State(api): State<ApiState>,
    caller: Caller,
    Name(name): Name,
) -> Answer<Json<User>> {
    Ok(Json(api.app.auth.user(&caller, &name).await?))
}

/// Change an account
#[utoipa::path(patch, path = "/users/{name}", tag = "access", params(("name" = String, Path)), request_body = UserPatch,
    responses((status = 200, body = User)))]
async fn update_user(
    State(api): State<ApiState>,
    caller: Caller,
    Name(name): Name,
    ClientAddress(from): ClientAddress,
    Body(patch): Body<UserPatch>,
) -> Answer<Json<User>> {
    Ok(Json(
        api.app
            .auth
            .update_user(&caller, &name, patch, from)
            .await?,
    ))
}

/// Delete an account that owns no jobs
#[utoipa::path(delete, path = "/users/{name}", tag = "access", params(("name" = String, Path)), responses((status = 204)))]
async fn delete_user(
    State(api): State<ApiState>,
    caller: Caller,
    Name(name): Name,
) -> Answer<StatusCode> {
    api.app.auth.delete_user(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Create an API token
#[utoipa::path(post, path = "/tokens", tag = "access", request_body = NewToken, responses((status = 201, body = Token)))]
async fn create_token(
    State(api): State<ApiState>,
    caller: Caller,
    Body(token): Body<NewToken>,
) -> Answer<(StatusCode, Json<Token>)> {
    Ok((
        StatusCode::CREATED,
        Json(api.app.auth.create_token(&caller, token).await?),
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TokenFilter {
    /// Administrators can list another account's tokens.
    user: Option<String>,
}

/// List tokens, without their secrets
#[utoipa::path(get, path = "/tokens", tag = "access", params(TokenFilter, Paging), responses((status = 200, body = Page<Token>)))]
async fn list_tokens(
    State(api): State<ApiState>,
    caller: Caller,
    Query(filter, paging): Query<TokenFilter, Paging>,
) -> Answer<Json<Page<Token>>> {
    Ok(Json(
        api.app
            .auth
            .list_tokens(&caller, filter.user.as_deref(), &paging)
            .await?,
    ))
}

/// Revoke a token
#[utoipa::path(delete, path = "/tokens/{id}", tag = "access", responses((status = 204)),
    params(("id" = String, Path, description = "`current` stands for the token of this request.")))]
async fn revoke_token(
    State(api): State<ApiState>,
    caller: Caller,
    Name(id): Name,
) -> Answer<StatusCode> {
    api.app.auth.revoke_token(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List who changed what, newest first
#[utoipa::path(get, path = "/audit", tag = "access", params(AuditFilter, Paging), responses((status = 200, body = Page<AuditEntry>)))]
async fn list_audit(
    State(api): State<ApiState>,
    caller: Caller,
    Query(filter, paging): Query<AuditFilter, Paging>,
) -> Answer<Json<Page<AuditEntry>>> {
    Ok(Json(
        api.app.auth.audit_trail(&caller, &filter, &paging).await?,
    ))
}
