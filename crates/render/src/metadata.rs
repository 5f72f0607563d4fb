//! The labels and annotations on the objects that Regatta creates.
//!
//! Labels hold only ids, and free text goes in annotations. The job's own labels and annotations
//! can change while it runs, so each object carries a *stamp*: an annotation that records which of
//! them were last applied.

use aws_lc_rs::digest::{SHA256, digest};
use regatta_model::StringMap;
use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::units::size::Size;
use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::json::Json;
use crate::workload::PodSet;

pub const JOB_LABEL: &str = "regatta.dev/job-id";
pub const ATTEMPT_LABEL: &str = "regatta.dev/attempt";
pub const INSTALLATION_LABEL: &str = "regatta.dev/installation";
pub const CLUSTER_LABEL: &str = "regatta.dev/cluster";
pub const ROLE_LABEL: &str = "regatta.dev/role";
/// Names the task of a pod that has no index.
pub const TASK_LABEL: &str = "regatta.dev/task";
/// Holds the number to add to a pod's index in its Job, where one role is split over several Jobs.
/// A pod with no index of its own has this one.
pub const FIRST_INDEX_LABEL: &str = "regatta.dev/first-index";
pub const MAIN_CONTAINER_ANNOTATION: &str = "regatta.dev/main-container";
/// Marks a pod whose deadline is not its own, but Regatta's way of stopping it.
pub const STOPPED_ANNOTATION: &str = "regatta.dev/stopped";
const STAMP_ANNOTATION: &str = "regatta.dev/applied";

/// Kubernetes sets this label to a pod's index in an Indexed Job.
pub(crate) const COMPLETION_INDEX_LABEL: &str = "batch.kubernetes.io/job-completion-index";
/// KubeRay sets this label to a worker's index in its group.
pub(crate) const RAY_INDEX_LABEL: &str = "ray.io/worker-group-replica-index";
/// Kubeflow's operators set this label to a pod's index in its role.
pub(crate) const REPLICA_INDEX_LABEL: &str = "training.kubeflow.org/replica-index";

/// Together these labels say which run of which installation an object belongs to.
const OWNER_LABELS: [&str; 4] = [JOB_LABEL, ATTEMPT_LABEL, INSTALLATION_LABEL, CLUSTER_LABEL];

/// Selects the objects of one installation in one of its clusters.
pub fn selector(installation: &str, cluster: &str) -> String {
    format!("{INSTALLATION_LABEL}={installation},{CLUSTER_LABEL}={cluster}")
}

/// Selects the objects of one run.
pub fn run_selector(installation: &str, cluster: &str, run: &RunId) -> String {
    format!(
        "{},{JOB_LABEL}={},{ATTEMPT_LABEL}={}",
        selector(installation, cluster),
        run.job,
        run.attempt
    )
}

/// Returns the labels by which a Service or an affinity finds the pods of one run.
pub(crate) fn run_labels(run: &RunId) -> Value {
    json!({JOB_LABEL: run.job, ATTEMPT_LABEL: run.attempt.to_string()})
}

pub fn run_of(object: &Value) -> Option<RunId> {
    let labels = object.at("/metadata/labels");
    Some(RunId {
        job: labels[JOB_LABEL].as_str()?.to_owned(),
        attempt: labels[ATTEMPT_LABEL].text().parse().ok()?,
    })
}

/// Tells whether two objects belong to the same run of the same installation.
pub fn same_owner(one: &Value, other: &Value) -> bool {
    let one = one.at("/metadata/labels");
    let other = other.at("/metadata/labels");
    OWNER_LABELS.iter().all(|label| one[label] == other[label])
}

/// Returns the merge patch that makes a pod one of a run's, for a pod that the run's workload has
/// spawned without Regatta's labels.
pub fn adoption(workload: &Value) -> Value {
    let mut labels = Map::new();
    for label in OWNER_LABELS {
        let value = &workload["metadata"]["labels"][label];
        labels.insert(label.to_owned(), value.clone());
    }
    json!({"metadata": {"labels": labels}})
}

pub fn stamp_of(object: &Value) -> String {
    let stamp = &object["metadata"]["annotations"][STAMP_ANNOTATION];
    stamp.text().to_owned()
}

/// Returns the merge patch that gives an object with this stamp the job's current labels and
/// annotations, or `None` if it has them already.
pub fn update(spec: &JobSpec, old_stamp: &str) -> Option<Value> {
    let new_stamp = stamp(spec);
    if new_stamp == old_stamp {
        return None;
    }
    let old: Value = serde_json::from_str(old_stamp).unwrap_or_default();
    let labels = replacement(&old["labels"], &spec.labels);
    let mut annotations = replacement(&old["annotations"], &spec.annotations);
    annotations[STAMP_ANNOTATION] = if new_stamp.is_empty() {
        Value::Null
    } else {
        new_stamp.into()
    };
    Some(json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

/// Returns the merge patch that sets the wanted entries, and removes the other old keys.
fn replacement(old_keys: &Value, wanted: &StringMap) -> Value {
    let mut patch = Map::new();
    for key in old_keys.items() {
        patch.insert(key.text().to_owned(), Value::Null);
    }
    for (key, value) in wanted {
        patch.insert(key.clone(), value.as_str().into());
    }
    Value::Object(patch)
}

/// A stamp lists the keys, so that a later change can remove some, and holds a digest that changes
/// with the values.
fn stamp(spec: &JobSpec) -> String {
    if spec.labels.is_empty() && spec.annotations.is_empty() {
        return String::new();
    }
    let entries = json!([spec.labels, spec.annotations]).to_string();
    let hash = digest(&SHA256, entries.as_bytes());
    let labels: Vec<_> = spec.labels.keys().collect();
    let annotations: Vec<_> = spec.annotations.keys().collect();
    let stamp = json!({
        "labels": labels,
        "annotations": annotations,
        "digest": hex::encode(&hash.as_ref()[..8]),
    });
    stamp.to_string()
}

/// Returns the merge patch that sets the [`OWNER_LABELS`].
fn ownership(context: &Context<'_>) -> Value {
    json!({"metadata": {"labels": {
        JOB_LABEL: context.run.job,
        ATTEMPT_LABEL: context.run.attempt.to_string(),
        INSTALLATION_LABEL: context.installation,
        CLUSTER_LABEL: context.cluster,
    }}})
}

/// Gives the only pod of a role the index 0, which its operator does not.
pub(crate) fn mark_as_only_pod(template: &mut Value) {
    template.merge(&json!({"metadata": {"labels": {FIRST_INDEX_LABEL: "0"}}}));
}

pub(crate) fn mark_companion(object: &mut Value, context: &Context<'_>) {
    object.merge(&ownership(context));
    object["metadata"]["namespace"] = context.namespace.into();
}

/// Gives a workload and its pod templates the run's labels and annotations.
pub(crate) fn mark_workload(
    object: &mut Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) {
    let mut marks = update(spec, "").unwrap_or_default();
    marks.merge(&ownership(context));
    marks.merge(&json!({"metadata": {"annotations": {
        "regatta.dev/owner": context.owner,
        "regatta.dev/name": spec.name,
    }}}));
    for set in sets {
        let template = object.make(&set.template);
        template.merge(&marks);
        template.merge(&json!({"metadata": {
            "labels": {ROLE_LABEL: set.role},
            "annotations": {MAIN_CONTAINER_ANNOTATION: set.main_container},
        }}));
    }
    object.merge(&marks);
    object["metadata"]["namespace"] = context.namespace.into();
}

/// Returns the least that [`mark_workload`] adds to a workload, and to each of its pod templates.
pub(crate) fn size_of_marks(spec: &JobSpec) -> Size {
    const REGATTAS_OWN: Size = Size {
        maps: 0,
        values: 7,
        bytes: 200,
    };
    match update(spec, "") {
        Some(jobs_own) => Size::of(&jobs_own).plus(REGATTAS_OWN),
        None => REGATTAS_OWN,
    }
}
