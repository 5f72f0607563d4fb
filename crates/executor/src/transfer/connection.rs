//! One exec into a container, at whose other end the agent serves.

use std::io;
use std::time::Duration;

use futures::StreamExt;
use regatta_agent::wire::{Folder, LONGEST_FRAME, Reply, Request, Stage, Status};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::Trouble;
use crate::backend::Pipes;

/// A connection counts as dead when nothing has moved for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

pub struct Connection {
    requests: Box<dyn AsyncWrite + Send + Unpin>,
    replies: FramedRead<Box<dyn AsyncRead + Send + Unpin>, LengthDelimitedCodec>,
}

impl Connection {
    pub fn new(exec: Pipes) -> Self {
        let mut frames = LengthDelimitedCodec::builder();
        Self {
            requests: exec.input,
            replies: frames.max_frame_length(LONGEST_FRAME).new_read(exec.output),
        }
    }

    pub async fn send(&mut self, request: &Request) -> Result<(), Trouble> {
        let frame = request.encode();
        let sending = async {
            self.requests.write_all(&frame).await?;
            self.requests.flush().await
        };
        let sent = timeout(LONGEST_SILENCE, sending).await;
        Ok(sent.map_err(io::Error::from)??)
    }

    pub async fn receive(&mut self) -> Result<Reply, Trouble> {
        let next = timeout(LONGEST_SILENCE, self.replies.next()).await;
        let frame = next.map_err(io::Error::from)?;
        let frame = frame.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))??;
        match Reply::decode(&frame)? {
            Reply::Failed(why) => Err(Trouble::Refused(why)),
            reply => Ok(reply),
        }
    }

    /// Sends a request that has no other answer than the container's stage.
    pub async fn call(&mut self, request: Request) -> Result<Stage, Trouble> {
        self.send(&request).await?;
        match self.receive().await? {
            Reply::Done(stage) => Ok(stage),
            _ => Err(io::Error::from(io::ErrorKind::InvalidData).into()),
        }
    }

    pub async fn status(&mut self) -> Result<(Status, Stage), Trouble> {
        self.send(&Request::Status).await?;
        match (self.receive().await?, self.receive().await?) {
            (Reply::Status(status), Reply::Done(stage)) => Ok((status, stage)),
            _ => Err(io::Error::from(io::ErrorKind::InvalidData).into()),
        }
    }

    /// Calls `found` with each entry at or below a path, down to a depth.
    pub async fn list(
        &mut self,
        folder: Folder,
        below: &str,
        depth: u64,
        mut found: impl FnMut(Reply),
    ) -> Result<(), Trouble> {
        let below = below.to_owned();
        self.send(&Request::List {
            folder,
            below,
            depth,
        })
        .await?;
        loop {
            match self.receive().await? {
                Reply::Done(_) => return Ok(()),
                entry => found(entry),
            }
        }
    }
}
