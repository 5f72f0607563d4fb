//! A proxy before the real API server that makes chosen requests go wrong.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, HOST, UPGRADE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{check, eventually};

#[derive(Clone)]
pub enum Fault {
    /// Answers with this status and reason and `Retry-After: 2`, and passes nothing on.
    Refuse(u16, &'static str),
    /// Answers 200 with nothing, and passes nothing on.
    EmptyReply,
    /// Passes the request on, and answers 504.
    LoseReply,
    /// Passes the request on once the token is cancelled, even if its sender has gone.
    Delay(CancellationToken),
    /// Passes the request on at once, and the reply when the token is cancelled.
    DelayReply(CancellationToken),
    /// Changes the body, as an admission webhook would.
    Rewrite(fn(&mut Value)),
    /// Ends the reply cleanly after this long, with this text added.
    EndAfter(Duration, &'static str),
    /// Breaks the reply off after this many bytes.
    CutAfter(usize),
    /// Passes on no more of the reply after this long, and keeps it open.
    SilenceAfter(Duration),
}

struct Rule {
    /// The rule applies to a request if all of these occur in its `METHOD URI`.
    parts: Vec<String>,
    fault: Fault,
    times: usize,
}

struct SeenRequest {
    /// The request as `METHOD URI`.
    line: String,
    arrived_at: Instant,
}

#[derive(Default)]
struct Shared {
    rules: Vec<Rule>,
    seen: Vec<SeenRequest>,
    streams: CancellationToken,
    faults_applied: usize,
}

impl Shared {
    /// Records a request, and uses up one turn of the first rule that applies to it.
    fn take_fault(&mut self, line: String) -> Option<Fault> {
        let rule = self
            .rules
            .iter_mut()
            .find(|rule| rule.times > 0 && matches(&line, &rule.parts));
        self.seen.push(SeenRequest {
            line,
            arrived_at: Instant::now(),
        });
        let rule = rule?;
        rule.times -= 1;
        self.faults_applied += 1;
        Some(rule.fault.clone())
    }
}

pub struct Proxy {
    shared: Arc<Mutex<Shared>>,
    kubeconfig: NamedTempFile,
    _serving: AbortOnDropHandle<()>,
}

fn matches(request: &str, parts: &[impl AsRef<str>]) -> bool {
    parts.iter().all(|part| request.contains(part.as_ref()))
}

impl Proxy {
    pub async fn start(client: kube::Client) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Mutex::new(Shared::default()));
        let kubeconfig = NamedTempFile::new().unwrap();
        let content = json!({
            "clusters": [{
                "name": "proxy",
                "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())},
            }],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        std::fs::write(&kubeconfig, content.to_string()).unwrap();
        let app = axum::Router::new()
            .fallback(handle)
            .with_state((client, Arc::clone(&shared)));
        let serving = AbortOnDropHandle::new(tokio::spawn(async {
            axum::serve(listener, app).await.unwrap()
        }));
        Self {
            shared,
            kubeconfig,
            _serving: serving,
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.path().to_owned()
    }

    pub fn inject(&self, parts: &[&str], times: usize, fault: Fault) {
        self.shared.lock().rules.push(Rule {
            parts: parts.iter().map(ToString::to_string).collect(),
            fault,
            times,
        });
    }

    pub fn always(&self, parts: &[&str], fault: Fault) {
        self.inject(parts, usize::MAX, fault);
    }

    pub fn faults_applied(&self) -> usize {
        self.shared.lock().faults_applied
    }

    pub fn heal(&self) {
        self.shared.lock().rules.clear();
    }

    /// Ends every open watch and log stream.
    pub fn cut_streams(&self) {
        std::mem::take(&mut self.shared.lock().streams).cancel();
    }

    pub fn count(&self, parts: &[&str]) -> usize {
        self.times(parts).len()
    }

    /// Gives the time at which each such request arrived.
    pub fn times(&self, parts: &[&str]) -> Vec<Instant> {
        self.shared
            .lock()
            .seen
            .iter()
            .filter(|request| matches(&request.line, parts))
            .map(|request| request.arrived_at)
            .collect()
    }

    pub async fn sees(&self, parts: &[&str], times: usize) {
        eventually(async || {
            check(
                self.count(parts) >= times,
                format!("fewer than {times} requests like {parts:?}"),
            )
        })
        .await;
    }
}

fn error_response(code: u16, reason: &str) -> Response {
    let status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": reason,
    });
    (
        StatusCode::from_u16(code).unwrap(),
        [("retry-after", "2")],
        axum::Json(status),
    )
        .into_response()
}

async fn handle(
    State((client, shared)): State<(kube::Client, Arc<Mutex<Shared>>)>,
    request: Request,
) -> Response {
    let line = format!("{} {}", request.method(), request.uri());
    let (mut parts, body) = request.into_parts();
    let Ok(mut body) = axum::body::to_bytes(body, usize::MAX).await else {
        return error_response(400, "BadRequest");
    };
    let (fault, cut) = {
        let mut shared = shared.lock();
        (shared.take_fault(line), shared.streams.clone())
    };
    // Of the headers, only the content type is passed on.
    let content_type = parts.headers.remove(CONTENT_TYPE);
    if fault.is_none() && parts.headers.contains_key(UPGRADE) {
        return pass_websocket(client, parts, cut).await;
    }
    parts.headers.clear();
    if let Some(content_type) = content_type {
        parts.headers.insert(CONTENT_TYPE, content_type);
    }
    match &fault {
        Some(Fault::Refuse(code, reason)) => return error_response(*code, reason),
        Some(Fault::EmptyReply) => return Response::default(),
        Some(Fault::Rewrite(change)) => {
            let mut object = serde_json::from_slice(&body).unwrap();
            change(&mut object);
            body = object.to_string().into();
        }
        _ => {}
    }
    let gate = if let Some(Fault::Delay(gate)) = &fault {
        Some(gate.clone())
    } else {
        None
    };
    let forwarding = tokio::spawn(async move {
        if let Some(gate) = gate {
            gate.cancelled().await;
        }
        client.send(Request::from_parts(parts, body.into())).await
    });
    let Ok(Ok(response)) = forwarding.await else {
        return error_response(502, "BadGateway");
    };
    match &fault {
        Some(Fault::LoseReply) => return error_response(504, "Timeout"),
        Some(Fault::DelayReply(gate)) => gate.cancelled().await,
        _ => {}
    }
    let status = response.status();
    let chunks = Body::new(response.into_body())
        .into_data_stream()
        .take_until(cut.clone().cancelled_owned());
    let chunks = match fault {
        Some(Fault::EndAfter(time, last)) => chunks
            .take_until(tokio::time::sleep(time))
            .chain(futures::stream::iter([Ok(Bytes::from(last))]))
            .boxed(),
        Some(Fault::SilenceAfter(time)) => chunks
            .take_until(tokio::time::sleep(time))
            .chain(futures::stream::pending().take_until(cut.cancelled_owned()))
            .boxed(),
        Some(Fault::CutAfter(mut left)) => async_stream::stream! {
            for await chunk in chunks {
                let mut chunk: Bytes = chunk?;
                chunk.truncate(left);
                left -= chunk.len();
                yield Ok(chunk);
                if left == 0 {
                    tokio::task::yield_now().await;
                    yield Err(axum::Error::new("cut"));
                }
            }
        }
        .boxed(),
        _ => chunks.boxed(),
    };
    (status, Body::from_stream(chunks)).into_response()
}

async fn pass_websocket(
    client: kube::Client,
    mut parts: Parts,
    cut: CancellationToken,
) -> Response {
    let near = parts
        .extensions
        .remove::<hyper::upgrade::OnUpgrade>()
        .unwrap();
    parts.headers.remove(HOST);
    let Ok(mut response) = client
        .send(Request::from_parts(parts, Vec::new().into()))
        .await
    else {
        return error_response(502, "BadGateway");
    };
    let far = hyper::upgrade::on(&mut response);
    tokio::spawn(cut.run_until_cancelled_owned(async move {
        if let Ok((near, far)) = tokio::try_join!(near, far) {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far))
                .await;
        }
    }));
    response.map(Body::new)
}
