//! Tests that a queue's pod policy holds, however a job describes its pods.

use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::queue::Queue;
use regatta_model::queue::volume::Volume;
use serde_json::{Value, json};

use super::support::{changed, invalid_fields, job, manifest_with, spec};
use crate::plan;

/// Returns a policy that allows all that a policy can.
fn lenient_policy() -> Value {
    json!({
        "secrets": ["*"],
        "serviceAccounts": ["admin"],
        "hostPaths": ["/data"],
        "hostNamespaces": true,
        "privileged": true,
        "unchecked": true,
    })
}

fn errors_under(policy: Value, job: &Value, registered: &[Volume]) -> ValidationErrors {
    let queue = Queue {
        pod_policy: serde_json::from_value(policy).unwrap(),
        ..Queue::named("q")
    };
    let result = plan(&spec(job), &queue, &RunSettings::default(), registered);
    result.err().unwrap_or_default()
}

/// Asserts that a job is refused without this setting of the policy, and accepted with it alone.
#[track_caller]
fn assert_needs(setting: &str, job: Value) {
    let all_but_setting = changed(lenient_policy(), json!({setting: null}));
    let errors = errors_under(all_but_setting, &job, &[]).to_string();
    let advice = format!("podPolicy.{setting}");
    assert!(errors.contains(&advice), "{job}: {errors}");

    let only_setting = json!({setting: lenient_policy()[setting]});
    let errors = errors_under(only_setting, &job, &[]);
    assert!(errors.is_empty(), "{job}: {errors}");
}

/// Asserts the same for a manifest, which is a kind's sample with a patch to its `spec`.
#[track_caller]
fn assert_manifest_needs(setting: &str, kind: &str, patch: Value) {
    assert_needs(setting, json!({"manifest": manifest_with(kind, patch)}));
}

/// Asserts the same for a pod's spec, in each of the ways in which a job can carry one.
#[track_caller]
fn assert_pod_needs(setting: &str, pod: Value) {
    let template = json!({"spec": pod});
    assert_needs(setting, job(json!({"podTemplate": template})));

    let roles = json!({"worker": {"podTemplate": template}});
    assert_needs(setting, job(json!({"framework": "jax", "roles": roles})));

    let evaluator = json!({"tfReplicaSpecs": {"Evaluator": {"template": template}}});
    assert_manifest_needs(setting, "TFJob", evaluator);

    let executor = json!({"executor": {"template": template}});
    assert_manifest_needs(setting, "SparkApplication", executor);
}

fn pod_with_volume(source: Value) -> Value {
    json!({"volumes": [changed(json!({"name": "v"}), source)]})
}

#[test]
fn each_way_out_through_a_pods_fields_needs_its_own_permission() {
    for (setting, pod) in [
        ("hostNamespaces", json!({"hostNetwork": true})),
        ("hostNamespaces", json!({"hostPID": "yes"})),
        ("serviceAccounts", json!({"serviceAccountName": "admin"})),
        ("secrets", json!({"imagePullSecrets": [{"name": "s"}]})),
        ("unchecked", json!({"nodeName": "gpu-1"})),
        (
            "unchecked",
            json!({"priorityClassName": "system-node-critical"}),
        ),
    ] {
        assert_pod_needs(setting, pod);
    }
}

#[test]
fn each_way_out_through_a_volume_needs_its_own_permission() {
    for (setting, source) in [
        ("hostPaths", json!({"hostPath": {"path": "/data/x"}})),
        ("secrets", json!({"secret": {"secretName": "s"}})),
        (
            "secrets",
            json!({"projected": {"sources": [{"secret": {"name": "s"}}]}}),
        ),
        ("unchecked", json!({"nfs": {"server": "a", "path": "/"}})),
    ] {
        assert_pod_needs(setting, pod_with_volume(source));
    }
}

#[test]
fn each_way_out_through_a_container_needs_its_own_permission() {
    let from_secret = json!({"secretKeyRef": {"name": "s", "key": "k"}});
    for (setting, fields) in [
        (
            "privileged",
            json!({"securityContext": {"privileged": true}}),
        ),
        (
            "privileged",
            json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}),
        ),
        (
            "hostNamespaces",
            json!({"ports": [{"containerPort": 1, "hostPort": 80}]}),
        ),
        (
            "secrets",
            json!({"envFrom": [{"secretRef": {"name": "s"}}]}),
        ),
        (
            "secrets",
            json!({"env": [{"name": "A", "valueFrom": from_secret}]}),
        ),
    ] {
        let container = changed(json!({"name": "i", "image": "x"}), fields);
        assert_pod_needs(setting, json!({"initContainers": [container]}));
    }
}

#[test]
fn each_way_out_through_sparks_own_fields_needs_its_own_permission() {
    let secret_variables = json!({"A": {"name": "s", "key": "k"}});
    let host_path = json!({"spark.kubernetes.driver.volumes.hostPath.v.options.path": "/"});
    for (setting, patch) in [
        (
            "serviceAccounts",
            json!({"driver": {"serviceAccount": "admin"}}),
        ),
        (
            "secrets",
            json!({"executor": {"envSecretKeyRefs": secret_variables}}),
        ),
        ("secrets", json!({"imagePullSecrets": ["s"]})),
        ("unchecked", json!({"sparkConf": host_path})),
    ] {
        assert_manifest_needs(setting, "SparkApplication", patch);
    }
    let options = json!({"spark.kubernetes.driver.secrets.s": "/s"});
    assert_needs(
        "unchecked",
        job(json!({"framework": "spark", "options": options})),
    );
}

#[test]
fn each_way_out_through_argos_own_fields_needs_its_own_permission() {
    let options = json!({"serviceAccount": "admin"});
    assert_needs(
        "serviceAccounts",
        job(json!({"framework": "argo", "options": options})),
    );

    let pod_patch = json!({"podSpecPatch": "{\"hostPID\": true}"});
    assert_manifest_needs("unchecked", "Workflow", pod_patch);

    let container = json!({"image": "x", "securityContext": {"Privileged": true}});
    let inline_step = json!({"name": "s", "inline": {"container": container}});
    let artifact = json!({"name": "a", "s3": {"accessKeySecret": {"name": "s"}}});
    for (setting, fields) in [
        (
            "unchecked",
            json!({"resource": {"action": "create", "manifest": "x"}}),
        ),
        ("privileged", json!({"steps": [[inline_step]]})),
        ("secrets", json!({"inputs": {"artifacts": [artifact]}})),
    ] {
        let template = changed(json!({"name": "a"}), fields);
        let patch = json!({"entrypoint": "a", "templates": [template]});
        assert_manifest_needs(setting, "Workflow", patch);
    }
}

#[test]
fn each_way_out_through_a_ray_job_or_a_train_job_needs_its_own_permission() {
    let autoscaling = json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}});
    assert_manifest_needs("unchecked", "RayJob", autoscaling);

    let namespaced_runtime = json!({"runtimeRef": {"kind": "TrainingRuntime"}});
    assert_manifest_needs("unchecked", "TrainJob", namespaced_runtime);

    let model_secret = json!({"initializer": {"model": {"secretRef": {"name": "s"}}}});
    assert_manifest_needs("secrets", "TrainJob", model_secret);
}

#[test]
fn no_policy_opens_what_belongs_to_regatta_or_another_run() {
    let volume = json!({"name": "data", "claim": "shared", "readOnly": true});
    let registered: [Volume; 1] = [serde_json::from_value(volume).unwrap()];
    for source in [
        json!({"secret": {"secretName": "regatta-jabc-1-secrets"}}),
        json!({"secret": {"secretName": "{{workflow.parameters.name}}"}}),
        json!({"configMap": {"name": "regatta-jabc-1-files"}}),
        json!({"hostPath": {"path": "/data/../etc"}}),
        json!({"hostPath": {"path": "/database"}}),
        json!({"persistentVolumeClaim": {"claimName": "shared"}}),
        json!({"name": "regatta-volume-0", "emptyDir": {}}),
    ] {
        let job = job(json!({"podTemplate": {"spec": pod_with_volume(source)}}));
        let errors = errors_under(lenient_policy(), &job, &registered);
        assert!(!errors.is_empty(), "{job}");
    }

    let metadata = json!({"labels": {"regatta.dev/job-id": "other"}});
    let labelled = job(json!({"podTemplate": {"metadata": metadata}}));
    assert_eq!(
        invalid_fields(&labelled),
        ["podTemplate.metadata.labels.regatta.dev/job-id"]
    );
}
