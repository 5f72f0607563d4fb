//! Single calls to the API server: bounded in number and time, with their errors sorted by what to do next.

use http::{Method, Request, header};
use serde_json::Value;

use super::Kubernetes;
use crate::executor::backend::{Error, Result};
use crate::runtime::Kind;

pub fn path(namespace: &str, kind: Kind, name: &str, query: &[(&str, &str)]) -> String {
    let root = if kind.api_version.contains('/') { "apis" } else { "api" };
    let slash = if name.is_empty() { "" } else { "/" };
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    format!("/{root}/{}/namespaces/{namespace}/{}{slash}{name}?{query}", kind.api_version, kind.plural)
}

pub fn request(method: Method, path: &str, body: Option<&Value>) -> Result<Request<Vec<u8>>> {
    let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, content_type);
    request
        .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
        .map_err(|error| Error::Invalid(error.to_string()))
}

impl Kubernetes {
    pub(super) async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let request = request(method, path, body)?;
        let _turn = self.calls.acquire().await;
        self.within_deadline(self.client.request(request)).await
    }

    pub(super) async fn within_deadline<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let deadline = self.options.call_timeout;
        let answer = tokio::time::timeout(deadline.0, call).await;
        answer
            .map_err(|_| Error::Unavailable(format!("the API server did not answer within {deadline}")))?
            .map_err(classify)
    }
}

fn classify(error: kube::Error) -> Error {
    let kube::Error::Api(status) = error else {
        return Error::Unavailable(format!("{:#}", anyhow::Error::from(error)));
    };
    match status.code {
        404 => Error::NotFound(status.message),
        // The other 409, a conflict over a ResourceQuota, has created nothing and can be repeated.
        409 if status.reason == "AlreadyExists" => Error::AlreadyExists,
        400 | 413 | 422 => Error::Invalid(status.message),
        403 => Error::Forbidden(status.message),
        code => Error::Unavailable(format!("the API server answered {code}: {}", status.message)),
    }
}
