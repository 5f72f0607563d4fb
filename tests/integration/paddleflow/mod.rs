//! PaddleFlow's API, called as its Python SDK, CLI and Go SDK call it.

mod cluster;
mod jobs;
mod refusals;
mod set_up;
mod statistics;
mod translation;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::support::api::{Api, Reply};
use crate::support::server::PASSWORD;
use crate::support::{IMAGE, check, eventually, text, with};

/// A caller of PaddleFlow's API.
struct Client {
    api: Api,
}

impl Client {
    fn new(url: &str, token: &str) -> Self {
        Self {
            api: Api::new(url, token),
        }
    }

    async fn log_in(url: &str, name: &str, password: &str) -> Self {
        let login = Self::new(url, "")
            .post("/login", json!({"username": name, "password": password}))
            .await;
        Self::new(url, text(&login["authorization"]))
    }

    async fn root(server: &Api) -> Self {
        Self::log_in(&server.url, "root", PASSWORD).await
    }

    /// Creates a user who may submit to these queues, and logs in as that user.
    async fn user(&self, name: &str, queues: &[&str]) -> Self {
        assert_eq!(
            self.post("/user", json!({"username": name, "password": "secret123"}))
                .await,
            json!({"username": name})
        );
        for queue in queues {
            self.post(
                "/grant",
                json!({"username": name, "resourceType": "queue", "resourceID": queue}),
            )
            .await;
        }
        Self::log_in(&self.api.url, name, "secret123").await
    }

    /// Builds a request with no content type, as the Go SDK sends it.
    fn request(&self, method: Method, path: &str, body: &Value) -> RequestBuilder {
        let request = self
            .api
            .http
            .request(method, format!("{}/api/paddleflow/v1{path}", self.api.url))
            .header("x-pf-authorization", &self.api.token);
        if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        }
    }

    /// Sends a request that must succeed, and gives its answer. An empty body gives null.
    async fn call(&self, method: Method, path: &str, body: Value) -> Value {
        let reply = Reply::to(self.request(method, path, &body)).await;
        assert_eq!(reply.status, 200, "{path}: {}", reply.text());
        assert_eq!(
            reply.header("content-type"),
            "application/json",
            "{path}: {}",
            reply.text()
        );
        let answer = if reply.bytes.is_empty() {
            Value::Null
        } else {
            serde_json::from_slice(&reply.bytes).unwrap()
        };
        // The Python SDK takes any other answer with this key for a failure.
        assert!(
            answer.get("message").is_none() || path.starts_with("/job/"),
            "{answer}"
        );
        answer
    }

    async fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, Value::Null).await
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.call(Method::POST, path, body).await
    }

    async fn put(&self, path: &str, body: Value) -> Value {
        self.call(Method::PUT, path, body).await
    }

    async fn delete(&self, path: &str) {
        assert_eq!(
            self.call(Method::DELETE, path, Value::Null).await,
            Value::Null
        );
    }

    /// Sends a request that must fail, and gives the status, code and message in one line. `call`
    /// is the method and the path.
    async fn error(&self, call: &str, body: Value) -> String {
        let (method, path) = call.split_once(' ').unwrap();
        error_of(self.request(method.parse().unwrap(), path, &body)).await
    }

    async fn until(&self, id: &str, status: &str) -> Value {
        eventually(async || {
            let job = self.get(&format!("/job/{id}")).await;
            assert!(
                job["status"] == status || job["finishTime"] == "",
                "{job:#}"
            );
            check(job["status"] == status, &job).map(|()| job)
        })
        .await
    }
}

async fn error_of(request: RequestBuilder) -> String {
    let reply = Reply::to(request.header("x-pf-request-id", "mine")).await;
    let body: Value = serde_json::from_slice(&reply.bytes).unwrap_or_else(|_| panic!("{reply:?}"));
    assert_eq!(
        body,
        json!({"requestID": "mine", "code": body["code"], "message": body["message"]})
    );
    assert_eq!(reply.header("x-pf-request-id"), "mine", "{reply:?}");
    assert!(text(&body["message"]).len() > 10, "{reply:?}");
    format!(
        "{} {}: {}",
        reply.status,
        text(&body["code"]),
        text(&body["message"])
    )
}

/// Each key is a string unless it ends in `#` for a number, `!` for a boolean, `[]` for a list or
/// `{}` for an object. A `?` after that lets it be null.
#[track_caller]
fn assert_keys(item: &Value, keys: &str) {
    for key in keys.split_whitespace() {
        let (name, kind) = key.split_at(
            key.find(|c: char| !c.is_alphanumeric())
                .unwrap_or(key.len()),
        );
        let value = item
            .get(name)
            .unwrap_or_else(|| panic!("{name} is missing from {item}"));
        let holds = match kind.trim_end_matches('?') {
            "#" => value.is_number(),
            "!" => value.is_boolean(),
            "[]" => value.is_array(),
            "{}" => value.is_object(),
            _ => value.is_string(),
        };
        assert!(
            holds || (kind.ends_with('?') && value.is_null()),
            "{key} is {value}"
        );
    }
}

/// Gives the body of a request to `/job/single`.
fn single(command: &str, fields: Value) -> Value {
    with(
        json!({"schedulingPolicy": {"queue": "default-queue"}, "image": IMAGE, "command": command}),
        fields,
    )
}
