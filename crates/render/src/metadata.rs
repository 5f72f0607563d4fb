//! The labels and annotations on what Regatta creates. Labels hold only ids; free text goes in annotations.

use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::units::size::Size;
use serde_json::{Map, Value, json};

use crate::{Context, Json, PodSet};

pub const JOB_LABEL: &str = "regatta.dev/job-id";
pub const ATTEMPT_LABEL: &str = "regatta.dev/attempt";
pub const INSTALLATION_LABEL: &str = "regatta.dev/installation";
pub const CLUSTER_LABEL: &str = "regatta.dev/cluster";
pub const ROLE_LABEL: &str = "regatta.dev/role";
/// Names the task of a pod that has no index.
pub const TASK_LABEL: &str = "regatta.dev/task";
/// Added to the index that Kubernetes gives a pod, where one role is split over several Jobs.
pub const FIRST_INDEX_LABEL: &str = "regatta.dev/first-index";
pub const MAIN_CONTAINER_ANNOTATION: &str = "regatta.dev/main-container";
/// Lists the job's own labels and annotations as last applied, so that a later change can remove some.
const STAMP_ANNOTATION: &str = "regatta.dev/applied";

/// Selects the objects of one installation in one of its clusters.
pub fn selector(installation: &str, cluster: &str) -> String {
    format!("{INSTALLATION_LABEL}={installation},{CLUSTER_LABEL}={cluster}")
}

pub fn run_selector(installation: &str, cluster: &str, run: &RunId) -> String {
    format!(
        "{},{JOB_LABEL}={},{ATTEMPT_LABEL}={}",
        selector(installation, cluster),
        run.job,
        run.attempt
    )
}

pub fn run_of(object: &Value) -> Option<RunId> {
    let labels = object.at("/metadata/labels");
    Some(RunId {
        job: labels[JOB_LABEL].as_str()?.to_owned(),
        attempt: labels[ATTEMPT_LABEL].text().parse().ok()?,
    })
}

/// Whether two objects belong to the same run of the same installation.
pub fn same_owner(a: &Value, b: &Value) -> bool {
    let labels = [JOB_LABEL, ATTEMPT_LABEL, INSTALLATION_LABEL, CLUSTER_LABEL];
    labels
        .iter()
        .all(|label| a["metadata"]["labels"][label] == b["metadata"]["labels"][label])
}

pub fn stamp_of(object: &Value) -> String {
    object["metadata"]["annotations"][STAMP_ANNOTATION]
        .text()
        .to_owned()
}

/// The merge patch that brings an object with this stamp up to date with the job, if it is not.
pub fn update(spec: &JobSpec, old_stamp: &str) -> Option<Value> {
    let stamp = stamp(spec);
    if stamp == old_stamp {
        return None;
    }
    let old: Value = serde_json::from_str(old_stamp).unwrap_or_default();
    let mut metadata = Map::new();
    for (field, wanted) in [("labels", &spec.labels), ("annotations", &spec.annotations)] {
        let removals = old[field]
            .items()
            .iter()
            .map(|key| (key.text().to_owned(), Value::Null));
        let settings = wanted
            .iter()
            .map(|(key, value)| (key.clone(), value.as_str().into()));
        metadata.insert(field.to_owned(), removals.chain(settings).collect());
    }
    metadata["annotations"][STAMP_ANNOTATION] = if stamp.is_empty() {
        Value::Null
    } else {
        stamp.into()
    };
    Some(json!({"metadata": metadata}))
}

fn stamp(spec: &JobSpec) -> String {
    if spec.labels.is_empty() && spec.annotations.is_empty() {
        return String::new();
    }
    let values = json!([spec.labels, spec.annotations]).to_string();
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, values.as_bytes());
    let [labels, annotations] =
        [&spec.labels, &spec.annotations].map(|map| Vec::from_iter(map.keys()));
    json!({"labels": labels, "annotations": annotations, "digest": hex::encode(&digest.as_ref()[..8])}).to_string()
}

fn ownership(context: &Context<'_>) -> Value {
    json!({"metadata": {"labels": {
        JOB_LABEL: context.run.job,
        ATTEMPT_LABEL: context.run.attempt.to_string(),
        INSTALLATION_LABEL: context.installation,
        CLUSTER_LABEL: context.cluster,
    }}})
}

pub(super) fn mark_companion(object: &mut Value, context: &Context<'_>) {
    object.merge(&ownership(context));
    object["metadata"]["namespace"] = context.namespace.into();
}

/// The least that [`mark_workload`] adds to a workload, and to each of its pod templates.
pub(super) fn size_of_marks(spec: &JobSpec) -> Size {
    const REGATTAS_OWN: Size = Size {
        maps: 0,
        values: 7,
        bytes: 200,
    };
    update(spec, "")
        .as_ref()
        .map(Size::of)
        .unwrap_or_default()
        .plus(REGATTAS_OWN)
}

/// Marks a workload and its pod templates.
pub(super) fn mark_workload(
    object: &mut Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) {
    let mut marks = update(spec, "").unwrap_or_default();
    marks.merge(&ownership(context));
    marks.merge(
        &json!({"metadata": {"annotations": {"regatta.dev/owner": context.owner, "regatta.dev/name": spec.name}}}),
    );
    for set in sets {
        let template = object.make(&set.template);
        template.merge(&marks);
        template.merge(&json!({"metadata": {"labels": {ROLE_LABEL: set.role}, "annotations": {MAIN_CONTAINER_ANNOTATION: set.main_container}}}));
    }
    object.merge(&marks);
    object["metadata"]["namespace"] = context.namespace.into();
}

/// The merge patch that makes a pod one of a run's, when its workload has spawned it without our labels.
pub fn adoption(workload: &Value) -> Value {
    let labels = [JOB_LABEL, ATTEMPT_LABEL, INSTALLATION_LABEL, CLUSTER_LABEL].map(|label| {
        (
            label.to_owned(),
            workload["metadata"]["labels"][label].clone(),
        )
    });
    json!({"metadata": {"labels": Map::from_iter(labels)}})
}
