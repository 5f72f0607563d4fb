//! The page that a visitor sees when the one that they asked for cannot be shown.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use regatta_model::auth::{SESSION_COOKIE, cookie};

use super::layout;
use super::parts::{empty_state, prose};
use crate::app::{App, Error};

pub type PageResult = Result<Markup, PageError>;

/// An error of the application, which is answered with HTML rather than with the API's JSON.
pub struct PageError(Error);

/// What went wrong. It travels with an empty response, of which [`make_page`] makes a page.
#[derive(Clone)]
struct Trouble(String);

impl<E: Into<Error>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let answer = |status: StatusCode, message: &str| {
            (status, Extension(Trouble(message.to_owned()))).into_response()
        };
        match &self.0 {
            Error::NotFound(message) => answer(StatusCode::NOT_FOUND, message),
            Error::Forbidden(message) => answer(StatusCode::FORBIDDEN, message),
            Error::Busy => answer(StatusCode::TOO_MANY_REQUESTS, &self.0.to_string()),
            Error::Unavailable(_) => answer(
                StatusCode::SERVICE_UNAVAILABLE,
                "The server cannot reach its database. Try again shortly.",
            ),
            Error::Internal(cause) => {
                tracing::error!(%cause, "a page failed");
                answer(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "The server failed. Its log has the cause.",
                )
            }
            other => answer(StatusCode::UNPROCESSABLE_ENTITY, &other.to_string()),
        }
    }
}

pub async fn no_such_page() -> PageError {
    PageError(Error::NotFound(
        "There is no page at this address.".to_owned(),
    ))
}

/// Shows an error within the usual frame, which needs to know who is asking.
pub async fn make_page(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let token = cookie(request.headers(), SESSION_COOKIE).map(str::to_owned);
    let mut response = next.run(request).await;
    let Some(Trouble(message)) = response.extensions_mut().remove() else {
        return response;
    };
    let status = response.status();
    let caller = match token.filter(|_| status.is_client_error()) {
        Some(token) => app.auth.authenticate(&token).await.ok(),
        None => None,
    };
    let title = match status {
        StatusCode::UNPROCESSABLE_ENTITY => "This address has a mistake",
        _ => status.canonical_reason().unwrap_or_default(),
    };
    // `live.js` shows the text of `#trouble` when a refresh is refused.
    let advice = html! {
        span #trouble { (prose(&message)) }
        br;
        a href="/" { "Back to the jobs" }
    };
    let page = layout::page(caller.as_ref(), "", title, empty_state(title, advice));
    (status, page).into_response()
}
