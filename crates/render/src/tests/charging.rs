//! Tests that a manifest is charged for what its pods really request.

use serde_json::{Value, json};

use super::support::{changed, charge, manifest, manifest_with, planned};

fn charge_of_manifest(manifest: Value) -> String {
    charge(&json!({"manifest": manifest}))
}

/// Makes a container whose `requests` or `limits`, as `list` says, are these amounts.
fn container(name: &str, list: &str, amounts: Value) -> Value {
    json!({"name": name, "image": "x", "resources": {list: amounts}})
}

fn sidecar(requests: Value) -> Value {
    let container = container("side", "requests", requests);
    changed(container, json!({"restartPolicy": "Always"}))
}

#[test]
fn pods_that_an_operator_adds_are_charged_for() {
    assert_eq!(
        charge_of_manifest(manifest("RayJob")),
        "cpu=820m, memory=1152Mi"
    );
    assert_eq!(
        charge_of_manifest(manifest("Workflow")),
        "cpu=20m, memory=128Mi"
    );
}

#[test]
fn spark_is_charged_for_its_overhead_and_for_gpus_in_its_settings() {
    let driver: u64 = 896 << 20;
    let executor_heap: u64 = 8 << 30;
    let memory = driver + 3 * (executor_heap + executor_heap / 10);
    assert_eq!(
        charge_of_manifest(manifest("SparkApplication")),
        format!("cpu=40m, memory={memory}")
    );

    let gpus = json!({"sparkConf": {
        "spark.executor.resource.gpu.amount": 2,
        "spark.executor.resource.gpu.vendor": "nvidia.com",
    }});
    assert!(charge_of_manifest(manifest_with("SparkApplication", gpus)).contains("gpu=6"));
}

#[test]
fn an_elastic_job_is_charged_for_the_most_workers_that_it_names() {
    for bound in ["maxReplicas", "minReplicas"] {
        let elastic = manifest_with("PyTorchJob", json!({"elasticPolicy": {bound: 9}}));
        assert_eq!(
            charge_of_manifest(elastic),
            "cpu=100m, memory=640Mi",
            "{bound}"
        );
    }
}

#[test]
fn a_bare_pod_is_charged_for_its_limits_and_for_defaults_that_it_lacks() {
    let spec = json!({
        "initContainers": [
            sidecar(json!({"cpu": "1"})),
            container("init", "requests", json!({"cpu": "8"})),
        ],
        "containers": [container("a", "limits", json!({"cpu": 2, "nvidia.com/gpu": 1}))],
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec});
    assert_eq!(charge_of_manifest(pod), "cpu=9, gpu=1, memory=1Gi");
}

#[test]
fn a_pod_is_charged_the_greater_of_its_start_and_its_steady_state_plus_overhead() {
    let pod = json!({
        "initContainers": [
            container("a", "requests", json!({"cpu": 4, "memory": "1Gi"})),
            sidecar(json!({"cpu": 1, "memory": "1Gi"})),
            container("b", "requests", json!({"cpu": "3500m", "memory": "2Gi"})),
        ],
        "containers": [
            container("c", "requests", json!({"cpu": 2, "memory": "4Gi"})),
            container("d", "limits", json!({"cpu": 1, "memory": "1Gi", "nvidia.com/gpu": 1})),
        ],
        "overhead": {"cpu": "250m", "memory": "128Mi"},
    });
    let three_pods = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "spec": {"parallelism": 3, "template": {"spec": pod}},
    });
    let plan = planned(&json!({"manifest": three_pods})).unwrap();
    let each_pod = &plan.demand.pod_sets[0].requests;
    assert_eq!(each_pod.to_string(), "cpu=4750m, gpu=1, memory=6272Mi");
    assert_eq!(
        plan.requests.to_string(),
        "cpu=14250m, gpu=3, memory=18816Mi"
    );
}
