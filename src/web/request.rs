//! Who is asking for which page, and what they see when that goes wrong.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use regatta_model::auth::{Caller, SESSION_COOKIE, cookie};
use regatta_model::page::Paging;

use super::{layout, parts};
use crate::app::{App, Error};

pub type Shown = Result<Markup, Trouble>;

pub const WHOLE_LIST: &Paging = &Paging {
    limit: Some(1000),
    cursor: None,
};

/// With `Option<Caller>`, for a page that needs no login.
pub struct Visit<C = Caller> {
    pub app: Arc<App>,
    pub caller: C,
    /// The route's path parameter.
    pub id: String,
    pub query: HashMap<String, String>,
}

impl<C> Visit<C> {
    pub fn get(&self, name: &str) -> Option<String> {
        self.query.get(name).cloned()
    }
}

impl FromRequestParts<Arc<App>> for Visit<Option<Caller>> {
    type Rejection = Trouble;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Trouble> {
        let caller = match cookie(&parts.headers, SESSION_COOKIE) {
            Some(token) => app
                .auth
                .authenticate(token)
                .await
                .map(Some)
                .or_else(|error| {
                    if let Error::Unauthenticated(_) = error {
                        Ok(None)
                    } else {
                        Err(error)
                    }
                })?,
            None => None,
        };
        let id = RawPathParams::from_request_parts(parts, app)
            .await
            .ok()
            .and_then(|found| Some(found.iter().next()?.1.to_owned()));
        let query =
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned();
        Ok(Self {
            app: app.clone(),
            caller,
            id: id.unwrap_or_default(),
            query: query.filter(|(_, value)| !value.is_empty()).collect(),
        })
    }
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let Visit::<Option<Caller>> {
            app,
            caller,
            id,
            query,
        } = Visit::<Option<Caller>>::from_request_parts(parts, app)
            .await
            .map_err(Trouble::into_response)?;
        let to_login = || {
            Redirect::to(&parts::link(
                "/login",
                [(
                    "next",
                    parts
                        .uri
                        .path_and_query()
                        .map_or("/", |target| target.as_str()),
                )],
            ))
            .into_response()
        };
        Ok(Self {
            app,
            caller: caller.ok_or_else(to_login)?,
            id,
            query,
        })
    }
}

pub struct Trouble(Error);

impl<E: Into<Error>> From<E> for Trouble {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Trouble {
    fn into_response(self) -> Response {
        let (status, message) = match &self.0 {
            Error::NotFound(message) => (StatusCode::NOT_FOUND, message.clone()),
            Error::Forbidden(message) => (StatusCode::FORBIDDEN, message.clone()),
            Error::Busy => (StatusCode::TOO_MANY_REQUESTS, self.0.to_string()),
            Error::Unavailable(_) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The server cannot reach its database. Try again shortly.".to_owned(),
            ),
            Error::Internal(cause) => {
                tracing::error!(%cause, "a page failed");
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "The server failed. Its log has the cause.".to_owned(),
                )
            }
            other => (StatusCode::UNPROCESSABLE_ENTITY, other.to_string()),
        };
        let title = status.canonical_reason().unwrap_or_default();
        (
            status,
            layout::page(
                None,
                "",
                title,
                html! { (parts::empty(title, html! { span #trouble { (super::reference::prose(&message.into())) } " " a href="/" { "Back to the jobs" } })) },
            ),
        )
            .into_response()
    }
}
