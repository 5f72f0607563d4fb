//! What replicas need of their database, and what they do while it is away.

use std::time::Duration;

use serde_json::json;

use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::{check, eventually, job, with};

#[tokio::test]
async fn replicas_work_by_polling_alone_and_keep_nothing_in_a_database_session() {
    let worker = Server::on(Database::alone().await, json!({})).await;
    let front = worker
        .replica_with(json!({"cluster": {"backend": "none"}}))
        .await;
    let notifications = async || {
        let used = "
            SELECT blks_zeroed + blks_hit + blks_read FROM pg_stat_slru
            WHERE lower(name) = 'notify'";
        worker.database.number(used).await
    };
    let before = notifications().await;
    let mut ended = front.stream("/events?state=succeeded", None).await;
    front
        .submit(with(job("seq 3"), json!({"array": 200})))
        .await;
    ended.take(200).await;
    let held_while_idle = "
        SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE locktype = 'advisory'
          AND state = 'idle'
          AND state_change < now() - interval '100ms'";
    assert_eq!(worker.database.number(held_while_idle).await, 0);
    assert_eq!(notifications().await, before);
    worker.database.execute("LISTEN proof; NOTIFY proof").await;
    eventually(async || {
        check(
            notifications().await > before,
            "the count does not show a notification",
        )
    })
    .await;
}

#[tokio::test]
async fn while_the_database_is_away_jobs_run_on_and_the_api_asks_for_patience() {
    let server = Server::on(Database::alone().await, json!({})).await;
    let flag = server.home().join("go");
    let id = server
        .submit(job(format!(
            "echo before; until [ -e {} ]; do sleep 0.1; done; seq 3",
            flag.display()
        )))
        .await;
    server.logged(&id, "before").await;
    server.database.set_reachable(false).await;
    let reply = server.post("/jobs", job("true")).await;
    assert_eq!(reply.expect(503)["code"], "unavailable");
    assert_eq!(reply.header("retry-after"), "2");
    std::fs::write(flag, "").unwrap();
    tokio::time::sleep(Duration::from_secs(4)).await;
    server.database.crash().await;
    server.database.set_reachable(true).await;
    eventually(async || {
        check(
            server.get_public("/readyz").await.status == 200,
            "not ready",
        )
    })
    .await;
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 1);
    assert_eq!(server.log(&id, "").await, "before\n1\n2\n3\n");
    assert_eq!(server.job_count().await, 1);
}
