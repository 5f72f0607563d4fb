//! The server, reached over HTTP. No request is larger than 1 MiB, which is what proxies allow by default.

use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch,
    MESSAGE_BYTES, ProtocolError, Report,
};
use reqwest::{Method, Response, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Client, Error, Failure};

const REQUEST_BYTES: usize = 1_000_000;
/// A proxy that refuses this little does not refuse it for its size.
const SMALLEST_REQUEST_BYTES: usize = 16 << 10;
/// A server that does not know parts answers without reading the body, and a long body could break the connection
/// before that answer is seen. So the first part is short.
const FIRST_PART_BYTES: usize = 512;

pub struct Remote {
    client: Client,
    /// The most that one request carries. It shrinks when a proxy turns out to allow less.
    request_bytes: AtomicUsize,
}

impl Remote {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            request_bytes: AtomicUsize::new(REQUEST_BYTES),
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        message: &impl Serialize,
    ) -> Result<T, ProtocolError> {
        let body = serde_json::to_vec(message)
            .map_err(|error| ProtocolError::Rejected(error.to_string()))?;
        if body.len() > MESSAGE_BYTES {
            return Err(ProtocolError::Rejected(format!(
                "it is larger than {} MiB",
                MESSAGE_BYTES >> 20
            )));
        }
        let response = self.deliver(route, body.into()).await.map_err(classify)?;
        response.json().await.map_err(|error| {
            ProtocolError::Unavailable(format!("{:#}", anyhow::Error::from(error)))
        })
    }

    async fn deliver(&self, route: &str, body: Bytes) -> Result<Response, Failure> {
        loop {
            let size = self.request_bytes.load(Ordering::Relaxed).min(body.len());
            let is_split = size < body.len();
            let sent = if is_split {
                self.post_in_parts(route, body.clone(), size).await
            } else {
                self.post(&["executor", route], body.clone()).await
            };
            match sent.as_ref().err().and_then(|failure| failure.status) {
                Some(StatusCode::PAYLOAD_TOO_LARGE) if size / 2 >= SMALLEST_REQUEST_BYTES => {
                    self.request_bytes.fetch_min(size / 2, Ordering::Relaxed);
                }
                // An older server takes messages only whole.
                Some(StatusCode::NOT_FOUND) if is_split => {
                    return self.post(&["executor", route], body).await;
                }
                _ => return sent,
            }
        }
    }

    async fn post_in_parts(
        &self,
        route: &str,
        mut rest: Bytes,
        size: usize,
    ) -> Result<Response, Failure> {
        let message = Uuid::new_v4().to_string();
        let mut count = 0;
        while !rest.is_empty() {
            let most = if count == 0 { FIRST_PART_BYTES } else { size };
            let part = rest.split_to(most.min(rest.len()));
            self.post(&["executor", "part", &message, &count.to_string()], part)
                .await?;
            count += 1;
        }
        self.post(
            &["executor", route, &message, &count.to_string()],
            Bytes::new(),
        )
        .await
    }

    async fn post(&self, path: &[&str], body: Bytes) -> Result<Response, Failure> {
        let kind = if path.contains(&"part") {
            "application/octet-stream"
        } else {
            "application/json"
        };
        let request = self
            .client
            .request(Method::POST, path)
            .header(header::CONTENT_TYPE, kind);
        // Some proxies refuse a POST without a length, which an empty body would not get.
        self.client
            .send_once(
                request
                    .header(header::CONTENT_LENGTH, body.len())
                    .body(body),
            )
            .await
    }
}

/// Only the statuses that are about the message count as rejections. A proxy gives others, such as 404, while it has no
/// server to pass requests to.
fn classify(failure: Failure) -> ProtocolError {
    let is_rejection = failure
        .status
        .is_some_and(|status| [400, 403, 413, 415, 422].contains(&status.as_u16()));
    match failure.error {
        Error::Refused(problem) if problem.code == "fenced" => ProtocolError::Fenced,
        Error::Refused(problem)
            if ["unauthenticated", "executor_refused"].contains(&problem.code.as_str()) =>
        {
            ProtocolError::Refused(problem.detail)
        }
        other if is_rejection => ProtocolError::Rejected(other.to_string()),
        other => ProtocolError::Unavailable(other.to_string()),
    }
}

#[async_trait]
impl ControlPlane for Remote {
    async fn claim(&self, request: &Claim) -> Result<Option<ExecutorTerm>, ProtocolError> {
        self.call("claim", request).await
    }

    async fn resign(&self, fence: Fence) -> Result<(), ProtocolError> {
        self.call("resign", &fence).await
    }

    async fn lease(
        &self,
        fence: Fence,
        request: &LeaseRequest,
    ) -> Result<LeaseResponse, ProtocolError> {
        self.call("lease", &(fence, request)).await
    }

    async fn report(&self, fence: Fence, reports: &[Report]) -> Result<Vec<Ack>, ProtocolError> {
        self.call("report", &(fence, reports)).await
    }

    async fn append_logs(&self, fence: Fence, batch: &LogBatch) -> Result<Ack, ProtocolError> {
        self.call("logs", &(fence, batch)).await
    }
}
