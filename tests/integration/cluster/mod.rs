//! Tests against a real Kubernetes cluster, each in a namespace of its own.

mod agent;
mod agent_image;
mod baseline;
mod cancelling;
mod chart;
mod cleaning;
mod creating;
mod credentials;
mod differential;
mod distributed;
mod files;
mod handover;
mod kubeflow;
mod launchers;
mod lives;
mod logs;
mod made_up_nodes;
mod manifests;
mod manners;
mod operators;
mod outbound_proxy;
mod outcomes;
mod pages;
mod parts;
mod pod_issues;
mod pods;
mod queueing;
mod status;
mod training_libraries;
mod watching;

use regatta_render::Json;
use serde_json::{Value, json};

use crate::support::cluster::{Namespace, call};
use crate::support::text;

/// What the proxy sees when a Job is created, and when a log is followed.
const CREATE: &[&str] = &["POST /apis/batch/v1"];
const FOLLOW: &[&str] = &["/log?", "follow=true"];

/// A command that waits for [`let_go`], in a pod that [`mount_labels`] has changed.
const UNTIL_LET_GO: &str = "until grep -q ^go= /labels/all; do sleep 0.2; done";

fn mount_labels(job: &mut Value) {
    let pod = &mut job["spec"]["template"]["spec"];
    pod["volumes"].push(json!({
        "name": "labels",
        "downwardAPI": {"items": [{"path": "all", "fieldRef": {"fieldPath": "metadata.labels"}}]},
    }));
    pod["containers"][0]["volumeMounts"].push(json!({"name": "labels", "mountPath": "/labels"}));
}

/// Ends the wait of [`UNTIL_LET_GO`] by labelling the pod. The kubelet rewrites the file of labels
/// only when it next syncs the pod, so the label is changed several times.
async fn let_go(namespace: &Namespace, id: &str) {
    let pod = namespace.first("pods", id, |_| true).await;
    let path = format!("pods/{}", text(&pod["metadata"]["name"]));
    for turn in 0..3 {
        let patch = json!({"metadata": {"labels": {"go": turn.to_string()}}});
        let _ = call(
            &namespace.client,
            http::Method::PATCH,
            &namespace.path(&path),
            patch,
        )
        .await;
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    }
}
