//! PaddleFlow's error body, which its clients need on every refusal.

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use crate::app::Error;
use crate::http::problem::{ApiError, RETRY_SECONDS};

const REQUEST_ID: &str = "x-pf-request-id";

pub type Answer<T> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    /// With the status that PaddleFlow gives this code.
    pub fn of(code: &'static str, message: impl Into<String>) -> Self {
        let status = match code {
            "AccessDenied"
            | "ActionNotAllowed"
            | "OnlyRootAllowed"
            | "UserNameDuplicated"
            | "QueueNameDuplicated" => StatusCode::FORBIDDEN,
            "JobNotFound" | "FlavourNotFound" | "RecordNotFound" => StatusCode::NOT_FOUND,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, code, message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Malformed(_) => "MalformedJSON",
            Error::Invalid(faults)
                if faults
                    .clone()
                    .into_sorted()
                    .iter()
                    .any(|fault| fault.field == "cursor") =>
            {
                "InvalidMarker"
            }
            Error::Invalid(_) | Error::CursorExpired => "InvalidArguments",
            Error::Unauthenticated(_) => "AuthInvalidToken",
            Error::Throttled { .. } => "AuthFailed",
            Error::Forbidden(_) => "AccessDenied",
            Error::NotFound(_) => "RecordNotFound",
            Error::Conflict {
                code: "already_exists",
                ..
            } => "DuplicatedName",
            Error::Conflict { .. } => "ActionNotAllowed",
            Error::Busy | Error::Unavailable(_) | Error::Upstream(_) | Error::Internal(_) => {
                return ApiError::from(error).into();
            }
        };
        Self::of(code, error.to_string())
    }
}

impl From<ValidationErrors> for Failure {
    fn from(faults: ValidationErrors) -> Self {
        Error::Invalid(faults).into()
    }
}

impl From<ApiError> for Failure {
    fn from(refusal: ApiError) -> Self {
        Self::new(refusal.status, code_of(refusal.status), refusal.detail)
    }
}

fn code_of(status: StatusCode) -> &'static str {
    match status.as_u16() {
        404 => "PathNotFound",
        405 => "MethodNotAllowed",
        429 | 500.. => "InternalError",
        _ => "InvalidHTTPRequest",
    }
}

/// Gives a route's own codes in place of the general ones.
pub trait Recode<T> {
    fn recode(self, codes: &[(&str, &'static str)]) -> Answer<T>;
}

impl<T, E: Into<Failure>> Recode<T> for Result<T, E> {
    fn recode(self, codes: &[(&str, &'static str)]) -> Answer<T> {
        self.map_err(Into::into).map_err(|failure| {
            match codes.iter().find(|(general, _)| *general == failure.code) {
                Some((_, code)) => Failure::of(code, failure.message),
                None => failure,
            }
        })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// Adds the request's id, and writes the body of any refusal, also of those that no route of this API made.
pub async fn envelope<F: Future<Output = Response>>(
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    if !request.uri().path().starts_with("/api/paddleflow") {
        return next(request).await;
    }
    let given = [REQUEST_ID, "x-request-id"]
        .iter()
        .find_map(|name| request.headers().get(*name).filter(|id| !id.is_empty()));
    let (id, mut response) = (
        given.cloned().unwrap_or(HeaderValue::from_static("")),
        next(request).await,
    );
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        let failure = match response.extensions_mut().remove::<Failure>() {
            Some(failure) => failure,
            None => {
                let body = axum::body::to_bytes(response.into_body(), 1 << 20)
                    .await
                    .unwrap_or_default();
                let detail = serde_json::from_slice::<Value>(&body)
                    .ok()
                    .and_then(|problem| Some(problem["detail"].as_str()?.to_owned()));
                Failure::new(
                    status,
                    code_of(status),
                    detail.unwrap_or_else(|| String::from_utf8_lossy(&body).into_owned()),
                )
            }
        };
        let body = json!({"requestID": String::from_utf8_lossy(id.as_bytes()), "code": failure.code, "message": failure.message});
        response = (status, Json(body)).into_response();
        if matches!(
            status,
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        ) {
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, RETRY_SECONDS.into());
        }
    }
    response
        .headers_mut()
        .entry(header::CONTENT_TYPE)
        .or_insert(HeaderValue::from_static("application/json"));
    response.headers_mut().insert(REQUEST_ID, id);
    response
}
