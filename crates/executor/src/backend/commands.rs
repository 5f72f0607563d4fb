//! A user's command in a running container.

use std::io;
use std::pin::Pin;

use bytes::Bytes;
use futures::Sink;
use futures::stream::BoxStream;
use regatta_model::session::TerminalSize;

pub struct CommandRequest {
    pub words: Vec<String>,
    pub has_input: bool,
    pub terminal: Option<TerminalSize>,
}

pub enum Input {
    Bytes(Bytes),
    /// A cluster that cannot close a command's input fails this with [`io::ErrorKind::Unsupported`].
    End,
    Resize(TerminalSize),
    /// Keeps proxies from closing a quiet connection.
    Heartbeat,
}

pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    Exit(i32),
    /// The command could not be run, or not be followed to its end.
    Failure(String),
}

/// Dropping this lets go of the command, which may go on running.
pub struct RunningCommand {
    pub input: Pin<Box<dyn Sink<Input, Error = io::Error> + Send>>,
    pub output: BoxStream<'static, Output>,
}
