//! How a browser comes by its cookie, and gives it up.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use chrono::Utc;
use regatta_model::auth::{Caller, Credentials, Login, SESSION_COOKIE, cookie};
use regatta_model::text::local_path;

use super::ApiState;
use super::extract::{Body, ClientAddress, LOGIN_LIMIT, check_own_page};
use super::problem::{Answer, ApiError};

const FLOW_COOKIE: &str = "regatta_sign_on";
const CALLBACK: &str = "/sso/callback";

pub fn routes() -> Router<ApiState> {
    Router::new()
        .route("/session", post(log_in).delete(log_out))
        .route("/sso", get(begin))
        .route(CALLBACK, get(finish))
}

/// `Lax`, since the issuer's redirect and a link from a chat both come from another site.
fn set_cookie(
    api: &ApiState,
    headers: &HeaderMap,
    name: &str,
    value: &str,
    seconds: i64,
) -> (HeaderName, String) {
    let is_https = api.options.public_url.starts_with("https:")
        || headers
            .get("x-forwarded-proto")
            .is_some_and(|scheme| scheme == "https");
    (
        header::SET_COOKIE,
        format!(
            "{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{}",
            if is_https { "; Secure" } else { "" }
        ),
    )
}

fn session(api: &ApiState, headers: &HeaderMap, login: &Login) -> (HeaderName, String) {
    set_cookie(
        api,
        headers,
        SESSION_COOKIE,
        &login.token,
        login
            .expires_at
            .map_or(0, |end| (end - Utc::now()).num_seconds()),
    )
}

async fn log_in(
    State(api): State<ApiState>,
    ClientAddress(from): ClientAddress,
    headers: HeaderMap,
    Body(credentials): Body<Credentials, LOGIN_LIMIT>,
) -> Answer<impl IntoResponse> {
    check_own_page(&headers)?;
    let login = api.app.auth.login(credentials, from).await?;
    Ok((StatusCode::NO_CONTENT, [session(&api, &headers, &login)]))
}

async fn log_out(
    State(api): State<ApiState>,
    caller: Caller,
    headers: HeaderMap,
) -> Answer<impl IntoResponse> {
    api.app.auth.revoke_token(&caller, "current").await?;
    Ok((
        StatusCode::NO_CONTENT,
        [set_cookie(&api, &headers, SESSION_COOKIE, "", 0)],
    ))
}

type Parameters = Query<HashMap<String, String>>;

async fn begin(
    State(api): State<ApiState>,
    Query(query): Parameters,
    headers: HeaderMap,
) -> Response {
    match api
        .app
        .auth
        .begin_sso(
            &format!("{}{CALLBACK}", api.options.public_url),
            local_path(query.get("next")),
        )
        .await
    {
        Ok((url, flow)) => (
            [set_cookie(&api, &headers, FLOW_COOKIE, &flow, 600)],
            Redirect::to(&url),
        )
            .into_response(),
        Err(error) => failed(error.into()),
    }
}

async fn finish(
    State(api): State<ApiState>,
    ClientAddress(from): ClientAddress,
    Query(query): Parameters,
    headers: HeaderMap,
) -> Response {
    let [state, code] = ["state", "code"].map(|name| query.get(name).map_or("", String::as_str));
    let (callback, flow) = (
        format!("{}{CALLBACK}", api.options.public_url),
        cookie(&headers, FLOW_COOKIE).unwrap_or_default(),
    );
    match api
        .app
        .auth
        .finish_sso(&callback, flow, state, code, from)
        .await
    {
        Ok((login, next)) => (
            AppendHeaders([
                session(&api, &headers, &login),
                set_cookie(&api, &headers, FLOW_COOKIE, "", 0),
            ]),
            Redirect::to(&next),
        )
            .into_response(),
        Err(error) => failed(error.into()),
    }
}

fn failed(refusal: ApiError) -> Response {
    (
        refusal.status,
        format!("Single sign-on failed. {}\n", refusal.detail),
    )
        .into_response()
}
