//! What a million waiting jobs do to answers, admission, memory and idle time.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::figures::Goal::AtMost;
use crate::figures::{beside, bounded, cpu_use, peak_memory, percentile, ratio, time_each};
use crate::rig::{BATCH, Rig, settle};
use crate::support::{items, text};

const FEW: usize = 10_000;
const MANY: usize = 1_000_000;
const RUNNING: usize = 5000;
const ADMISSIONS: usize = 200;

pub async fn measure() {
    drop(compare(1, "one queue").await);
    let rig = compare(1000, "1,000 queues").await;
    let cpu = cpu_use(&rig.server).await;
    bounded(
        "Idle, 1,000,000 waiting and 1,000 running (% of a core)",
        cpu.server,
        2.0,
    );
    beside("The same, its database connections", cpu.database, None);

    for queue in 0..rig.queues {
        rig.server
            .patch(
                &format!("/queues/q{queue}"),
                json!({"quota": {"gpu": RUNNING / rig.queues}}),
            )
            .await
            .expect(200);
    }
    rig.until_running(RUNNING).await;
    tokio::time::sleep(Duration::from_secs(60)).await;
    let cpu = cpu_use(&rig.server).await;
    bounded(
        "Peak memory up to 1,000,000 waiting and 5,000 running (MB)",
        peak_memory(&rig.server),
        250.0,
    );
    bounded(
        "The same backlog with 5,000 running (% of a core)",
        cpu.server,
        2.0,
    );
    beside("The same, its database connections", cpu.database, None);
}

async fn compare(queues: usize, place: &str) -> Rig {
    let rig = Rig::new(queues, if queues == 1 { 1 } else { 50 }).await;
    // Both backlogs get some more jobs, to make up for those that run or are cancelled.
    let few = sample(&rig, 0..FEW + BATCH).await;
    let many = sample(&rig, FEW + BATCH..MANY + RUNNING + BATCH).await;
    for (what, many, few) in [
        ("Get", many.get, few.get),
        ("Filtered list", many.filtered_list, few.filtered_list),
        ("Search by name", many.name_search, few.name_search),
        ("Scrape of `/metrics`", many.scrape, few.scrape),
        ("Explain", many.explain, few.explain),
        ("Admission delay", many.admission_delay, few.admission_delay),
    ] {
        ratio(
            &format!("{what}, 99th percentile, {place} (ms)"),
            percentile(many, 0.99),
            percentile(few, 0.99),
            AtMost(2.0),
        );
    }
    rig
}

/// The times that were measured at one size of the backlog, in milliseconds.
struct Samples {
    get: Vec<f64>,
    filtered_list: Vec<f64>,
    name_search: Vec<f64>,
    scrape: Vec<f64>,
    explain: Vec<f64>,
    admission_delay: Vec<f64>,
}

/// Adds jobs to the backlog, and then measures.
async fn sample(rig: &Rig, new_jobs: std::ops::Range<usize>) -> Samples {
    rig.post_batches(new_jobs.step_by(BATCH).map(|first| rig.batch(first)), 2)
        .await;
    rig.until_running(rig.queues).await;
    settle(&rig.server.database).await;
    let query = "SELECT id FROM jobs WHERE state = 'queued' ORDER BY random() LIMIT 2000";
    let ids: Vec<String> = sqlx::query_scalar(query)
        .fetch_all(&mut rig.server.database.connect().await)
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(5)).await;

    let get = async |path: String| assert_eq!(rig.user.get(&path).await.status, 200);
    let filter = |number: usize| match number % 4 {
        0 => format!("queue=q{}&state=queued", number % rig.queues),
        1 => format!("queue=q{}&state=running", number % rig.queues),
        2 => format!("label=team%3Dteam-{}", number % 7),
        _ => "owner=bench&state=queued".to_owned(),
    };
    let mut samples = Samples {
        get: time_each(2000, async |number| {
            get(format!("/jobs/{}", ids[number])).await
        })
        .await,
        filtered_list: time_each(2000, async |number| {
            get(format!("/jobs?limit=9&{}", filter(number))).await
        })
        .await,
        // Each name is that of one of the oldest jobs, and part of few others.
        name_search: time_each(500, async |number| {
            get(format!("/jobs?limit=9&name=sweep%20{}", FEW + number)).await
        })
        .await,
        scrape: time_each(500, async |_| {
            assert_eq!(rig.server.get_public("/metrics").await.status, 200)
        })
        .await,
        explain: time_each(500, async |number| {
            get(format!("/jobs/{}/explain", ids[number])).await
        })
        .await,
        admission_delay: Vec::new(),
    };
    for number in 0..ADMISSIONS {
        let delay = admission_delay(rig, number % rig.queues).await;
        samples.admission_delay.push(delay);
    }
    samples
}

/// Gives the milliseconds from the end of the job that holds a queue's quota until the next is
/// admitted, by their events.
async fn admission_delay(rig: &Rig, queue: usize) -> f64 {
    let running_job_other_than = async |old: &str| loop {
        let found = rig
            .user
            .read(&format!("/jobs?queue=q{queue}&state=starting,running"))
            .await;
        match found["items"][0]["id"].as_str().filter(|id| *id != old) {
            Some(id) => return id.to_owned(),
            None => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    let time_of = async |id: &str, kind: &str| {
        let events = rig.user.history(id, "events").await;
        let event = items(&events).iter().find(|event| event["type"] == kind);
        text(&event.unwrap()["time"])
            .parse::<DateTime<Utc>>()
            .unwrap()
    };
    let old = running_job_other_than("").await;
    rig.user.act(&old, "cancel").await;
    let next = running_job_other_than(&old).await;
    (time_of(&next, "admitted").await - time_of(&old, "cancelled").await).as_seconds_f64() * 1000.0
}
