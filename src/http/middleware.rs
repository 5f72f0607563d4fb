//! What is done for every request: its id, its span, its memory reservation and its metrics.
//!
//! All of it is one layer, because each layer clones all those inside it for every request.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use tracing::Instrument;
use uuid::Uuid;

use super::problem::{ApiError, ApiResult};
use super::{ApiState, REQUEST_ID, paddleflow, query};
use crate::app::shared::memory::Reservation;

pub async fn every_request(
    State(api): State<ApiState>,
    mut request: Request,
    next: Next,
) -> Response {
    let id = ensure_request_id(&mut request);
    let method = request.method().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let started = Instant::now();
    let span = tracing::info_span!(
        "request",
        id = id.to_str().unwrap_or_default(),
        %method,
        path = request.uri().path()
    );

    let reservation = Reservation::new(api.app.memory.clone());
    let handling = paddleflow::with_envelope(request, |request| run_handler(request, next));
    let response = reservation.scope(handling).instrument(span).await;
    let mut response = hold_memory_until_sent(response, reservation).await;
    api.metrics.record(
        &method,
        route.as_ref(),
        response.status(),
        started.elapsed(),
    );

    let headers = response.headers_mut();
    headers.insert(REQUEST_ID, id);
    // This keeps browsers from taking a job's log for a page.
    let no_sniff = HeaderValue::from_static("nosniff");
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, no_sniff);
    response
}

/// Returns the id that the client gave the request, or gives it a new one.
fn ensure_request_id(request: &mut Request) -> HeaderValue {
    let id = request.headers_mut().entry(REQUEST_ID).or_insert_with(|| {
        HeaderValue::from_str(&Uuid::new_v4().to_string()).expect("a UUID is plain text")
    });
    id.clone()
}

/// Runs the route's handler if the URL is acceptable, and turns a panic into an error response.
async fn run_handler(request: Request, next: Next) -> Response {
    if let Err(error) = check_url(&request) {
        return error.into_response();
    }
    match AssertUnwindSafe(next.run(request)).catch_unwind().await {
        Ok(response) => response,
        Err(_) => ApiError::internal("a request handler panicked").into_response(),
    }
}

fn check_url(request: &Request) -> ApiResult<()> {
    // PostgreSQL takes no NUL in text, so one would fail whichever query it reached.
    if let Some(target) = request.uri().path_and_query()
        && target.as_str().contains("%00")
    {
        let detail = "The URL holds a NUL character; remove it.";
        return Err(ApiError::malformed(detail));
    }
    query::refuse_if_unexpected(request)
}

/// Keeps a large response in the memory budget until it has been sent. A stream has no known
/// length, and accounts for its own chunks.
async fn hold_memory_until_sent(response: Response, reservation: Reservation) -> Response {
    let length = response.body().size_hint().exact();
    if !length.is_some_and(Reservation::counts) {
        return response;
    }
    let (parts, body) = response.into_parts();
    match axum::body::to_bytes(body, usize::MAX).await {
        Ok(bytes) => Response::from_parts(parts, reservation.exchange_for(bytes).into()),
        Err(error) => ApiError::internal(&error.to_string()).into_response(),
    }
}
