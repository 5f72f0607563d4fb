//! Tests that each field of a manifest keeps its meaning or gets a warning.

use regatta_model::cluster::ClusterInfo;
use regatta_model::job::completion::FinishedTasks;
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use super::support::{
    assert_warns, changed, find, invalid_fields, manifest_with, planned, rendered, try_render,
};
use crate::Json;

/// Lists each field of a Job's `spec` in Kubernetes' API reference, with a value that a user gives.
fn fields_of_a_job() -> Value {
    json!({
        "activeDeadlineSeconds": 60,
        "backoffLimit": 4,
        "backoffLimitPerIndex": 1,
        "completionMode": "Indexed",
        "completions": 4,
        "managedBy": "example.com/controller",
        "manualSelector": true,
        "maxFailedIndexes": 1,
        "parallelism": 2,
        "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "X"}]}]},
        "podReplacementPolicy": "Failed",
        "selector": {"matchLabels": {"a": "b"}},
        "successPolicy": {"rules": [{"succeededCount": 1}]},
        "suspend": true,
        "ttlSecondsAfterFinished": 5,
    })
}

/// Checks that each of `fields`, given at `pointer`, is sent as it is or named in a warning.
#[track_caller]
fn assert_kept_or_warned_of(mut manifest: Value, pointer: &str, fields: Value) {
    manifest.make(pointer).merge(&fields);
    let made = rendered(&json!({"manifest": manifest}));
    let sent = made.workloads[0].at(pointer);
    for (field, given) in fields.entries() {
        let naming = format!(".{field} ");
        let is_named = made
            .warnings
            .iter()
            .any(|warning| warning.contains(&naming));
        assert!(
            is_named || sent[field] == *given,
            "{pointer}/{field} of a {} became {} without a warning",
            manifest["kind"],
            sent[field]
        );
    }
}

fn sample(kind: &str) -> Value {
    manifest_with(kind, json!({}))
}

#[test]
fn no_field_of_a_job_changes_without_a_warning() {
    assert_kept_or_warned_of(sample("Job"), "/spec", fields_of_a_job());
    let in_job_set = "/spec/replicatedJobs/0/template/spec";
    assert_kept_or_warned_of(sample("JobSet"), in_job_set, fields_of_a_job());
}

#[test]
fn no_field_of_an_operators_run_policy_changes_without_a_warning() {
    let run_policy = json!({
        "activeDeadlineSeconds": 60,
        "backoffLimit": 4,
        "cleanPodPolicy": "All",
        "managedBy": "example.com/controller",
        "schedulingPolicy": {"queue": "a"},
        "ttlSecondsAfterFinished": 5,
    });
    for kind in ["PyTorchJob", "TFJob", "XGBoostJob", "JAXJob", "MPIJob"] {
        assert_kept_or_warned_of(sample(kind), "/spec/runPolicy", run_policy.clone());
    }
    let of_job_set = json!({
        "failurePolicy": {"maxRestarts": 2},
        "startupPolicy": {"startupPolicyOrder": "InOrder"},
        "successPolicy": {"operator": "Any"},
        "ttlSecondsAfterFinished": 5,
    });
    assert_kept_or_warned_of(sample("JobSet"), "/spec", of_job_set);
    let of_ray_job = json!({
        "activeDeadlineSeconds": 60,
        "backoffLimit": 4,
        "deletionStrategy": {"onSuccess": {"policy": "DeleteSelf"}},
        "shutdownAfterJobFinishes": false,
        "submitterConfig": {"backoffLimit": 1},
        "ttlSecondsAfterFinished": 5,
    });
    assert_kept_or_warned_of(sample("RayJob"), "/spec", of_ray_job);
    let of_train_job = json!({"activeDeadlineSeconds": 60, "managedBy": "example.com/controller"});
    assert_kept_or_warned_of(sample("TrainJob"), "/spec", of_train_job);
}

#[test]
fn a_variable_that_builds_on_its_earlier_value_keeps_both() {
    let env = json!([{"name": "FLAGS", "value": "-a"}, {"name": "FLAGS", "value": "$(FLAGS) -b"}]);
    let containers = json!([{"name": "work", "image": "x", "env": env}]);
    let manifest = manifest_with(
        "Job",
        json!({"template": {"spec": {"containers": containers}}}),
    );
    let made = rendered(&json!({"manifest": manifest}));
    assert_eq!(
        find(&made.workloads[0], "env")[0].items()[..2],
        *env.items()
    );
}

#[test]
fn ranks_that_ask_only_for_retries_fail_together() {
    let with_limits = |limits: Value| {
        let gang = json!({"completionMode": "Indexed", "completions": 4, "parallelism": 4});
        rendered(&json!({"manifest": manifest_with("Job", changed(gang, limits))}))
    };
    let retried = with_limits(json!({"backoffLimitPerIndex": 3}));
    assert!(!retried.completion.outlives_failures);
    assert_warns(&retried, "set spec.maxFailedIndexes");
    let tolerant = with_limits(json!({"backoffLimitPerIndex": 3, "maxFailedIndexes": 1}));
    assert!(tolerant.completion.outlives_failures);
}

fn job_with_helper() -> Value {
    let containers = json!([{"name": "work", "image": "x"}, {"name": "proxy", "image": "x"}]);
    manifest_with(
        "Job",
        json!({"template": {"spec": {"containers": containers}}}),
    )
}

#[test]
fn a_second_container_is_warned_of_unless_a_main_one_is_named() {
    let plain = json!({"manifest": job_with_helper()});
    assert_warns(&rendered(&plain), "`mainContainer: work`");

    let made = rendered(&changed(plain.clone(), json!({"mainContainer": "work"})));
    let pod = made.workloads[0].at("/spec/template/spec");
    assert_eq!(pod["containers"].items().len(), 1);
    let sidecar = pod["initContainers"].items().last().unwrap();
    assert_eq!(sidecar["name"], "proxy");
    assert_eq!(sidecar["restartPolicy"], "Always");

    let misspelt = changed(plain, json!({"mainContainer": "wrok"}));
    assert_eq!(invalid_fields(&misspelt), ["mainContainer"]);
}

#[test]
fn a_later_run_leaves_out_finished_pieces_of_work_but_repeats_a_whole_gang() {
    let later_run = |spec: Value, finished: FinishedTasks| {
        let settings = RunSettings {
            finished,
            ..RunSettings::default()
        };
        let job = json!({"manifest": manifest_with("Job", spec)});
        try_render(&job, &ClusterInfo::default(), &settings).unwrap()
    };
    let indexes = || FinishedTasks {
        indexes: vec![0, 1, 2, 5],
        without_index: 0,
    };
    let indexed = |parallelism: u32| json!({"completionMode": "Indexed", "completions": 8, "parallelism": parallelism});
    assert_eq!(
        later_run(indexed(2), indexes()).initial_status,
        Some(json!({"completedIndexes": "0-2,5", "succeeded": 4}))
    );
    assert_eq!(later_run(indexed(8), indexes()).initial_status, None);

    let counted = json!({"completionMode": "NonIndexed", "completions": 8, "parallelism": 2});
    let three = FinishedTasks {
        indexes: Vec::new(),
        without_index: 3,
    };
    assert_eq!(
        find(&later_run(counted, three).workloads[0], "completions"),
        [5]
    );
}

#[test]
fn a_workflows_parameter_is_judged_by_its_value() {
    let with_volume_named = |value: &str| {
        let name = "{{workflow.parameters.store}}";
        let spec = json!({
            "arguments": {"parameters": [{"name": "store", "value": value}]},
            "volumes": [{"name": name, "emptyDir": {}}],
        });
        json!({"manifest": manifest_with("Workflow", spec)})
    };
    assert_eq!(invalid_fields(&with_volume_named("cache")), [""; 0]);
    assert_eq!(
        invalid_fields(&with_volume_named("regatta-files")),
        ["manifest.spec.volumes[0].name"]
    );
}

#[test]
fn a_kind_that_cannot_run_gets_advice_that_fits_it() {
    for (api_version, kind, advice) in [
        ("batch/v1", "CronJob", "spec.jobTemplate.spec"),
        ("batch.volcano.sh/v1alpha1", "Job", "`roles`"),
        ("apps/v1", "Deployment", "never ends"),
        ("v1", "PersistentVolumeClaim", "apply it with kubectl"),
        ("batch/v1beta1", "Job", "use batch/v1"),
    ] {
        let manifest = json!({"apiVersion": api_version, "kind": kind, "spec": {}});
        let refusal = planned(&json!({"manifest": manifest})).err().unwrap();
        assert!(refusal.to_string().contains(advice), "{refusal}");
    }
}
