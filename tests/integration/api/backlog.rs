//! What the server leaves unread or keeps in memory must not change any answer.

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::api::Reply;
use crate::support::server::Server;
use crate::support::{check, column, eventually, items, job, text, with};

fn sized(cpu: u32, fields: Value) -> Value {
    with(
        job("exec sleep 600"),
        with(json!({"resources": {"cpu": cpu}}), fields),
    )
}

async fn until_set_has_counts(server: &Server, name: &str, counts: Value) {
    eventually(async || {
        let now = server.read(&format!("/jobsets/{name}")).await["counts"].take();
        check(now == counts, now)
    })
    .await;
}

#[tokio::test]
async fn small_jobs_far_back_fill_the_room_that_those_before_them_cannot_use_in_their_own_order() {
    let server = Server::local().await;
    server
        .patch(
            "/queues/default",
            json!({"quota": {"cpu": 16}, "state": "held"}),
        )
        .await
        .expect(200);
    server
        .submit(sized(10, json!({"array": 700, "jobSet": "large"})))
        .await;
    server
        .submit(sized(1, json!({"array": 8, "jobSet": "earlier"})))
        .await;
    let last = server.submit(sized(2, json!({}))).await;
    server
        .patch("/queues/default", json!({"state": "open"}))
        .await
        .expect(200);
    until_set_has_counts(&server, "earlier", json!({"running": 6, "queued": 2})).await;
    let explanation = server.read(&format!("/jobs/{last}/explain")).await;
    assert_eq!(explanation["reason"]["code"], "quota");
    assert_eq!(explanation["position"], 702);
}

#[tokio::test]
async fn a_full_queue_goes_on_when_something_in_its_cohort_frees_quota() {
    let server = Server::local().await;
    for (name, cpu) in [("a", 1), ("b", 1)] {
        server
            .post(
                "/queues",
                json!({"name": name, "cohort": "c", "quota": {"cpu": cpu}}),
            )
            .await
            .expect(201);
    }
    let lender = server.submit(sized(1, json!({"queue": "b"}))).await;
    server.reaches(&lender, "running").await;
    server
        .submit(sized(1, json!({"queue": "a", "array": 100, "jobSet": "s"})))
        .await;
    until_set_has_counts(&server, "s", json!({"running": 1, "queued": 99})).await;

    server.act(&lender, "cancel").await;
    until_set_has_counts(&server, "s", json!({"running": 2, "queued": 98})).await;
    server
        .patch("/queues/b", json!({"quota": {"cpu": 3}}))
        .await
        .expect(200);
    until_set_has_counts(&server, "s", json!({"running": 4, "queued": 96})).await;
}

#[tokio::test]
async fn submits_that_share_a_commit_each_get_their_own_answer() {
    let server = Server::idle().await;
    let post = |number: usize| {
        let request = server
            .request(Method::POST, "/jobs")
            .header("idempotency-key", (number / 2).to_string());
        Reply::to(request.json(&with(
            job("true"),
            json!({"name": (number / 2).to_string()}),
        )))
    };
    let replies = join_all((0..60).map(post)).await;
    let jobs: Value = replies.iter().map(|reply| reply.expect(201)).collect();
    for (number, pair) in items(&jobs).chunks(2).enumerate() {
        assert_eq!(pair[0]["id"], pair[1]["id"]);
        assert_eq!(text(&pair[0]["name"]), number.to_string());
    }
    assert_eq!(server.job_count().await, 30);
}

#[tokio::test]
async fn a_change_through_one_replica_holds_at_once_on_another() {
    let first = Server::idle().await;
    let second = first.replica().await;
    let mut bot = first.user("bot", &[("submit", "default")]).await;
    bot.url.clone_from(&second.url);
    bot.submit(job("true")).await;
    first
        .patch("/queues/default", json!({"defaults": {"cpu": 3}}))
        .await
        .expect(200);
    assert_eq!(
        bot.post("/jobs", job("true")).await.expect(201)["requests"]["cpu"],
        "3"
    );
    first
        .delete(&format!(
            "/grants/{}",
            first.read("/grants").await["items"][0]["id"]
        ))
        .await
        .expect(204);
    bot.post("/jobs", job("true")).await.expect(403);
    first
        .patch("/users/bot", json!({"disabled": true}))
        .await
        .expect(200);
    bot.get("/jobs").await.expect(401);
}

#[tokio::test]
async fn the_rows_of_a_slow_log_are_merged_under_its_follower() {
    let server = Server::local().await;
    let id = server
        .submit(job("for i in $(seq 50); do echo $i; sleep 0.15; done"))
        .await;
    let records = server
        .stream(&format!("/jobs/{id}/logs?follow"), None)
        .await
        .rest()
        .await;
    let lines: Value = (1..=50).map(|number| format!("{number}\n")).collect();
    assert_eq!(items(&column(&records, "/text"))[..50], *items(&lines));
    assert_eq!(items(&records).len(), 51);
    assert_eq!(server.log(&id, "tail=2").await, "49\n50\n");
    assert_eq!(
        server
            .database
            .number("SELECT count(*) FROM log_chunks")
            .await,
        1
    );
}

#[tokio::test]
async fn the_metric_of_waiting_jobs_follows_every_way_into_and_out_of_the_queue() {
    let server = Server::local().await;
    let quota = json!({"quota": {"cpu": 1}});
    server.patch("/queues/default", quota).await.expect(200);
    let waiting = async |server: &Server| {
        let series = r#"regatta_jobs{state="queued"}"#;
        server.metric(series).await.unwrap()
    };
    let running = server.submit(sized(1, json!({}))).await;
    server.reaches(&running, "running").await;
    server
        .submit(sized(1, json!({"array": 120, "jobSet": "s"})))
        .await;
    let last = server.submit(sized(1, json!({}))).await;
    assert_eq!(waiting(&server).await, 121.0);
    server.act(&last, "suspend").await;
    assert_eq!(waiting(&server).await, 120.0);
    server.act(&last, "resume").await;
    assert_eq!(waiting(&server).await, 121.0);
    server
        .post("/jobsets/s/cancel", json!({}))
        .await
        .expect(200);
    assert_eq!(waiting(&server).await, 1.0);

    eventually(async || {
        let rows = "SELECT count(*) FROM waiting_tally";
        check(server.database.number(rows).await <= 100, "no sum yet")
    })
    .await;
    assert_eq!(waiting(&server).await, 1.0);
    server.act(&running, "cancel").await;
    server.reaches(&last, "running").await;
    assert_eq!(waiting(&server).await, 0.0);
}

#[tokio::test]
async fn the_characters_of_patterns_are_text_in_a_search_by_name() {
    let server = Server::idle().await;
    let names = ["a_b", "a%b", r"a\b", "axb", r"AB\"];
    for name in names {
        server
            .submit(with(job("true"), json!({"name": name})))
            .await;
    }
    for name in names {
        let encoded: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        for filter in ["name", "exactName"] {
            let found = server.read(&format!("/jobs?{filter}={encoded}")).await;
            assert_eq!(column(&found, "/name"), json!([name]));
        }
    }
}
