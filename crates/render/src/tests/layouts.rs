//! Tests of the objects that a job's roles become.

use regatta_model::cluster::ClusterInfo;
use regatta_model::job::spec::OperatorUse;
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use super::support::{charge, find, job, rendered, rendered_with_kind, try_render};
use crate::{Json, Leaders};

const PYTORCH_JOB: &str = "kubeflow.org/v1/PyTorchJob";

/// Returns the value of a variable in the main container of a plain Job.
fn variable<'a>(workload: &'a Value, name: &str) -> &'a str {
    let env = workload.at("/spec/template/spec/containers/0/env").items();
    env.iter()
        .find(|variable| variable["name"] == name)
        .map_or("unset", |variable| variable["value"].text())
}

#[test]
fn the_operator_is_used_where_it_is_installed_unless_the_job_or_the_cluster_says_otherwise() {
    use OperatorUse::{Always, Auto, Never};
    for (is_installed, of_cluster, of_job, expected_kind) in [
        (true, None, None, Some("PyTorchJob")),
        (false, None, None, Some("Job")),
        (true, None, Some(Never), Some("Job")),
        (false, None, Some(Always), None),
        (true, Some(Never), None, Some("Job")),
        (false, Some(Always), None, None),
        (true, Some(Never), Some(Always), Some("PyTorchJob")),
        (false, Some(Always), Some(Auto), Some("Job")),
    ] {
        let mut info = ClusterInfo::default();
        if is_installed {
            info.kinds.push(PYTORCH_JOB.to_owned());
        }
        info.preferences.operators = of_cluster;
        let job = job(json!({"framework": "pytorch", "operator": of_job}));

        let made = try_render(&job, &info, &RunSettings::default()).ok();
        let kind = made.as_ref().map(|made| made.workloads[0]["kind"].text());
        assert_eq!(kind, expected_kind);
    }
}

#[test]
fn pytorch_starts_a_process_for_each_gpu() {
    let made = rendered(&job(json!({
        "framework": "pytorch",
        "replicas": 4,
        "resources": {"gpu": 8},
        "env": {"RANK": "9"},
    })));
    let workload = &made.workloads[0];
    for (name, expected) in [
        ("PET_NPROC_PER_NODE", "8"),
        ("WORLD_SIZE", "32"),
        ("PET_NNODES", "4"),
        ("RANK", "$(REGATTA_INDEX)"),
        ("MASTER_ADDR", "regatta-j1-1-worker-0.regatta-j1-1"),
    ] {
        assert_eq!(variable(workload, name), expected, "{name}");
    }
    assert_eq!(workload["spec"]["completions"], 4);
    assert_eq!(workload["spec"]["backoffLimitPerIndex"], 0);
}

#[test]
fn ranks_run_on_across_roles_that_differ() {
    let made = rendered(&job(json!({
        "framework": "pytorch",
        "env": {"A": "shared", "B": "shared"},
        "roles": {
            "master": {"resources": {"memory": "8Gi"}},
            "worker": {"replicas": 2, "env": {"A": "own"}},
        },
    })));
    let values_of = |name: &str| -> Vec<String> {
        let workloads = made.workloads.iter();
        workloads
            .map(|workload| variable(workload, name).to_owned())
            .collect()
    };
    assert_eq!(values_of("RANK"), ["0", "1", "2"]);
    assert_eq!(values_of("A"), ["shared", "own", "own"]);
    assert_eq!(values_of("B"), ["shared", "shared", "shared"]);

    let shared_memory: Vec<&str> = made
        .workloads
        .iter()
        .map(|workload| find(workload, "sizeLimit")[0].text())
        .collect();
    assert_eq!(shared_memory, ["8Gi", "1Gi", "1Gi"]);
}

#[test]
fn an_elastic_job_restarts_its_workers_a_bounded_number_of_times() {
    let job = job(json!({"framework": "pytorch", "replicas": 4, "elastic": {"minReplicas": 2}}));

    let plain = rendered(&job);
    assert_eq!(variable(&plain.workloads[0], "PET_NNODES"), "2:4");
    assert_eq!(plain.workloads[0]["spec"]["backoffLimit"], 12);
    assert!(!plain.completion.gang);

    let operated = rendered_with_kind(&job, PYTORCH_JOB);
    let spec = &operated.workloads[0]["spec"];
    assert_eq!(spec["elasticPolicy"]["maxReplicas"], 4);
    assert_eq!(find(spec, "restartPolicy"), [&json!("OnFailure")]);
    assert_eq!(spec["runPolicy"]["backoffLimit"], 12);
    assert!(!operated.completion.gang);
}

#[test]
fn an_overlay_is_merged_by_key_and_charged() {
    let container = json!({
        "env": [{"name": "A", "value": 2}],
        "resources": {"requests": {"cpu": 3}},
    });
    let job = job(json!({
        "env": {"A": "1", "B": "1"},
        "limits": {"cpu": 4},
        "podTemplate": {"spec": {"containers": [container]}},
    }));
    let workload = &rendered(&job).workloads[0];
    assert_eq!(variable(workload, "A"), "2");
    assert_eq!(variable(workload, "B"), "1");
    let expected = json!({
        "requests": {"cpu": "3", "memory": "1Gi"},
        "limits": {"cpu": "4", "memory": "1Gi"},
    });
    assert_eq!(*find(workload, "resources")[0], expected);
    assert_eq!(charge(&job), "cpu=3, memory=1Gi");
}

#[test]
fn an_mpi_launcher_holds_no_gpu_and_its_workers_run_no_command() {
    let job = job(json!({"framework": "mpi", "replicas": 2, "resources": {"gpu": 4}}));
    assert_eq!(charge(&job), "cpu=3, gpu=8, memory=3Gi");

    let made = rendered_with_kind(&job, "kubeflow.org/v2beta1/MPIJob");
    let spec = &made.workloads[0]["spec"];
    assert!(find(&spec["mpiReplicaSpecs"]["Worker"], "command").is_empty());
    assert_eq!(spec["slotsPerWorker"], 4);
}

#[test]
fn an_overlays_own_container_is_beside_the_main_one_and_does_not_decide() {
    let containers = json!([
        {"name": "pytorch", "env": [{"name": "A", "value": "1"}]},
        {"name": "log", "image": "x"},
    ]);
    let overlay = json!({"spec": {"containers": containers}});
    let job = job(json!({"framework": "pytorch", "podTemplate": overlay}));

    let made = rendered_with_kind(&job, PYTORCH_JOB);
    let names: Vec<&str> = find(&made.workloads[0], "containers")[0]
        .items()
        .iter()
        .map(|container| container["name"].text())
        .collect();
    assert_eq!(names, ["pytorch", "log"]);
    assert_eq!(made.completion.leaders, Some(Leaders::first("master", 1)));
}
