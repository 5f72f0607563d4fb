//! Starts a command in a running container, through the API server.

use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;

use super::Kubernetes;
use super::calls::transport_error;
use super::pacer::Lane;
use crate::backend::{Error, Exec, ExecRequest, Result};

const PIPE_BYTES: usize = 256 << 10;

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
            .stderr(false)
            .max_stdin_buf_size(PIPE_BYTES)
            .max_stdout_buf_size(PIPE_BYTES);
        let pods = Api::<Pod>::namespaced(client, request.namespace);
        let opening = async {
            match pods.exec(request.pod, command, &parameters).await {
                Ok(process) => Ok(process),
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
        let mut process = self.within_deadline(opening).await?;
        let (Some(input), Some(output)) = (process.stdin(), process.stdout()) else {
            return Err(Error::Unavailable(
                "the exec has no input or output".to_owned(),
            ));
        };
        Ok(Exec {
            input: Box::new(input),
            output: Box::new(output),
            process: Box::new(process),
        })
    }
}
