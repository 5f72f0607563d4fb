//! Turns errors into responses, whose bodies are the "problem details" of RFC 9457.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use regatta_model::problem::{FieldError, Problem, ValidationErrors};

use crate::app::Error;

/// A client is told to try again after this time if the server is busy or its database is away.
pub const RETRY_SECONDS: i64 = 2;

pub type ApiResult<T> = Result<T, ApiError>;

/// An error as the client is told it.
#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    /// Programs tell errors apart by this code, so it never changes.
    code: &'static str,
    pub detail: String,
    errors: Vec<FieldError>,
    retry_after_seconds: Option<i64>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self {
            status,
            code,
            detail: detail.into(),
            errors: Vec::new(),
            retry_after_seconds: None,
        }
    }

    /// Reports a request that cannot be parsed.
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "malformed_request", detail)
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
            retry_after_seconds: Some(RETRY_SECONDS),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", detail)
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let with_code = |status, code| Self::new(status, code, error.to_string());
        match &error {
            Error::Malformed(field_error) => Self {
                errors: vec![field_error.clone()],
                ..Self::malformed(error.to_string())
            },
            Error::Invalid(errors) => Self {
                errors: errors.clone().into_sorted(),
                ..with_code(StatusCode::UNPROCESSABLE_ENTITY, "invalid_input")
            },
            Error::Unauthenticated(_) => with_code(StatusCode::UNAUTHORIZED, "unauthenticated"),
            Error::Forbidden(_) => with_code(StatusCode::FORBIDDEN, "forbidden"),
            Error::NotFound(_) => with_code(StatusCode::NOT_FOUND, "not_found"),
            Error::Conflict { code, .. } => with_code(StatusCode::CONFLICT, code),
            Error::CursorExpired => with_code(StatusCode::GONE, "cursor_expired"),
            Error::Throttled { seconds } => Self {
                retry_after_seconds: Some(*seconds),
                ..with_code(StatusCode::TOO_MANY_REQUESTS, "too_many_attempts")
            },
            Error::Busy => Self {
                retry_after_seconds: Some(RETRY_SECONDS),
                ..with_code(StatusCode::TOO_MANY_REQUESTS, "busy")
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
    fn from(errors: ValidationErrors) -> Self {
        Error::Invalid(errors).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = self.status;
        let problem = Problem {
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            code: self.code.to_owned(),
            detail: self.detail,
            errors: self.errors,
        };
        let mut response = (status, Json(problem)).into_response();
        let headers = response.headers_mut();
        let content_type = HeaderValue::from_static("application/problem+json");
        headers.insert(header::CONTENT_TYPE, content_type);
        if let Some(seconds) = self.retry_after_seconds {
            headers.insert(header::RETRY_AFTER, HeaderValue::from(seconds));
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
