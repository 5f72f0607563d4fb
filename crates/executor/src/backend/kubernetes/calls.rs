//! Single calls to the API server: paced, bounded in time, and with their errors sorted by what to do next.

use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::request::Builder;
use http::{Method, Request, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use regatta_model::text::{clean, shorten};
use regatta_render::{Json, Kind};
use serde_json::Value;

use super::credentials::without_output;
use super::pacer::{Lane, Pacer};
use super::{Kubernetes, lean};
use crate::backend::{Error, Result};

/// An empty namespace stands for all, or for a kind that has none.
pub fn path(namespace: &str, kind: Kind, name: &str, query: &[(&str, &str)]) -> String {
    let root = if kind.api_version.contains('/') {
        "apis"
    } else {
        "api"
    };
    let scope = if namespace.is_empty() {
        String::new()
    } else {
        format!("/namespaces/{namespace}")
    };
    let slash = if name.is_empty() { "" } else { "/" };
    let query = query.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(query)
        .finish();
    format!(
        "/{root}/{}{scope}/{}{slash}{name}?{query}",
        kind.api_version, kind.plural
    )
}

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

fn unreachable(error: kube::Error) -> Error {
    Error::Unavailable(without_output(&format!("{:#}", anyhow::Error::from(error))))
}

impl Kubernetes {
    pub(super) async fn read(&self, path: &str) -> Result<Value> {
        self.call(Lane::Ordinary, request(Method::GET, path), None)
            .await
    }

    pub(super) async fn call(
        &self,
        lane: Lane,
        request: Builder,
        body: Option<&Value>,
    ) -> Result<Value> {
        let _turn = self.calls.turn(lane).await;
        let answer = async {
            self.send(&self.calls, request, body)
                .await?
                .collect_bytes()
                .await
                .map_err(unreachable)
        };
        lean::parse(&self.within_deadline(answer).await?).map_err(|error| {
            Error::Unavailable(format!("the API server's answer is not JSON: {error}"))
        })
    }

    /// Only the opening is paced and has a deadline.
    pub(super) async fn open(
        &self,
        pacer: &Pacer,
        path: &str,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let _turn = pacer.turn(Lane::Ordinary).await;
        let body = self
            .within_deadline(self.send(pacer, request(Method::GET, path), None))
            .await?;
        Ok(body.into_data_stream().map_err(unreachable).boxed())
    }

    async fn send(&self, pacer: &Pacer, request: Builder, body: Option<&Value>) -> Result<Body> {
        let body = Body::from(
            body.map(|body| body.to_string().into_bytes())
                .unwrap_or_default(),
        );
        let request = request
            .body(body)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let login = self.credentials.login().await;
        let client = login
            .client
            .as_ref()
            .map_err(|why| Error::Unavailable(why.clone()))?;
        let (head, body) = client
            .send(request)
            .await
            .map_err(unreachable)?
            .into_parts();
        match head.status {
            status if status.is_success() => return Ok(body),
            StatusCode::UNAUTHORIZED => login.note_refusal(),
            StatusCode::TOO_MANY_REQUESTS => {
                let asked = head
                    .headers
                    .get(header::RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                pacer.take_break(Duration::from_secs(asked.unwrap_or(1)));
            }
            _ => {}
        }
        Err(classify(
            head.status,
            &body.collect_bytes().await.unwrap_or_default(),
        ))
    }

    async fn within_deadline<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.options.call_timeout;
        let answer = tokio::time::timeout(deadline.0, call).await;
        answer.map_err(|_| {
            Error::Unavailable(format!("the API server did not answer within {deadline}"))
        })?
    }
}

fn classify(code: StatusCode, body: &[u8]) -> Error {
    let status: Value = serde_json::from_slice(body).unwrap_or_default();
    let message = status["message"].as_str().map_or_else(
        || shorten(String::from_utf8_lossy(body).trim(), 200),
        str::to_owned,
    );
    let message = clean(&message);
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
