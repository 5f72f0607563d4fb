//! Storing what 20 pods print as fast as they can.

use std::process::Stdio;
use std::time::Instant;

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use crate::figures::Goal::AtLeast;
use crate::figures::{beside, ratio};
use crate::rig::{Direct, TRAINING, clear, settings};
use crate::support::cluster::{FIRST, Namespace};
use crate::support::{job, setting, text};

const PODS: usize = 20;
/// The pods wait this long for their readers, and then print for this long.
const SECONDS: (f64, f64) = (15.0, 20.0);

#[derive(Default)]
struct Count {
    bytes: usize,
    marked_gaps: usize,
    unmarked_gaps: usize,
}

/// Lines are numbered, so a gap shows.
async fn count(mut log: impl AsyncBufRead + Unpin) -> Count {
    let (mut count, mut line, mut last, mut is_marked) = (Count::default(), Vec::new(), 0, false);
    while log.read_until(b'\n', &mut line).await.unwrap() > 0 {
        let number = line
            .split(|byte| *byte == b'\t')
            .next()
            .and_then(|number| str::from_utf8(number).ok()?.trim().parse::<u64>().ok());
        match number {
            Some(number) => {
                let is_gap = std::mem::replace(&mut last, number) + 1 != number;
                *(if std::mem::take(&mut is_marked) { &mut count.marked_gaps } else { &mut count.unmarked_gaps }) +=
                    usize::from(is_gap);
                count.bytes += line.len();
            }
            None => is_marked |= line.starts_with(b"[regatta"),
        }
        line.clear();
    }
    count
}

pub async fn measure() {
    let namespace = Namespace::create().await;
    let (mut server, (wait, print)) = (namespace.server(settings()).await, SECONDS);
    let spec = || {
        let start = chrono::Utc::now().timestamp() + wait as i64;
        let script = format!(
            "{TRAINING}; training 5000 >/tmp/lines; sleep $(({start} - $(date +%s)))
                              until [ $(date +%s) -ge {} ]; do cat /tmp/lines; done | cat -n",
            start + print as i64
        );
        (job(script), Instant::now())
    };
    let seconds_since = |began: Instant| began.elapsed().as_secs_f64() - wait;

    let (ours, began) = spec();
    let ids = join_all((0..PODS).map(|_| server.submit(ours.clone()))).await;
    for id in &ids {
        server.reaches(id, "succeeded").await;
    }
    let (our_seconds, mut stored) = (seconds_since(began), Vec::new());
    for id in &ids {
        stored.push(count(&server.get(&format!("/jobs/{id}/logs")).await.bytes[..]).await);
    }
    clear(&namespace).await;

    let (theirs, began) = spec();
    let direct = Direct::of(&server, theirs, json!({})).await;
    server.stop(nix::sys::signal::Signal::SIGTERM).await;
    let follow = async |_| {
        let name = direct.create(&namespace, false).await;
        let pod =
            namespace.first("pods", name.split('-').nth(1).unwrap(), |pod| pod["status"]["phase"] == "Running").await;
        let mut kubectl = tokio::process::Command::new("kubectl");
        kubectl.args([
            "--kubeconfig",
            &setting(FIRST),
            "-n",
            &namespace.name,
            "logs",
            "-f",
            text(&pod["metadata"]["name"]),
        ]);
        let mut kubectl = kubectl.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        count(BufReader::with_capacity(1 << 16, kubectl.stdout.take().unwrap())).await
    };
    let (followed, their_seconds) = (join_all((0..PODS).map(follow)).await, seconds_since(began));

    let total = |counts: &[Count], part: fn(&Count) -> usize| counts.iter().map(part).sum::<usize>() as f64;
    let megabytes = |counts| total(counts, |count| count.bytes) / 1e6;
    ratio(
        "Log MB a second from 20 pods",
        megabytes(&stored) / our_seconds,
        megabytes(&followed) / their_seconds,
        AtLeast(0.8),
    );
    beside("Gaps in those logs, marked", total(&stored, |count| count.marked_gaps), None);
    beside(
        "Gaps in those logs, not marked",
        total(&stored, |count| count.unmarked_gaps),
        Some(total(&followed, |count| count.unmarked_gaps)),
    );
    clear(&namespace).await;
}
