//! Many connections over one link, each with a flow control of its own. This is yamux.

use std::future::{poll_fn, ready};
use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, BufWriter};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use tokio_util::sync::PollSender;

use crate::{LONGEST_MESSAGE, Link, Message};

/// A client keeps to this many connections at once.
pub const MOST_CHANNELS: usize = 64;
/// Some channels that the client has closed may not be gone yet at the other end.
const MOST_STREAMS: usize = MOST_CHANNELS + 16;
/// Each stream may have 256 KiB under way, and the fast ones share what is left of this.
const MOST_BUFFERED: usize = 32 << 20;
const LARGEST_FRAME: usize = 64 << 10;

/// One connection in a tunnel. It is closed by dropping it. After a `shutdown`, yamux would not tell
/// the other side of that, which might then wait for ever to send.
pub type Channel = Compat<yamux::Stream>;

pub enum Side {
    Client,
    Executor,
}

trait Pipe: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Pipe for T {}

pub struct Tunnel(yamux::Connection<Compat<Box<dyn Pipe>>>);

impl Tunnel {
    /// The tunnel takes the link's binary messages, and gives the others to `on_text`.
    pub fn new(link: Link, side: Side, mut on_text: impl FnMut(String) + Send + 'static) -> Self {
        let Link {
            sender,
            mut receiver,
            ..
        } = link;
        let incoming = stream::poll_fn(move |context| receiver.poll_recv(context)).filter_map(
            move |message| {
                ready(match message {
                    Message::Binary(bytes) => Some(io::Result::Ok(bytes)),
                    Message::Text(text) => {
                        on_text(text);
                        None
                    }
                })
            },
        );
        let outgoing = PollSender::new(sender)
            .sink_map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
            .with(|bytes: Bytes| ready(io::Result::Ok(Message::Binary(bytes))));
        let writer =
            BufWriter::with_capacity(LONGEST_MESSAGE, SinkWriter::new(CopyToBytes::new(outgoing)));
        let pipe: Box<dyn Pipe> = Box::new(tokio::io::join(StreamReader::new(incoming), writer));

        let mut config = yamux::Config::default();
        config
            .set_max_num_streams(MOST_STREAMS)
            .set_max_connection_receive_window(Some(MOST_BUFFERED))
            .set_split_send_size(LARGEST_FRAME);
        let mode = match side {
            Side::Client => yamux::Mode::Client,
            Side::Executor => yamux::Mode::Server,
        };
        Self(yamux::Connection::new(pipe.compat(), config, mode))
    }

    /// Returns the next channel that the other side opens, or `None` once the tunnel has ended.
    /// Data moves only while this is awaited, on either side.
    pub async fn accept(&mut self) -> Option<Channel> {
        let stream = poll_fn(|context| self.0.poll_next_inbound(context)).await?;
        Some(stream.ok()?.compat())
    }

    pub async fn open(&mut self) -> Option<Channel> {
        let stream = poll_fn(|context| self.0.poll_new_outbound(context)).await;
        Some(stream.ok()?.compat())
    }
}
