//! The executor's control plane when the server is reached over HTTP.
//!
//! No request is larger than 1 MiB, which is what proxies allow by default. A larger message is
//! sent in numbered parts, and a last request without a body has the server put them together.

use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use regatta_model::protocol::files::{Commit, FileStore, Provisions, TaskRef, Wishes};
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch,
    MESSAGE_BYTES, ProtocolError, Report,
};
use regatta_model::storage::{Digest, ResultKind, bundle};
use regatta_session::{DialBack, Link};
use reqwest::{Method, Response, StatusCode, header};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Client, Error, Failure};

const LARGEST_REQUEST_BYTES: usize = 1_000_000;
/// A proxy that refuses a request this small does not refuse it for its size.
const SMALLEST_REQUEST_BYTES: usize = 16 << 10;
/// The first part is short. A server that does not know parts answers without reading the body, and
/// a long body could break the connection before that answer is seen.
const FIRST_PART_BYTES: usize = 512;

const JSON: &str = "application/json";
const OCTET_STREAM: &str = "application/octet-stream";

/// Only these statuses are about the message itself. A proxy gives others, such as 404, while it
/// has no server to pass requests to.
const REJECTIONS: [StatusCode; 5] = [
    StatusCode::BAD_REQUEST,
    StatusCode::FORBIDDEN,
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::UNSUPPORTED_MEDIA_TYPE,
    StatusCode::UNPROCESSABLE_ENTITY,
];

/// A [`ControlPlane`] that calls the server's `executor` routes. The executor does the retrying.
pub struct Remote {
    client: Client,
    /// The most that one request carries. It shrinks when a proxy turns out to allow less.
    request_bytes: AtomicUsize,
}

impl Remote {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            request_bytes: AtomicUsize::new(LARGEST_REQUEST_BYTES),
        }
    }

    /// Sends one message of the protocol, and decodes the answer.
    async fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        message: &impl Serialize,
    ) -> Result<T, ProtocolError> {
        let response = self.exchange(route, to_json(message)?).await?;
        response.json().await.map_err(broken_answer)
    }

    async fn exchange(&self, route: &str, body: Vec<u8>) -> Result<Response, ProtocolError> {
        if body.len() > MESSAGE_BYTES {
            let reason = format!("it is larger than {} MiB", MESSAGE_BYTES >> 20);
            return Err(ProtocolError::Rejected(reason));
        }
        self.deliver(route, body.into()).await.map_err(classify)
    }

    /// Sends a body whole or in parts. After a 413, it tries again with requests of half the size.
    async fn deliver(&self, route: &str, body: Bytes) -> Result<Response, Failure> {
        loop {
            let size = self.request_bytes.load(Ordering::Relaxed).min(body.len());
            let is_split = size < body.len();
            let result = if is_split {
                self.post_in_parts(route, body.clone(), size).await
            } else {
                self.post_whole(route, body.clone()).await
            };
            let failure = match result {
                Ok(response) => return Ok(response),
                Err(failure) => failure,
            };
            match failure.status {
                Some(StatusCode::PAYLOAD_TOO_LARGE) if size / 2 >= SMALLEST_REQUEST_BYTES => {
                    self.request_bytes.fetch_min(size / 2, Ordering::Relaxed);
                }
                // An older server takes messages only whole.
                Some(StatusCode::NOT_FOUND) if is_split => {
                    return self.post_whole(route, body).await;
                }
                _ => return Err(failure),
            }
        }
    }

    async fn post_whole(&self, route: &str, body: Bytes) -> Result<Response, Failure> {
        self.post(&["executor", route], JSON, body).await
    }

    async fn post_in_parts(
        &self,
        route: &str,
        mut rest: Bytes,
        part_bytes: usize,
    ) -> Result<Response, Failure> {
        let message_id = Uuid::new_v4().to_string();
        let mut parts_sent = 0;
        while !rest.is_empty() {
            let most = if parts_sent == 0 {
                FIRST_PART_BYTES
            } else {
                part_bytes
            };
            let part = rest.split_to(most.min(rest.len()));
            let number = parts_sent.to_string();
            let path = ["executor", "part", message_id.as_str(), number.as_str()];
            self.post(&path, OCTET_STREAM, part).await?;
            parts_sent += 1;
        }
        let count = parts_sent.to_string();
        let path = ["executor", route, message_id.as_str(), count.as_str()];
        self.post(&path, JSON, Bytes::new()).await
    }

    async fn post(
        &self,
        path: &[&str],
        content_type: &str,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let request = self
            .client
            .request(Method::POST, path)
            .header(header::CONTENT_TYPE, content_type)
            // Some proxies refuse a POST without a length, which an empty body would not get.
            .header(header::CONTENT_LENGTH, body.len())
            .body(body);
        self.client.send_once(request).await
    }
}

fn to_json(message: &impl Serialize) -> Result<Vec<u8>, ProtocolError> {
    serde_json::to_vec(message).map_err(|error| ProtocolError::Rejected(error.to_string()))
}

fn broken_answer(error: reqwest::Error) -> ProtocolError {
    ProtocolError::Unavailable(format!("{:#}", anyhow::Error::from(error)))
}

/// Sorts a failed request by what the executor should do about it.
fn classify(failure: Failure) -> ProtocolError {
    if let Error::Refused(problem) = &failure.error {
        match problem.code.as_str() {
            "fenced" => return ProtocolError::Fenced,
            "unauthenticated" | "executor_refused" => {
                return ProtocolError::Refused(problem.detail.clone());
            }
            _ => {}
        }
    }
    let message = failure.error.to_string();
    match failure.status {
        Some(status) if REJECTIONS.contains(&status) => ProtocolError::Rejected(message),
        _ => ProtocolError::Unavailable(message),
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

#[async_trait]
impl DialBack for Remote {
    async fn dial_back(&self, fence: Fence, session: Uuid) -> Result<Link, ProtocolError> {
        let path = [
            "executor",
            "session",
            &session.to_string(),
            &fence.0.to_string(),
        ];
        let request = self.client.request(Method::GET, &path);
        self.client.open_link(request).await.map_err(classify)
    }
}

#[async_trait]
impl FileStore for Remote {
    async fn provisions(&self, task: &TaskRef) -> Result<Provisions, ProtocolError> {
        self.call("provisions", task).await
    }

    async fn read_blobs(
        &self,
        task: &TaskRef,
        digests: &[Digest],
    ) -> Result<Vec<Bytes>, ProtocolError> {
        let response = self
            .exchange("read-blobs", to_json(&(task, digests))?)
            .await?;
        let body = response.bytes().await.map_err(broken_answer)?;
        bundle::unpack(body).map_err(ProtocolError::Unavailable)
    }

    /// The message is a line of JSON that names the task, and then a bundle.
    async fn write_blobs(
        &self,
        task: &TaskRef,
        blobs: &[Bytes],
    ) -> Result<Vec<Digest>, ProtocolError> {
        let mut body = to_json(task)?;
        body.push(b'\n');
        body.extend_from_slice(&bundle::pack(blobs));
        let response = self.exchange("write-blobs", body).await?;
        response.json().await.map_err(broken_answer)
    }

    async fn wishes(&self, task: &TaskRef, kind: ResultKind) -> Result<Wishes, ProtocolError> {
        self.call("wishes", &(task, kind)).await
    }

    async fn commit(&self, task: &TaskRef, commit: &Commit) -> Result<(), ProtocolError> {
        self.call("commit", &(task, commit)).await
    }
}
