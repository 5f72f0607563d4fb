//! The routes by which a browser gets its session cookie, with a password or by single sign-on, and
//! gives it up. A browser can also log a terminal in.

use std::collections::HashMap;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use chrono::Utc;
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{Caller, Credentials, Login, SESSION_COOKIE, cookie};
use regatta_model::text::local_path;
use serde::Deserialize;

use super::extract::{Body, ClientAddress, check_own_page};
use super::problem::{ApiError, ApiResult};
use super::upload::{LOGIN_LIMIT, read_body};
use super::{ApiState, Options};
use crate::app::Error;

/// This cookie holds the state of a single sign-on while the browser is away at the issuer.
const FLOW_COOKIE: &str = "regatta_sign_on";
const FLOW_SECONDS: i64 = 600;
const CALLBACK_PATH: &str = "/sso/callback";

pub fn routes() -> Router<ApiState> {
    Router::new()
        .route("/session", post(log_in).delete(log_out))
        .route("/login", post(log_in_by_form))
        .route("/session/terminal", post(log_terminal_in))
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

/// The login form comes here if it is sent before the page's scripts have loaded.
async fn log_in_by_form(
    State(api): State<ApiState>,
    ClientAddress(address): ClientAddress,
    headers: HeaderMap,
    request: Request,
) -> ApiResult<Response> {
    if !is_from_own_origin(&api.options, &headers) {
        let detail = "Only Regatta's own page may send the login form.";
        return Err(Error::Forbidden(detail.to_owned()).into());
    }
    let body = read_body(request, LOGIN_LIMIT).await?;
    let mut fields: HashMap<String, String> = form_urlencoded::parse(&body).into_owned().collect();
    let credentials = Credentials {
        username: fields
            .remove("username")
            .unwrap_or_default()
            .trim()
            .to_owned(),
        password: SecretString(fields.remove("password").unwrap_or_default()),
    };
    let next_page = local_path(fields.get("next").map(String::as_str));
    match api.app.auth.login(credentials, address).await {
        Ok(login) => {
            let session = CookieWriter::new(&api.options, &headers).session(&login);
            Ok(([(header::SET_COOKIE, session)], Redirect::to(next_page)).into_response())
        }
        Err(error) => {
            let query = form_urlencoded::Serializer::new(String::new())
                .append_pair("next", next_page)
                .append_pair("refused", ApiError::from(error).status.as_str())
                .finish();
            Ok(Redirect::to(&format!("/login?{query}")).into_response())
        }
    }
}

/// A form cannot send our own header, but a browser names the origin of every form that it posts.
fn is_from_own_origin(options: &Options, headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let Some(origin) = text(header::ORIGIN) else {
        return false;
    };
    let is_of_host = |(_, host)| Some(host) == text(header::HOST);
    origin == options.public_url || origin.split_once("://").is_some_and(is_of_host)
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

#[derive(Deserialize)]
struct Terminal {
    digest: String,
}

async fn log_terminal_in(
    State(api): State<ApiState>,
    caller: Caller,
    Body(terminal): Body<Terminal, LOGIN_LIMIT>,
) -> ApiResult<StatusCode> {
    api.app
        .auth
        .log_terminal_in(&caller, &terminal.digest)
        .await?;
    Ok(StatusCode::NO_CONTENT)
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
