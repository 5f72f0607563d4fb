//! Reaches into a running pod through the API server: its exec and its port-forward.
//!
//! Both are WebSockets, in which the first byte of each message says which stream it belongs to.
//! kube's own wrappers of them move 4 KiB at a time, which halves the rate.

use std::future::ready;
use std::io;

use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt, TryStreamExt};
use http::StatusCode;
use kube::api::AttachParams;
use kube::client::Connection;
use regatta_render::Json;
use serde_json::{Value, json};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};
use tungstenite::Message;

use super::Kubernetes;
use super::calls::transport_error;
use super::pacer::Lane;
use crate::backend::commands::{CommandRequest, Input, Output, RunningCommand};
use crate::backend::{Error, ExecRequest, Pipes, Result};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
const PORT_DATA: u8 = 0;
/// Each of a port's two streams begins with a message that only repeats the port's number.
const PORT_GREETINGS: usize = 2;

/// What one message has brought.
struct Part {
    stream: u8,
    bytes: Bytes,
}

impl Kubernetes {
    /// Starts a command of which only the input and the standard output matter.
    pub(super) async fn exec(
        &self,
        request: &ExecRequest<'_>,
        words: Vec<String>,
    ) -> Result<Pipes> {
        let parameters = AttachParams::default()
            .container(request.container)
            .stdin(true)
            .stderr(false);
        let upgrade = pods_of(request).exec(request.pod, words, &parameters);
        Ok(pipes_of(self.upgrade(upgrade).await?, 0, |part| {
            Ok((part.stream == STDOUT).then_some(part.bytes))
        }))
    }

    pub(super) async fn forward(&self, request: &ExecRequest<'_>, port: u16) -> Result<Pipes> {
        let upgrade = pods_of(request).portforward(request.pod, &[port]);
        Ok(pipes_of(
            self.upgrade(upgrade).await?,
            PORT_GREETINGS,
            |part| {
                if part.stream == PORT_DATA {
                    return Ok(Some(part.bytes));
                }
                let account = String::from_utf8_lossy(&part.bytes);
                if account.contains("connection refused") {
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                Err(io::Error::other(account))
            },
        ))
    }

    pub(super) async fn exec_for_user(
        &self,
        request: &ExecRequest<'_>,
        command: CommandRequest,
    ) -> Result<RunningCommand> {
        let has_terminal = command.terminal.is_some();
        let parameters = AttachParams::default()
            .container(request.container)
            .stdin(command.has_input)
            .stderr(!has_terminal)
            .tty(has_terminal);
        let upgrade = pods_of(request).exec(request.pod, command.words, &parameters);
        let connection = self.upgrade(upgrade).await?;
        let can_close = connection.supports_stream_close();
        let (sender, receiver) = connection.into_stream().split();
        let input = sender.sink_map_err(io::Error::other).with(move |input| {
            ready(match input {
                Input::Bytes(bytes) => Ok(message(STDIN, &bytes)),
                Input::End if can_close => Ok(message(CLOSE, &[STDIN])),
                Input::End => Err(io::Error::from(io::ErrorKind::Unsupported)),
                Input::Resize(size) => {
                    let size = json!({"Width": size.columns, "Height": size.rows});
                    Ok(message(RESIZE, size.to_string().as_bytes()))
                }
                Input::Heartbeat => Ok(Message::Ping(Bytes::new())),
            })
        });
        let output = parts_of(receiver).filter_map(|part| {
            ready(match part {
                Ok(Part {
                    stream: STDOUT,
                    bytes,
                }) => Some(Output::Stdout(bytes)),
                Ok(Part {
                    stream: STDERR,
                    bytes,
                }) => Some(Output::Stderr(bytes)),
                Ok(Part {
                    stream: STATUS,
                    bytes,
                }) => Some(ending_of(&bytes)),
                Ok(_) => None,
                Err(error) => Some(Output::Failure(error.to_string())),
            })
        });
        Ok(RunningCommand {
            input: Box::pin(input),
            output: output.boxed(),
        })
    }

    async fn upgrade(
        &self,
        request: std::result::Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Connection> {
        let request = request.map_err(|error| Error::Invalid(error.to_string()))?;
        let _turn = self.pacer.turn(Lane::Ordinary).await;
        let login = self.credentials.login().await;
        let client = login.clients.clone().map_err(Error::Unavailable)?.objects;
        let opening = async {
            match client.connect(request).await {
                Ok(connection) => Ok(connection),
                Err(kube::Error::Api(status)) if status.code == StatusCode::FORBIDDEN => {
                    Err(Error::Forbidden(status.message))
                }
                Err(kube::Error::Api(status)) if status.code == StatusCode::UNAUTHORIZED => {
                    login.mark_refused();
                    Err(Error::Unavailable(status.message))
                }
                Err(error) => Err(transport_error(error)),
            }
        };
        self.within_deadline(opening).await
    }
}

fn pods_of(request: &ExecRequest<'_>) -> kube::core::Request {
    kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", request.namespace))
}

fn message(stream: u8, bytes: &[u8]) -> Message {
    [&[stream], bytes].concat().into()
}

/// A message with nothing but its stream's number only says that the connection is ready.
fn parts_of(
    messages: impl Stream<Item = tungstenite::Result<Message>>,
) -> impl Stream<Item = io::Result<Part>> {
    messages
        .map_err(io::Error::other)
        .try_filter_map(|message| {
            ready(Ok(match message {
                Message::Binary(data) if data.len() > 1 => Some(Part {
                    stream: data[0],
                    bytes: data.slice(1..),
                }),
                _ => None,
            }))
        })
}

/// Each write becomes one message of stream 0. `read` chooses among the parts after the `skipped`.
fn pipes_of(
    connection: Connection,
    skipped: usize,
    read: fn(Part) -> io::Result<Option<Bytes>>,
) -> Pipes {
    let (sender, receiver) = connection.into_stream().split();
    let input = sender
        .sink_map_err(io::Error::other)
        .with(|bytes: Bytes| ready(io::Result::Ok(message(STDIN, &bytes))));
    let output = parts_of(receiver)
        .skip(skipped)
        .try_filter_map(move |part| ready(read(part)));
    Pipes {
        input: Box::new(SinkWriter::new(CopyToBytes::new(input))),
        output: Box::new(StreamReader::new(output)),
    }
}

/// Reads the Status object with which an exec ends.
fn ending_of(status: &[u8]) -> Output {
    let status: Value = serde_json::from_slice(status).unwrap_or_default();
    if status["status"] == "Success" {
        return Output::Exit(0);
    }
    let mut causes = status.at("/details/causes").items().iter();
    let exit_code = causes.find(|cause| cause["reason"] == "ExitCode");
    match exit_code.and_then(|cause| cause["message"].text().parse().ok()) {
        Some(code) => Output::Exit(code),
        None => Output::Failure(status["message"].text().to_owned()),
    }
}
