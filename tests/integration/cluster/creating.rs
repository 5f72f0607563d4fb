//! A run starts once, whatever becomes of the call that creates it.

use http::Method;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::CREATE;
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, column, items, job, text};

/// Counts the pods that were created, by the cluster's own events, which outlive the pods.
pub async fn pods_created(namespace: &Namespace) -> usize {
    items(
        &namespace
            .list("events?fieldSelector=reason%3DSuccessfulCreate")
            .await,
    )
    .len()
}

async fn ran_once(server: &Server, namespace: &Namespace, id: &str) {
    assert_eq!(server.reaches(id, "succeeded").await["attempts"], 1);
    namespace.is_cleared_of(id).await;
    assert_eq!(server.log(id, "").await, "ran\n");
    assert_eq!(pods_created(namespace).await, 1);
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_adopted_and_one_that_was_turned_away_is_repeated() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    for fault in [
        Fault::Refuse(409, "Conflict"),
        Fault::Refuse(429, "TooManyRequests"),
        Fault::Refuse(500, "InternalError"),
        Fault::LoseReply,
    ] {
        proxy.inject(CREATE, 1, fault);
    }
    proxy.inject(&["PATCH /apis/batch/v1"], 1, Fault::LoseReply);
    let id = server.submit(job("echo ran")).await;
    ran_once(&server, &namespace, &id).await;
    assert_eq!(proxy.count(CREATE), 5);
}

#[tokio::test]
async fn a_server_that_dies_before_recording_its_create_adopts_the_object() {
    let namespace = Namespace::create().await;
    let (mut server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.inject(CREATE, 1, Fault::DelayReply(CancellationToken::new()));
    let id = server.submit(job("echo ran")).await;
    let created = namespace.first("jobs", &id, |_| true).await;
    server.restart(Signal::SIGKILL).await;
    ran_once(&server, &namespace, &id).await;
    assert_eq!(
        column(&server.history(&id, "runs").await, "/objects/0/uid"),
        json!([created["metadata"]["uid"]])
    );
}

#[tokio::test]
async fn an_executor_that_wakes_after_its_successor_has_finished_starts_nothing() {
    let namespace = Namespace::create().await;
    let (sleeper, proxy) = namespace.server_behind_proxy(json!({})).await;
    let gate = CancellationToken::new();
    proxy.inject(CREATE, 1, Fault::Delay(gate.clone()));
    let id = sleeper.submit(job("echo ran")).await;
    proxy.sees(CREATE, 1).await;
    sleeper.process.signal(Signal::SIGSTOP);
    let successor = sleeper.replica().await;
    ran_once(&successor, &namespace, &id).await;

    gate.cancel();
    assert_eq!(
        namespace.first("jobs", &id, |_| true).await["spec"]["suspend"],
        true
    );
    sleeper.process.signal(Signal::SIGCONT);
    ran_once(&successor, &namespace, &id).await;
}

#[tokio::test]
async fn another_object_of_the_same_name_is_left_alone() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    let gate = CancellationToken::new();
    proxy.inject(CREATE, 1, Fault::Delay(gate.clone()));
    let id = server.submit(job("true")).await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": IMAGE}]});
    namespace
        .call(
            Method::POST,
            "jobs",
            json!({
                "metadata": {"name": format!("regatta-{id}-1")},
                "spec": {"suspend": true, "template": {"spec": pod}},
            }),
        )
        .await;
    gate.cancel();
    assert_holds(
        text(&server.reaches(&id, "failed").await["reason"]["message"]),
        "is not this run's",
    );
    assert_eq!(
        column(&namespace.list("jobs").await, "/spec/suspend"),
        json!([true])
    );
}
