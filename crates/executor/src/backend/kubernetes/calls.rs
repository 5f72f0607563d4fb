//! Single calls to the API server. Each is paced and has a deadline, and its errors are sorted by
//! what the caller should do next.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::request::Builder;
use http::{HeaderMap, Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use regatta_model::text::{clean, shorten};
use regatta_render::{Json, Kind};
use serde_json::Value;

use super::credentials::without_command_output;
use super::pacer::{Lane, Pacer};
use super::{Kubernetes, lean};
use crate::backend::{Error, Result};

/// How long calls are paused after a 429 that does not say how long to wait.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

/// What a request asks for. Logs have a pacer and connections of their own.
#[derive(Clone, Copy)]
pub enum Traffic {
    Objects,
    Logs,
}

/// Returns the path and query for an object, or for a whole collection if `name` is empty.
///
/// An empty namespace stands for all, or for a kind that has none. A parameter with an empty value
/// is left out.
pub fn path(namespace: &str, kind: Kind, name: &str, query: &[(&str, &str)]) -> String {
    let has_group = kind.api_version.contains('/');
    let root = if has_group { "apis" } else { "api" };
    let mut segments = vec![root, kind.api_version];
    if !namespace.is_empty() {
        segments.extend(["namespaces", namespace]);
    }
    segments.push(kind.plural);
    if !name.is_empty() {
        segments.push(name);
    }
    let mut parameters = form_urlencoded::Serializer::new(String::new());
    for (key, value) in query {
        if !value.is_empty() {
            parameters.append_pair(key, value);
        }
    }
    format!("/{}?{}", segments.join("/"), parameters.finish())
}

/// Begins a request, with the content type that its method needs.
pub fn request(method: Method, path: &str) -> Builder {
    let content_type = if method == Method::PATCH {
        "application/merge-patch+json"
    } else {
        "application/json"
    };
    Request::builder()
        .method(method)
        .uri(path)
        .header(header::CONTENT_TYPE, content_type)
}

impl Kubernetes {
    /// Makes a GET call, and returns the answer's JSON.
    pub(super) async fn read(&self, path: &str) -> Result<Value> {
        self.call(Lane::Ordinary, request(Method::GET, path), None)
            .await
    }

    /// Makes a call when it is its turn, and returns the answer's JSON.
    pub(super) async fn call(
        &self,
        lane: Lane,
        request: Builder,
        body: Option<&Value>,
    ) -> Result<Value> {
        let _turn = self.pacer.turn(lane).await;
        let exchange = async {
            let answer = self.send(Traffic::Objects, request, body).await?;
            answer.collect_bytes().await.map_err(transport_error)
        };
        let answer = self.within_deadline(exchange).await?;
        lean::parse(&answer).map_err(|error| {
            Error::Unavailable(format!("the API server's answer is not JSON: {error}"))
        })
    }

    /// Opens a streamed answer, such as a watch or a log. Only the opening is paced and has a
    /// deadline.
    pub(super) async fn open(
        &self,
        traffic: Traffic,
        path: &str,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let _turn = self.pacer_of(traffic).turn(Lane::Ordinary).await;
        let body = self
            .within_deadline(self.send(traffic, request(Method::GET, path), None))
            .await?;
        Ok(body.into_data_stream().map_err(transport_error).boxed())
    }

    fn pacer_of(&self, traffic: Traffic) -> &Pacer {
        match traffic {
            Traffic::Objects => &self.pacer,
            Traffic::Logs => &self.log_pacer,
        }
    }

    /// Sends a request with the current credentials, and returns the body of a successful answer.
    async fn send(&self, traffic: Traffic, request: Builder, body: Option<&Value>) -> Result<Body> {
        let bytes = match body {
            Some(json) => json.to_string().into_bytes(),
            None => Vec::new(),
        };
        let request = request
            .body(Body::from(bytes))
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let login = self.credentials.login().await;
        let client = match (&login.clients, traffic) {
            (Ok(clients), Traffic::Objects) => &clients.objects,
            (Ok(clients), Traffic::Logs) => &clients.logs,
            (Err(message), _) => return Err(Error::Unavailable(message.clone())),
        };
        let response = client.send(request).await.map_err(transport_error)?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        match head.status {
            StatusCode::UNAUTHORIZED => login.mark_refused(),
            StatusCode::TOO_MANY_REQUESTS => {
                let pause = retry_after(&head.headers).unwrap_or(DEFAULT_RETRY_AFTER);
                self.pacer_of(traffic).pause(pause);
            }
            _ => {}
        }
        let body = body.collect_bytes().await.unwrap_or_default();
        Err(classify(head.status, &body))
    }

    pub(super) async fn within_deadline<T>(
        &self,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let deadline = self.options.call_timeout;
        match tokio::time::timeout(deadline.0, call).await {
            Ok(answer) => answer,
            Err(_) => Err(Error::Unavailable(format!(
                "the API server did not answer within {deadline}"
            ))),
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    seconds.parse().ok().map(Duration::from_secs)
}

/// Describes a call that got no answer, with all of its causes.
pub(super) fn transport_error(error: kube::Error) -> Error {
    let message = format!("{:#}", anyhow::Error::from(error));
    Error::Unavailable(without_command_output(&message))
}

/// Turns an unsuccessful answer into an error.
fn classify(code: StatusCode, body: &[u8]) -> Error {
    // The API server answers with a `Status` object, but a proxy before it may send anything.
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    let message = match status["message"].as_str() {
        Some(message) => clean(message),
        None => clean(&shorten(String::from_utf8_lossy(body).trim(), 200)),
    };
    match code.as_u16() {
        404 => Error::NotFound(message),
        // The other 409, a conflict over a ResourceQuota, has created nothing and can be repeated.
        409 if status["reason"].text() == "AlreadyExists" => Error::AlreadyExists,
        400 | 413 | 422 => Error::Invalid(message),
        403 => Error::Forbidden(message),
        429 => Error::Throttled(message),
        code => Error::Unavailable(format!("the API server answered {code}: {message}")),
    }
}
