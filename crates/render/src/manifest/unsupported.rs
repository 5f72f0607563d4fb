//! Says why a manifest's kind cannot be run, and what to do instead.

use std::collections::BTreeSet;

use regatta_model::problem::ValidationErrors;
use regatta_model::text::{quoted, unknown};
use serde_json::Value;

use crate::json::Json;
use crate::kinds;
use crate::workload::Kind;

pub fn explain(manifest: &Value) -> ValidationErrors {
    let api_version = manifest["apiVersion"].text();
    let name = manifest["kind"].text();
    if let Some(advice) = advice(group_of(api_version), name) {
        return ValidationErrors::of("manifest.kind", advice);
    }

    let mut supported: Vec<Kind> = kinds::ALL.iter().map(|runtime| runtime.kind()).collect();
    supported.push(kinds::POD);
    let namesakes: Vec<&Kind> = supported.iter().filter(|kind| kind.name == name).collect();
    if namesakes.is_empty() {
        let distinct: BTreeSet<&str> = supported.iter().map(|kind| kind.name).collect();
        let names: Vec<&str> = distinct.into_iter().collect();
        let not_known = unknown("kind of job", name, &names);
        let message = format!("{not_known}; apply other objects with kubectl");
        return ValidationErrors::of("manifest.kind", message);
    }
    let versions: Vec<&str> = namesakes.iter().map(|kind| kind.api_version).collect();
    let versions = versions.join(" or ");
    let given = quoted(api_version);
    let is_same_group = namesakes
        .iter()
        .any(|kind| group_of(kind.api_version) == group_of(api_version));
    // A group with no dot is Kubernetes' own, so it is a slip and not another project's kind.
    let message = if is_same_group || !group_of(api_version).contains('.') {
        format!("{given} is not supported; use {versions}")
    } else {
        format!(
            "{given} is not supported, and has other fields than the {name} of {versions}; \
             describe its pods with `framework` and `roles`"
        )
    };
    ValidationErrors::of("manifest.apiVersion", message)
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// Returns the advice for a kind that people are known to send.
fn advice(group: &str, kind: &str) -> Option<String> {
    let run_once = |field: &str, what: &str| {
        format!(
            "to run a {kind} once, submit its `{field}` as {what}; `regatta schedule` can repeat that"
        )
    };
    let advice = match (group, kind) {
        ("batch.volcano.sh", "Job") => "Volcano Jobs are not supported; write its `tasks` as the \
             `roles` of a job with `framework: jobset` or that of its program, and submit it to a \
             queue that has the field `volcano`"
            .to_owned(),
        (_, "CronJob") => {
            "a CronJob is a schedule, so give it to `regatta schedule create -f`; to run it once, \
             submit its `spec.jobTemplate.spec` as the `spec` of a batch/v1 Job"
                .to_owned()
        }
        (_, "CronWorkflow") => run_once("spec.workflowSpec", "the `spec` of a Workflow"),
        (_, "RayCronJob") => run_once("spec.jobTemplate", "the `spec` of a RayJob"),
        (_, "ScheduledSparkApplication") => {
            run_once("spec.template", "the `spec` of a SparkApplication")
        }
        (_, "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => format!(
            "a {kind} never ends, and so is not a job; put its `spec.template` in a batch/v1 Job"
        ),
        (_, "RayCluster" | "RayService") => format!(
            "a {kind} never ends, and so is not a job; submit a RayJob with a `rayClusterSpec`"
        ),
        (
            _,
            "Namespace"
            | "PersistentVolume"
            | "PersistentVolumeClaim"
            | "ServiceAccount"
            | "Role"
            | "RoleBinding"
            | "ClusterRole"
            | "ClusterRoleBinding"
            | "TrainingRuntime"
            | "ClusterTrainingRuntime"
            | "WorkflowTemplate"
            | "PodGroup",
        ) => format!(
            "a {kind} is not a job, and outlives one; take it out of the file, and apply it with \
             kubectl"
        ),
        _ => return None,
    };
    Some(advice)
}
