mod contract;
mod layouts;
mod limits;
mod refusals;
mod status;

use regatta_model::input;
use regatta_model::job::submission::Submission;
use regatta_model::queue::Queue;
use serde_json::{Value, json};

use super::*;

/// In the order of [`kinds::ALL`].
fn manifests() -> Vec<Value> {
    let documents =
        input::parse(include_bytes!("../../../../tests/fixtures/manifests.yaml")).unwrap();
    Submission::batch(&documents)
        .unwrap()
        .jobs
        .into_iter()
        .map(|job| job.manifest.unwrap())
        .collect()
}

fn manifest(kind: &str) -> Value {
    manifests()
        .into_iter()
        .find(|manifest| manifest["kind"] == kind)
        .unwrap()
}

fn changed(mut base: Value, patch: Value) -> Value {
    base.merge(&patch);
    base
}

fn spec(job: &Value) -> JobSpec {
    let mut spec: JobSpec = input::decode(&job.into()).unwrap();
    spec.resources.fill_from(&Queue::named("q").defaults);
    spec
}

fn job(fields: Value) -> Value {
    changed(json!({"image": "x", "command": ["app.py"]}), fields)
}

fn try_render(
    job: &Value,
    info: &ClusterInfo,
    run_settings: &RunSettings,
) -> Result<Rendered, ValidationErrors> {
    let run = RunId {
        job: "j1".to_owned(),
        attempt: 1,
    };
    render(
        &spec(job),
        &Context {
            run: &run,
            owner: "o",
            installation: "i",
            cluster: "c",
            info,
            namespace: "ns",
            run_settings,
            secret_values: None,
        },
    )
}

/// On a cluster with no operator.
fn rendered(job: &Value) -> Rendered {
    try_render(job, &ClusterInfo::default(), &RunSettings::default()).unwrap()
}

fn planned(job: &Value, queue: &Queue) -> Result<Plan, ValidationErrors> {
    plan(&spec(job), queue, &RunSettings::default(), &[])
}

fn faulty_fields(job: &Value) -> Vec<String> {
    planned(job, &Queue::named("q"))
        .err()
        .unwrap_or_default()
        .into_sorted()
        .into_iter()
        .map(|fault| fault.field)
        .collect()
}

/// Every value of a field of this name, at any depth.
fn find<'a>(value: &'a Value, name: &str) -> Vec<&'a Value> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| find(item, name)).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, field)| {
                if key == name {
                    vec![field]
                } else {
                    find(field, name)
                }
            })
            .collect(),
        _ => Vec::new(),
    }
}
