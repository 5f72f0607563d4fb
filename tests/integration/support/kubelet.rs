//! The kubelet of made-up nodes. A pod's variable `MADE_UP` says how many seconds it runs and its exit code, and it
//! prints a numbered line every 100 ms. With `inf` it prints one line and runs until it is stopped. A pod without
//! that variable never starts.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use chrono::{SecondsFormat, Utc};
use http::Method;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::cluster::{Namespace, call};
use super::{items, text};

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Kubelet {
    /// As `JOB ATTEMPT start`, and `JOB ATTEMPT tick` after each line, in the order in which it happened.
    pub journal: Arc<Mutex<Vec<String>>>,
    /// Nodes that do nothing any more.
    pub dead: Arc<Mutex<HashSet<String>>>,
    /// By pod: its lines with their timestamps, and whether it has ended.
    logs: Arc<Mutex<HashMap<String, watch::Receiver<Log>>>>,
}

type Log = (Vec<String>, bool);

impl Kubelet {
    fn is_dead(&self, pod: &Value) -> bool {
        self.dead
            .lock()
            .unwrap()
            .contains(text(&pod["spec"]["nodeName"]))
    }

    /// Looks after the pods of the nodes whose names begin with the namespace's, until it is dropped.
    pub async fn run(self, namespace: Namespace) {
        let (mut signals, mut tasks) = (
            HashMap::<String, [CancellationToken; 2]>::new(),
            JoinSet::new(),
        );
        let seen = |pod: Value, is_removed: bool| {
            while tasks.try_join_next().is_some() {}
            if !pod["spec"]["nodeName"]
                .as_str()
                .is_some_and(|node| node.starts_with(&namespace.name))
                || self.is_dead(&pod)
            {
                return;
            }
            let [stop, deletion] = signals
                .entry(text(&pod["metadata"]["uid"]).to_owned())
                .or_insert_with(|| {
                    let signals: [CancellationToken; 2] = Default::default();
                    tasks.spawn(self.clone().run_pod(
                        namespace.clone(),
                        pod.clone(),
                        signals.clone(),
                    ));
                    signals
                });
            if is_removed || pod["metadata"]["deletionTimestamp"].is_string() {
                deletion.cancel();
            }
            if deletion.is_cancelled() || pod["spec"]["activeDeadlineSeconds"].is_number() {
                stop.cancel();
            }
        };
        namespace.watch("pods", seen).await;
    }

    async fn run_pod(
        self,
        namespace: Namespace,
        pod: Value,
        [stop, deletion]: [CancellationToken; 2],
    ) {
        let (name, container) = (
            text(&pod["metadata"]["name"]),
            &pod["spec"]["containers"][0],
        );
        let path = namespace.path(&format!("pods/{name}"));
        let variables = container.get("env").map_or(&[][..], items);
        let script = variables
            .iter()
            .find(|variable| variable["name"] == "MADE_UP")
            .and_then(|variable| text(&variable["value"]).split_once(' '));
        let report = async |phase: &str, state: Value| {
            let status = json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": phase == "Running", "restartCount": 0, "state": state});
            let patch = json!({"status": {"phase": phase, "containerStatuses": [status]}});
            if !self.is_dead(&pod) {
                let _ = call(
                    &namespace.client,
                    Method::PATCH,
                    &format!("{path}/status"),
                    patch,
                )
                .await;
            }
        };
        if let Some((seconds, code)) = script.filter(|_| !stop.is_cancelled()) {
            let (labels, now) = (&pod["metadata"]["labels"], || {
                Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
            });
            let run = format!(
                "{} {}",
                labels["regatta.dev/job-id"].as_str().unwrap_or(name),
                labels["regatta.dev/attempt"].as_str().unwrap_or("1")
            );
            let (log, started_at) = (watch::Sender::new(Log::default()), now());
            self.logs
                .lock()
                .unwrap()
                .insert(name.to_owned(), log.subscribe());
            self.journal.lock().unwrap().push(format!("{run} start"));
            report("Running", json!({"running": {"startedAt": started_at}})).await;
            let printing = async {
                let seconds = seconds.parse::<f64>().unwrap();
                for number in 1..=if seconds.is_finite() {
                    (seconds * 10.0).max(1.0) as u32
                } else {
                    1
                } {
                    tokio::time::sleep(if number == 1 { Duration::ZERO } else { TICK }).await;
                    log.send_modify(|(lines, _)| {
                        lines.push(format!(
                            "{} line {number}\n",
                            Utc::now().to_rfc3339_opts(SecondsFormat::Nanos, true)
                        ))
                    });
                    self.journal.lock().unwrap().push(format!("{run} tick"));
                }
                if seconds.is_infinite() {
                    std::future::pending::<()>().await;
                }
            };
            let code: i32 = stop
                .run_until_cancelled(printing)
                .await
                .map_or(143, |()| code.parse().unwrap());
            log.send_modify(|(_, has_ended)| *has_ended = true);
            let (phase, reason) = if code == 0 {
                ("Succeeded", "Completed")
            } else {
                ("Failed", "Error")
            };
            report(phase, json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started_at, "finishedAt": now()}})).await;
        }
        deletion.cancelled().await;
        self.logs.lock().unwrap().remove(name);
        if !self.is_dead(&pod) {
            let _ = call(
                &namespace.client,
                Method::DELETE,
                &path,
                json!({"gracePeriodSeconds": 0}),
            )
            .await;
        }
    }

    /// Answers the API server's requests for logs, until it is dropped.
    pub async fn serve_logs(self, listener: TcpListener) {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost -keyout /dev/stdout";
        let pem = Command::new("sh")
            .arg("-c")
            .arg(format!("openssl {arguments} | cat"))
            .output()
            .unwrap()
            .stdout;
        let (certificate, key) = (
            CertificateDer::from_pem_slice(&pem).unwrap(),
            PrivateKeyDer::from_pem_slice(&pem).unwrap(),
        );
        let config = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)
        .unwrap();
        let app = axum::Router::new().route(
            "/containerLogs/{namespace}/{pod}/{container}",
            axum::routing::get(log),
        );
        axum::serve(Tls(listener, Arc::new(config).into()), app.with_state(self))
            .await
            .unwrap();
    }
}

async fn log(
    State(kubelet): State<Kubelet>,
    Path((_, pod, _)): Path<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Body, http::StatusCode> {
    let mut log = kubelet
        .logs
        .lock()
        .unwrap()
        .get(&pod)
        .cloned()
        .ok_or(http::StatusCode::NOT_FOUND)?;
    let (follow, mut sent) = (query.unwrap_or_default().contains("follow=true"), 0);
    Ok(Body::from_stream(async_stream::stream! {
        loop {
            let (text, has_ended) = {
                let (lines, has_ended) = &*log.borrow_and_update();
                (lines[std::mem::replace(&mut sent, lines.len())..].concat(), *has_ended)
            };
            yield Ok::<_, std::io::Error>(text);
            if has_ended || !follow || log.changed().await.is_err() {
                break;
            }
        }
    }))
}

struct Tls(TcpListener, tokio_rustls::TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
