//! Each line once, byte for byte, with any known gap marked.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use super::{CREATE, FOLLOW, UNTIL_LET_GO, let_go, mount_labels};
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{assert_holds, column, items, job, with};

/// Prints `bursts` times 1,000 numbered lines of 1 KiB, with a pause after each thousand.
fn bulk(bursts: u32, pause: &str) -> String {
    format!(
        "for b in $(seq 0 {}); do awk -v b=$b \
         'BEGIN {{for (i = 1; i <= 1000; i++) printf \"%d %01015d\\n\", b * 1000 + i, 0}}'; \
         sleep {pause}; done",
        bursts - 1
    )
}

struct Numbering {
    last: usize,
    missing: usize,
}

/// Asserts that the numbers of the lines only rise, and that every jump is marked.
fn check_numbering(log: &str) -> Numbering {
    let mut last = 0;
    let mut missing = 0;
    let mut marked = false;
    for line in log.lines() {
        if line.starts_with("[regatta: ") {
            marked = true;
            continue;
        }
        let number: usize = line.split(' ').next().unwrap().parse().unwrap();
        assert!(
            number == last + 1 || (marked && number > last),
            "line {number} follows line {last}"
        );
        missing += number - last - 1;
        last = number;
        marked = false;
    }
    Numbering { last, missing }
}

#[tokio::test]
async fn a_stream_that_ends_or_falls_silent_is_opened_again() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"logSilence": "2s"}}))
        .await;
    proxy.always(CREATE, Fault::Rewrite(mount_labels));
    proxy.inject(FOLLOW, 2, Fault::EndAfter(Duration::from_millis(500), ""));
    proxy.inject(FOLLOW, 1, Fault::SilenceAfter(Duration::ZERO));
    let id = server
        .submit(job(format!(
            "echo before; {UNTIL_LET_GO}; echo after; sleep 600"
        )))
        .await;
    proxy.sees(FOLLOW, 3).await;
    let_go(&namespace, &id).await;
    server.logged(&id, "after").await;
    assert_eq!(server.log(&id, "").await, "before\nafter\n");
}

#[tokio::test]
async fn a_last_read_that_ends_early_is_not_taken_for_a_rotation() {
    const LAST_READ: &[&str] = &["/log?", "follow=false", "sinceTime="];
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(CREATE, Fault::Rewrite(mount_labels));
    proxy.inject(LAST_READ, 1, Fault::EmptyReply);
    let id = server
        .submit(job(format!("echo before; {UNTIL_LET_GO}; echo after")))
        .await;
    server.logged(&id, "before").await;
    let_go(&namespace, &id).await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(server.log(&id, "").await, "before\nafter\n");
    assert_eq!(proxy.count(LAST_READ), 2);
}

#[tokio::test]
async fn an_empty_answer_is_not_taken_for_an_empty_log() {
    for has_agent in [true, false] {
        let namespace = Namespace::create().await;
        let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
        proxy.always(FOLLOW, Fault::EmptyReply);
        proxy.inject(&["/log?", "follow=false"], 1, Fault::EmptyReply);
        let spec = with(job("echo kept"), json!({"agent": has_agent}));
        let id = server.run(spec).await;
        assert_eq!(server.log(&id, "").await, "kept\n");
    }
}

#[tokio::test]
async fn a_node_that_cannot_follow_is_polled_and_its_error_stays_out_of_the_log() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(CREATE, Fault::Rewrite(mount_labels));
    proxy.always(
        FOLLOW,
        Fault::EndAfter(
            Duration::from_millis(500),
            "failed to create fsnotify watcher: too many open files",
        ),
    );
    let id = server
        .submit(job(format!(
            "echo before; {UNTIL_LET_GO}; echo after; sleep 600"
        )))
        .await;
    proxy.sees(&["/log?", "follow=false"], 1).await;
    let_go(&namespace, &id).await;
    server.logged(&id, "after").await;
    assert_eq!(server.log(&id, "").await, "before\nafter\n");
    assert_eq!(proxy.count(FOLLOW), 1);
}

#[tokio::test]
async fn every_line_comes_once_through_cut_streams_and_a_crash() {
    let namespace = Namespace::create().await;
    let (mut server, proxy) = namespace.server_behind_proxy(json!({})).await;
    for bytes in [10_007, 30_011, 77_777, 150_001] {
        proxy.inject(FOLLOW, 1, Fault::CutAfter(bytes));
    }
    proxy.always(FOLLOW, Fault::EndAfter(Duration::from_millis(700), ""));
    let id = server
        .submit(job(
            "for i in $(seq 3000); do echo out $i; echo same; echo err $i >&2; echo same >&2; \
         [ $((i % 25)) != 0 ] || sleep 0.1; done",
        ))
        .await;
    server.logged(&id, "out 1000\n").await;
    server.restart(Signal::SIGKILL).await;
    server.reaches(&id, "succeeded").await;

    let log = server.log(&id, "").await;
    for stream in ["out ", "err "] {
        let numbers: Vec<u32> = log
            .lines()
            .filter_map(|line| line.strip_prefix(stream)?.parse().ok())
            .collect();
        assert!(
            numbers == (1..=3000).collect::<Vec<u32>>(),
            "{stream}has {} lines",
            numbers.len()
        );
    }
    assert_eq!(log.matches("same\n").count(), 6000);
    assert_eq!(log.lines().count(), 12_000);
    assert!(proxy.count(FOLLOW) > 4);
}

#[tokio::test]
async fn a_log_is_followed_through_rotation() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(CREATE, Fault::Rewrite(mount_labels));
    let id = server
        .submit(job(format!("{UNTIL_LET_GO}; {}", bulk(50, "0.3"))))
        .await;
    proxy.sees(FOLLOW, 1).await;
    let_go(&namespace, &id).await;
    server.reaches(&id, "succeeded").await;
    // The kubelet itself drops what is written in the instant of a rotation, which is at most one
    // burst here.
    let log = server.log(&id, "").await;
    let Numbering { last, missing } = check_numbering(&log);
    assert_eq!(log.contains("[regatta: "), last - missing < 50_000);
    assert!(
        last >= 49_000 && missing <= 5000,
        "{missing} lines are missing before line {last}"
    );
}

#[tokio::test]
async fn lines_that_were_rotated_away_unread_are_marked() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(CREATE, Fault::Rewrite(mount_labels));
    let id = server
        .submit(job(format!(
            "echo 1; {UNTIL_LET_GO}; ({}) | sed 1d; sleep 8; echo 15001",
            bulk(15, "0")
        )))
        .await;
    server.logged(&id, "1\n").await;
    proxy.always(&["/log?"], Fault::Refuse(503, "ServiceUnavailable"));
    proxy.cut_streams();
    let_go(&namespace, &id).await;
    namespace
        .first("pods", &id, |pod| pod["status"]["phase"] == "Succeeded")
        .await;
    assert_eq!(
        server.job(&id).await["finishedAt"],
        json!(null),
        "the pod must stay until its log is read"
    );
    proxy.heal();

    server.reaches(&id, "succeeded").await;
    let log = server.log(&id, "").await;
    let gap = log.lines().nth(1).unwrap();
    let numbering = check_numbering(&log);
    assert_eq!(numbering.last, 15_001);
    assert!(numbering.missing > 0);
    let length_of = |number: usize| number.to_string().len() + 1017;
    let missing_bytes: usize = (2..2 + numbering.missing).map(length_of).sum();
    assert_holds(
        gap,
        &format!("[regatta: {missing_bytes} bytes of output are missing here"),
    );
    assert_eq!(
        column(&server.history(&id, "runs").await, "/logsComplete"),
        json!([false])
    );
}

#[tokio::test]
async fn long_lines_and_odd_bytes_are_kept_exactly() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .run(job(concat!(
            r"yes 日本語 | head -n 4600 | tr -d '\n'; echo; printf 'a\0b\377\n'; ",
            r"printf '1%%\r2%%\ndone\n'; printf 'no newline'",
        )))
        .await;
    let expected = [
        "日本語".repeat(4600).as_bytes(),
        b"\na\0b\xff\n1%\r2%\ndone\nno newline",
    ]
    .concat();
    assert!(server.get(&format!("/jobs/{id}/logs")).await.bytes == expected);
    let records = server.read(&format!("/jobs/{id}/logs")).await;
    let odd = items(&records)
        .iter()
        .find(|record| record["base64"].is_string())
        .unwrap();
    assert_eq!(odd["text"], json!("a\0b\u{fffd}\n"));
    assert_eq!(odd["base64"], json!("YQBi/wo="));
}

#[tokio::test]
async fn a_hundred_megabytes_without_a_newline_pass_in_bounded_memory() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(CREATE, Fault::Rewrite(mount_labels));
    let id = server
        .submit(job(format!(
            "{UNTIL_LET_GO}; for i in $(seq 100); do head -c 1048576 /dev/zero; sleep 0.15; done"
        )))
        .await;
    proxy.sees(FOLLOW, 1).await;
    let_go(&namespace, &id).await;
    server.reaches(&id, "succeeded").await;

    let log = server.get(&format!("/jobs/{id}/logs")).await.bytes;
    let kept = memchr::memchr_iter(0, &log).count();
    let is_marked = memchr::memmem::find(&log, b"[regatta: ").is_some();
    assert!(
        kept == 100 << 20 || (is_marked && (50 << 20..100 << 20).contains(&kept)),
        "{kept} bytes are kept"
    );
    let records = server.read(&format!("/jobs/{id}/logs?limit=3")).await;
    assert_eq!(column(&records, "/continuation"), json!([null, true, true]));
    if let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())) {
        let anonymous: u64 = status
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(anonymous < 100 << 10, "the server holds {anonymous} KiB");
    }
}

#[tokio::test]
async fn without_the_agent_a_progress_bar_shows_before_its_line_ends() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"agent": false}}))
        .await;
    // The container runtime holds a line back until it has 16 KiB of it.
    let id = server
        .submit(job(concat!(
            r"echo $PYTHONUNBUFFERED; for i in $(seq 3000); do printf '\rstep %d' $i; ",
            r"done; exec sleep 600",
        )))
        .await;
    server.logged(&id, "1\n\rstep 1\rstep 2\r").await;
    server.act(&id, "cancel").await;
    server.reaches(&id, "cancelled").await;
    assert_holds(
        &server.log(&id, "").await,
        &(1..=3000)
            .map(|step| format!("\rstep {step}"))
            .collect::<String>(),
    );
}

#[tokio::test]
async fn the_log_of_a_pod_first_seen_finished_is_read_before_it_is_removed() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(&["GET", "/pods"], Fault::Refuse(503, "ServiceUnavailable"));
    proxy.cut_streams();
    let id = server.submit(job(["echo", "blink"])).await;
    let finished = namespace
        .first("jobs", &id, |job| {
            job["status"]["completionTime"].is_string()
        })
        .await;
    assert_eq!(finished["spec"]["ttlSecondsAfterFinished"], json!(null));
    assert_eq!(finished["spec"]["activeDeadlineSeconds"], json!(null));
    proxy.heal();
    server.reaches(&id, "succeeded").await;
    assert_eq!(server.log(&id, "").await, "blink\n");
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn a_log_that_cannot_be_read_delays_the_end_only_for_a_while() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"logDrain": "2s"}}))
        .await;
    proxy.always(&["/log?"], Fault::Refuse(500, "InternalError"));
    let id = server.run(job("echo lost")).await;
    assert_holds(
        &server.log(&id, "").await,
        "the last 5 bytes of output are missing, because it could not be read",
    );
    assert_eq!(
        column(&server.history(&id, "runs").await, "/logsComplete"),
        json!([false])
    );
    namespace.is_cleared_of(&id).await;
}
