//! The page that a visitor sees when the one that they asked for cannot be shown.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::layout;
use super::parts::{empty_state, prose};
use crate::app::Error;

pub type PageResult = Result<Markup, PageError>;

/// An error of the application, which is answered with HTML rather than with the API's JSON.
pub struct PageError(Error);

impl<E: Into<Error>> From<E> for PageError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        match &self.0 {
            Error::NotFound(message) => error_page(StatusCode::NOT_FOUND, message),
            Error::Forbidden(message) => error_page(StatusCode::FORBIDDEN, message),
            Error::Busy => error_page(StatusCode::TOO_MANY_REQUESTS, &self.0.to_string()),
            Error::Unavailable(_) => error_page(
                StatusCode::SERVICE_UNAVAILABLE,
                "The server cannot reach its database. Try again shortly.",
            ),
            Error::Internal(cause) => {
                tracing::error!(%cause, "a page failed");
                error_page(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "The server failed. Its log has the cause.",
                )
            }
            other => error_page(StatusCode::UNPROCESSABLE_ENTITY, &other.to_string()),
        }
    }
}

fn error_page(status: StatusCode, message: &str) -> Response {
    let title = status.canonical_reason().unwrap_or_default();
    // `live.js` shows the text of `#trouble` when the server refuses a filter.
    let advice = html! {
        span #trouble { (prose(message)) }
        " "
        a href="/" { "Back to the jobs" }
    };
    let page = layout::page(None, "", title, empty_state(title, advice));
    (status, page).into_response()
}
