//! `holdOnFailure` and `release`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, check, column, eventually, job, text, with};

pub const CRASH: &str = "echo state > left-behind; echo the last words; exit 3";

pub async fn held(server: &Server, spec: Value) -> String {
    let id = server
        .submit(with(json!({"holdOnFailure": "10m"}), spec))
        .await;
    server
        .until(&id, "/reason/code", "held_after_failure")
        .await;
    id
}

pub async fn assert_hold_gives_a_shell_and_then_retries(server: &Server) {
    let id = held(
        server,
        with(
            job(CRASH),
            json!({"retry": {"limit": 1}, "outputs": ["left-behind"]}),
        ),
    )
    .await;
    let shown = server.job(&id).await;
    assert_eq!(
        (&shown["state"], &shown["exitCode"]),
        (&json!("running"), &json!(3))
    );
    assert!(shown["heldUntil"].is_string());
    assert_eq!(shown["failure"]["lastLines"], json!(["the last words"]));
    assert_holds(
        text(&shown["reason"]["message"]),
        &format!("`regatta exec {id}`"),
    );
    assert_eq!(
        server
            .cli(&["exec", &id, "--", "cat", "left-behind"])
            .await
            .stdout,
        "state\n"
    );
    eventually(async || {
        let outputs = server.read(&format!("/jobs/{id}/outputs")).await;
        check(
            column(&outputs, "/file/path") == json!(["left-behind"]),
            outputs,
        )
    })
    .await;

    assert_eq!(server.cli(&["release", &id]).await.code, Some(0));
    server.until(&id, "/attempts", 2).await;
    server
        .until(&id, "/reason/code", "held_after_failure")
        .await;
    server.act(&id, "release").await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(
        (&failed["exitCode"], &failed["heldUntil"]),
        (&json!(3), &Value::Null)
    );
    assert_eq!(failed["failure"]["lastLines"], json!(["the last words"]));
    assert_eq!(
        server.runs(&id, "/outcome/verdict").await,
        json!(["failed", "failed"])
    );
    assert_eq!(server.runs(&id, "/logsComplete").await, json!([true, true]));
    server
        .post(&format!("/jobs/{id}/release"), json!({}))
        .await
        .expect(409);
}

pub async fn assert_gang_is_held_whole(server: &Server) {
    let script = r#"if [ "$RANK" = 1 ]; then sleep 2; exit 5; fi; sleep 600"#;
    let id = held(
        server,
        with(
            job(script),
            json!({"framework": "pytorch", "replicas": 2, "operator": "never"}),
        ),
    )
    .await;
    assert_holds(
        text(&server.job(&id).await["reason"]["message"]),
        "Task worker-1 failed first",
    );
    assert_eq!(
        server.cli(&["exec", &id, "--", "echo $RANK"]).await.stdout,
        "1\n"
    );
    assert_eq!(
        server
            .cli(&["exec", "--task", "worker-0", &id, "--", "echo $RANK"])
            .await
            .stdout,
        "0\n"
    );
    server.act(&id, "release").await;
    assert_eq!(
        server.reaches(&id, "failed").await["failure"]["task"],
        "worker-1"
    );
}

#[tokio::test]
async fn a_hold_gives_a_shell_and_the_job_then_retries_and_fails_as_it_would_have() {
    assert_hold_gives_a_shell_and_then_retries(&Server::local().await).await;
}

#[tokio::test]
async fn a_gang_is_held_whole_and_the_shell_opens_in_the_task_that_failed() {
    assert_gang_is_held_whole(&Server::local().await).await;
}

#[tokio::test]
async fn a_hold_keeps_its_quota_and_is_preempted_first_as_a_failure() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"quota": {"cpu": "2"}}))
        .await
        .expect(200);
    let failed = held(
        &server,
        with(job(CRASH), json!({"priority": 50, "preemptible": false})),
    )
    .await;
    let working = super::sleeper(&server, json!({})).await;
    let equal = server.submit(job("true")).await;
    server.until(&equal, "/reason/code", "quota").await;

    server
        .run(with(job("true"), json!({"priority": 100})))
        .await;
    let ended = server.job(&failed).await;
    assert_eq!(
        (&ended["state"], &ended["exitCode"], &ended["attempts"]),
        (&json!("failed"), &json!(3), &json!(1))
    );
    assert_eq!(server.runs(&working, "/state").await, json!(["active"]));
}

#[tokio::test]
async fn the_queue_caps_a_hold_and_success_or_a_cancel_is_never_held() {
    let server = Server::local().await;
    let hold = json!({"holdOnFailure": "30m"});
    server.run(with(job("true"), hold.clone())).await;
    let cancelled = super::sleeper(&server, hold.clone()).await;
    server.act(&cancelled, "cancel").await;
    server.reaches(&cancelled, "cancelled").await;

    server
        .patch("/queues/default", json!({"maxHold": "6s"}))
        .await
        .expect(200);
    let id = server.submit(with(job(CRASH), hold)).await;
    let failed = server.reaches(&id, "failed").await;
    assert_holds(&failed["warnings"].to_string(), "for 6s at most");
    assert_holds(
        &server.history(&id, "events").await.to_string(),
        "held_after_failure",
    );
}

#[tokio::test]
async fn run_gives_the_command_for_a_shell_and_ctrl_c_leaves_the_job_held() {
    let server = Server::local().await;
    let mut run = Process::spawn(&mut server.command(&[
        "run",
        "--image",
        IMAGE,
        "--hold-on-failure",
        "10m",
        "--",
        CRASH,
    ]));
    eventually(async || {
        check(
            run.stderr().contains("Open a shell with `regatta exec j"),
            run.stderr(),
        )
    })
    .await;
    run.signal(Signal::SIGINT);
    assert_holds(&run.finish().await.stderr, "stays held");
    assert_eq!(
        server.read("/jobs").await["items"][0]["reason"]["code"],
        "held_after_failure"
    );
}

#[tokio::test]
async fn a_failure_that_only_its_agent_knows_of_spoils_the_leaders_success() {
    // No attendant has a standing connection, so each hears of its program's end only later.
    let server = Server::with(json!({"executor": {"agentConnections": 0}})).await;
    let script = r#"if [ "$RANK" = 1 ]; then sleep 1; exit 5; fi; sleep 5"#;
    let id = held(
        &server,
        with(job(script), json!({"framework": "pytorch", "replicas": 2})),
    )
    .await;
    assert_eq!(server.job(&id).await["failure"]["task"], "worker-1");
}

#[tokio::test]
async fn a_stalled_run_is_held_alive_and_may_yet_succeed() {
    let server = Server::local().await;
    let id = held(
        &server,
        with(
            job("until [ -e go ]; do sleep 0.1; done"),
            json!({"stall": {"after": "5s"}}),
        ),
    )
    .await;
    assert_holds(
        text(&server.job(&id).await["reason"]["message"]),
        "It has stalled",
    );
    server.cli(&["exec", &id, "--", "touch", "go"]).await;
    server.reaches(&id, "succeeded").await;
}
