//! Does what Kubernetes' Job controller would: it makes a Job's pods, and ends the Job with them.

use std::collections::HashSet;

use regatta_model::job::spec::MAX_REPLICAS;
use regatta_render::Json;
use regatta_render::kinds::{POD, job};
use serde_json::{Value, json};

use super::registry::{Registry, owner_uid};
use crate::cache::uid_of;

/// The label and annotation that give each pod of an indexed Job its index.
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// Makes one pod for each completion that a Job still lacks.
pub fn pods_of(job: &Value) -> impl Iterator<Item = Value> {
    let spec = &job["spec"];
    let completions = spec["completions"]
        .count()
        .unwrap_or_else(|| job::parallelism(spec));
    let completed = completed_indexes(job);
    (0..completions.min(MAX_REPLICAS))
        .filter(move |index| !completed.contains(index))
        .map(move |index| make_pod(job, index))
}

/// Reads a list such as `0-2,5`.
fn completed_indexes(job: &Value) -> HashSet<u32> {
    let mut indexes = HashSet::new();
    for range in job.at("/status/completedIndexes").text().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        if let Ok(first) = first.parse::<u32>()
            && let Ok(last) = last.parse()
        {
            indexes.extend(first..=last);
        }
    }
    indexes
}

fn make_pod(job: &Value, index: u32) -> Value {
    let job_name = job.at("/metadata/name").text();
    let mut pod = job["spec"]["template"].clone();
    pod.merge(&json!({
        "metadata": {
            "name": format!("{job_name}-{index}"),
            "namespace": job["metadata"]["namespace"],
            "ownerReferences": [{"uid": uid_of(job)}],
        },
        "spec": {"nodeName": "local"},
        "status": {"phase": "Pending"},
    }));
    if job["spec"]["completionMode"] == "Indexed" {
        let entry = json!({COMPLETION_INDEX: index.to_string()});
        pod.merge(&json!({"metadata": {"labels": entry, "annotations": entry}}));
    }
    pod
}

/// Marks a Job as complete or failed, if all of its pods have ended.
pub fn end_if_finished(registry: &Registry, job_uid: &str) {
    let mut outcome = "Complete";
    for pod in registry.find(|kind, object| kind == POD && owner_uid(object) == Some(job_uid)) {
        match pod.at("/status/phase").text() {
            "Succeeded" => {}
            "Failed" => outcome = "Failed",
            _ => return,
        }
    }
    registry.update(job_uid, |job| {
        job["status"] = json!({"conditions": [{"type": outcome, "status": "True"}]});
    });
}
