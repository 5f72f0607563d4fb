//! Reads the bytes of a request's body, within limits of size, time and memory.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::problem::{ApiError, ApiResult};
use crate::app::shared::memory;

pub const BODY_LIMIT: usize = 2 << 20;
pub const BATCH_LIMIT: usize = 32 << 20;
/// A login's body is the only one that is read before anyone has been authenticated.
pub const LOGIN_LIMIT: usize = 16 << 10;

/// A client may send nothing for this long.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// After its first [`MAX_SILENCE`], a body must arrive at this rate on average, because memory is
/// held for it meanwhile.
const MIN_BYTES_PER_SECOND: u64 = 16 << 10;
/// A body of unknown length is taken to be small until it has passed this size.
const SMALL_BODY_BYTES: usize = 64 << 10;

/// Reads a body of at most `limit` bytes, once there is memory for it.
pub async fn read_body(request: Request, limit: usize) -> ApiResult<Vec<u8>> {
    let announced = content_length(request.headers());
    if announced.is_some_and(|length| length > limit) {
        return Err(too_large(limit));
    }
    let mut upload = Upload {
        chunks: request.into_body().into_data_stream(),
        limit,
        received: 0,
        started: Instant::now(),
    };
    let mut reserved = announced.unwrap_or(SMALL_BODY_BYTES.min(limit));
    upload.reserve(reserved).await?;

    let mut bytes = Vec::with_capacity(announced.unwrap_or(0));
    while let Some(chunk) = upload.next_chunk().await? {
        if upload.received > reserved {
            upload.reserve(limit - reserved).await?;
            reserved = limit;
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Gives a body to code that blocks as it reads, under the same limits of size and time.
pub fn blocking_reader(request: Request, limit: usize) -> impl Read + Send + 'static {
    let upload = Upload {
        chunks: request.into_body().into_data_stream(),
        limit,
        received: 0,
        started: Instant::now(),
    };
    let chunks = futures::stream::try_unfold(upload, |mut upload| async {
        let cut_off = |_| io::Error::other("it was too large, came too slowly or broke off");
        let chunk = upload.next_chunk().await.map_err(cut_off)?;
        io::Result::Ok(chunk.map(|chunk| (chunk, upload)))
    });
    SyncIoBridge::new(StreamReader::new(chunks.boxed()))
}

fn content_length(headers: &HeaderMap) -> Option<usize> {
    let text = headers.get(header::CONTENT_LENGTH)?.to_str().ok()?;
    text.parse().ok()
}

/// A body that is arriving.
struct Upload {
    chunks: BodyDataStream,
    limit: usize,
    received: usize,
    started: Instant,
}

impl Upload {
    /// Returns the next chunk, or `None` at the end of the body.
    async fn next_chunk(&mut self) -> ApiResult<Option<Bytes>> {
        let time_earned = Duration::from_secs(self.received as u64 / MIN_BYTES_PER_SECOND);
        let deadline = Instant::now().min(self.started + time_earned) + MAX_SILENCE;
        let chunk = match timeout_at(deadline, self.chunks.next()).await {
            Ok(Some(Ok(chunk))) => chunk,
            Ok(None) => return Ok(None),
            Ok(Some(Err(_))) | Err(_) => {
                let detail = "The body did not arrive whole, or came too slowly. Send it again.";
                return Err(ApiError::malformed(detail));
            }
        };
        self.received += chunk.len();
        if self.received > self.limit {
            return Err(too_large(self.limit));
        }
        Ok(Some(chunk))
    }

    async fn reserve(&mut self, bytes: usize) -> ApiResult<()> {
        let outcome = memory::reserve_for_upload(bytes).await;
        // The time that the server has made the client wait is not the client's fault.
        self.started = Instant::now();
        if let Err(error) = outcome {
            // The rest of the body is read and dropped. Otherwise a client that is still sending
            // would see a broken connection, and not the response that tells it to wait.
            while self.next_chunk().await?.is_some() {}
            return Err(error.into());
        }
        Ok(())
    }
}

fn too_large(limit: usize) -> ApiError {
    let kib = limit >> 10;
    let detail =
        format!("The body is larger than this route's limit of {kib} KiB. Send less at once.");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail)
}
