//! One hop of a session: a WebSocket, or a pair of queues within one process.

use std::time::Duration;

use bytes::Bytes;
use futures::{Sink, SinkExt, Stream, StreamExt};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_util::sync::CancellationToken;

pub const LONGEST_MESSAGE: usize = 256 << 10;
const QUEUED_MESSAGES: usize = 4;
const PING_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(35);
/// Closing a socket can destroy what the other side has not read yet, so it gets this long to.
const LONGEST_FAREWELL: Duration = Duration::from_secs(300);

#[derive(Debug, PartialEq)]
pub enum Message {
    Binary(Bytes),
    Text(String),
}

impl Message {
    pub fn json(value: &impl Serialize) -> Self {
        Self::Text(serde_json::to_string(value).expect("our own types serialise"))
    }
}

pub type Sender = mpsc::Sender<Message>;

/// The receiver ends, and the sender is closed, when the other side has gone.
pub struct Link {
    pub sender: Sender,
    pub receiver: mpsc::Receiver<Message>,
    /// Cancelling this closes the link's socket at once, whatever is still to be sent.
    pub(crate) abort: CancellationToken,
}

/// Returns the limits for a WebSocket that is to become a link.
pub fn socket_config() -> WebSocketConfig {
    WebSocketConfig::default()
        .max_message_size(Some(LONGEST_MESSAGE))
        .max_frame_size(Some(LONGEST_MESSAGE))
        .max_write_buffer_size(4 * LONGEST_MESSAGE)
}

impl Link {
    /// Returns the two ends of a link within this process.
    pub fn pair() -> [Self; 2] {
        let (to_second, from_first) = mpsc::channel(QUEUED_MESSAGES);
        let (to_first, from_second) = mpsc::channel(QUEUED_MESSAGES);
        [
            Self {
                sender: to_second,
                receiver: from_second,
                abort: CancellationToken::new(),
            },
            Self {
                sender: to_first,
                receiver: from_first,
                abort: CancellationToken::new(),
            },
        ]
    }

    /// Starts a task that carries the link over a WebSocket, and keeps that alive with pings.
    pub fn over<S, E>(socket: S) -> Self
    where
        S: Stream<Item = Result<Frame, E>> + Sink<Frame> + Send + 'static,
        E: Send,
    {
        let [ours, of_socket] = Self::pair();
        let abort = ours.abort.clone();
        tokio::spawn(async move {
            let (sink, stream) = socket.split();
            let writing = async {
                write(of_socket.receiver, sink).await;
                tokio::time::sleep(LONGEST_FAREWELL).await;
            };
            tokio::select! {
                () = read(stream, of_socket.sender) => {}
                () = writing => {}
                () = abort.cancelled() => {}
            }
        });
        ours
    }

    /// Passes messages both ways until this side has gone, or all that `far` has sent is passed on.
    pub async fn relay(&mut self, mut far: Self) {
        // A command that reads no input would keep its socket from ever carrying the news of the end.
        let _abort = far.abort.clone().drop_guard();
        let upstream = async {
            while let Some(message) = self.receiver.recv().await {
                // What the far side has sent before it went must still arrive.
                let _ = far.sender.send(message).await;
            }
        };
        let downstream = async {
            while let Some(message) = far.receiver.recv().await {
                let _ = self.sender.send(message).await;
            }
        };
        tokio::select! {
            () = upstream => {}
            () = downstream => {}
            () = self.sender.closed() => {}
        }
    }
}

async fn write(mut messages: mpsc::Receiver<Message>, mut sink: impl Sink<Frame> + Unpin) {
    let mut pings = interval_at(Instant::now() + PING_PERIOD, PING_PERIOD);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            _ = pings.tick() => Frame::Ping(Bytes::new()),
            message = messages.recv() => match message {
                Some(Message::Binary(bytes)) => Frame::Binary(bytes),
                Some(Message::Text(text)) => Frame::text(text),
                None => Frame::Close(None),
            },
        };
        let is_last = frame.is_close();
        if sink.send(frame).await.is_err() || is_last {
            return;
        }
    }
}

async fn read<E>(mut stream: impl Stream<Item = Result<Frame, E>> + Unpin, messages: Sender) {
    while let Ok(Some(Ok(frame))) = timeout(LONGEST_SILENCE, stream.next()).await {
        let message = match frame {
            Frame::Binary(bytes) => Message::Binary(bytes),
            Frame::Text(text) => Message::Text(text.as_str().to_owned()),
            _ => continue,
        };
        let _ = messages.send(message).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::DuplexStream;
    use tokio_tungstenite::WebSocketStream;
    use tokio_tungstenite::tungstenite::protocol::Role;

    use super::*;

    async fn link_over(stream: DuplexStream, role: Role) -> Link {
        Link::over(WebSocketStream::from_raw_socket(stream, role, Some(socket_config())).await)
    }

    async fn linked() -> (Link, Link) {
        let (one, other) = tokio::io::duplex(1024);
        (
            link_over(one, Role::Client).await,
            link_over(other, Role::Server).await,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_link_lives_and_a_dead_one_ends() {
        let (mut client, _server) = linked().await;
        assert!(
            timeout(Duration::from_secs(3600), client.receiver.recv())
                .await
                .is_err()
        );

        let (stream, _never_answers) = tokio::io::duplex(1024);
        let mut client = link_over(stream, Role::Client).await;
        let end = timeout(LONGEST_SILENCE + PING_PERIOD, client.receiver.recv()).await;
        assert_eq!(end, Ok(None));
    }

    #[tokio::test(start_paused = true)]
    async fn an_end_that_stops_reading_stops_the_sender_and_loses_nothing() {
        let (mut client, server) = linked().await;
        let mut sent = 0;
        let message = || Message::Binary(vec![0; 64 << 10].into());
        while timeout(Duration::from_secs(100), server.sender.send(message()))
            .await
            .is_ok()
        {
            sent += 1;
            assert!(sent < 4 * QUEUED_MESSAGES);
        }
        drop(server);
        for _ in 0..sent {
            assert_eq!(client.receiver.recv().await, Some(message()));
        }
        assert_eq!(client.receiver.recv().await, None);
    }
}
