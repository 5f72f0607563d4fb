//! The headers and the error body that PaddleFlow's clients need on every response.

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Failure;
use crate::http::problem::RETRY_SECONDS;

const REQUEST_ID: &str = "x-pf-request-id";
const MAX_ERROR_BYTES: usize = 1 << 20;

/// Runs `next`, and puts its response in PaddleFlow's form if the request was for this API.
///
/// This wraps the whole router, because some errors come from no handler of this API: an unknown
/// path, a wrong method or a panic.
pub async fn with_envelope<F: Future<Output = Response>>(
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    if !request.uri().path().starts_with("/api/paddleflow") {
        return next(request).await;
    }
    let id = request_id(request.headers());
    let mut response = next(request).await;
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        let failure = failure_of(response).await;
        response = error_response(status, &failure, &id);
    }
    let headers = response.headers_mut();
    headers
        .entry(header::CONTENT_TYPE)
        .or_insert(HeaderValue::from_static("application/json"));
    headers.insert(REQUEST_ID, id);
    response
}

fn request_id(headers: &HeaderMap) -> HeaderValue {
    for name in [REQUEST_ID, "x-request-id"] {
        if let Some(id) = headers.get(name)
            && !id.is_empty()
        {
            return id.clone();
        }
    }
    HeaderValue::from_static("")
}

/// Takes the failure that a handler attached, or else makes one from the response's body.
async fn failure_of(mut response: Response) -> Failure {
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        return failure;
    }
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), MAX_ERROR_BYTES)
        .await
        .unwrap_or_default();
    let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
    let message = match problem["detail"].as_str() {
        Some(detail) => detail.to_owned(),
        None => String::from_utf8_lossy(&body).into_owned(),
    };
    Failure::from_status(status, message)
}

fn error_response(status: StatusCode, failure: &Failure, id: &HeaderValue) -> Response {
    let body = json!({
        "requestID": String::from_utf8_lossy(id.as_bytes()),
        "code": failure.code,
        "message": failure.message,
    });
    let mut response = (status, Json(body)).into_response();
    if status == StatusCode::SERVICE_UNAVAILABLE || status == StatusCode::TOO_MANY_REQUESTS {
        let headers = response.headers_mut();
        headers.insert(header::RETRY_AFTER, RETRY_SECONDS.into());
    }
    response
}
