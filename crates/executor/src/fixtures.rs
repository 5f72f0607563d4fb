//! The objects of one run as a cluster would show them, for the tests of the driver and the judge.

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::job::run::{ObjectRef, RunId};
use regatta_render::metadata::{ATTEMPT_LABEL, CLUSTER_LABEL, INSTALLATION_LABEL, JOB_LABEL};
use regatta_render::{Json, Kind, kinds};
use serde_json::{Value, json};

use crate::backend::Warning;
use crate::cache::{reference, uid_of};

pub const INSTALLATION: &str = "installation";
pub const CLUSTER: &str = "cluster";
pub const NAMESPACE: &str = "jobs";
pub const NODE: &str = "node-1";

pub fn run_id() -> RunId {
    RunId {
        job: "j1".to_owned(),
        attempt: 1,
    }
}

/// Returns the wall time this many seconds after the start of a test.
pub fn at(seconds: i64) -> DateTime {
    let start = DateTime::from_timestamp(1_800_000_000, 0).unwrap();
    start + TimeDelta::seconds(seconds)
}

/// Applies a merge patch.
pub fn with(mut object: Value, patch: Value) -> Value {
    object.merge(&patch);
    object
}

pub fn kind_of(object: &Value) -> Kind {
    kinds::known(object["apiVersion"].text(), object["kind"].text()).unwrap()
}

pub fn reference_to(object: &Value) -> ObjectRef {
    let name = object.at("/metadata/name").text();
    reference(kind_of(object), name, uid_of(object))
}

pub fn warning(reason: &str, message: &str) -> Warning {
    Warning {
        reason: reason.to_owned(),
        message: message.to_owned(),
    }
}

fn metadata(name: &str) -> Value {
    json!({
        "name": name,
        "namespace": NAMESPACE,
        "uid": format!("uid-{name}"),
        "labels": {
            JOB_LABEL: "j1",
            ATTEMPT_LABEL: "1",
            INSTALLATION_LABEL: INSTALLATION,
            CLUSTER_LABEL: CLUSTER,
        },
    })
}

/// Returns the run's Job, held back and with no status.
pub fn job() -> Value {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(&run_id().object_name()),
        "spec": {"suspend": true},
    })
}

/// Returns the run's Job once it may make pods.
pub fn released_job() -> Value {
    with(job(), json!({"spec": {"suspend": false}}))
}

/// Returns the run's pod with this index, before any node has been chosen for it.
pub fn new_pod(index: u32) -> Value {
    let name = format!("{}-{index}", run_id().object_name());
    let labels = json!({"batch.kubernetes.io/job-completion-index": index.to_string()});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": with(metadata(&name), json!({"labels": labels})),
        "spec": {
            "restartPolicy": "Never",
            "containers": [{"name": "main", "resources": {"limits": {"memory": "32Mi"}}}],
        },
        "status": {"phase": "Pending"},
    })
}

pub fn unschedulable_pod(index: u32) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "message": "No room."});
    with(
        new_pod(index),
        json!({"status": {"conditions": [condition]}}),
    )
}

/// Returns a pod that has a node, which has not reported on it.
pub fn scheduled_pod(index: u32) -> Value {
    with(new_pod(index), json!({"spec": {"nodeName": NODE}}))
}

fn reported_pod(index: u32, phase: &str, state: Value) -> Value {
    let status = json!({"phase": phase, "containerStatuses": [{"name": "main", "state": state}]});
    with(scheduled_pod(index), json!({"status": status}))
}

/// Returns a pod whose container is waiting for one of the kubelet's reasons.
pub fn waiting_pod(index: u32, reason: &str) -> Value {
    reported_pod(index, "Pending", json!({"waiting": {"reason": reason}}))
}

/// Returns a pod that has been running since the start of the test.
pub fn running_pod(index: u32) -> Value {
    reported_pod(index, "Running", json!({"running": {"startedAt": at(0)}}))
}

/// Returns a pod whose container ended `seconds` after the start of the test.
pub fn exited_pod(index: u32, exit_code: i32, reason: &str, seconds: i64) -> Value {
    let phase = if exit_code == 0 {
        "Succeeded"
    } else {
        "Failed"
    };
    let terminated = json!({
        "exitCode": exit_code,
        "reason": reason,
        "startedAt": at(0),
        "finishedAt": at(seconds),
    });
    reported_pod(index, phase, json!({"terminated": terminated}))
}

pub fn succeeded_pod(index: u32) -> Value {
    exited_pod(index, 0, "Completed", 2)
}

/// Marks an object as deleted at this time, with a grace period of 30 seconds.
pub fn deleting(object: Value, since: DateTime) -> Value {
    let metadata = json!({
        "deletionTimestamp": since + TimeDelta::seconds(30),
        "deletionGracePeriodSeconds": 30,
    });
    with(object, json!({"metadata": metadata}))
}
