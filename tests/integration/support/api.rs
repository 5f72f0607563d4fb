//! The REST API as one user sees it.

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{PATIENCE, check, column, eventually, items, text};

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub http: reqwest::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Bytes,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.timeout(PATIENCE).send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            bytes: response.bytes().await.unwrap(),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    /// Asserts the status, and gives the body as JSON.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        if status >= 400 {
            assert_eq!(self.header("content-type"), "application/problem+json");
        }
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }

    /// The fields that a 422 names.
    #[track_caller]
    pub fn faulty_fields(&self) -> Value {
        column(&self.expect(422)["errors"], "/field")
    }
}

impl Api {
    pub fn new(url: &str, token: &str) -> Self {
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        Self {
            url: url.to_owned(),
            token: token.to_owned(),
            http,
        }
    }

    pub async fn log_in(url: &str, name: &str, password: &str) -> Self {
        let login = Self::new(url, "")
            .post("/login", json!({"username": name, "password": password}))
            .await
            .expect(200);
        Self::new(url, text(&login["token"]))
    }

    /// Creates a bot with these roles on these queues, and gives the API as it sees it.
    pub async fn user(&self, name: &str, roles: &[(&str, &str)]) -> Self {
        self.post("/users", json!({"name": name, "kind": "bot"}))
            .await
            .expect(201);
        for (role, queue) in roles {
            self.post(
                "/grants",
                json!({"user": name, "role": role, "queue": queue}),
            )
            .await
            .expect(201);
        }
        let request = json!({"name": "test", "user": name});
        let created = self.post("/tokens", request).await.expect(201);
        Self::new(&self.url, text(&created["token"]))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self
            .http
            .request(method, format!("{}/api/v1{path}", self.url));
        if self.token.is_empty() {
            request
        } else {
            request.bearer_auth(&self.token)
        }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    /// Gets a path outside `/api/v1`, without a token.
    pub async fn get_public(&self, path: &str) -> Reply {
        Reply::to(self.http.get(format!("{}{path}", self.url))).await
    }

    pub async fn read(&self, path: &str) -> Value {
        Reply::to(
            self.request(Method::GET, path)
                .header("accept", "application/json"),
        )
        .await
        .expect(200)
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(&body)).await
    }

    /// Posts a body as `curl --data-binary` sends it.
    pub async fn post_raw(&self, path: &str, body: impl Into<Vec<u8>>) -> Reply {
        Reply::to(
            self.request(Method::POST, path)
                .header("content-type", "application/x-www-form-urlencoded")
                .body(body.into()),
        )
        .await
    }

    pub async fn patch(&self, path: &str, body: Value) -> Reply {
        Reply::to(self.request(Method::PATCH, path).json(&body)).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path)).await
    }

    pub async fn submit(&self, job: Value) -> String {
        text(&self.post("/jobs", job).await.expect(201)["id"]).to_owned()
    }

    pub async fn job(&self, id: &str) -> Value {
        self.read(&format!("/jobs/{id}")).await
    }

    /// Reads a job's `runs`, `tasks` or `events`.
    pub async fn history(&self, id: &str, what: &str) -> Value {
        self.read(&format!("/jobs/{id}/{what}?limit=1000")).await["items"].take()
    }

    pub async fn act(&self, id: &str, action: &str) -> Value {
        self.post(&format!("/jobs/{id}/{action}"), json!({}))
            .await
            .expect(200)
    }

    /// Waits until a field of the job has a value. A job that has ended without it never will.
    pub async fn until(&self, id: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        eventually(async || {
            let job = self.job(id).await;
            if job.pointer(pointer) == Some(&wanted) {
                return Ok(job);
            }
            assert!(
                job["finishedAt"].is_null(),
                "expected {pointer} to become {wanted}: {job:#}\n{}",
                self.log(id, "").await
            );
            Err(format!("{pointer} is not {wanted}: {job:#}"))
        })
        .await
    }

    pub async fn reaches(&self, id: &str, state: &str) -> Value {
        self.until(id, "/state", state).await
    }

    /// Runs a job that should succeed, and gives its id.
    pub async fn run(&self, job: Value) -> String {
        let id = self.submit(job).await;
        self.reaches(&id, "succeeded").await;
        id
    }

    pub async fn log(&self, id: &str, query: &str) -> String {
        let reply = self.get(&format!("/jobs/{id}/logs?{query}")).await;
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.text()
    }

    pub async fn logged(&self, id: &str, part: &str) {
        eventually(async || {
            let log = self.log(id, "").await;
            let tail = &log[log.floor_char_boundary(log.len().saturating_sub(500))..];
            let job = self.job(id).await;
            check(
                log.contains(part),
                format!("{part:?} is not in the log: {tail:?}\n{job:#}"),
            )
        })
        .await;
    }

    /// Waits until a field of a cluster has a value.
    pub async fn cluster_until(
        &self,
        name: &str,
        pointer: &str,
        wanted: impl Into<Value>,
    ) -> Value {
        let wanted = wanted.into();
        eventually(async || {
            let cluster = self.read(&format!("/clusters/{name}")).await;
            check(
                cluster.pointer(pointer) == Some(&wanted),
                format!("{pointer} is not {wanted}: {}", cluster["trouble"]),
            )
            .map(|()| cluster)
        })
        .await
    }

    /// Collects one field of each of a job's runs.
    pub async fn runs(&self, id: &str, pointer: &str) -> Value {
        column(&self.history(id, "runs").await, pointer)
    }

    pub async fn job_count(&self) -> usize {
        items(&self.read("/jobs?limit=1000").await).len()
    }

    pub async fn stream(&self, path: &str, last_event_id: Option<&str>) -> Events {
        let mut request = self
            .request(Method::GET, path)
            .header("accept", "text/event-stream");
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        Events {
            headers: response.headers().clone(),
            body: response.bytes_stream().boxed(),
            buffer: Vec::new(),
            last_id: String::new(),
        }
    }
}

/// An open stream of server-sent events.
pub struct Events {
    pub headers: HeaderMap,
    body: BoxStream<'static, reqwest::Result<Bytes>>,
    buffer: Vec<u8>,
    pub last_id: String,
}

impl Events {
    /// Gives the next event, which is null for a heartbeat, or `None` once the connection has
    /// ended.
    pub async fn next_or_heartbeat(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") {
                let block = String::from_utf8(self.buffer.drain(..end + 2).collect()).unwrap();
                let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
                self.last_id = field("id: ").unwrap().to_owned();
                return Some(
                    field("data: ").map_or(Value::Null, |data| serde_json::from_str(data).unwrap()),
                );
            }
            self.buffer.extend(self.body.next().await?.ok()?);
        }
    }

    pub async fn next(&mut self) -> Option<Value> {
        let next = async {
            loop {
                match self.next_or_heartbeat().await {
                    Some(Value::Null) => {}
                    other => return other,
                }
            }
        };
        tokio::time::timeout(PATIENCE, next)
            .await
            .expect("no event came")
    }

    pub async fn take(&mut self, count: usize) -> Value {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.next().await.expect("the stream ended early"));
        }
        events.into()
    }

    pub async fn rest(&mut self) -> Value {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events.into()
    }
}
