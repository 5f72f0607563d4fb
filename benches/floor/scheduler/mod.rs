//! The scheduler at full size, beside an empty installation. Each has a leader and a standby.

mod installation;

use std::time::{Duration, Instant};

use chrono::Utc;
use installation::{BURST_QUEUES, Installation, gpu_job};
use nix::sys::signal::Signal;
use regatta_model::DateTime;
use serde_json::{Value, json};

use crate::figures::Goal::{AtLeast, AtMost};
use crate::figures::{
    absolute, beside, bounded, cpu_use, milliseconds, peak_memory, percentile, ratio, time_each,
};
use crate::rig::submit;
use crate::support::server::Server;
use crate::support::{job, with};

const SAMPLES: usize = 300;
const BURST: usize = 20_000;
/// A steady stream of submits wakes the scheduler five times a second, and these are to come singly.
const BETWEEN_SUBMITS: Duration = Duration::from_millis(110);

pub async fn measure() {
    let empty = Installation::empty().await;
    let mut full = Installation::full().await;

    compare_admissions(&empty, &full).await;
    compare_explanations("the leader", &empty.leader, &full.leader).await;
    compare_explanations("a standby", &empty.standby, &full.standby).await;
    drop(empty);

    let (leader, standby) = tokio::join!(cpu_use(&full.leader), cpu_use(&full.standby));
    bounded(
        "Idle at full size, the leader (% of a core)",
        leader.server,
        2.0,
    );
    bounded(
        "Idle at full size, a standby (% of a core)",
        standby.server,
        2.0,
    );
    beside(
        "The same, both replicas' database connections",
        leader.database,
        None,
    );

    measure_successors(&full).await;
    measure_exchanges(&full).await;
    measure_burst(&full).await;
    bounded(
        "Peak memory at full size, the leader (MB)",
        peak_memory(&full.leader),
        500.0,
    );

    let died_at = Utc::now();
    full.leader.stop(Signal::SIGKILL).await;
    let id = submit(&full.standby, &probe()).await;
    let gap = full.admitted_at(&id).await - died_at;
    bounded(
        "From the leader's death until the next admission (s)",
        gap.as_seconds_f64(),
        15.0,
    );
    bounded(
        "Peak memory at full size, a standby (MB)",
        peak_memory(&full.standby),
        500.0,
    );
}

/// It is short enough to pass the gang that has reserved the free nodes.
fn probe() -> Value {
    gpu_job("probe", json!({"timeout": "1h"}))
}

fn compare(what: &str, full: Vec<f64>, empty: Vec<f64>) {
    for (name, part) in [("median", 0.5), ("99th percentile", 0.99)] {
        let ours = percentile(full.clone(), part);
        let baseline = percentile(empty.clone(), part);
        ratio(&format!("{what}, {name} (ms)"), ours, baseline, AtMost(2.0));
    }
}

/// The two installations take turns, so that both meet the same noise.
async fn compare_admissions(empty: &Installation, full: &Installation) {
    let time_one = async |installation: &Installation| {
        let began = Utc::now();
        let id = submit(&installation.leader, &probe()).await;
        tokio::time::sleep(BETWEEN_SUBMITS).await;
        (installation.admitted_at(&id).await - began).as_seconds_f64() * 1000.0
    };
    let mut of_empty = Vec::new();
    let mut of_full = Vec::new();
    for _ in 0..SAMPLES {
        of_empty.push(time_one(empty).await);
        of_full.push(time_one(full).await);
    }
    compare(
        "Submit until admitted, full size beside empty",
        of_full,
        of_empty,
    );
}

async fn compare_explanations(replica: &str, empty: &Server, full: &Server) {
    let some_waiting = async |server: &Server| -> Vec<String> {
        let query = "SELECT id FROM jobs WHERE state = 'queued' ORDER BY random() LIMIT 1000";
        let mut connection = server.database.connect().await;
        let ids = sqlx::query_scalar(query).fetch_all(&mut connection);
        ids.await.unwrap()
    };
    let time_one = async |server: &Server, ids: &[String], number: usize| {
        let path = format!("/jobs/{}/explain", ids[number % ids.len()]);
        let began = Instant::now();
        assert_eq!(server.get(&path).await.status, 200);
        milliseconds(began.elapsed())
    };
    let empty_ids = some_waiting(empty).await;
    let full_ids = some_waiting(full).await;
    let mut of_empty = Vec::new();
    let mut of_full = Vec::new();
    for number in 0..1000 {
        of_empty.push(time_one(empty, &empty_ids, number).await);
        of_full.push(time_one(full, &full_ids, number).await);
    }
    compare(
        &format!("Explain on {replica}, full size beside empty"),
        of_full,
        of_empty,
    );
}

/// An ending frees quota in the tree, so all of its lines are decided again.
async fn measure_successors(full: &Installation) {
    let query =
        "SELECT id FROM jobs WHERE state = 'running' AND amounts[3] > 0 ORDER BY random() LIMIT 30";
    let mut connection = full.leader.database.connect().await;
    let ids: Vec<String> = sqlx::query_scalar(query)
        .fetch_all(&mut connection)
        .await
        .unwrap();
    let latest = "SELECT max(created_at) FROM runs WHERE finished_at IS NULL AND cluster = 'large'";
    let mut samples = Vec::new();
    for id in ids {
        let began = Utc::now();
        full.executor.succeed(&id).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let query = sqlx::query_scalar(latest).fetch_one(&mut connection);
        let admitted_at: DateTime = query.await.unwrap();
        // In some queues, the GPU is kept for a larger job.
        if admitted_at > began {
            samples.push((admitted_at - began).as_seconds_f64() * 1000.0);
        }
    }
    let what = "From a run's end on a standby until the next admission, median (ms)";
    beside(what, percentile(samples, 0.5), None);
}

/// The executor holds no run here, so the complete exchange is spared its largest part.
async fn measure_exchanges(full: &Installation) {
    let first = full.executor.lease(json!({"delta": {}})).await;
    let with_cursor = json!({"delta": {"after": first["continuation"]["cursor"]}});
    let by_delta = time_each(20, async |_| {
        drop(full.executor.lease(with_cursor.clone()).await)
    });
    let by_delta = percentile(by_delta.await, 0.5);
    let complete = time_each(5, async |_| drop(full.executor.lease(json!({})).await)).await;
    let what = "An executor's exchange with a cursor, beside one without (ms)";
    beside(what, by_delta, Some(percentile(complete, 0.5)));
}

async fn measure_burst(full: &Installation) {
    let began = Utc::now();
    let mut last_jobs = Vec::new();
    for queue in 0..BURST_QUEUES {
        let fields = json!({"queue": format!("q{queue}"), "timeout": "1h"});
        let small = with(job("true"), fields);
        let array = with(small.clone(), json!({"array": BURST / BURST_QUEUES - 1}));
        submit(&full.leader, &array).await;
        last_jobs.push(submit(&full.leader, &small).await);
    }
    for id in &last_jobs {
        full.admitted_at(id).await;
    }
    let seconds = (Utc::now() - began).as_seconds_f64();
    let admitted = format!("SELECT count(*) FROM runs WHERE created_at > '{began}'");
    assert_eq!(full.leader.database.number(&admitted).await, BURST as i64);
    let what = "A burst of 20,000 jobs from ten queues (admissions a second)";
    absolute(what, BURST as f64 / seconds, AtLeast(1000.0));
}
