//! Tests of jobs that are small to send and large to render.

use regatta_model::cluster::ClusterInfo;
use regatta_model::protocol::RunSettings;
use serde_json::{Map, Value, json};

use super::support::{job, planned, rendered, try_render};

const OBJECT_TOO_LARGE: &str = "a Kubernetes object of more than 1 MiB";
const TOO_MANY_MAPS: &str = "more than 50000 maps";

#[track_caller]
fn assert_refused(job: &Value, cause: &str) {
    let Err(errors) = planned(job) else {
        panic!("the job was accepted")
    };
    assert!(
        errors.to_string().contains(cause),
        "expected {cause:?} in: {errors}"
    );
}

/// Makes a list of `count` items, each from a name of its own.
fn list(count: usize, item: impl Fn(String) -> Value) -> Value {
    (0..count)
        .map(|number| item(format!("n{number}")))
        .collect()
}

/// Makes a map in which `count` keys have this value.
fn map(count: usize, value: Value) -> Value {
    let entries: Map<String, Value> = (0..count)
        .map(|number| (format!("n{number}"), value.clone()))
        .collect();
    entries.into()
}

fn long_variable() -> Value {
    json!({"LONG": "x".repeat(100_000)})
}

fn job_set(jobs: usize) -> Value {
    let pod = json!({"spec": {"containers": [{"name": "main", "image": "x"}]}});
    let replicated = list(
        jobs,
        |name| json!({"name": name, "template": {"spec": {"template": pod}}}),
    );
    json!({
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "spec": {"replicatedJobs": replicated},
    })
}

/// Makes a job whose master differs from its workers, so that each pod needs a Job of its own.
fn job_for_each_pod(workers: u32) -> Value {
    let roles = json!({"master": {"env": {"LEADS": "yes"}}, "worker": {"replicas": workers}});
    job(json!({"framework": "pytorch", "operator": "never", "roles": roles}))
}

#[test]
fn variables_are_refused_when_their_copies_for_roles_or_sidecars_pass_the_size_of_an_object() {
    let with_roles = |count| {
        job(json!({"framework": "jobset", "env": long_variable(), "roles": map(count, json!({}))}))
    };
    assert!(planned(&with_roles(10)).is_ok());
    assert_refused(&with_roles(32), OBJECT_TOO_LARGE);

    let sidecars = list(32, |name| json!({"name": name}));
    assert_refused(
        &job(json!({"env": long_variable(), "sidecars": sidecars})),
        OBJECT_TOO_LARGE,
    );
}

#[test]
fn variables_are_refused_when_their_copies_for_a_manifests_templates_pass_the_size_of_an_object() {
    let with_jobs = |count| json!({"manifest": job_set(count), "env": long_variable()});
    assert!(planned(&with_jobs(10)).is_ok());
    assert_refused(&with_jobs(1000), OBJECT_TOO_LARGE);

    let templates = list(
        1000,
        |name| json!({"name": name, "container": {"image": "x"}}),
    );
    let spec = json!({"entrypoint": "n0", "templates": templates});
    let workflow = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "spec": spec});
    assert_refused(
        &json!({"manifest": workflow, "env": long_variable()}),
        OBJECT_TOO_LARGE,
    );
}

#[test]
fn many_tiny_maps_are_refused_however_short_their_text_is() {
    let containers = list(50_001, |_| json!({}));
    assert_refused(
        &job(json!({"podTemplate": {"spec": {"containers": containers}}})),
        TOO_MANY_MAPS,
    );
    assert_refused(
        &job(json!({"imagePullSecrets": list(50_001, Value::from)})),
        TOO_MANY_MAPS,
    );

    let copied =
        json!({"framework": "jobset", "env": map(5100, json!("")), "roles": map(10, json!({}))});
    assert_refused(&job(copied), TOO_MANY_MAPS);
}

#[test]
fn a_pod_has_a_limit_on_its_containers_and_volumes_together() {
    let parts = list(5001, |name| json!({"name": name}));
    let overlay = json!({"spec": {"containers": parts, "volumes": parts}});
    assert_refused(
        &job(json!({"podTemplate": overlay})),
        "10000 containers and volumes",
    );
}

#[test]
fn resources_are_limited_in_number_and_in_the_length_of_their_names() {
    let container = |name: String| {
        let resource = format!("example.com/{name}");
        json!({"name": name, "image": "x", "resources": {"limits": {resource: 1}}})
    };
    let overlay = json!({"spec": {"containers": list(300, container)}});
    assert_refused(
        &job(json!({"podTemplate": overlay})),
        "resources, and the most is 256",
    );

    let overlay = json!({"spec": {"containers": [container("x".repeat(400))]}});
    assert_refused(
        &job(json!({"podTemplate": overlay})),
        "a name of more than 317 bytes",
    );
}

#[test]
fn a_job_for_each_pod_is_planned_by_role_and_rendered_by_pod() {
    let plan = planned(&job_for_each_pod(999)).unwrap();
    let counts: Vec<_> = plan
        .demand
        .pod_sets
        .iter()
        .map(|set| (set.role.as_str(), set.count))
        .collect();
    assert_eq!(counts, [("master", 1), ("worker", 999)]);
    assert_eq!(plan.requests.get("cpu").unwrap().units(), 1000);
    assert_eq!(rendered(&job_for_each_pod(999)).workloads.len(), 1000);
}

#[test]
fn more_plain_jobs_than_fit_in_memory_are_refused() {
    assert_refused(&job_for_each_pod(9999), "needs 10000 Kubernetes Jobs");
}

#[test]
fn a_clusters_variables_are_not_copied_into_more_containers_than_an_object_holds() {
    let mut info = ClusterInfo::default();
    info.preferences
        .pod_defaults
        .env
        .insert("LONG".to_owned(), "x".repeat(100_000));
    let containers = list(100, |name| json!({"name": name, "image": "x"}));
    let crowded = job(json!({"podTemplate": {"spec": {"containers": containers}}}));
    let Err(errors) = try_render(&crowded, &info, &RunSettings::default()) else {
        panic!("it was rendered")
    };
    assert!(errors.to_string().contains(OBJECT_TOO_LARGE), "{errors}");
}
