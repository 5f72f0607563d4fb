//! Thousands of short jobs, from their creation until their pods are gone.

use std::collections::HashSet;
use std::time::Instant;

use futures::StreamExt;
use serde_json::json;

use crate::figures::Goal::AtLeast;
use crate::figures::ratio;
use crate::rig::{BATCH, CONNECTIONS, Changes, Direct, Rig, delete_job};
use crate::support::nodes::made_up;
use crate::support::text;

const JOBS: usize = 5000;

pub async fn measure() {
    let mut rig = Rig::new(0, 50).await;
    let spec = made_up(0.1, 0, json!({}));
    let direct = Direct::of(&rig.server, spec.clone(), rig.nodes.steering()).await;
    let mut pods = Changes::of(&rig.namespace, "pods");

    let began = Instant::now();
    rig.post_batches(
        std::iter::repeat_n(json!(vec![spec; BATCH]).to_string(), JOBS / BATCH),
        1,
    )
    .await;
    until_gone(&mut pods, |_| {}).await;
    let ours = JOBS as f64 / began.elapsed().as_secs_f64();
    let whole = "SELECT count(*) FROM jobs JOIN job_logs ON job_id = id \
                 WHERE state = 'succeeded' AND entries = 1";
    assert_eq!(rig.server.database.number(whole).await, JOBS as i64);
    rig.server.stop(nix::sys::signal::Signal::SIGTERM).await;

    let began = Instant::now();
    let (ended, to_delete) = futures::channel::mpsc::unbounded::<String>();
    let creating = futures::stream::iter(0..JOBS).for_each_concurrent(CONNECTIONS, async |_| {
        direct.create(&rig.namespace, false).await;
    });
    let watching = until_gone(&mut pods, move |name| {
        ended.unbounded_send(name.to_owned()).unwrap();
    });
    let deleting = to_delete.for_each_concurrent(CONNECTIONS, async |name| {
        delete_job(&rig.namespace, &name).await;
    });
    tokio::join!(creating, watching, deleting);
    ratio(
        "Jobs a second through their whole life",
        ours,
        JOBS as f64 / began.elapsed().as_secs_f64(),
        AtLeast(0.85),
    );
}

/// Waits until all pods are gone. It calls `succeeded` once with the name of each Job whose pod
/// succeeds.
async fn until_gone(pods: &mut Changes, succeeded: impl Fn(&str)) {
    let mut ended = HashSet::new();
    let mut gone = 0;
    while gone < JOBS {
        let change = pods.next().await;
        let pod = &change.object;
        let name = text(&pod["metadata"]["labels"]["job-name"]);
        if pod["status"]["phase"] == "Succeeded" && ended.insert(name.to_owned()) {
            succeeded(name);
        }
        if change.is_removal {
            gone += 1;
        }
    }
}
