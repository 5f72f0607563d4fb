//! An HTTP proxy before a Regatta server, such as an ingress, that makes chosen requests go wrong.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub enum Treatment {
    Pass,
    /// Answers with this status and `Retry-After: 1`, and passes nothing on.
    Refuse(u16),
    /// Passes the request on, and answers 504.
    LoseAnswer,
    /// Passes the request on, and of the answer only its head.
    DropBody,
    /// Passes the request on, and of the answer only its first bytes. The connection stays open.
    FallSilent,
}

/// A rule chooses the treatment from a request's path and body.
type Rule = Box<dyn FnMut(&str, &str) -> Treatment + Send>;

struct Shared {
    server: String,
    http: reqwest::Client,
    rule: Mutex<Rule>,
}

pub struct Gateway {
    pub url: String,
    shared: Arc<Shared>,
    _serving: AbortOnDropHandle<()>,
}

impl Gateway {
    pub async fn before(server: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let rule: Rule = Box::new(|_, _| Treatment::Pass);
        let shared = Arc::new(Shared {
            server: server.to_owned(),
            http,
            rule: Mutex::new(rule),
        });
        let app = axum::Router::new()
            .fallback(handle)
            .with_state(shared.clone());
        let serving = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self {
            url,
            shared,
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    /// Replaces the rule.
    pub fn treat(&self, rule: impl FnMut(&str, &str) -> Treatment + Send + 'static) {
        *self.shared.rule.lock() = Box::new(rule);
    }

    pub fn limit_bodies_to(&self, bytes: usize) {
        self.treat(move |_, body| {
            if body.len() > bytes {
                Treatment::Refuse(413)
            } else {
                Treatment::Pass
            }
        });
    }

    pub fn refuse(&self, part_of_path: &'static str, status: u16) {
        self.treat(move |path, _| {
            if path.contains(part_of_path) {
                Treatment::Refuse(status)
            } else {
                Treatment::Pass
            }
        });
    }

    pub fn heal(&self) {
        self.treat(|_, _| Treatment::Pass);
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, usize::MAX).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let treatment = {
        let mut rule = shared.rule.lock();
        (*rule)(head.uri.path(), &String::from_utf8_lossy(&body))
    };
    if let Treatment::Refuse(status) = treatment {
        return (
            StatusCode::from_u16(status).unwrap(),
            [(header::RETRY_AFTER, "1")],
        )
            .into_response();
    }
    let request = shared
        .http
        .request(head.method, format!("{}{}", shared.server, head.uri));
    let Ok(answer) = request.headers(head.headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let status = answer.status();
    let mut headers = answer.headers().clone();
    headers.remove(header::CONTENT_LENGTH);
    headers.remove(header::TRANSFER_ENCODING);
    match treatment {
        Treatment::LoseAnswer => StatusCode::GATEWAY_TIMEOUT.into_response(),
        Treatment::DropBody => (status, headers).into_response(),
        Treatment::FallSilent => {
            let chunks = answer
                .bytes_stream()
                .take(1)
                .chain(futures::stream::pending());
            (status, headers, Body::from_stream(chunks)).into_response()
        }
        _ => (status, headers, Body::from_stream(answer.bytes_stream())).into_response(),
    }
}
