//! An error as PaddleFlow reports it, and how the application's errors become one.
//!
//! An application error first gets a general code, such as `RecordNotFound`. A handler then uses
//! [`Recode`] where PaddleFlow has a more specific one for its route, such as `JobNotFound`.

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use regatta_model::problem::ValidationErrors;

use super::Code;
use crate::app::Error;
use crate::http::problem::ApiError;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Failure {
    status: StatusCode,
    pub code: Code,
    pub message: String,
}

impl Failure {
    /// Makes a failure with the status that PaddleFlow gives this code.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            status: code.status(),
            code,
            message: message.into(),
        }
    }

    /// Makes a failure that keeps the status of an error from outside this API.
    pub fn from_status(status: StatusCode, message: String) -> Self {
        Self {
            status,
            code: Code::for_status(status),
            message,
        }
    }

    /// Whether the server had no room for the request, so that it may be tried again.
    pub fn is_busy(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Malformed(_) => Code::MalformedJson,
            Error::Invalid(errors) if concerns_cursor(errors) => Code::InvalidMarker,
            Error::Invalid(_) | Error::CursorExpired => Code::InvalidArguments,
            Error::Unauthenticated(_) => Code::AuthInvalidToken,
            Error::Throttled { .. } => Code::AuthFailed,
            Error::Forbidden(_) => Code::AccessDenied,
            Error::NotFound(_) => Code::RecordNotFound,
            Error::Conflict { code, .. } if *code == "already_exists" => Code::DuplicatedName,
            Error::Conflict { .. } => Code::ActionNotAllowed,
            // `ApiError` logs the cause, and keeps it out of the message.
            Error::Busy | Error::Unavailable(_) | Error::Upstream(_) | Error::Internal(_) => {
                return ApiError::from(error).into();
            }
        };
        Self::new(code, error.to_string())
    }
}

fn concerns_cursor(errors: &ValidationErrors) -> bool {
    let errors = errors.clone().into_sorted();
    errors.iter().any(|error| error.field == "cursor")
}

impl From<ValidationErrors> for Failure {
    fn from(errors: ValidationErrors) -> Self {
        Error::Invalid(errors).into()
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::from_status(error.status, error.detail)
    }
}

impl IntoResponse for Failure {
    /// The body needs the request's id, so the failure travels as an extension of the response
    /// until [`with_envelope`](super::with_envelope) writes it.
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}

pub trait Recode<T> {
    /// Gives a failure with the code `general` the code `specific`, and leaves others as they are.
    fn recode(self, general: Code, specific: Code) -> Result<T>;
}

impl<T, E: Into<Failure>> Recode<T> for Result<T, E> {
    fn recode(self, general: Code, specific: Code) -> Result<T> {
        self.map_err(|error| {
            let failure: Failure = error.into();
            if failure.code == general {
                Failure::new(specific, failure.message)
            } else {
                failure
            }
        })
    }
}
