//! What the long responses, which are logs and the event feed, have in common.

use std::future::ready;
use std::pin::pin;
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

/// Returns the cursor from which a stream goes on. A browser that reconnects repeats its first URL,
/// so its `Last-Event-ID` wins over the query.
pub fn resume_point(headers: &HeaderMap, from_query: Option<String>) -> Option<String> {
    match headers.get("last-event-id") {
        Some(id) if !id.is_empty() => Some(String::from_utf8_lossy(id.as_bytes()).into_owned()),
        _ => from_query,
    }
}

/// Writes a server-sent event. Compact JSON holds no line break, so one `data` line is enough.
pub fn write_event(out: &mut Vec<u8>, id: &str, data: &impl Serialize) {
    out.extend_from_slice(format!("id: {id}\ndata: ").as_bytes());
    serde_json::to_writer(&mut *out, data).expect("our own types serialise");
    out.extend_from_slice(b"\n\n");
}

/// Writes a heartbeat. It has an id, so that a client which has seen no event yet can still resume
/// without missing one.
pub fn write_heartbeat(out: &mut Vec<u8>, id: &str) {
    out.extend_from_slice(format!("id: {id}\n: heartbeat\n\n").as_bytes());
}

/// Sends `chunks` until they end, the server shuts down or the caller loses their rights. In the
/// last two cases the connection is broken off, so that no client takes a part for the whole.
pub fn respond(
    api: ApiState,
    caller: Caller,
    content_type: &'static str,
    chunks: impl Stream<Item = Result<Vec<u8>>> + Send + 'static,
) -> Response {
    let body = async_stream::try_stream! {
        let mut chunks = pin!(chunks);
        let mut authenticated_at = Instant::now();
        loop {
            let next = api.options.shutdown.run_until_cancelled(chunks.next()).await;
            let next = next.ok_or_else(|| Error::unavailable("the server is shutting down"))?;
            let Some(chunk) = next else {
                break;
            };
            if authenticated_at.elapsed() >= api.options.heartbeat {
                // In a box, the query takes room only while it runs, and not in every idle stream.
                Box::pin(api.app.auth.reauthenticate(&caller)).await?;
                authenticated_at = Instant::now();
            }
            // A client that stops reading keeps its chunks in memory, so they have no spare room.
            yield Bytes::from(chunk?.into_boxed_slice());
        }
    };
    let body = body.filter(|chunk: &Result<Bytes>| {
        let is_empty = chunk.as_ref().is_ok_and(Bytes::is_empty);
        ready(!is_empty)
    });
    // The last two headers keep proxies from holding chunks back.
    let headers = [
        (header::CONTENT_TYPE.as_str(), content_type),
        (header::CACHE_CONTROL.as_str(), "no-store, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}
