//! Large logs, slow logs and many readers. The jobs are local processes, since no kubelet keeps a
//! gigabyte.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use http::Method;
use serde_json::json;

use crate::figures::Goal::AtMost;
use crate::figures::{bounded, peak_memory, percentile, ratio, time_each};
use crate::rig::{TRAINING, settings};
use crate::support::server::Server;
use crate::support::{job, with};

const FOLLOWERS: usize = 1000;

async fn download(server: &Server, path: &str) -> usize {
    let response = server
        .request(Method::GET, path)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    response
        .bytes_stream()
        .fold(0, async |all, chunk| all + chunk.unwrap().len())
        .await
}

pub async fn measure() {
    let server = Server::with(with(
        settings(),
        json!({"limits": {"logBytesPerJob": "4Gi"}}),
    ))
    .await;
    let sized = |bytes: usize| {
        job(format!(
            "{TRAINING}; training 200000 >lines; while cat lines; do :; done | head -c {bytes}"
        ))
    };
    let small = server.run(sized(1_000_000)).await;
    let large = server.submit(sized(1_000_000_000)).await;
    while server.job(&large).await["finishedAt"].is_null() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let on_disk =
        "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_partition_tree('log_chunks')";
    bounded(
        "A 1 GB training log on disk (% of its size)",
        server.database.number(on_disk).await as f64 / 1.001e7,
        25.0,
    );

    let tail = async |id: &str| {
        let read = async |_| assert_eq!(server.log(id, "tail=100").await.lines().count(), 100);
        percentile(time_each(200, read).await, 0.5)
    };
    ratio(
        "Last 100 lines of 1 GB, beside 1 MB, median (ms)",
        tail(&large).await,
        tail(&small).await,
        AtMost(2.0),
    );
    assert_eq!(
        download(&server, &format!("/jobs/{large}/logs")).await,
        1_000_000_000
    );
    bounded(
        "Peak memory, storing and serving 1 GB (MB)",
        peak_memory(&server),
        250.0,
    );

    let slow = server
        .submit(job(format!(
            r#"{TRAINING}; training 300 | while read -r line; do echo "$line"; sleep 0.12; done"#
        )))
        .await;
    let of_slow = format!("/jobs/{slow}/logs?follow");
    let of_small = format!("/jobs/{small}/logs?follow");
    let sizes = join_all((0..FOLLOWERS).map(|_| download(&server, &of_slow))).await;
    assert!(sizes.iter().all(|size| *size == sizes[0]));
    let small_sizes = join_all((0..FOLLOWERS).map(|_| download(&server, &of_small))).await;
    assert!(small_sizes.iter().all(|size| *size == 1_000_000));
    let mut feeds =
        join_all((0..FOLLOWERS).map(|_| server.stream("/events?state=succeeded", None))).await;
    let id = server.run(job("true")).await;
    for event in join_all(feeds.iter_mut().map(|feed| feed.next())).await {
        assert!(event.unwrap()["jobId"] == id);
    }
    bounded(
        "Peak memory, 1,000 followers of logs or events (MB)",
        peak_memory(&server),
        250.0,
    );

    // The 150 bytes stand for a row's header and its entry in the index.
    let rows = format!(
        "SELECT sum(octet_length(data) + 150)::bigint FROM log_chunks WHERE job_id = '{slow}'"
    );
    bounded(
        "A log of 300 lines, printed one by one (% of its size)",
        server.database.number(&rows).await as f64 * 100.0 / sizes[0] as f64,
        25.0,
    );
}
