//! Errors as RFC 9457 problems.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use regatta_model::problem::{FieldError, Problem, ValidationErrors};

use crate::app::Error;

/// When a client is told to try again, if the server is busy or its database is away.
pub const RETRY_SECONDS: i64 = 2;

pub type Answer<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    code: &'static str,
    pub detail: String,
    errors: Vec<FieldError>,
    retry_after: Option<i64>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self {
            status,
            code,
            detail: detail.into(),
            errors: Vec::new(),
            retry_after: None,
        }
    }

    /// The cause goes to the server's log, where the request's id finds it.
    pub fn internal(cause: &str) -> Self {
        tracing::error!(cause, "a request failed");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "The server failed. Its log has the cause under this X-Request-Id.",
        )
    }

    pub fn unavailable(detail: &str) -> Self {
        Self {
            retry_after: Some(RETRY_SECONDS),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let plain = |status, code| Self::new(status, code, error.to_string());
        match &error {
            Error::Malformed(fault) => Self {
                errors: vec![fault.clone()],
                ..plain(StatusCode::BAD_REQUEST, "malformed_request")
            },
            Error::Invalid(faults) => Self {
                errors: faults.clone().into_sorted(),
                ..plain(StatusCode::UNPROCESSABLE_ENTITY, "invalid_input")
            },
            Error::Unauthenticated(_) => plain(StatusCode::UNAUTHORIZED, "unauthenticated"),
            Error::Forbidden(_) => plain(StatusCode::FORBIDDEN, "forbidden"),
            Error::NotFound(_) => plain(StatusCode::NOT_FOUND, "not_found"),
            Error::Conflict { code, .. } => plain(StatusCode::CONFLICT, code),
            Error::CursorExpired => plain(StatusCode::GONE, "cursor_expired"),
            Error::Throttled { seconds } => Self {
                retry_after: Some(*seconds),
                ..plain(StatusCode::TOO_MANY_REQUESTS, "too_many_attempts")
            },
            Error::Busy => Self {
                retry_after: Some(RETRY_SECONDS),
                ..plain(StatusCode::TOO_MANY_REQUESTS, "busy")
            },
            Error::Unavailable(cause) => {
                tracing::warn!(%cause, "a request has to be repeated");
                Self::unavailable(
                    "The server is busy or cannot reach its database. Try again shortly.",
                )
            }
            Error::Upstream(detail) => Self::unavailable(detail),
            Error::Internal(cause) => Self::internal(&cause.to_string()),
        }
    }
}

impl From<ValidationErrors> for ApiError {
    fn from(faults: ValidationErrors) -> Self {
        Error::Invalid(faults).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self {
            status,
            code,
            detail,
            errors,
            retry_after,
        } = self;
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        let mut response = (
            status,
            Json(Problem {
                title,
                status: status.as_u16(),
                code: code.to_owned(),
                detail,
                errors,
            }),
        )
            .into_response();
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        headers
            .extend(retry_after.map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds))));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
