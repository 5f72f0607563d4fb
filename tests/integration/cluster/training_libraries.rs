//! The examples for PyTorch, Lightning and Accelerate, and the example project, on two pods with the real packages.

use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::process::Process;
use crate::support::project::Project;
use crate::support::proxy::Fault;
use crate::support::pytorch::{CORES, with_hosts_packages};
use crate::support::server::Server;
use crate::support::stand_ins::{self, Operator};
use crate::support::{IMAGE, assert_holds, check, column, eventually, setting, text, with};

/// Runs an example in which each rank prints its number and `result`.
async fn assert_both_ranks_agree(
    server: &Server,
    example: &str,
    changes: Value,
    result: &str,
) -> String {
    let _cores = CORES.lock().await;
    let example: Value = serde_saphyr::from_str(example).unwrap();
    let id = server.run(with(example, changes)).await;
    let log = server.log(&id, "").await;
    for rank in [0, 1] {
        assert_holds(&log, &format!("rank {rank} of 2: {result}\n"));
    }
    id
}

#[tokio::test]
async fn torchrun_all_reduces_over_two_pods_where_no_operator_is_installed() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(&["GET /apis/kubeflow.org"], Fault::Refuse(404, "NotFound"));
    eventually(async || {
        let cluster = server.read("/clusters").await["items"][0].take();
        check(
            cluster["healthy"] == true && cluster["runtimes"][1]["available"] == false,
            cluster,
        )
    })
    .await;
    let example = include_str!("../../../examples/pytorch-allreduce.yaml");
    let changes = with_hosts_packages(&server).await;
    let id = assert_both_ranks_agree(&server, example, changes, "the sum is 3").await;
    assert_eq!(
        column(&server.history(&id, "runs").await[0]["objects"], "/kind"),
        json!(["Job"])
    );
    namespace.is_cleared_of(&id).await;
}

/// Each rank has data of its own, so the weight is right only if their gradients were averaged.
async fn assert_trains_with_and_without_the_operator(example: &str) {
    let namespace = Namespace::create().await;
    let _operator = stand_ins::play(&namespace, &[Operator::Training]).await;
    let server = namespace.server(json!({})).await;
    let packages = with_hosts_packages(&server).await;
    for operator in ["never", "always"] {
        let changes = with(packages.clone(), json!({"operator": operator}));
        assert_both_ranks_agree(&server, example, changes, "the weight is 3.0").await;
    }
}

#[tokio::test]
async fn lightning_trains_on_two_pods_when_python_starts_it() {
    let example = include_str!("../../../examples/lightning.yaml");
    assert_trains_with_and_without_the_operator(example).await;
}

#[tokio::test]
async fn accelerate_trains_on_two_pods() {
    let example = include_str!("../../../examples/accelerate.yaml");
    assert_trains_with_and_without_the_operator(example).await;
}

#[tokio::test]
async fn the_example_project_runs_on_a_cluster() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"operators": "never"}}))
        .await;
    assert_example_resumes_and_gives_its_model_back(&server, with_hosts_packages(&server).await)
        .await;
}

#[tokio::test]
async fn the_example_project_runs_through_a_remote_executor() {
    let namespace = Namespace::create().await;
    let (server, token) = namespace.remote_server(json!({})).await;
    let _executor = namespace.executor(&server, &server.url, &token);
    assert_example_resumes_and_gives_its_model_back(&server, with_hosts_packages(&server).await)
        .await;
}

#[tokio::test]
async fn the_example_project_runs_on_the_local_back_end() {
    let server = Server::local().await;
    let path = format!("{}/bin:/usr/bin:/bin", setting("REGATTA_TEST_PYTORCH"));
    assert_example_resumes_and_gives_its_model_back(&server, json!({"env": {"PATH": path}})).await;
}

async fn assert_example_resumes_and_gives_its_model_back(server: &Server, packages: Value) {
    let defaults = with(packages, json!({"resources": {"memory": "2Gi"}}));
    let project = Project::with(&[(".regatta.yaml", &defaults.to_string())]);
    project.shell(&format!(
        "cp -R '{}/examples/project/.' .",
        env!("CARGO_MANIFEST_DIR")
    ));

    let _cores = CORES.lock().await;
    let command = format!(
        "run --image {IMAGE} --code . --outputs out --checkpoints --framework pytorch --replicas 2 \
         -- torchrun -m net.train"
    );
    let arguments: Vec<&str> = command.split(' ').collect();
    let mut running = Process::spawn(&mut project.command(server, &arguments));
    running.printed("epoch=3 ").await;
    let id = server.read("/jobs").await["items"][0]["id"].take();
    project.ok(server, &["preempt", text(&id)]).await;
    server.until(text(&id), "/attempts", 2).await;
    let finished = running.finish().await;
    assert_eq!(finished.code, Some(0), "{finished:#?}");
    assert_holds(&finished.stdout, "rank 0 resumes at epoch");
    assert_holds(&finished.stdout, "rank 1 resumes at epoch");
    assert_eq!(finished.stdout.matches("epoch=3 ").count(), 1);

    project
        .ok(server, &["download", text(&id), "--to", "results/"])
        .await;
    let judge = "import torch; from net.model import *; model = network(); \
                 model.load_state_dict(torch.load('results/out/model.pt')); x, y = batch(500); \
                 assert ((model(x) - y) ** 2).mean() < 0.05";
    project.shell(&format!(
        "{}/bin/python -c \"{judge}\"",
        setting("REGATTA_TEST_PYTORCH")
    ));
}
