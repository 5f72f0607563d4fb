//! `stall`.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{assert_holds, column, job, text, with};

#[tokio::test]
async fn a_warning_comes_with_the_silence_and_goes_with_it() {
    let server = Server::local().await;
    let flag = server.home().join("go");
    let script = format!(
        "echo begun; until [ -e {} ]; do sleep 0.1; done; while echo more; do sleep 1; done",
        flag.display()
    );
    let id = server
        .submit(with(
            job(script),
            json!({"stall": {"after": "5s", "action": "warn"}}),
        ))
        .await;
    let stalled = server.until(&id, "/reason/code", "stalled").await;
    assert_eq!(stalled["state"], "running");
    assert_holds(&server.cli(&["why", &id]).await.stdout, "last printed");
    assert_holds(&server.cli(&["get", &id]).await.stdout, "s ago");
    std::fs::write(flag, "").unwrap();
    server.until(&id, "/reason/code", "running").await;
}

#[tokio::test]
async fn retry_runs_it_again_and_fail_does_not() {
    let server = Server::local().await;
    let stalling = |action| json!({"stall": {"after": "5s", "action": action}, "retry": {"limit": 5, "infrastructure": 1}});
    let retried = server
        .submit(with(job("sleep 600"), stalling("retry")))
        .await;
    let failed = server
        .submit(with(job("sleep 600"), stalling("fail")))
        .await;
    for (id, attempts) in [(failed, 1), (retried, 2)] {
        let ended = server.reaches(&id, "failed").await;
        assert_eq!(
            (&ended["reason"]["code"], &ended["attempts"]),
            (&json!("stalled"), &json!(attempts))
        );
        assert_holds(
            text(&ended["reason"]["message"]),
            "has printed nothing at all",
        );
    }
}

#[tokio::test]
async fn a_changing_output_or_checkpoint_is_a_sign_of_life() {
    let server = Server::local().await;
    let saving = |path: &str, changes| {
        let script = format!("for turn in $(seq 16); do date > {path}; sleep 1; done");
        server.submit(with(
            with(job(script), json!({"stall": {"after": "8s"}})),
            changes,
        ))
    };
    let with_output = saving("result", json!({"outputs": ["result"]})).await;
    let with_checkpoint =
        saving("$REGATTA_CHECKPOINT_DIR/last", json!({"checkpoints": true})).await;
    let with_neither = saving("scratch", json!({"outputs": ["result"]})).await;
    server.reaches(&with_output, "succeeded").await;
    server.reaches(&with_checkpoint, "succeeded").await;
    server.reaches(&with_neither, "failed").await;
}

#[tokio::test]
async fn what_cannot_be_watched_is_refused_with_its_field() {
    let server = Server::idle().await;
    for (changes, field) in [
        (json!({"stall": {"after": "1s"}}), "stall.after"),
        (json!({"stall": {"after": "1m"}, "agent": false}), "stall"),
        (json!({"holdOnFailure": "0s"}), "holdOnFailure"),
        (
            json!({"interactive": true, "framework": "pytorch", "replicas": 2}),
            "interactive",
        ),
        (json!({"metrics": ["loss", "acc="]}), "metrics[1]"),
    ] {
        let refused = server
            .post("/jobs", with(job("true"), changes))
            .await
            .expect(422);
        assert_eq!(column(&refused["errors"], "/field"), json!([field]));
    }
}
