//! Builds the jobs and clusters of the tests, and reads the objects that come out.

use regatta_model::cluster::ClusterInfo;
use regatta_model::input;
use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::queue::Queue;
use serde_json::{Value, json};

use crate::{Context, Json, Plan, Rendered, plan, render};

/// Returns a sample manifest of each kind, in the order of [`crate::kinds::ALL`].
pub fn manifests() -> Vec<Value> {
    let text = include_bytes!("../../../../tests/fixtures/manifests.yaml");
    let documents = input::parse(text).unwrap();
    let jobs = Submission::batch(&documents).unwrap().jobs;
    jobs.into_iter().map(|job| job.manifest.unwrap()).collect()
}

pub fn manifest(kind: &str) -> Value {
    manifests()
        .into_iter()
        .find(|manifest| manifest["kind"] == kind)
        .unwrap()
}

/// Returns the sample manifest of a kind, with a merge patch applied to its `spec`.
pub fn manifest_with(kind: &str, spec_patch: Value) -> Value {
    changed(manifest(kind), json!({"spec": spec_patch}))
}

/// Applies a merge patch.
pub fn changed(mut base: Value, patch: Value) -> Value {
    base.merge(&patch);
    base
}

/// Makes a job that has an image, a command and these fields.
pub fn job(fields: Value) -> Value {
    changed(json!({"image": "x", "command": ["app.py"]}), fields)
}

/// Decodes a job and gives it a queue's default resources, as a submission would.
pub fn spec(job: &Value) -> JobSpec {
    let mut spec: JobSpec = input::decode(&job.into()).unwrap();
    spec.resources.fill_from(&Queue::named("q").defaults);
    spec
}

pub fn try_render(
    job: &Value,
    info: &ClusterInfo,
    run_settings: &RunSettings,
) -> Result<Rendered, ValidationErrors> {
    let run = RunId {
        job: "j1".to_owned(),
        attempt: 1,
    };
    let context = Context {
        run: &run,
        owner: "o",
        installation: "i",
        cluster: "c",
        info,
        namespace: "ns",
        run_settings,
        secret_values: None,
        peer_key: None,
    };
    render(&spec(job), &context)
}

/// Renders a job for a cluster with no operator.
pub fn rendered(job: &Value) -> Rendered {
    try_render(job, &ClusterInfo::default(), &RunSettings::default()).unwrap()
}

/// Renders a job for a cluster that serves the kind with this id.
pub fn rendered_with_kind(job: &Value, kind: &str) -> Rendered {
    let info = ClusterInfo {
        kinds: vec![kind.to_owned()],
        ..Default::default()
    };
    try_render(job, &info, &RunSettings::default()).unwrap()
}

#[track_caller]
pub fn assert_warns(made: &Rendered, words: &str) {
    let warnings = &made.warnings;
    let is_given = warnings.iter().any(|warning| warning.contains(words));
    assert!(is_given, "no warning has {words:?}: {warnings:#?}");
}

/// Plans a job in a queue with the default policy.
pub fn planned(job: &Value) -> Result<Plan, ValidationErrors> {
    plan(&spec(job), &Queue::named("q"), &RunSettings::default(), &[])
}

/// Returns what a job is charged, as text.
pub fn charge(job: &Value) -> String {
    planned(job).unwrap().requests.to_string()
}

/// Returns the fields for which a job is refused, in order.
pub fn invalid_fields(job: &Value) -> Vec<String> {
    let errors = planned(job).err().unwrap_or_default().into_sorted();
    errors.into_iter().map(|error| error.field).collect()
}

/// Returns every value of a field of this name, at any depth.
pub fn find<'a>(value: &'a Value, name: &str) -> Vec<&'a Value> {
    let mut found = Vec::new();
    for item in value.items() {
        found.extend(find(item, name));
    }
    for (key, field) in value.entries() {
        if key == name {
            found.push(field);
        } else {
            found.extend(find(field, name));
        }
    }
    found
}
