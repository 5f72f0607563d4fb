//! The kubelet of made-up nodes. A pod's variable `MADE_UP` says how many seconds it runs and its
//! exit code, and it prints a numbered line every 100 ms. With `inf` it prints one line and runs
//! until it is stopped. A pod without that variable never starts.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use chrono::{SecondsFormat, Utc};
use http::Method;
use parking_lot::Mutex;
use regatta_agent::marks::Marker;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::cluster::{Change, Namespace, call};
use super::{items, text};

const TICK: Duration = Duration::from_millis(100);
const EXIT_CODE_OF_SIGTERM: i32 = 143;

#[derive(Clone, Default)]
pub struct Kubelet {
    /// What has happened, in order: `JOB ATTEMPT start` when a pod starts, and `JOB ATTEMPT tick`
    /// after each line that it prints.
    pub journal: Arc<Mutex<Vec<String>>>,
    /// The names of the nodes that have been powered off.
    pub dead: Arc<Mutex<HashSet<String>>>,
    /// The log of each pod, by the pod's name.
    logs: Arc<Mutex<HashMap<String, watch::Receiver<Log>>>>,
}

#[derive(Default)]
struct Log {
    /// Each line begins with its timestamp.
    lines: Vec<String>,
    has_ended: bool,
}

/// What the watch tells the task that plays a pod.
#[derive(Clone, Default)]
struct Signals {
    /// The container must stop, because the pod is deleted or has been given a deadline.
    stop: CancellationToken,
    deletion: CancellationToken,
}

/// The two words of a pod's `MADE_UP`.
struct Script<'a> {
    seconds: &'a str,
    exit_code: &'a str,
}

fn script_of(pod: &Value) -> Option<Script<'_>> {
    let variables = items(pod["spec"]["containers"][0].get("env")?);
    let variable = variables
        .iter()
        .find(|variable| variable["name"] == "MADE_UP")?;
    let (seconds, exit_code) = text(&variable["value"]).split_once(' ')?;
    Some(Script { seconds, exit_code })
}

/// Makes the termination message in which the agent gives its last count.
fn last_words_of_agent(log: &Log) -> String {
    let mut marker = Marker::default();
    for line in &log.lines {
        let (_timestamp, output) = line.split_once(' ').unwrap();
        marker.pass(output.as_bytes(), &mut Vec::new());
    }
    format!("\n{}", marker.total())
}

fn now(precision: SecondsFormat) -> String {
    Utc::now().to_rfc3339_opts(precision, true)
}

impl Kubelet {
    fn is_dead(&self, pod: &Value) -> bool {
        self.dead.lock().contains(text(&pod["spec"]["nodeName"]))
    }

    /// Looks after the pods of the nodes whose names begin with the namespace's, until it is
    /// dropped.
    pub async fn run(self, namespace: Namespace) {
        let mut signals_by_uid = HashMap::<String, Signals>::new();
        let mut tasks = JoinSet::new();
        let seen = |change: Change| {
            // Collect the tasks of pods that are gone, so that they do not pile up.
            while tasks.try_join_next().is_some() {}
            let pod = change.object;
            let node = pod["spec"]["nodeName"].as_str();
            let is_ours = node.is_some_and(|node| node.starts_with(&namespace.name));
            if !is_ours || self.is_dead(&pod) {
                return;
            }
            let uid = text(&pod["metadata"]["uid"]).to_owned();
            let signals = signals_by_uid.entry(uid).or_insert_with(|| {
                let signals = Signals::default();
                let kubelet = self.clone();
                tasks.spawn(kubelet.run_pod(namespace.clone(), pod.clone(), signals.clone()));
                signals
            });
            if change.is_removal || pod["metadata"]["deletionTimestamp"].is_string() {
                signals.deletion.cancel();
            }
            if signals.deletion.is_cancelled() || pod["spec"]["activeDeadlineSeconds"].is_number() {
                signals.stop.cancel();
            }
        };
        namespace.watch("pods", seen).await;
    }

    /// Runs the pod's container, and removes the pod once it has been deleted.
    async fn run_pod(self, namespace: Namespace, pod: Value, signals: Signals) {
        if let Some(script) = script_of(&pod)
            && !signals.stop.is_cancelled()
        {
            self.run_container(&namespace, &pod, script, &signals.stop)
                .await;
        }
        signals.deletion.cancelled().await;
        let name = text(&pod["metadata"]["name"]);
        self.logs.lock().remove(name);
        if !self.is_dead(&pod) {
            let path = namespace.path(&format!("pods/{name}"));
            let at_once = json!({"gracePeriodSeconds": 0});
            let _ = call(&namespace.client, Method::DELETE, &path, at_once).await;
        }
    }

    async fn run_container(
        &self,
        namespace: &Namespace,
        pod: &Value,
        script: Script<'_>,
        stop: &CancellationToken,
    ) {
        let name = text(&pod["metadata"]["name"]);
        let labels = &pod["metadata"]["labels"];
        let job = labels["regatta.dev/job-id"].as_str().unwrap_or(name);
        let attempt = labels["regatta.dev/attempt"].as_str().unwrap_or("1");
        let run = format!("{job} {attempt}");
        let log = watch::Sender::new(Log::default());
        let started_at = now(SecondsFormat::Secs);
        self.logs.lock().insert(name.to_owned(), log.subscribe());
        self.journal.lock().push(format!("{run} start"));
        let running = json!({"running": {"startedAt": started_at}});
        self.report(namespace, pod, "Running", running).await;

        let printing = self.print_lines(&run, &log, script.seconds);
        let exit_code: i32 = match stop.run_until_cancelled(printing).await {
            Some(()) => script.exit_code.parse().unwrap(),
            None => EXIT_CODE_OF_SIGTERM,
        };
        log.send_modify(|log| log.has_ended = true);

        let phase = if exit_code == 0 {
            "Succeeded"
        } else {
            "Failed"
        };
        let reason = if exit_code == 0 { "Completed" } else { "Error" };
        let mut terminated = json!({
            "exitCode": exit_code,
            "reason": reason,
            "startedAt": started_at,
            "finishedAt": now(SecondsFormat::Secs),
        });
        let command = items(&pod["spec"]["containers"][0]["command"]);
        if command.contains(&json!("--mark-output")) {
            terminated["message"] = last_words_of_agent(&log.borrow()).into();
        }
        self.report(namespace, pod, phase, json!({"terminated": terminated}))
            .await;
    }

    async fn print_lines(&self, run: &str, log: &watch::Sender<Log>, seconds: &str) {
        let seconds: f64 = seconds.parse().unwrap();
        let line_count = if seconds.is_finite() {
            (seconds * 10.0).max(1.0) as u32
        } else {
            1
        };
        for number in 1..=line_count {
            let pause = if number == 1 { Duration::ZERO } else { TICK };
            tokio::time::sleep(pause).await;
            let line = format!("{} line {number}\n", now(SecondsFormat::Nanos));
            log.send_modify(|log| log.lines.push(line));
            self.journal.lock().push(format!("{run} tick"));
        }
        if seconds.is_infinite() {
            std::future::pending::<()>().await;
        }
    }

    /// Writes the pod's phase and its container's state, unless its node has been powered off.
    async fn report(&self, namespace: &Namespace, pod: &Value, phase: &str, state: Value) {
        if self.is_dead(pod) {
            return;
        }
        let container = &pod["spec"]["containers"][0];
        let status = json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": phase == "Running",
            "restartCount": 0,
            "state": state,
        });
        let patch = json!({"status": {"phase": phase, "containerStatuses": [status]}});
        let name = text(&pod["metadata"]["name"]);
        let path = namespace.path(&format!("pods/{name}/status"));
        let _ = call(&namespace.client, Method::PATCH, &path, patch).await;
    }

    /// Answers the API server's requests for logs, until it is dropped.
    pub async fn serve_logs(self, listener: TcpListener) {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj \
             /CN=localhost -keyout /dev/stdout";
        let pem = Command::new("sh")
            .arg("-c")
            .arg(format!("openssl {arguments} | cat"))
            .output()
            .unwrap()
            .stdout;
        let certificate = CertificateDer::from_pem_slice(&pem).unwrap();
        let key = PrivateKeyDer::from_pem_slice(&pem).unwrap();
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
        let listener = TlsListener {
            tcp: listener,
            acceptor: Arc::new(config).into(),
        };
        axum::serve(listener, app.with_state(self)).await.unwrap();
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
        .get(&pod)
        .cloned()
        .ok_or(http::StatusCode::NOT_FOUND)?;
    let follow = query.unwrap_or_default().contains("follow=true");
    let mut sent = 0;
    Ok(Body::from_stream(async_stream::stream! {
        loop {
            let (text, has_ended) = {
                let current = log.borrow_and_update();
                let unsent = current.lines[sent..].concat();
                sent = current.lines.len();
                (unsent, current.has_ended)
            };
            yield Ok::<_, std::io::Error>(text);
            if has_ended || !follow || log.changed().await.is_err() {
                break;
            }
        }
    }))
}

struct TlsListener {
    tcp: TcpListener,
    acceptor: tokio_rustls::TlsAcceptor,
}

impl axum::serve::Listener for TlsListener {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = self.tcp.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            if let Ok(stream) = self.acceptor.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
