//! Starts a command in a running container, through the API server.

use std::io;

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, future};
use http::StatusCode;
use kube::api::AttachParams;
use kube::client::Connection;
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use super::Kubernetes;
use super::calls::transport_error;
use super::pacer::Lane;
use crate::backend::{Error, Exec, ExecRequest, Result};

/// The first byte of each message of the WebSocket says which stream it belongs to.
const STDIN_CHANNEL: u8 = 0;
const STDOUT_CHANNEL: u8 = 1;

impl Kubernetes {
    pub(super) async fn exec(
        &self,
        request: &ExecRequest<'_>,
        command: Vec<String>,
    ) -> Result<Exec> {
        let _turn = self.pacer.turn(Lane::Ordinary).await;
        let login = self.credentials.login().await;
        let client = login.client.clone().map_err(Error::Unavailable)?;
        let parameters = AttachParams::default()
            .container(request.container)
            .stdin(true)
            .stderr(false);
        let pods =
            kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", request.namespace));
        let upgrade = pods.exec(request.pod, command, &parameters);
        let upgrade = upgrade.map_err(|error| Error::Invalid(error.to_string()))?;
        let opening = async {
            match client.connect(upgrade).await {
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
        Ok(pipes_of(self.within_deadline(opening).await?))
    }
}

/// Each write becomes one message. kube's own `AttachedProcess` sends 4 KiB at a time, which halves
/// the rate.
fn pipes_of(connection: Connection) -> Exec {
    let (sender, receiver) = connection.into_stream().split();
    let input = sender.sink_map_err(io::Error::other).with(|bytes: Bytes| {
        let message = [&[STDIN_CHANNEL], bytes.as_ref()].concat();
        future::ok::<_, io::Error>(message.into())
    });
    let output = receiver
        .map_err(io::Error::other)
        .try_filter(|message| future::ready(message.is_binary()))
        .map_ok(|message| message.into_data())
        .try_filter(|data| future::ready(data.first() == Some(&STDOUT_CHANNEL)))
        .map_ok(|data| data.slice(1..));
    Exec {
        input: Box::new(SinkWriter::new(CopyToBytes::new(input))),
        output: Box::new(StreamReader::new(output)),
        // Dropping both pipes closes the connection.
        process: Box::new(()),
    }
}
