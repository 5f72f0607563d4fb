//! The stream of events loses and repeats nothing, and shows only what the caller may see.

use nix::sys::signal::Signal;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection};

use crate::support::server::Server;
use crate::support::{check, column, eventually, job, with};

#[tokio::test]
async fn the_stream_resumes_on_another_replica_with_nothing_lost_or_repeated() {
    let mut server = Server::local().await;
    let mut stream = server.stream("/events", None).await;
    let id = server.run(job("true")).await;
    let history = server.history(&id, "events").await;
    let mut seen = stream.take(2).await.as_array().unwrap().clone();

    let replica = server.replica().await;
    server.stop(Signal::SIGKILL).await;
    let mut resumed = replica.stream("/events", Some(&stream.last_id)).await;
    seen.extend(
        resumed
            .take(history.as_array().unwrap().len() - 2)
            .await
            .as_array()
            .unwrap()
            .clone(),
    );
    assert_eq!(json!(seen), history);
}

#[tokio::test]
async fn the_stream_shows_what_matches_and_what_the_caller_may_see() {
    let server = Server::idle().await;
    let bot = server.user("bot", &[("submit", "default")]).await;
    let mut own = bot.stream("/events?state=cancelled", None).await;
    let mut of_set = server
        .stream("/events?jobSet=s&state=cancelled", None)
        .await;
    let ids = [
        server.submit(job("true")).await,
        bot.submit(job("true")).await,
        server
            .submit(with(job("true"), json!({"jobSet": "s"})))
            .await,
    ];
    for id in &ids {
        server.act(id, "cancel").await;
    }
    assert_eq!(column(&own.take(1).await, "/jobId"), json!([ids[1]]));
    assert_eq!(column(&of_set.take(1).await, "/jobId"), json!([ids[2]]));
}

#[tokio::test]
async fn an_event_that_commits_late_is_not_skipped() {
    let server = Server::idle().await;
    let slow = server.submit(job("true")).await;
    server.act(&slow, "cancel").await;
    let mut stream = server.stream("/events?state=cancelled", None).await;

    let mut connection = server.database.connect().await;
    let mut open = connection.begin().await.unwrap();
    let write = format!(
        "INSERT INTO events (job_id, sequence, type, state, attempt, reason)
         SELECT id, events + 1, 'updated', state, attempts, reason FROM jobs WHERE id = '{slow}'"
    );
    sqlx::raw_sql(AssertSqlSafe(write))
        .execute(&mut *open)
        .await
        .unwrap();
    let quick = server.submit(job("true")).await;
    server.act(&quick, "cancel").await;
    assert_eq!(column(&stream.take(1).await, "/jobId"), json!([quick]));

    open.commit().await.unwrap();
    let mut resumed = server
        .stream("/events?state=cancelled", Some(&stream.last_id))
        .await;
    assert_eq!(column(&resumed.take(1).await, "/jobId"), json!([slow]));
}

#[tokio::test]
async fn an_expired_cursor_is_an_error() {
    let mut server = Server::idle().await;
    let mut stream = server.stream("/events", None).await;
    stream.next_or_heartbeat().await;
    let start = stream.last_id.clone();
    server.submit(job("true")).await;
    stream.take(1).await;
    // The feed is shortened as the server starts, but only as far as notifications have read it.
    eventually(async || {
        let unread = "SELECT head - position FROM event_feed, notification_cursor";
        check(server.database.number(unread).await == 0, "some is unread")
    })
    .await;
    server.stop(Signal::SIGTERM).await;
    server
        .resume(json!({"limits": {"eventFeedRetention": "0s"}}))
        .await;
    eventually(async || {
        check(
            server
                .database
                .number("SELECT expired_through FROM event_feed")
                .await
                > 0,
            "nothing has expired",
        )
    })
    .await;
    let reply = server.get(&format!("/events?cursor={start}")).await;
    assert_eq!(reply.expect(410)["code"], "cursor_expired");
    assert_eq!(
        server.get("/events?cursor=1").await.faulty_fields(),
        json!(["cursor"])
    );
}
