//! Storing what 20 pods print as fast as they can.

use std::process::Stdio;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use crate::figures::Goal::AtLeast;
use crate::figures::{beside, bounded, ratio};
use crate::rig::{Direct, TRAINING, clear, settings, submit};
use crate::support::cluster::{FIRST, Namespace};
use crate::support::{job, setting, text};

const PODS: usize = 20;
/// The pods wait this long for their readers before they print.
const WAIT_SECONDS: i64 = 15;
const PRINT_SECONDS: i64 = 20;

#[derive(Default)]
struct Count {
    bytes: usize,
    marked_gaps: usize,
    /// These have a marker further down, which says "above".
    gaps_marked_later: usize,
    unmarked_gaps: usize,
}

impl Count {
    fn add_gap(&mut self, is_marked: bool) {
        if is_marked {
            self.marked_gaps += 1;
        } else {
            self.unmarked_gaps += 1;
        }
    }
}

/// Lines are numbered and the last is `end`, so a gap shows. A rotation can cut a number in two,
/// and a part is too small.
async fn count(mut log: impl AsyncBufRead + Unpin) -> Count {
    let mut count = Count::default();
    let mut line = Vec::new();
    let mut last = 0;
    let mut is_marked = false;
    let mut has_ended = false;
    let mut is_latest_gap_unmarked = false;
    while log.read_until(b'\n', &mut line).await.unwrap() > 0 {
        let number = line
            .split(|byte| *byte == b'\t')
            .next()
            .and_then(|number| str::from_utf8(number).ok()?.trim().parse::<u64>().ok())
            .filter(|number| *number > last);
        match number {
            Some(number) => {
                if number != last + 1 {
                    count.add_gap(is_marked);
                    is_latest_gap_unmarked = !is_marked;
                }
                last = number;
                is_marked = false;
                count.bytes += line.len();
                has_ended = line.ends_with(b"\tend\n");
            }
            None if line.starts_with(b"[regatta") => {
                is_marked = true;
                let points_back = String::from_utf8_lossy(&line).contains(" above");
                if points_back && std::mem::take(&mut is_latest_gap_unmarked) {
                    count.unmarked_gaps -= 1;
                    count.gaps_marked_later += 1;
                }
            }
            None => {}
        }
        line.clear();
    }
    if !has_ended {
        count.add_gap(is_marked);
    }
    count
}

pub async fn measure() {
    let namespace = Namespace::create().await;
    let mut server = namespace.server(settings()).await;
    let spec = || {
        let began = Utc::now().trunc_subsecs(0) + TimeDelta::seconds(WAIT_SECONDS);
        let start = began.timestamp();
        let end = began.timestamp() + PRINT_SECONDS;
        let script = format!(
            "{TRAINING}; training 5000 >/tmp/lines; sleep $(({start} - 1 - $(date +%s)))
             until [ $(date +%s) -ge {start} ]; do sleep 0.1; done
             (until [ $(date +%s) -ge {end} ]; do cat /tmp/lines; done; echo end) | cat -n"
        );
        (job(script), began)
    };
    let seconds_since = |began: DateTime<Utc>| (Utc::now() - began).as_seconds_f64();

    let (ours, began) = spec();
    let ids = join_all((0..PODS).map(|_| submit(&server, &ours))).await;
    for id in &ids {
        server.reaches(id, "succeeded").await;
    }
    let our_seconds = seconds_since(began);
    let mut stored = Vec::new();
    for id in &ids {
        stored.push(count(&server.get(&format!("/jobs/{id}/logs")).await.bytes[..]).await);
    }
    clear(&namespace).await;

    let (theirs, began) = spec();
    let direct = Direct::of(&server, theirs, json!({})).await;
    server.stop(nix::sys::signal::Signal::SIGTERM).await;
    let follow = async |_| {
        let name = direct.create(&namespace, false).await;
        let pod = namespace
            .first("pods", name.split('-').nth(1).unwrap(), |pod| {
                pod["status"]["phase"] == "Running"
            })
            .await;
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
        let mut kubectl = kubectl
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        count(BufReader::with_capacity(
            1 << 16,
            kubectl.stdout.take().unwrap(),
        ))
        .await
    };
    let followed = join_all((0..PODS).map(follow)).await;
    let their_seconds = seconds_since(began);

    let total =
        |counts: &[Count], part: fn(&Count) -> usize| counts.iter().map(part).sum::<usize>() as f64;
    let megabytes = |counts| total(counts, |count| count.bytes) / 1e6;
    ratio(
        "Log MB a second from 20 pods",
        megabytes(&stored) / our_seconds,
        megabytes(&followed) / their_seconds,
        AtLeast(0.8),
    );
    beside(
        "Gaps in those logs, marked in place",
        total(&stored, |count| count.marked_gaps),
        None,
    );
    beside(
        "Gaps in those logs, marked further down",
        total(&stored, |count| count.gaps_marked_later),
        None,
    );
    bounded(
        "Gaps in those logs, not marked",
        total(&stored, |count| count.unmarked_gaps),
        0.0,
    );
    beside(
        "The same with `kubectl logs`",
        total(&followed, |count| count.unmarked_gaps),
        None,
    );
    clear(&namespace).await;
}
