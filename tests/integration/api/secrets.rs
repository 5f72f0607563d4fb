//! Which secret a job gets, and what happens when it cannot be decrypted.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::server::Server;
use crate::support::{assert_holds, column, job, text, with};

#[tokio::test]
async fn the_owners_secret_wins_over_the_queues_and_nobody_gets_anothers() {
    let server = Server::local().await;
    let first = server.user("first", &[("submit", "default")]).await;
    let second = server.user("second", &[("submit", "default")]).await;
    let printing = with(
        job("echo $TOKEN"),
        json!({"secrets": [{"name": "token", "env": "TOKEN"}]}),
    );
    first
        .post("/secrets", json!({"name": "token", "value": "own"}))
        .await
        .expect(201);
    let reply = second.post("/jobs", printing.clone()).await;
    assert_eq!(reply.faulty_fields(), json!(["secrets[0].name"]));
    assert_eq!(column(&second.read("/secrets").await, "/name"), json!([]));

    let shared = json!({"name": "token", "value": "shared", "queue": "default"});
    second.post("/secrets", shared.clone()).await.expect(403);
    server.post("/secrets", shared).await.expect(201);
    assert_eq!(
        first.log(&first.run(printing.clone()).await, "").await,
        "own\n"
    );
    assert_eq!(
        second.log(&second.run(printing).await, "").await,
        "shared\n"
    );
}

#[tokio::test]
async fn a_secret_under_a_lost_key_fails_the_job_with_that_cause() {
    let mut server = Server::idle().await;
    server
        .post("/secrets", json!({"name": "token", "value": "x"}))
        .await
        .expect(201);
    let id = server
        .submit(with(
            job("true"),
            json!({"secrets": [{"name": "token", "env": "TOKEN"}]}),
        ))
        .await;
    server.stop(Signal::SIGTERM).await;
    server
        .resume(json!({"secretKey": "k".repeat(32), "cluster": {"backend": "local"}}))
        .await;
    let failed_job = server.reaches(&id, "failed").await;
    assert_holds(
        text(&failed_job["reason"]["message"]),
        "stored under another key",
    );
}
