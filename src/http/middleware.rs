//! What is done for every request. It is one layer, since each layer copies all those inside it for every request.

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use axum::body::HttpBody;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use tracing::Instrument;

use super::problem::ApiError;
use super::{ApiState, REQUEST_ID, paddleflow, query};
use crate::app::shared::memory::Reservation;

pub async fn every_request(
    State(api): State<ApiState>,
    mut request: Request,
    next: Next,
) -> Response {
    let new_id =
        || HeaderValue::from_str(&uuid::Uuid::new_v4().to_string()).expect("a UUID is plain text");
    let id = request
        .headers_mut()
        .entry(REQUEST_ID)
        .or_insert_with(new_id)
        .clone();
    let (method, route, began) = (
        request.method().clone(),
        request.extensions().get::<MatchedPath>().cloned(),
        Instant::now(),
    );
    let span = tracing::info_span!("request", id = id.to_str().unwrap_or_default(), %method, path = request.uri().path());
    let reservation = Reservation::new(api.app.memory.clone());
    let answering = reservation.scope(paddleflow::envelope(request, |request| {
        guarded(request, next)
    }));
    let mut response = counted(answering.instrument(span).await, reservation).await;
    api.metrics
        .count(&method, route.as_ref(), response.status(), began.elapsed());
    response.headers_mut().insert(REQUEST_ID, id);
    // Keeps browsers from taking a log for a page.
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

/// Keeps a large answer in the budget of memory until it has been sent. A stream accounts for its own chunks.
async fn counted(response: Response, reservation: Reservation) -> Response {
    if !response
        .body()
        .size_hint()
        .exact()
        .is_some_and(Reservation::counts)
    {
        return response;
    }
    let (parts, body) = response.into_parts();
    match axum::body::to_bytes(body, usize::MAX).await {
        Ok(bytes) => Response::from_parts(parts, reservation.exchange_for(bytes).into()),
        Err(error) => ApiError::internal(&error.to_string()).into_response(),
    }
}

async fn guarded(request: Request, next: Next) -> Response {
    if request
        .uri()
        .path_and_query()
        .is_some_and(|target| target.as_str().contains("%00"))
    {
        return ApiError::new(
            StatusCode::BAD_REQUEST,
            "malformed_request",
            "The URL holds a NUL character; remove it.",
        )
        .into_response();
    }
    if let Some(refusal) = query::unexpected(&request) {
        return refusal.into_response();
    }
    let answer = AssertUnwindSafe(next.run(request)).catch_unwind().await;
    answer.unwrap_or_else(|_| ApiError::internal("a request handler panicked").into_response())
}
