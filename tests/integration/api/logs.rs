//! Reading, searching and following logs, and the limits on their size and age.

use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, job, text, with};

pub fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// Gives a shell command that waits for a file, with which a test lets its job go on.
fn until_exists(file: &Path) -> String {
    format!("until [ -e {} ]; do sleep 0.1; done", file.display())
}

fn joined_text(records: &Value) -> String {
    items(records)
        .iter()
        .filter(|record| record["type"] == "text")
        .map(|record| text(&record["text"]))
        .collect()
}

#[tokio::test]
async fn a_log_can_be_tailed_searched_and_downloaded() {
    let server = Server::local().await;
    let id = server.run(job("seq 100000")).await;
    assert_eq!(server.log(&id, "").await, numbers(1..=100_000));
    assert_eq!(server.log(&id, "tail=3").await, numbers(99_998..=100_000));
    assert_eq!(
        server.log(&id, "tail=60000").await,
        numbers(40_001..=100_000)
    );
    assert_eq!(server.log(&id, "tail=0").await, "");
    assert_eq!(
        server.log(&id, "search=7777&tail=2").await,
        "87777\n97777\n"
    );
    assert_eq!(server.log(&id, "search=.*").await, "");
    assert_eq!(
        server
            .log(&id, "task=main&container=main&run=1&tail=1")
            .await,
        "100000\n"
    );
    for (query, field) in [
        ("task=mian", "task"),
        ("container=x", "container"),
        ("run=2", "run"),
        ("tail=-1", "tail"),
    ] {
        let reply = server.get(&format!("/jobs/{id}/logs?{query}")).await;
        assert_eq!(reply.faulty_fields(), json!([field]));
    }
    let download = server.get(&format!("/jobs/{id}/logs?download")).await;
    assert_eq!(
        download.header("content-disposition"),
        format!("attachment; filename=\"{id}.log\"")
    );
    assert_eq!(download.header("content-type"), "text/plain; charset=utf-8");
    assert_eq!(download.header("x-content-type-options"), "nosniff");
    let stored = server
        .database
        .number("SELECT sum(length(data)) FROM log_chunks")
        .await;
    assert!(
        stored < download.bytes.len() as i64 / 2,
        "{stored} bytes are stored"
    );
}

#[tokio::test]
async fn a_search_finds_text_that_was_printed_in_two_parts() {
    let server = Server::local().await;
    let script =
        "echo other; printf 'a nee'; sleep 1; printf 'dle in'; sleep 1; echo ' hay'; echo other";
    let id = server.run(job(script)).await;
    assert_eq!(server.log(&id, "search=needle").await, "a needle in hay\n");
    assert_eq!(server.log(&id, "tail=2").await, "a needle in hay\nother\n");
}

#[tokio::test]
async fn a_search_sees_no_colours_and_reading_can_start_at_any_line() {
    let server = Server::local().await;
    let id = server
        .run(job(
            r"seq 3; printf 'Größe \033[32m0.8\033(B\033[m!\n'; seq 5 6",
        ))
        .await;
    let coloured = "Größe \x1b[32m0.8\x1b(B\x1b[m!\n";
    for (query, expected) in [
        ("search=Größe 0.8!", coloured),
        ("search=32m", ""),
        ("search=%1B[32m", coloured),
        ("search=GRÖ", ""),
        ("search=GRÖ&ignoreCase", coloured),
        ("from=5", "5\n6\n"),
        ("from=6&tail=1", "5\n6\n"),
        ("from=7", ""),
        ("from=99&tail=1", "6\n"),
    ] {
        assert_eq!(server.log(&id, query).await, expected, "{query}");
    }
    let printed = server
        .cli(&["logs", &id, "--from", "4", "--search", "GRÖ", "-i"])
        .await;
    assert_eq!(printed.stdout, coloured);
}

#[tokio::test]
async fn records_come_in_pages_and_by_time() {
    let server = Server::local().await;
    let id = server
        .run(job("seq 4; sleep 0.5; seq 5 8; sleep 0.5; seq 9 12"))
        .await;
    let mut records = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server
            .read(&format!("/jobs/{id}/logs?limit=4&cursor={cursor}"))
            .await;
        assert!(items(&page).len() <= 4);
        records.extend_from_slice(items(&page));
        let Some(next) = page["nextCursor"].as_str() else {
            break;
        };
        cursor = next.to_owned();
    }
    assert_eq!(joined_text(&json!(records)), numbers(1..=12));
    assert_eq!(records[12]["type"], "end");
    assert_eq!(records[12]["state"], "succeeded");
    assert_eq!(records.len(), 13);
    let range = format!(
        "since={}&until={}",
        text(&records[4]["time"]),
        text(&records[8]["time"])
    );
    assert_eq!(server.log(&id, &range).await, numbers(5..=8));
}

#[tokio::test]
async fn following_crosses_retries_and_ends_with_the_outcome() {
    let server = Server::local().await;
    let gate = server.home().join("gate");
    let id = server
        .submit(with(
            job(format!(
                "echo try $REGATTA_ATTEMPT; {}; exit 3",
                until_exists(&gate)
            )),
            json!({"retry": {"limit": 1}}),
        ))
        .await;
    let mut stream = server
        .stream(&format!("/jobs/{id}/logs?follow=true"), None)
        .await;
    assert_eq!(joined_text(&stream.take(1).await), "try 1\n");
    let as_text = server
        .request(reqwest::Method::GET, &format!("/jobs/{id}/logs?follow"))
        .send()
        .await
        .unwrap();
    std::fs::write(gate, "").unwrap();

    let rest = stream.rest().await;
    assert_eq!(column(&rest, "/type"), json!(["text", "end"]));
    assert_eq!(column(&rest, "/run"), json!([2, 2]));
    assert_eq!(rest[1]["state"], "failed");
    assert_eq!(rest[1]["exitCode"], 3);
    assert_eq!(as_text.text().await.unwrap(), "try 1\ntry 2\n");
    for (query, expected) in [
        ("", "try 2\n"),
        ("run=1&follow", "try 1\n"),
        ("run=all", "try 1\ntry 2\n"),
    ] {
        assert_eq!(server.log(&id, query).await, expected);
    }
}

#[tokio::test]
async fn a_quiet_stream_has_heartbeats_and_resumes_on_another_replica() {
    let server = Server::local().await;
    let gate = server.home().join("gate");
    let id = server
        .submit(job(format!(
            "echo before; {}; echo after",
            until_exists(&gate)
        )))
        .await;
    server.logged(&id, "before").await;
    let mut leaving = server.replica().await;
    let path = format!("/jobs/{id}/logs?follow=true");
    let mut stream = leaving.stream(&path, None).await;
    assert_eq!(stream.headers["x-accel-buffering"], "no");
    assert_eq!(joined_text(&stream.take(1).await), "before\n");
    assert_eq!(stream.next_or_heartbeat().await, Some(Value::Null));
    let open_transactions = "
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND xact_start < now() - interval '1s'";
    eventually(async || {
        check(
            server.database.number(open_transactions).await == 0,
            "a transaction stays open",
        )
    })
    .await;

    assert_eq!(leaving.stop(Signal::SIGTERM).await.code, Some(0));
    assert_eq!(
        stream.rest().await,
        json!([]),
        "a server that leaves must not say that the log has ended"
    );
    std::fs::write(gate, "").unwrap();
    let rest = server
        .stream(&path, Some(&stream.last_id))
        .await
        .rest()
        .await;
    assert_eq!(joined_text(&rest), "after\n");
    assert_eq!(column(&rest, "/type"), json!(["text", "end"]));
}

#[tokio::test]
async fn past_the_cap_the_start_and_the_end_are_kept_and_the_cut_is_marked() {
    let server = Server::with(json!({"limits": {"logBytesPerJob": "64Ki"}})).await;
    let id = server.run(job("seq 200000")).await;
    let log = server.log(&id, "").await;
    let (start, rest) = log.split_once("[regatta: ").unwrap();
    let (marker, end) = rest.split_once("]\n").unwrap();
    let kept_first = start.lines().count() as u32;
    let kept_last = end.lines().count() as u32;
    assert_eq!(start, numbers(1..=kept_first));
    assert_eq!(end, numbers(200_001 - kept_last..=200_000));
    assert_eq!(
        marker,
        format!(
            "{} lines were removed here, because the log passed its size limit",
            200_000 - kept_first - kept_last
        )
    );
    assert!(start.len() > 16 << 10);
    assert!(end.len() > 16 << 10);
    assert!(start.len() + end.len() <= 64 << 10);
}

#[tokio::test]
async fn retention_drops_whole_days_and_says_so() {
    let mut server = Server::local().await;
    let old = server.run(job("seq 3")).await;
    let recent = server.run(job("seq 3")).await;
    let age = format!(
        "CREATE TABLE log_chunks_20200101 PARTITION OF log_chunks
             FOR VALUES FROM ('2020-01-01') TO ('2020-01-02');
         UPDATE log_chunks SET day = '2020-01-01' WHERE job_id = '{old}'"
    );
    server.database.execute(&age).await;
    assert_eq!(server.log(&old, "").await, numbers(1..=3));
    server.restart(Signal::SIGTERM).await;
    assert_holds(
        &server.log(&old, "").await,
        "[regatta: 3 lines were removed here, because they are older",
    );
    assert_eq!(server.log(&recent, "").await, numbers(1..=3));
}
