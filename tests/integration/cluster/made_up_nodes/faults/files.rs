//! Code and outputs that move while things break.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;
use regatta_model::storage::BLOB_BYTES;
use serde_json::{Value, json};

use super::workload::{Fate, Site, Workload};
use crate::support::project::{Project, noise};
use crate::support::s3::S3;
use crate::support::server::Server;
use crate::support::{check, eventually, items, text};

/// Checks the job's code, and writes an output whose hash goes into the journal before it gets its name.
const WRITE_OUTPUT: &str = r#"sha256sum -cs data.sum || exit 9
    { echo $REGATTA_JOB_ID $REGATTA_ATTEMPT; cat data; } > draft
    echo "$REGATTA_JOB_ID $(sha256sum < draft)" >> /journal/hashes; mv draft result"#;

/// Uploads a folder of code, and returns the fields with which a job reads it and writes an output.
pub async fn fields_for_transfers(server: &Server) -> Value {
    let project = Project::with(&[]);
    project.write("data", noise(BLOB_BYTES + 1000));
    project.shell("sha256sum data > data.sum");
    let id = project.submit(server, "--code .", "true").await;
    let code = server.reaches(&id, "succeeded").await["spec"]["code"].take();
    json!({"code": code, "outputs": ["result"], "env": {"FIRST": WRITE_OUTPUT}})
}

/// Checks each stored output against the hash that its program took, and returns their number.
pub async fn check_outputs(server: &Server, site: &Site, workload: &Workload) -> usize {
    let lines = site.read("hashes");
    let mut hashes = BTreeMap::<&str, Vec<&str>>::new();
    for line in &lines {
        let (id, hash) = line.split_once(' ').unwrap();
        hashes.entry(id).or_default().push(hash);
    }
    let mut checked = 0;
    for (id, written) in hashes {
        let project = Project::with(&[]);
        let download = project.cli(server, &["download", id]).await;
        let is_cancelled = workload.fates[id] == Fate::IsCancelled;
        // A job may be cancelled before its output has its name.
        if is_cancelled && !project.path("result").exists() {
            continue;
        }
        assert!(project.path("result").exists(), "{id}: {download:#?}");
        let stored = project.shell("sha256sum < result");
        let candidates = if is_cancelled {
            &written[..]
        } else {
            &written[written.len() - 1..]
        };
        assert!(candidates.contains(&stored.trim()), "{id}: {written:?}");
        checked += 1;
    }
    checked
}

/// Deletes every job, and checks that nothing stays in the database or in S3.
pub async fn check_storage_empties(server: &mut Server, s3: &S3) {
    const KNOWN: &str = "SELECT (SELECT count(*) FROM blobs) + (SELECT count(*) FROM log_objects)
                              + (SELECT count(*) FROM stray_objects)";
    const AGE: &str = "UPDATE snapshots SET used_at = '2000-01-01';
        UPDATE blob_holders SET arriving_since = '2000-01-01' WHERE arriving_since IS NOT NULL;
        UPDATE stray_objects SET remove_after = now()";
    assert!(s3.count_objects("lab/blobs/").await > 0);
    loop {
        let page = server.read("/jobs?limit=500").await;
        if items(&page).is_empty() {
            break;
        }
        for job in items(&page) {
            let path = format!("/jobs/{}", text(&job["id"]));
            server.delete(&path).await.expect(204);
        }
    }
    // Orphans are collected when a server starts, and then only every few minutes.
    eventually(async || {
        server.database.execute(AGE).await;
        server.restart(Signal::SIGTERM).await;
        let mut left = i64::MAX;
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let before = std::mem::replace(&mut left, server.database.number(KNOWN).await);
            if left == 0 || left == before {
                return check(left == 0, format!("{left} blobs and objects are known"));
            }
        }
    })
    .await;
    assert_eq!(s3.count_objects("lab/").await, 0);
}
