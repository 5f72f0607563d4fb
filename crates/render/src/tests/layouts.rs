//! What a job's roles become.

use regatta_model::cluster::Preferences;
use regatta_model::job::spec::OperatorUse;

use super::*;

fn variable(job: &Value, name: &str) -> String {
    let env = job.at("/spec/template/spec/containers/0/env").items();
    env.iter()
        .find(|variable| variable["name"] == name)
        .map_or("unset", |variable| variable["value"].text())
        .to_owned()
}

#[test]
fn the_operator_is_used_where_it_is_installed_unless_the_job_or_the_cluster_says_otherwise() {
    use OperatorUse::{Always, Auto, Never};
    for (installed, of_cluster, of_job, expected) in [
        (true, None, None, Some("PyTorchJob")),
        (false, None, None, Some("Job")),
        (true, None, Some(Never), Some("Job")),
        (false, None, Some(Always), None),
        (true, Some(Never), None, Some("Job")),
        (false, Some(Always), None, None),
        (true, Some(Never), Some(Always), Some("PyTorchJob")),
        (false, Some(Always), Some(Auto), Some("Job")),
    ] {
        let kinds = Vec::from_iter(installed.then(|| "kubeflow.org/v1/PyTorchJob".to_owned()));
        let info = ClusterInfo {
            kinds,
            preferences: Preferences {
                operators: of_cluster,
                ..Default::default()
            },
            ..Default::default()
        };
        let made = try_render(
            &job(json!({"framework": "pytorch", "operator": of_job})),
            &info,
            &RunSettings::default(),
        );
        assert_eq!(
            made.as_ref()
                .ok()
                .map(|made| made.workloads[0]["kind"].text()),
            expected
        );
    }
}

#[test]
fn pytorch_starts_a_process_for_each_gpu() {
    let job =
        &rendered(&job(json!({"framework": "pytorch", "replicas": 4, "resources": {"gpu": 8}, "env": {"RANK": "9"}})))
            .workloads[0];
    let expected = [
        "8",
        "32",
        "4",
        "$(REGATTA_INDEX)",
        "regatta-j1-1-worker-0.regatta-j1-1",
    ];
    assert_eq!(
        [
            "PET_NPROC_PER_NODE",
            "WORLD_SIZE",
            "PET_NNODES",
            "RANK",
            "MASTER_ADDR"
        ]
        .map(|name| variable(job, name)),
        expected
    );
    assert_eq!(
        (
            &job["spec"]["completions"],
            &job["spec"]["backoffLimitPerIndex"]
        ),
        (&json!(4), &json!(0))
    );
}

#[test]
fn ranks_run_on_across_roles_that_differ() {
    let roles = json!({"master": {"resources": {"memory": "8Gi"}}, "worker": {"replicas": 2, "env": {"A": "own"}}});
    let jobs = rendered(&job(
        json!({"framework": "pytorch", "env": {"A": "shared", "B": "shared"}, "roles": roles}),
    ))
    .workloads;
    assert_eq!(
        Vec::from_iter(
            jobs.iter()
                .map(|job| ["RANK", "A", "B"].map(|name| variable(job, name)).join(" "))
        ),
        ["0 shared shared", "1 own shared", "2 own shared"]
    );
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| find(job, "sizeLimit")[0].text())),
        ["8Gi", "1Gi", "1Gi"]
    );
}

#[test]
fn an_elastic_job_restarts_its_workers_a_bounded_number_of_times() {
    let elastic =
        job(json!({"framework": "pytorch", "replicas": 4, "elastic": {"minReplicas": 2}}));
    let plain = rendered(&elastic);
    assert_eq!(
        (
            variable(&plain.workloads[0], "PET_NNODES"),
            &plain.workloads[0]["spec"]["backoffLimit"]
        ),
        ("2:4".to_owned(), &json!(12))
    );
    let info = ClusterInfo {
        kinds: vec!["kubeflow.org/v1/PyTorchJob".to_owned()],
        ..Default::default()
    };
    let operated = try_render(&elastic, &info, &RunSettings::default()).unwrap();
    let spec = &operated.workloads[0]["spec"];
    assert_eq!(
        (
            &spec["elasticPolicy"]["maxReplicas"],
            find(spec, "restartPolicy"),
            &spec["runPolicy"]["backoffLimit"]
        ),
        (&json!(4), vec![&json!("OnFailure")], &json!(12))
    );
    assert!(!plain.completion.gang && !operated.completion.gang);
}

#[test]
fn an_overlay_is_merged_by_key_and_charged() {
    let container =
        json!({"env": [{"name": "A", "value": 2}], "resources": {"requests": {"cpu": 3}}});
    let job = job(
        json!({"env": {"A": "1", "B": "1"}, "limits": {"cpu": 4}, "podTemplate": {"spec": {"containers": [container]}}}),
    );
    let made = &rendered(&job).workloads[0];
    assert_eq!(
        (variable(made, "A"), variable(made, "B")),
        ("2".to_owned(), "1".to_owned())
    );
    assert_eq!(
        *find(made, "resources")[0],
        json!({"requests": {"cpu": "3", "memory": "1Gi"}, "limits": {"cpu": "4", "memory": "1Gi"}})
    );
    assert_eq!(
        planned(&job, &Queue::named("q"))
            .unwrap()
            .requests
            .to_string(),
        "cpu=3, memory=1Gi"
    );
}

#[test]
fn an_mpi_launcher_holds_no_gpu_and_its_workers_run_no_command() {
    let job = job(json!({"framework": "mpi", "replicas": 2, "resources": {"gpu": 4}}));
    assert_eq!(
        planned(&job, &Queue::named("q"))
            .unwrap()
            .requests
            .to_string(),
        "cpu=3, gpu=8, memory=3Gi"
    );
    let info = ClusterInfo {
        kinds: vec!["kubeflow.org/v2beta1/MPIJob".to_owned()],
        ..Default::default()
    };
    let spec = try_render(&job, &info, &RunSettings::default())
        .unwrap()
        .workloads[0]["spec"]
        .take();
    assert_eq!(
        (find(&spec, "command").len(), &spec["slotsPerWorker"]),
        (1, &json!(4))
    );
}

#[test]
fn an_overlays_own_container_is_beside_the_main_one_and_does_not_decide() {
    let containers = json!([{"name": "pytorch", "env": [{"name": "A", "value": "1"}]}, {"name": "log", "image": "x"}]);
    let info = ClusterInfo {
        kinds: vec!["kubeflow.org/v1/PyTorchJob".to_owned()],
        ..Default::default()
    };
    let made = try_render(
        &job(json!({"framework": "pytorch", "podTemplate": {"spec": {"containers": containers}}})),
        &info,
        &RunSettings::default(),
    )
    .unwrap();
    let names: Vec<_> = find(&made.workloads[0], "containers")[0]
        .items()
        .iter()
        .map(|container| container["name"].text())
        .collect();
    assert_eq!(
        (names, made.completion.leaders),
        (vec!["pytorch", "log"], Some(Leaders::first("master", 1)))
    );
}
