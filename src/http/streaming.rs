//! What long responses have in common.

use std::time::Instant;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use regatta_model::auth::Caller;
use serde::Serialize;

use super::ApiState;
use crate::app::{Error, Result};

pub const EVENT_STREAM: &str = "text/event-stream";
pub const HEARTBEAT: &[u8] = b": heartbeat\n\n";

/// A browser's reconnection repeats the first URL, so its header wins over the query.
pub fn resume_point(headers: &HeaderMap, from_query: Option<String>) -> Option<String> {
    let header = headers
        .get("last-event-id")
        .map(|id| String::from_utf8_lossy(id.as_bytes()).into_owned());
    header.filter(|id| !id.is_empty()).or(from_query)
}

/// JSON holds no line break, so a record is always one `data` line.
pub fn write_event(out: &mut Vec<u8>, id: &str, data: &impl Serialize) {
    out.extend_from_slice(format!("id: {id}\ndata: ").as_bytes());
    serde_json::to_writer(&mut *out, data).expect("our own types serialise");
    out.extend_from_slice(b"\n\n");
}

/// Sends `chunks` until they end, the server shuts down or the caller loses their rights. In the last two cases the
/// connection is broken off, so that no client takes a part for the whole.
pub fn respond(
    api: ApiState,
    caller: Caller,
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Vec<u8>>> + Send + 'static,
) -> Response {
    let body = async_stream::try_stream! {
        let (mut chunks, mut checked) = (std::pin::pin!(chunks), Instant::now());
        let stopping = || Error::unavailable("the server is shutting down");
        while let Some(chunk) = api.options.shutdown.run_until_cancelled(chunks.next()).await.ok_or_else(stopping)? {
            if checked.elapsed() >= api.options.heartbeat {
                api.app.auth.reauthenticate(&caller).await?;
                checked = Instant::now();
            }
            yield Bytes::from(chunk?);
        }
    };
    let headers = [
        (header::CONTENT_TYPE.as_str(), content_type),
        (header::CACHE_CONTROL.as_str(), "no-store, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (
        headers,
        Body::from_stream(body.filter(|chunk: &Result<Bytes>| {
            std::future::ready(!chunk.as_ref().is_ok_and(Bytes::is_empty))
        })),
    )
        .into_response()
}
