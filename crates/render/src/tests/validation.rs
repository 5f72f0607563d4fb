//! Tests that a malformed job is refused, with an error for each field that is wrong.

use serde_json::{Value, json};

use super::support::{invalid_fields, job, manifest, manifest_with};

#[track_caller]
fn assert_invalid(fields: Value, expected: &[&str]) {
    assert_eq!(invalid_fields(&job(fields)), expected);
}

#[test]
fn a_manifests_wrong_roles_counts_and_containers_are_reported_together() {
    let roles = json!({
        "Master": {"replicas": 2, "template": {"spec": {"containers": [{"name": "main"}]}}},
        "Worker": {"replicas": -3},
        "Wroker": {"template": {}},
    });
    let patch = json!({"pytorchReplicaSpecs": roles, "nprocPerNod": "1"});
    let job = json!({"manifest": manifest_with("PyTorchJob", patch)});
    let expected = [
        "manifest.spec.nprocPerNod",
        "manifest.spec.pytorchReplicaSpecs.Master.replicas",
        "manifest.spec.pytorchReplicaSpecs.Master.template.spec.containers[0].image",
        "manifest.spec.pytorchReplicaSpecs.Master.template.spec.containers[0].name",
        "manifest.spec.pytorchReplicaSpecs.Worker.replicas",
        "manifest.spec.pytorchReplicaSpecs.Wroker",
    ];
    assert_eq!(invalid_fields(&job), expected);
}

#[test]
fn roles_must_suit_the_framework() {
    assert_invalid(
        json!({"framework": "pytorch", "roles": {"master": {"replicas": 2}, "ps": {}}}),
        &["roles.master.replicas", "roles.ps"],
    );
    assert_invalid(
        json!({"framework": "tensorflow", "roles": {"chief": {}, "master": {}}}),
        &["roles.master"],
    );
    assert_invalid(
        json!({"framework": "tensorflow", "roles": {"ps": {}}}),
        &["roles"],
    );
    assert_invalid(
        json!({"framework": "mpi", "roles": {"worker": {}}, "options": {"x": "y"}}),
        &["options.x", "roles.launcher"],
    );
}

#[test]
fn settings_must_suit_the_framework_and_one_another() {
    assert_invalid(
        json!({"framework": "jax", "processesPerPod": 2, "limits": {"memory": "8Mi"}}),
        &["limits.memory", "processesPerPod"],
    );
    assert_invalid(
        json!({"framework": "pytorch", "replicas": 2, "elastic": {"minReplicas": 3}}),
        &["elastic.minReplicas"],
    );
    assert_invalid(
        json!({"framework": "argo", "operator": "never"}),
        &["operator"],
    );
    assert_invalid(
        json!({"framework": "ray", "operator": "never", "options": {"runtimeEnv": "pip: [x]"}}),
        &["operator"],
    );
    assert_invalid(
        json!({"framework": "slurm", "command": ["a", "list"]}),
        &["command"],
    );
    assert_invalid(
        json!({"framework": "trainjob", "sidecars": [{"name": "a"}]}),
        &["framework"],
    );
    assert_invalid(
        json!({"roles": {"main": {"limits": {"gpu": 2}}}}),
        &["roles.main.limits.gpu"],
    );
    assert_invalid(json!({"framework": "torch"}), &["framework"]);
    assert_invalid(json!({"manifest": manifest("Job")}), &["command", "image"]);
}
