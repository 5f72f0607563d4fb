//! Storing what 20 pods print as fast as they can.

use std::process::Stdio;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};
use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use crate::figures::Goal::AtLeast;
use crate::figures::{beside, ratio};
use crate::rig::{Direct, TRAINING, clear, settings, submit};
use crate::support::cluster::{FIRST, Namespace};
use crate::support::{job, setting, text};

const PODS: usize = 20;
/// The pods wait this long for their readers, and then print for this long.
const SECONDS: (i64, i64) = (15, 20);

#[derive(Default)]
struct Count {
    bytes: usize,
    marked_gaps: usize,
    unmarked_gaps: usize,
}

/// Lines are numbered and the last is `end`, so a gap shows. A rotation can cut a number in two, and a part is too small.
async fn count(mut log: impl AsyncBufRead + Unpin) -> Count {
    let (mut count, mut line, mut last, mut is_marked) = (Count::default(), Vec::new(), 0, false);
    let mut has_ended = false;
    while log.read_until(b'\n', &mut line).await.unwrap() > 0 {
        let number = line
            .split(|byte| *byte == b'\t')
            .next()
            .and_then(|number| str::from_utf8(number).ok()?.trim().parse::<u64>().ok())
            .filter(|number| *number > last);
        match number {
            Some(number) => {
                let is_gap = std::mem::replace(&mut last, number) + 1 != number;
                *(if std::mem::take(&mut is_marked) {
                    &mut count.marked_gaps
                } else {
                    &mut count.unmarked_gaps
                }) += usize::from(is_gap);
                count.bytes += line.len();
                has_ended = line.ends_with(b"\tend\n");
            }
            None => is_marked |= line.starts_with(b"[regatta"),
        }
        line.clear();
    }
    *(if is_marked {
        &mut count.marked_gaps
    } else {
        &mut count.unmarked_gaps
    }) += usize::from(!has_ended);
    count
}

pub async fn measure() {
    let namespace = Namespace::create().await;
    let (mut server, (wait, print)) = (namespace.server(settings()).await, SECONDS);
    let spec = || {
        let began = Utc::now().trunc_subsecs(0) + TimeDelta::seconds(wait);
        let (start, end) = (began.timestamp(), began.timestamp() + print);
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
    let (followed, their_seconds) = (join_all((0..PODS).map(follow)).await, seconds_since(began));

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
        "Gaps in those logs, marked",
        total(&stored, |count| count.marked_gaps),
        None,
    );
    beside(
        "Gaps in those logs, not marked",
        total(&stored, |count| count.unmarked_gaps),
        Some(total(&followed, |count| count.unmarked_gaps)),
    );
    clear(&namespace).await;
}
