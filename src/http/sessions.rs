//! The routes by which a browser gets its session cookie, with a password or by single sign-on, and
//! gives it up.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use chrono::Utc;
use regatta_model::auth::{Caller, Credentials, Login, SESSION_COOKIE, cookie};
use regatta_model::text::local_path;

use super::extract::{Body, ClientAddress, check_own_page};
use super::problem::{ApiError, ApiResult};
use super::upload::LOGIN_LIMIT;
use super::{ApiState, Options};

/// This cookie holds the state of a single sign-on while the browser is away at the issuer.
const FLOW_COOKIE: &str = "regatta_sign_on";
const FLOW_SECONDS: i64 = 600;
const CALLBACK_PATH: &str = "/sso/callback";

pub fn routes() -> Router<ApiState> {
    Router::new()
        .route("/session", post(log_in).delete(log_out))
        .route("/sso", get(begin_sso))
        .route(CALLBACK_PATH, get(finish_sso))
}

/// Writes the values of `Set-Cookie` for the response to one request.
struct CookieWriter {
    is_https: bool,
}

impl CookieWriter {
    fn new(options: &Options, headers: &HeaderMap) -> Self {
        let is_behind_https_proxy = headers
            .get("x-forwarded-proto")
            .is_some_and(|scheme| scheme == "https");
        Self {
            is_https: options.public_url.starts_with("https:") || is_behind_https_proxy,
        }
    }

    /// Cookies are `Lax`, because the issuer's redirect and a link in a chat both come from another
    /// site.
    fn set(&self, name: &str, value: &str, seconds: i64) -> String {
        let secure = if self.is_https { "; Secure" } else { "" };
        format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }

    fn clear(&self, name: &str) -> String {
        self.set(name, "", 0)
    }

    fn session(&self, login: &Login) -> String {
        let seconds = match login.expires_at {
            Some(expires_at) => (expires_at - Utc::now()).num_seconds(),
            None => 0,
        };
        self.set(SESSION_COOKIE, &login.token, seconds)
    }
}

async fn log_in(
    State(api): State<ApiState>,
    ClientAddress(address): ClientAddress,
    headers: HeaderMap,
    Body(credentials): Body<Credentials, LOGIN_LIMIT>,
) -> ApiResult<impl IntoResponse> {
    check_own_page(&headers)?;
    let login = api.app.auth.login(credentials, address).await?;
    let session = CookieWriter::new(&api.options, &headers).session(&login);
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, session)]))
}

async fn log_out(
    State(api): State<ApiState>,
    caller: Caller,
    headers: HeaderMap,
) -> ApiResult<impl IntoResponse> {
    api.app.auth.revoke_token(&caller, "current").await?;
    let cleared = CookieWriter::new(&api.options, &headers).clear(SESSION_COOKIE);
    Ok((StatusCode::NO_CONTENT, [(header::SET_COOKIE, cleared)]))
}

/// Sends the browser to the issuer.
async fn begin_sso(
    State(api): State<ApiState>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let callback = callback_url(&api.options);
    let next_page = local_path(query.get("next").map(String::as_str));
    let begun = match api.app.auth.begin_sso(&callback, next_page).await {
        Ok(begun) => begun,
        Err(error) => return sso_failure(error.into()),
    };
    let cookies = CookieWriter::new(&api.options, &headers);
    let flow_cookie = cookies.set(FLOW_COOKIE, &begun.cookie, FLOW_SECONDS);
    let set_cookie = [(header::SET_COOKIE, flow_cookie)];
    (set_cookie, Redirect::to(&begun.issuer_url)).into_response()
}

/// Takes the browser back from the issuer, and sends it on to the page that it first asked for.
async fn finish_sso(
    State(api): State<ApiState>,
    ClientAddress(address): ClientAddress,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    let callback = callback_url(&api.options);
    let flow = cookie(&headers, FLOW_COOKIE).unwrap_or_default();
    let state = query.get("state").map_or("", String::as_str);
    let code = query.get("code").map_or("", String::as_str);
    let auth = &api.app.auth;
    let finished = match auth.finish_sso(&callback, flow, state, code, address).await {
        Ok(finished) => finished,
        Err(error) => return sso_failure(error.into()),
    };
    let cookies = CookieWriter::new(&api.options, &headers);
    let set_cookies = AppendHeaders([
        (header::SET_COOKIE, cookies.session(&finished.login)),
        (header::SET_COOKIE, cookies.clear(FLOW_COOKIE)),
    ]);
    (set_cookies, Redirect::to(&finished.next_page)).into_response()
}

fn callback_url(options: &Options) -> String {
    format!("{}{CALLBACK_PATH}", options.public_url)
}

/// A person reads this response in a browser, so it is plain text and not a problem in JSON.
fn sso_failure(error: ApiError) -> Response {
    let text = format!("Single sign-on failed. {}\n", error.detail);
    (error.status, text).into_response()
}
