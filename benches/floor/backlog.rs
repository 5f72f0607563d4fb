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
    let [server, database] = cpu_use(&rig.server).await;
    bounded(
        "Idle, 1,000,000 waiting and 1,000 running (% of a core)",
        server,
        2.0,
    );
    beside("The same, its database connections", database, None);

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
    let [server, database] = cpu_use(&rig.server).await;
    bounded(
        "Peak memory up to 1,000,000 waiting and 5,000 running (MB)",
        peak_memory(&rig.server),
        250.0,
    );
    bounded(
        "The same backlog with 5,000 running (% of a core)",
        server,
        2.0,
    );
    beside("The same, its database connections", database, None);
}

async fn compare(queues: usize, place: &str) -> Rig {
    let rig = Rig::new(queues, if queues == 1 { 1 } else { 50 }).await;
    // With some more, for those that run or are cancelled.
    let (few, many) = (
        sample(&rig, 0..FEW + BATCH).await,
        sample(&rig, FEW + BATCH..MANY + RUNNING + BATCH).await,
    );
    for ((what, many), few) in ["Get", "Filtered list", "Explain", "Admission delay"]
        .iter()
        .zip(many)
        .zip(few)
    {
        ratio(
            &format!("{what}, 99th percentile, {place} (ms)"),
            percentile(many, 0.99),
            percentile(few, 0.99),
            AtMost(2.0),
        );
    }
    rig
}

async fn sample(rig: &Rig, new_jobs: std::ops::Range<usize>) -> [Vec<f64>; 4] {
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
    let mut figures = [
        time_each(2000, async |number| {
            get(format!("/jobs/{}", ids[number])).await
        })
        .await,
        time_each(2000, async |number| {
            get(format!("/jobs?limit=9&{}", filter(number))).await
        })
        .await,
        time_each(500, async |number| {
            get(format!("/jobs/{}/explain", ids[number])).await
        })
        .await,
        Vec::new(),
    ];
    for number in 0..ADMISSIONS {
        figures[3].push(admission_delay(rig, number % rig.queues).await);
    }
    figures
}

/// From the end of the job that holds a queue's quota until the next is admitted, by their events.
async fn admission_delay(rig: &Rig, queue: usize) -> f64 {
    let holder_but = async |old: &str| loop {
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
        text(
            &items(&events)
                .iter()
                .find(|event| event["type"] == kind)
                .unwrap()["time"],
        )
        .parse::<DateTime<Utc>>()
        .unwrap()
    };
    let old = holder_but("").await;
    rig.user.act(&old, "cancel").await;
    let next = holder_but(&old).await;
    (time_of(&next, "admitted").await - time_of(&old, "cancelled").await).as_seconds_f64() * 1000.0
}
