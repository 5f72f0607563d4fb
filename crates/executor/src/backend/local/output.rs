//! A local process's output, kept in a file in the format that a kubelet serves.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chrono::{SecondsFormat, Utc};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::backend::{Error, Result};

const BUFFER: usize = 64 << 10;
const POLL: Duration = Duration::from_millis(50);

pub fn path(pod_folder: &Path, container: &str) -> PathBuf {
    pod_folder.join(format!("{container}.log"))
}

pub async fn record(mut output: impl AsyncRead + Unpin, mut file: File) -> std::io::Result<()> {
    let (mut buffer, mut at_line_start) = (vec![0; BUFFER], true);
    loop {
        let length = output.read(&mut buffer).await?;
        if length == 0 {
            return file.flush().await;
        }
        let (stamp, mut stamped) = (
            Utc::now().to_rfc3339_opts(SecondsFormat::Nanos, true) + " ",
            Vec::new(),
        );
        for part in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            if std::mem::replace(&mut at_line_start, part.ends_with(b"\n")) {
                stamped.extend_from_slice(stamp.as_bytes());
            }
            stamped.extend_from_slice(part);
        }
        file.write_all(&stamped).await?;
    }
}

/// A followed file never ends; its reader leaves when the container has.
pub async fn read(path: &Path, follow: bool) -> Result<BoxStream<'static, Result<Bytes>>> {
    let unavailable = |error: std::io::Error| Error::Unavailable(error.to_string());
    let mut file = File::open(path).await.map_err(unavailable)?;
    let chunks = async_stream::try_stream! {
        loop {
            let mut chunk = BytesMut::with_capacity(BUFFER);
            if file.read_buf(&mut chunk).await.map_err(unavailable)? > 0 {
                yield chunk.freeze();
            } else if follow {
                tokio::time::sleep(POLL).await;
            } else {
                break;
            }
        }
    };
    Ok(chunks.boxed())
}
