//! Tests of what the real operators, and Kueue above them, need of the objects that they are sent.

use regatta_model::cluster::ClusterInfo;
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use super::support::{assert_warns, find, job, rendered, rendered_with_kind, try_render};
use crate::{Json, handover};

const TRAIN_JOB: &str = "trainer.kubeflow.org/v1alpha1/TrainJob";
const RAY_JOB: &str = "ray.io/v1/RayJob";

fn workload(fields: Value, kind: &str) -> Value {
    rendered_with_kind(&job(fields), kind).workloads.remove(0)
}

#[test]
fn a_train_job_has_no_field_that_trainer_lacks_or_drops() {
    let fields = json!({"framework": "trainjob", "env": {"EMPTY": ""}, "files": {"a": ""}});
    let settings = RunSettings {
        volcano: Some("gpus".to_owned()),
        ..RunSettings::default()
    };
    let info = ClusterInfo {
        kinds: vec![TRAIN_JOB.to_owned()],
        ..ClusterInfo::default()
    };
    let made = try_render(&job(fields), &info, &settings).unwrap();
    let object = &made.workloads[0];
    assert!(find(object, "terminationGracePeriodSeconds").is_empty());
    assert!(find(object, "schedulerName").is_empty());
    assert!(!find(object, "readOnly").contains(&&json!(false)));
    assert!(!find(object, "value").contains(&&json!("")));

    let patient = workload(
        json!({"framework": "trainjob", "gracePeriod": "90s"}),
        TRAIN_JOB,
    );
    assert_eq!(find(&patient, "terminationGracePeriodSeconds"), [90]);
}

#[test]
fn a_train_job_under_kueue_loses_its_grace_period_with_a_warning() {
    let info = ClusterInfo {
        kinds: vec![TRAIN_JOB.to_owned()],
        ..ClusterInfo::default()
    };
    let settings = RunSettings {
        kueue: Some("team".to_owned()),
        ..RunSettings::default()
    };
    let patient = job(json!({"framework": "trainjob", "gracePeriod": "90s"}));
    let made = try_render(&patient, &info, &settings).unwrap();
    assert!(find(&made.workloads[0], "terminationGracePeriodSeconds").is_empty());
    assert_warns(&made, "gracePeriod is left out");
}

#[test]
fn an_argo_container_set_mounts_the_jobs_files_as_a_whole() {
    let set = json!({"containers": [{"name": "first", "image": "x"}]});
    let manifest = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "spec": {"entrypoint": "all", "templates": [{"name": "all", "containerSet": set}]},
    });
    let made = rendered(&json!({"manifest": manifest, "files": {"/etc/a": ""}}));
    let sent = made.workloads[0].at("/spec/templates/0/containerSet");
    assert_eq!(sent["volumeMounts"][0]["mountPath"], "/etc/a");
    assert!(find(&sent["containers"], "volumeMounts").is_empty());
}

#[test]
fn a_ray_script_travels_as_a_file_and_unchanged() {
    let script = "for rate in 1 2; do echo \"$rate $$ $(date)\"; done";
    let made = rendered_with_kind(
        &job(json!({"framework": "ray", "command": script})),
        RAY_JOB,
    );
    assert_eq!(find(&json!(made.companions), "script"), [script]);
    assert!(!made.workloads[0].to_string().contains("$rate"));
}

#[test]
fn only_a_ray_that_needs_a_token_is_given_one() {
    for (image, needs_token) in [
        ("rayproject/ray:2.52.1", false),
        ("rayproject/ray:2.9.0", false),
        ("rayproject/ray:2.61.0-py312", true),
        ("rayproject/ray:3.0.0", true),
        ("rayproject/ray:latest", false),
        ("own/trainer:7.0", false),
    ] {
        let object = workload(json!({"framework": "ray", "image": image}), RAY_JOB);
        let options = object.at("/spec/rayClusterSpec/authOptions");
        assert_eq!(options.is_object(), needs_token, "{image}");
    }
}

#[test]
fn an_mpi_launcher_waits_for_its_workers() {
    let object = workload(json!({"framework": "mpi"}), "kubeflow.org/v2beta1/MPIJob");
    let launcher = object.at("/spec/mpiReplicaSpecs/Launcher/template/spec");
    assert_eq!(launcher["initContainers"][0]["name"], "wait-for-workers");
}

#[test]
fn a_run_for_kueue_is_held_back_in_no_real_queue() {
    let settings = RunSettings {
        kueue: Some("team".to_owned()),
        ..RunSettings::default()
    };
    let made = try_render(&job(json!({})), &ClusterInfo::default(), &settings).unwrap();
    let queue = handover::kueue_queue(&made.workloads[0]);
    assert_eq!(queue, Some("regatta-held-back"));
}

#[test]
fn every_pytorch_pod_knows_its_node_rank() {
    let job = job(json!({"framework": "pytorch", "replicas": 3, "command": ["python", "a.py"]}));
    let node_rank = |object: &Value| {
        let mut variables = find(object, "env")[0].items().iter();
        let variable = variables.find(|variable| variable["name"] == "NODE_RANK");
        variable.map(|variable| variable["value"].text().to_owned())
    };
    let plain = rendered(&job).workloads.remove(0);
    assert_eq!(node_rank(&plain).unwrap(), "$(REGATTA_INDEX)");

    let made = rendered_with_kind(&job, "kubeflow.org/v1/PyTorchJob");
    let roles = made.workloads[0].at("/spec/pytorchReplicaSpecs");
    assert_eq!(node_rank(&roles["Master"]).unwrap(), "0");
    let script = find(&roles["Worker"], "command")[0][2].text();
    assert!(script.starts_with("export NODE_RANK="), "{script}");
}
