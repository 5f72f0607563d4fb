//! Turns a request for a WebSocket into a link of a session.

use std::future::ready;

use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures::{SinkExt, TryStreamExt};
use regatta_session::{Link, socket_config};
use tokio_tungstenite::tungstenite::Message as Frame;

use super::problem::{ApiError, ApiResult};

/// A handler checks the caller's rights before it looks at this.
pub type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

pub struct Handshake(WebSocketUpgrade);

impl Handshake {
    pub fn of(upgrade: Upgrade) -> ApiResult<Self> {
        let detail = "This route needs a WebSocket. A proxy before the server has to pass the `Upgrade` header on.";
        upgrade.map(Self).map_err(|_| ApiError::malformed(detail))
    }

    pub fn accept<F>(self, serve: impl FnOnce(Link) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.0
            .max_message_size(regatta_session::LONGEST_MESSAGE)
            .max_frame_size(regatta_session::LONGEST_MESSAGE)
            .max_write_buffer_size(socket_config().max_write_buffer_size)
            .on_upgrade(|socket| serve(link_over(socket)))
    }

    /// Accepts a call from the executor's side, and joins it to the link that leads to the user.
    pub fn join(self, mut to_user: Link) -> Response {
        self.accept(async move |to_executor| to_user.relay(to_executor).await)
    }
}

/// axum has its own names for the frames.
fn link_over(socket: WebSocket) -> Link {
    let outgoing = |frame| {
        ready(Ok::<_, axum::Error>(match frame {
            Frame::Binary(bytes) => Message::Binary(bytes),
            Frame::Text(text) => Message::text(text.as_str()),
            Frame::Close(_) => Message::Close(None),
            other => Message::Ping(other.into_data()),
        }))
    };
    Link::over(socket.with(outgoing).map_ok(|message| match message {
        Message::Binary(bytes) => Frame::Binary(bytes),
        Message::Text(text) => Frame::text(text.as_str()),
        other => Frame::Ping(other.into_data()),
    }))
}
