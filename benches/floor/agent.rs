//! What the agent costs a job, and what it does for the end of a log.

use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::{Value, json};

use crate::figures::{agents, beside, bounded, milliseconds, peak_memory_so_far};
use crate::rig::{clear, settings, submit};
use crate::support::cluster::Namespace;
use crate::support::image::regatta_image;
use crate::support::server::Server;
use crate::support::{job, with};

const ECHOES: usize = 30;
const BURSTS: usize = 100;
const BURST_LINES: u32 = 50_000;
const BUSY_PODS: usize = 4;
const WATCHED_SECONDS: u64 = 30;

pub async fn measure() {
    let namespace = Namespace::create().await;
    let server = namespace.server(settings()).await;
    server.run(job("true")).await;
    let plain = json!({"agent": false});
    let added = added_to_an_echo(&server, &plain).await;
    bounded("The agent adds to an `echo`, mean (ms)", added, 150.0);
    let with_volume = json!({"agent": false, "files": {"note": "hello"}});
    let added = added_to_an_echo(&server, &with_volume).await;
    bounded("The same, beside a pod that has a volume", added, 150.0);
    use_while_a_program_prints(&server).await;

    let busy = job("timeout 1200 sh -c 'while :; do :; done'");
    let busy = join_all((0..BUSY_PODS).map(|_| submit(&server, &busy))).await;
    let with_agent = inexact_logs(&server, json!({})).await;
    let without = inexact_logs(&server, json!({"agent": false})).await;
    bounded(
        "Of 100 logs that end in a burst, those that are not exact",
        with_agent,
        0.0,
    );
    beside("The same without the agent", without, None);
    for id in &busy {
        server.act(id, "cancel").await;
        server.reaches(id, "cancelled").await;
    }

    let image = json!({"agentImage": regatta_image().await});
    server.patch("/clusters/default", image).await.expect(200);
    let added = added_to_an_echo(&server, &plain).await;
    beside(
        "The agent from `agentImage` adds to an `echo`, mean (ms)",
        added,
        None,
    );
    clear(&namespace).await;
}

async fn added_to_an_echo(server: &Server, baseline: &Value) -> f64 {
    let mut events = server.stream("/events?state=succeeded", None).await;
    let mut life_of = async |fields: Value| {
        // This keeps out of step with the kubelet's rounds.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(0..1000))).await;
        let began = Instant::now();
        let id = submit(server, &with(job("echo hello"), fields)).await;
        while events.next().await.unwrap()["jobId"] != id {}
        milliseconds(began.elapsed())
    };
    let mut added = 0.0;
    for _ in 0..ECHOES {
        added += life_of(json!({})).await - life_of(baseline.clone()).await;
    }
    added / ECHOES as f64
}

async fn use_while_a_program_prints(server: &Server) {
    let id = submit(
        server,
        &job("for i in $(seq 600); do echo step $i loss=0.5; sleep 0.1; done"),
    )
    .await;
    server.logged(&id, "step 10 ").await;
    let [agent] = agents()[..] else {
        panic!("the node has other agents than this job's");
    };
    let nanoseconds = || -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{agent}/task"))
            .unwrap()
            .flatten();
        let statistics =
            threads.map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).unwrap());
        statistics
            .map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    let before = nanoseconds();
    tokio::time::sleep(Duration::from_secs(WATCHED_SECONDS)).await;
    let percent = (nanoseconds() - before) / 1e7 / WATCHED_SECONDS as f64;
    bounded(
        "The agent at ten lines a second (% of a core)",
        percent,
        0.2,
    );
    bounded(
        "The agent's memory (MB)",
        peak_memory_so_far(agent).unwrap(),
        5.0,
    );
    server.act(&id, "cancel").await;
    server.reaches(&id, "cancelled").await;
}

async fn inexact_logs(server: &Server, fields: Value) -> f64 {
    let spec = with(job(["seq", &BURST_LINES.to_string()]), fields);
    let printed: String = (1..=BURST_LINES)
        .map(|number| format!("{number}\n"))
        .collect();
    let mut inexact = 0.0;
    for id in join_all((0..BURSTS).map(|_| submit(server, &spec))).await {
        while server.job(&id).await["finishedAt"].is_null() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if server.log(&id, "").await != printed {
            inexact += 1.0;
        }
    }
    inexact
}
