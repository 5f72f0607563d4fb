//! The Training Operator's kinds, with real pods. These also pass against the real operator.

use serde_json::json;

use crate::support::cluster::Namespace;
use crate::support::operators::TRAINING;
use crate::support::server::Server;
use crate::support::stand_ins::{self, Operator};
use crate::support::{IMAGE, assert_holds, column, items, job, text, with};

async fn server(namespace: &Namespace) -> Server {
    namespace
        .server(json!({"clusterSettings": {"operators": "always"}}))
        .await
}

#[tokio::test]
async fn each_framework_runs_as_its_own_kind() {
    let namespace = Namespace::create().await;
    let _operator = stand_ins::play(&namespace, &[Operator::Training]).await;
    let server = server(&namespace).await;
    let checks = ["pytorch", "tensorflow", "paddle", "xgboost", "jax"]
        .into_iter()
        .zip(TRAINING)
        .map(async |(framework, crd)| {
            let id = server
                .submit(with(
                    job("echo up; exec sleep 600"),
                    json!({"framework": framework, "replicas": 2}),
                ))
                .await;
            server.reaches(&id, "running").await;
            assert_eq!(
                column(&server.history(&id, "runs").await[0]["objects"], "/kind"),
                json!([crd.kind])
            );
            for task in items(&server.history(&id, "tasks").await) {
                server
                    .logged(&id, &format!("[{}] up", text(&task["name"])))
                    .await;
            }
            server.act(&id, "cancel").await;
            server.reaches(&id, "cancelled").await;
            assert_eq!(namespace.of_job(crd.resource, &id).await, json!([]));
            assert_eq!(namespace.of_job("pods", &id).await, json!([]));
        });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn workers_reach_the_master_and_its_success_is_the_jobs() {
    let namespace = Namespace::create().await;
    let _operator = stand_ins::play(&namespace, &[Operator::Training]).await;
    let server = server(&namespace).await;
    let script = "if [ $RANK = 0 ]; then nc -l -p 5000 -e sh -c 'head -n 1 >&2'; \
                  else until echo rank $RANK | nc $MASTER_ADDR 5000 2>/dev/null; \
                  do sleep 0.5; done; fi";
    let id = server
        .run(with(
            job(script),
            json!({"framework": "pytorch", "replicas": 2}),
        ))
        .await;
    assert_eq!(server.log(&id, "task=master-0").await, "rank 1\n");
    assert_eq!(
        column(&server.history(&id, "tasks").await, "/state"),
        json!(["succeeded", "succeeded"])
    );
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn a_failed_worker_stops_the_rest_and_is_named() {
    let namespace = Namespace::create().await;
    let _operator = stand_ins::play(&namespace, &[Operator::Training]).await;
    let server = server(&namespace).await;
    let roles = json!({"master": {}, "worker": {"command": "echo out of data; exit 3"}});
    let id = server
        .submit(with(
            job("exec sleep 600"),
            json!({"framework": "pytorch", "roles": roles}),
        ))
        .await;
    let failure = server.reaches(&id, "failed").await["failure"].take();
    assert_eq!(
        failure,
        json!({
            "task": "worker-0",
            "container": "pytorch",
            "reason": "Error",
            "exitCode": 3,
            "lastLines": ["out of data"],
        })
    );
    assert_eq!(namespace.of_job("pods", &id).await, json!([]));
}

#[tokio::test]
async fn a_manifest_runs_with_its_config_map_from_the_command_line() {
    let namespace = Namespace::create().await;
    let _operator = stand_ins::play(&namespace, &[Operator::Training]).await;
    let server = server(&namespace).await;
    let manifest = include_str!("../../../examples/pytorchjob-manifest.yaml")
        .replace("image: busybox", &format!("image: {IMAGE}"));
    std::fs::write(server.home().join("job.yaml"), manifest).unwrap();
    let finished = server.cli(&["submit", "--follow", "job.yaml"]).await;
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert_holds(&finished.stdout, "[master-0] hello from rank 0\n");
    assert_holds(
        &finished.stderr,
        "warning: The ConfigMap `greeting` is copied",
    );
    let listed = server.read("/jobs").await["items"][0].take();
    assert_eq!(listed["name"], json!("ranks"));
    assert_eq!(listed["requests"], json!({"cpu": "20m", "memory": "128Mi"}));
}

#[tokio::test]
async fn a_run_policys_deadline_is_kept_though_the_operator_overlooks_it() {
    let namespace = Namespace::create().await;
    let _operator = stand_ins::play(&namespace, &[Operator::Training]).await;
    let server = server(&namespace).await;
    let script = "trap 'exit 0' TERM; sleep 600 & wait";
    let container = json!({"name": "pytorch", "image": IMAGE, "command": ["sh", "-c", script]});
    let manifest = json!({
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "spec": {
            "runPolicy": {"activeDeadlineSeconds": 3},
            "pytorchReplicaSpecs": {"Master": {"template": {"spec": {"containers": [container]}}}},
        },
    });
    let id = server.submit(manifest).await;
    assert_eq!(
        server.reaches(&id, "failed").await["reason"]["code"],
        "timeout"
    );
    namespace.is_cleared_of(&id).await;
}
