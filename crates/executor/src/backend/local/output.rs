//! Keeps a local process's output in a file, in the format that a kubelet serves.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chrono::{SecondsFormat, Utc};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::backend::{Error, LogRequest, Result};

const BUFFER_BYTES: usize = 64 << 10;
/// How often a followed file is checked for more output.
const POLL_PAUSE: Duration = Duration::from_millis(50);

/// Returns the file that holds a container's output.
pub fn path(pod_folder: &Path, container: &str) -> PathBuf {
    pod_folder.join(format!("{container}.log"))
}

/// Copies output to a file until it ends, with a timestamp before each line.
pub async fn record(mut output: impl AsyncRead + Unpin, mut file: File) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut is_at_line_start = true;
    loop {
        let length = output.read(&mut buffer).await?;
        if length == 0 {
            return file.flush().await;
        }
        let timestamp = Utc::now().to_rfc3339_opts(SecondsFormat::Nanos, true);
        let mut stamped = Vec::new();
        for part in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            if is_at_line_start {
                stamped.extend_from_slice(timestamp.as_bytes());
                stamped.push(b' ');
            }
            stamped.extend_from_slice(part);
            is_at_line_start = part.ends_with(b"\n");
        }
        file.write_all(&stamped).await?;
    }
}

/// Streams a container's output from its start. A followed stream never ends, and its reader leaves
/// when the container has ended.
pub async fn read(
    pod_folder: &Path,
    request: &LogRequest<'_>,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let path = path(pod_folder, request.container);
    let mut file = File::open(path).await.map_err(unavailable)?;
    let follow = request.follow;
    let chunks = async_stream::try_stream! {
        loop {
            let mut chunk = BytesMut::with_capacity(BUFFER_BYTES);
            let length = file.read_buf(&mut chunk).await.map_err(unavailable)?;
            if length > 0 {
                yield chunk.freeze();
            } else if follow {
                tokio::time::sleep(POLL_PAUSE).await;
            } else {
                break;
            }
        }
    };
    Ok(chunks.boxed())
}

fn unavailable(error: io::Error) -> Error {
    Error::Unavailable(error.to_string())
}
