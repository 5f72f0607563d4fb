//! Stopping a job, by a cancel or by its timeout.

use nix::sys::signal::Signal;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::CREATE;
use super::creating::pods_created;
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{column, items, job, with};

/// This program takes two seconds to save its work when it is told to stop.
const TRAINER: &str = "trap 'sleep 2; echo checkpoint; exit 0' TERM; \
    echo training; while :; do sleep 0.2; done 2>/dev/null";

#[tokio::test]
async fn the_signal_reaches_the_program_and_its_last_words_are_kept() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let commands = [
        json!("echo setup; sh train.sh; echo never"),
        json!("echo setup; sh train.sh & wait"),
        json!(["sh", "-c", "echo setup; exec sh train.sh"]),
    ];
    let checks = commands.map(async |command| {
        let id = server
            .submit(with(
                job(command),
                json!({"files": {"train.sh": TRAINER}, "retry": {"limit": 1}}),
            ))
            .await;
        server.logged(&id, "training").await;
        assert_eq!(server.act(&id, "cancel").await["state"], "stopping");
        assert_eq!(server.reaches(&id, "cancelled").await["attempts"], 1);
        assert_eq!(namespace.of_job("pods", &id).await, json!([]));
        assert_eq!(server.log(&id, "").await, "setup\ntraining\ncheckpoint\n");
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn a_program_that_ignores_the_signal_is_killed_after_the_jobs_grace_period() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(with(
            job("trap '' TERM; echo up; while :; do sleep 1; done"),
            json!({"gracePeriod": "3s"}),
        ))
        .await;
    server.logged(&id, "up").await;
    assert_eq!(
        namespace.first("pods", &id, |_| true).await["spec"]["terminationGracePeriodSeconds"],
        3
    );
    let asked = std::time::Instant::now();
    server.act(&id, "cancel").await;
    assert_eq!(server.reaches(&id, "cancelled").await["exitCode"], 137);
    assert!(asked.elapsed().as_secs() >= 3);
}

#[tokio::test]
async fn a_timeout_stops_the_program_and_keeps_its_whole_log() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(with(job(TRAINER), json!({"timeout": "2s"})))
        .await;
    assert_eq!(
        server.reaches(&id, "failed").await["reason"]["code"],
        "timeout"
    );
    assert_eq!(server.log(&id, "").await, "training\ncheckpoint\n");
    assert_eq!(
        column(&server.history(&id, "runs").await, "/logsComplete"),
        json!([true])
    );
}

#[tokio::test]
async fn a_job_cancelled_while_queued_or_being_created_never_starts() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"callTimeout": "2s"}}))
        .await;
    server
        .patch("/queues/default", json!({"quota": {"cpu": "10m"}}))
        .await
        .expect(200);
    let gate = CancellationToken::new();
    proxy.always(CREATE, Fault::Delay(gate.clone()));
    let creating = server.submit(job("true")).await;
    let queued = server.submit(job("true")).await;
    proxy.sees(CREATE, 1).await;
    assert_eq!(server.act(&queued, "cancel").await["state"], "cancelled");
    server.act(&creating, "cancel").await;
    server.reaches(&creating, "cancelled").await;

    gate.cancel();
    proxy.sees(&["DELETE /apis/batch/v1"], 1).await;
    namespace.is_cleared_of(&creating).await;
    assert_eq!(pods_created(&namespace).await, 0);
}

#[tokio::test]
async fn a_cancel_survives_a_crash_and_spares_another_installations_jobs() {
    let namespace = Namespace::create().await;
    let (mut server, proxy) = namespace.server_behind_proxy(json!({})).await;
    let neighbour = namespace.server(json!({})).await;
    let ours = server.submit(job("sleep 600")).await;
    let theirs = neighbour.submit(job("sleep 600")).await;
    server.reaches(&ours, "running").await;
    neighbour.reaches(&theirs, "running").await;
    for method in ["PATCH", "DELETE"] {
        proxy.always(&[method], Fault::Refuse(503, "ServiceUnavailable"));
    }
    server.act(&ours, "cancel").await;
    proxy.sees(&["PATCH", "/pods/"], 2).await;
    assert_eq!(server.job(&ours).await["state"], "stopping");
    server.stop(Signal::SIGKILL).await;
    proxy.heal();
    server.resume(json!({})).await;

    server.reaches(&ours, "cancelled").await;
    assert_eq!(items(&namespace.list("pods").await).len(), 1);
    assert_eq!(
        column(&namespace.of_job("pods", &theirs).await, "/status/phase"),
        json!(["Running"])
    );
}

#[tokio::test]
async fn a_cancel_ends_though_the_namespace_has_been_closed_to_the_executor() {
    let namespace = Namespace::create().await;
    let settings = json!({
        "clusterSettings": {"podIssues": {"terminatingGrace": "2s"}},
        "executor": {"logDrain": "2s"},
    });
    let (server, proxy) = namespace.server_behind_proxy(settings).await;
    let id = server
        .submit(with(job("exec sleep 600"), json!({"gracePeriod": "1s"})))
        .await;
    server.reaches(&id, "running").await;
    proxy.always(&["/namespaces/"], Fault::Refuse(403, "Forbidden"));
    server.act(&id, "cancel").await;
    server.reaches(&id, "cancelled").await;
    assert_eq!(
        server.runs(&id, "/outcome/reason/code").await,
        json!(["left_running"])
    );

    proxy.heal();
    namespace.is_cleared_of(&id).await;
}
