//! Sessions beside `kubectl`, and what statistics and metrics cost.

use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::figures::Goal::{AtLeast, AtMost};
use crate::figures::{bounded, milliseconds, peak_memory, percentile, ratio};
use crate::rig::{TRAINING, clear, settings, submit};
use crate::support::cluster::{FIRST, Namespace};
use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{job, setting, text, with};

const EXECS: usize = 41;
const TURNS: usize = 5;
const FORWARDED_BYTES: u64 = 512 << 20;
/// Port 7000 sends without end, and port 7001 says when it has received all.
const PORTS: &str = "nc -ll -p 7000 -e dd if=/dev/zero bs=64k &
    nc -ll -p 7001 -e sh -c 'dd of=/dev/null bs=64k count=8192 iflag=fullblock 2>/dev/null; echo' &
    echo listening; sleep 3600";

pub async fn measure() {
    let namespace = Namespace::create().await;
    let server = namespace.server(settings()).await;
    sessions(&namespace, &server).await;
    stored_size(&server).await;
    clear(&namespace).await;
}

/// Takes two figures in turns, so that both meet the same noise, and gives their medians.
async fn medians<T>(
    turns: usize,
    both: &mut [T; 2],
    take: impl AsyncFn(&mut T) -> f64,
) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..turns {
        for (one, of_one) in both.iter_mut().zip(&mut samples) {
            of_one.push(take(one).await);
        }
    }
    samples.map(|of_one| percentile(of_one, 0.5))
}

async fn sessions(namespace: &Namespace, server: &Server) {
    let id = submit(server, &job(PORTS)).await;
    server.logged(&id, "listening").await;
    let pod = namespace.first("pods", &id, |_| true).await;
    let kubectl = |action: &str, rest: &[&str]| {
        let mut command = Command::new("kubectl");
        command.args([
            "--kubeconfig",
            &setting(FIRST),
            "-n",
            &namespace.name,
            action,
        ]);
        command.arg(text(&pod["metadata"]["name"])).args(rest);
        command
    };

    let mut execs = [
        server.command(&["exec", &id, "--", "true"]),
        kubectl("exec", &["--", "true"]),
    ];
    let [ours, theirs] = medians(EXECS, &mut execs, async |command| {
        let began = Instant::now();
        assert!(command.status().unwrap().success());
        milliseconds(began.elapsed())
    })
    .await;
    ratio("`exec -- true`, ms", ours, theirs, AtMost(1.5));

    for (port, way) in [(":7000", "out of the pod"), (":7001", "into the pod")] {
        let mut forwarders = [
            server.command(&["port-forward", &id, port]),
            kubectl("port-forward", &[port]),
        ]
        .map(|mut command| Process::spawn(&mut command));
        let [ours, theirs] = medians(TURNS, &mut forwarders, async |forwarder| {
            forwarder.printed(&format!(" {}", &port[1..])).await;
            let said = forwarder.stdout();
            let local = said
                .split("127.0.0.1:")
                .nth(1)
                .unwrap()
                .split(' ')
                .next()
                .unwrap();
            let mut socket = TcpStream::connect(format!("127.0.0.1:{local}"))
                .await
                .unwrap();
            let began = Instant::now();
            if port == ":7000" {
                pour(&mut socket, tokio::io::sink()).await;
            } else {
                pour(tokio::io::repeat(0), &mut socket).await;
                socket.read_u8().await.unwrap();
            }
            FORWARDED_BYTES as f64 / 1e6 / began.elapsed().as_secs_f64()
        })
        .await;
        ratio(
            &format!("A forwarded port {way}, MB a second"),
            ours,
            theirs,
            AtLeast(0.8),
        );
    }

    peak_memory(server);
    let before = peak_memory(server);
    let mut flood = server.command(&["exec", &id, "--", "cat", "/dev/zero"]);
    let mut stuck: Vec<_> = (0..10)
        .map(|_| flood.stdout(Stdio::piped()).spawn().unwrap())
        .collect();
    tokio::time::sleep(std::time::Duration::from_secs(20)).await;
    bounded(
        "MB of the server for each client that does not read",
        (peak_memory(server) - before) / 10.0,
        5.0,
    );
    for client in &mut stuck {
        client.kill().unwrap();
        client.wait().unwrap();
    }
    server.act(&id, "cancel").await;
}

async fn pour(from: impl tokio::io::AsyncRead + Unpin, mut to: impl tokio::io::AsyncWrite + Unpin) {
    let mut from = tokio::io::BufReader::with_capacity(256 << 10, from.take(FORWARDED_BYTES));
    assert_eq!(
        tokio::io::copy_buf(&mut from, &mut to).await.unwrap(),
        FORWARDED_BYTES
    );
}

async fn stored_size(server: &Server) {
    let script = format!(
        "{TRAINING}; training 6000 | while read -r line; do echo \"$line\"; sleep 0.05; done"
    );
    let id = submit(
        server,
        &with(job(script), json!({"metrics": ["loss", "accuracy"]})),
    )
    .await;
    tokio::time::sleep(std::time::Duration::from_secs(290)).await;
    server.reaches(&id, "succeeded").await;
    let query = format!(
        "SELECT (octet_length(curve) + pg_column_size(totals) + octet_length(book) + pg_column_size(latest))::bigint
         FROM task_statistics JOIN job_metrics USING (job_id) WHERE job_id = '{id}'"
    );
    bounded(
        "kB of statistics and two metrics",
        server.database.number(&query).await as f64 / 1e3,
        20.0,
    );
}

/// On the local back end no kubelet bounds the rate, so all of the cost shows.
pub async fn measure_shipping() {
    let server = Server::with(settings()).await;
    server
        .run(job(format!(
            "{TRAINING}; training 1000000 > {}/lines",
            server.home().display()
        )))
        .await;
    let plain = job(format!("cat {}/lines", server.home().display()));
    let mut specs = [
        with(plain.clone(), json!({"metrics": ["loss", "accuracy"]})),
        plain,
    ];
    let [with_metrics, without] = medians(2 * TURNS - 1, &mut specs, async |spec| {
        let began = Instant::now();
        server.run(spec.clone()).await;
        milliseconds(began.elapsed())
    })
    .await;
    ratio(
        "Shipping a million lines, each with two metrics, ms",
        with_metrics,
        without,
        AtMost(1.1),
    );
}
