//! One user's many or large requests take neither the server's memory nor another user's turn.

use std::path::Path;

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::lasting_rights::hold_locks;
use crate::support::api::{Api, Reply};
use crate::support::database::Database;
use crate::support::process::{BINARY, Process, command_at};
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, job, text, with};

#[cfg(target_os = "linux")]
fn peak_bytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes: u64 = peak.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    kibibytes * 1024
}

#[cfg(target_os = "linux")]
fn assert_stayed_under_500_mb(server: &Server) {
    let peak = peak_bytes(server);
    assert!(peak < 500_000_000, "the server has held {peak} bytes");
}

/// Every reply has the status, or says that the server is busy. At least one has the status.
fn assert_answered_or_put_off(replies: &[Reply], status: u16) {
    for reply in replies.iter().filter(|reply| reply.status != status) {
        assert_eq!(reply.expect(429)["code"], "busy");
        assert_eq!(reply.header("retry-after"), "2");
    }
    assert!(replies.iter().any(|reply| reply.status == status));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn small_requests_that_expand_to_much_take_turns() {
    let server = Server::idle().await;
    let greedy = server.user("greedy", &[("submit", "default")]).await;
    let array = with(job("x".repeat(6000)), json!({"array": 10_000})).to_string();
    let aliases = format!(
        "{{a: &a {}, b: [{}]}}",
        "x".repeat(10_000),
        ["*a"; 3000].join(",")
    );
    let arrays = join_all((0..6).map(|_| greedy.post_raw("/jobs?dryRun", array.clone())));
    let (arrays, _) = tokio::join!(arrays, server.submit(job("true")));
    assert_answered_or_put_off(&arrays, 200);
    assert_answered_or_put_off(
        &join_all((0..20).map(|_| greedy.post_raw("/jobs", aliases.clone()))).await,
        422,
    );
    assert_stayed_under_500_mb(&server);
    eventually(async || {
        check(
            server.metric("regatta_request_memory_bytes").await == Some(0.0),
            "some is still held",
        )
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn lists_of_large_jobs_arrive_whole() {
    let server = Server::idle().await;
    let command = "x".repeat(100_000);
    let array = with(job(command.clone()), json!({"name": "large", "array": 500}));
    let request = || {
        Reply::to(
            server
                .request(Method::POST, "/jobs")
                .header("idempotency-key", "once")
                .json(&array),
        )
    };
    assert_eq!(
        request().await.expect(201)["id"],
        request().await.expect(201)["id"]
    );

    let lists = join_all((0..8).map(|_| server.get("/jobs?limit=499"))).await;
    assert_stayed_under_500_mb(&server);
    assert_answered_or_put_off(&lists, 200);
    let page = lists
        .iter()
        .find(|reply| reply.status == 200)
        .unwrap()
        .expect(200);
    let newest_first: Value = (1..500)
        .rev()
        .map(|index| format!("large-{index}"))
        .collect();
    assert_eq!(column(&page, "/name"), newest_first);
    assert!(
        items(&page)
            .iter()
            .all(|job| job["spec"]["command"] == command)
    );
    let rest = server
        .read(&format!("/jobs?cursor={}", text(&page["nextCursor"])))
        .await;
    assert_eq!(column(&rest, "/name"), json!(["large-0"]));
}

#[tokio::test]
async fn a_body_that_would_take_too_much_memory_is_refused() {
    let server = Server::idle().await;
    let tiny_maps = with(
        job("true"),
        json!({"podTemplate": {"x": vec![json!({"a": 1}); 30]}}),
    );
    let error = server
        .post("/jobs/batch", json!(vec![tiny_maps; 6000]))
        .await
        .expect(422);
    assert_holds(
        text(&error["detail"]),
        "more than 128 MiB of memory; send fewer jobs",
    );
}

#[tokio::test]
async fn slow_searches_leave_connections_for_submits_and_for_other_users() {
    let server = Server::idle().await;
    let greedy = server.user("greedy", &[("view", "default")]).await;
    let locks = hold_locks(&server, "LOCK TABLE usage").await;
    let searches = join_all((0..50).map(|_| greedy.get("/usage")));
    let meanwhile = async {
        let waiting = "SELECT count(*) FROM pg_locks JOIN pg_database ON database = oid
                       WHERE datname = current_database() AND NOT granted";
        eventually(async || {
            check(
                server.database.number(waiting).await >= 2,
                "no search has begun",
            )
        })
        .await;
        for _ in 0..20 {
            server
                .submit(with(job("true"), json!({"name": "needle"})))
                .await;
        }
        assert_eq!(items(&server.read("/jobs?name=needle").await).len(), 20);
        drop(locks);
    };
    let (replies, ()) = tokio::join!(searches, meanwhile);
    assert_answered_or_put_off(&replies, 200);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn followers_that_never_read_hold_little_memory() {
    const FOLLOWERS: u64 = 400;
    let server = Server::idle().await;
    let mut reader = server.stream("/events", None).await;
    reader.next_or_heartbeat().await;
    let start = reader.last_id.clone();
    let array = with(job("true"), json!({"array": 3000}));
    server.submit(array).await;
    reader.take(3000).await;

    let before = peak_bytes(&server);
    let followers = (0..FOLLOWERS).map(|_| server.stream("/events", Some(&start)));
    let _followers = join_all(followers).await;
    // Followers take turns, so when a later one has read all, the others have filled their buffers.
    server
        .stream("/events", Some(&start))
        .await
        .take(3000)
        .await;
    let each = (peak_bytes(&server) - before) / FOLLOWERS;
    assert!(each < 125_000, "each follower holds {each} bytes");
}

#[tokio::test]
async fn followers_of_events_share_one_read() {
    let server = Server::idle().await;
    let count_reads = "
        CREATE SEQUENCE reads;
        ALTER FUNCTION feed RENAME TO uncounted_feed;
        CREATE FUNCTION feed(after bigint, through bigint)
        RETURNS TABLE (place bigint, event events, job jobs)
        LANGUAGE sql AS $$
            SELECT nextval('reads');
            SELECT * FROM uncounted_feed(after, through)
        $$";
    server.database.execute(count_reads).await;
    let mut followers = join_all((0..50).map(|_| server.stream("/events", None))).await;
    let mut by_name = server
        .stream("/events?name=job-14&label=team=a", None)
        .await;
    server
        .submit(with(
            job("true"),
            json!({"name": "job", "array": 150, "labels": {"team": "a"}}),
        ))
        .await;

    let first = followers[0].take(150).await;
    for follower in &mut followers[1..] {
        assert_eq!(follower.take(150).await, first);
    }
    let named = column(&server.read("/jobs?name=job-14").await, "/id");
    let mut streamed = items(&column(&by_name.take(11).await, "/jobId")).to_vec();
    streamed.reverse();
    assert_eq!(json!(streamed), named);
    assert!(server.database.number("SELECT last_value FROM reads").await < 20);
}

#[tokio::test]
async fn more_silent_connections_than_the_usual_file_limit_keep_nobody_out() {
    let home = TempDir::new().unwrap();
    let database = Database::create().await;
    let mut command = command_at(Path::new("/bin/sh"), home.path());
    command.args(["-c", r#"ulimit -Sn 100 && exec "$0" serve"#, BINARY]);
    let mut server = Process::spawn(
        command
            .env("DATABASE_URL", &database.url)
            .env("REGATTA_LISTEN", "127.0.0.1:0"),
    );
    let url = server.url().await;
    let _silent =
        join_all((0..120).map(|_| TcpStream::connect(url.trim_start_matches("http://")))).await;
    assert_eq!(Api::new(&url, "").get_public("/healthz").await.status, 200);
    let sockets = std::fs::read_dir(format!("/proc/{}/fd", server.id()));
    assert!(sockets.map_or(!cfg!(target_os = "linux"), |open| open.count() > 120));
}
