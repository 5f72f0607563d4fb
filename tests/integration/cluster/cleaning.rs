//! Which objects are removed from the cluster after a run, and when.

use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::{IMAGE, check, column, eventually, items, job, text, with};

#[tokio::test]
async fn finished_objects_are_kept_by_age_and_count_and_need_nobody_to_let_them_go() {
    let namespace = Namespace::create().await;
    let keep = json!({"keepFinished": {"failed": "1h", "count": 1}});
    let server = namespace.server(json!({"clusterSettings": keep})).await;
    let with_file = |command| with(job(command), json!({"files": {"a": "b"}}));
    let mut ids = Vec::new();
    for (command, state) in [
        ("exit 1", "failed"),
        ("sleep 1; exit 1", "failed"),
        ("true", "succeeded"),
    ] {
        ids.push(server.submit(with_file(command)).await);
        server.reaches(ids.last().unwrap(), state).await;
    }
    namespace.is_cleared_of(&ids[0]).await;
    namespace.is_cleared_of(&ids[2]).await;
    let kept = namespace.of_job("jobs", &ids[1]).await;
    let file = namespace.of_job("configmaps", &ids[1]).await;
    assert_eq!(column(&kept, "/metadata/finalizers"), json!([null]));
    assert_eq!(
        column(&file, "/metadata/ownerReferences/0/uid"),
        column(&kept, "/metadata/uid")
    );
    assert_eq!(items(&namespace.of_job("pods", &ids[1]).await).len(), 1);

    server
        .patch(
            "/clusters/default",
            json!({"keepFinished": {"failed": "1s"}}),
        )
        .await
        .expect(200);
    namespace.is_cleared_of(&ids[1]).await;
    server
        .patch(
            "/clusters/default",
            json!({"keepFinished": {"succeeded": "1h"}}),
        )
        .await
        .expect(200);
    let done = server.run(job("true")).await;
    namespace
        .delete("pods", &namespace.first("pods", &done, |_| true).await)
        .await;
    namespace.is_cleared_of(&done).await;
    assert_eq!(
        server.runs(&done, "/outcome/verdict").await,
        json!(["succeeded"])
    );
    assert_eq!(
        column(&server.history(&ids[1], "tasks").await, "/exitCode"),
        json!([1])
    );
}

#[tokio::test]
async fn only_this_installations_orphans_are_removed() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let labels = server
        .post("/jobs?dryRun=true", job("true"))
        .await
        .expect(200)["objects"][0]["metadata"]["labels"]
        .take();
    for (name, changes) in [
        ("theirs", json!({"regatta.dev/installation": "other"})),
        ("next-door", json!({"regatta.dev/cluster": "other"})),
        ("ours", json!({})),
    ] {
        let pod = json!({
            "spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": IMAGE}]},
        });
        let metadata = json!({
            "name": name,
            "labels": with(with(labels.clone(), changes), json!({"regatta.dev/job-id": name})),
        });
        namespace
            .call(
                Method::POST,
                "jobs",
                json!({"metadata": metadata, "spec": {"suspend": true, "template": pod}}),
            )
            .await;
    }
    namespace.is_cleared_of("ours").await;
    assert_eq!(
        column(&namespace.list("jobs").await, "/metadata/name"),
        json!(["next-door", "theirs"])
    );
}

/// A pod that cannot go away until its finalizers are removed.
struct HeldPod {
    path: String,
    pod: Value,
}

/// Adds a finalizer to the job's pod. The Job controller's finalizer is kept, because the
/// controller would otherwise replace the pod.
async fn hold_pod(namespace: &Namespace, id: &str) -> HeldPod {
    let pod = namespace.first("pods", id, |_| true).await;
    let path = format!("pods/{}", text(&pod["metadata"]["name"]));
    let finalizers = json!({
        "metadata": {"finalizers": ["batch.kubernetes.io/job-tracking", "example.com/hold"]},
    });
    let pod = namespace.call(Method::PATCH, &path, finalizers).await;
    HeldPod { path, pod }
}

#[tokio::test]
async fn a_pod_that_appears_while_its_owner_is_being_deleted_is_removed_too() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server.submit(job("exec sleep 600")).await;
    server.reaches(&id, "running").await;
    let HeldPod { path, pod } = hold_pod(&namespace, &id).await;
    server.act(&id, "cancel").await;
    namespace
        .first("pods", &id, |pod| {
            pod["metadata"]["deletionTimestamp"].is_string()
        })
        .await;

    let labels = &pod["metadata"]["labels"];
    let owners = &pod["metadata"]["ownerReferences"];
    let late = json!({
        "metadata": {"name": "late", "labels": labels, "ownerReferences": owners},
        "spec": pod["spec"],
    });
    namespace.call(Method::POST, "pods", late).await;
    eventually(async || {
        let pods = column(&namespace.of_job("pods", &id).await, "/metadata/name");
        check(
            pods == json!([pod["metadata"]["name"]]),
            format!("the pods are {pods}"),
        )
    })
    .await;
    namespace
        .call(
            Method::PATCH,
            &path,
            json!({"metadata": {"finalizers": null}}),
        )
        .await;
    server.reaches(&id, "cancelled").await;
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn somebody_elses_finalizer_does_not_hold_a_cancelled_job() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"terminatingGrace": "2s"}}}))
        .await;
    let id = server.submit(job("exec sleep 600")).await;
    server.reaches(&id, "running").await;
    let path = hold_pod(&namespace, &id).await.path;
    server.act(&id, "cancel").await;
    server.reaches(&id, "cancelled").await;
    let no_finalizers = json!({"metadata": {"finalizers": null}});
    let released = namespace.call(Method::PATCH, &path, no_finalizers).await;
    assert_eq!(released["status"]["phase"], "Failed");
    namespace.is_cleared_of(&id).await;
}
