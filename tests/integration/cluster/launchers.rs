//! The real Open MPI and Ray, with no operator and no sshd.

use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::marks::Marks;
use crate::support::proxy::Fault;
use crate::support::pytorch::{CORES, with_environments};
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, setting, with};

/// Returns an example as it runs here, with the folder of [`Marks`] mounted.
async fn example_for(server: &Server, example: &str) -> Value {
    let mut packages = with_environments(server, &[setting("REGATTA_TEST_LAUNCHERS")]).await;
    packages["volumes"]
        .as_array_mut()
        .unwrap()
        .push(Marks::volumes()[0].take());
    let mut job = with(serde_saphyr::from_str(example).unwrap(), packages);
    job["setup"] = "echo prepared".into();
    job
}

/// Runs a job whose program marks each start, and has it fail with the code 7 after a preemption.
async fn assert_is_preempted_cleanly_and_then_fails_once(
    namespace: &Namespace,
    server: &Server,
    marks: &Marks,
    job: Value,
) {
    let id = server.submit(job).await;
    marks.reach("starts", 1).await;
    server.act(&id, "preempt").await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["exitCode"], 7, "{failed:#}");
    assert_eq!(
        server.runs(&id, "/outcome/verdict").await,
        json!(["preempted", "failed"])
    );
    assert_eq!(marks.read("starts"), ["1", "2"]);
    namespace.is_cleared_of(&id).await;
}

const MARK_AND_FAIL_LATER: &str = r#"
import os, sys, time
attempt = os.environ["REGATTA_ATTEMPT"]
with open("/marks/starts", "a") as marks:
    print(attempt, file=marks)
time.sleep(600 if attempt == "1" else 0)
sys.exit(7)
"#;

#[tokio::test]
async fn open_mpi_runs_as_any_user_where_no_operator_is_installed() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(&["GET /apis/kubeflow.org"], Fault::Refuse(404, "NotFound"));
    eventually(async || {
        let cluster = server.read("/clusters").await["items"][0].take();
        let runtimes = cluster["runtimes"].as_array().cloned().unwrap_or_default();
        let is_missing = |runtime: &Value| {
            runtime.to_string().contains("MPIJob") && runtime["available"] == false
        };
        check(
            cluster["healthy"] == true && runtimes.iter().filter(|it| is_missing(it)).count() == 2,
            cluster,
        )
    })
    .await;
    let marks = Marks::on(&server).await;
    let job = example_for(
        &server,
        include_str!("../../../examples/mpi-allreduce.yaml"),
    )
    .await;
    let _cores = CORES.lock().await;

    let as_user = json!({"env": {"HOME": "/regatta/work", "TMPDIR": "/dev/shm"}, "podTemplate": {"spec": {"securityContext": {"runAsUser": 1234}}}});
    let id = server.run(with(job.clone(), as_user)).await;
    let log = server.log(&id, "").await;
    // mpirun may put another rank's text between a line and its newline.
    for rank in 0..4 {
        assert_holds(
            &log,
            &format!("rank {rank} of 4: the sum is 10 over 2 pods"),
        );
    }
    assert_eq!(log.matches("prepared").count(), 3);
    assert_eq!(
        column(&server.history(&id, "runs").await[0]["objects"], "/kind"),
        json!(["Job", "Job"])
    );

    let program = format!(
        "from mpi4py import MPI\nMPI.COMM_WORLD.Barrier()\nif MPI.COMM_WORLD.rank != 3:\n    raise SystemExit{MARK_AND_FAIL_LATER}"
    );
    let failing = with(job, json!({"files": {"allreduce.py": program}}));
    assert_is_preempted_cleanly_and_then_fails_once(&namespace, &server, &marks, failing).await;
}

#[tokio::test]
async fn mpirun_in_a_slurm_script_reaches_the_other_pods_through_srun() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let _marks = Marks::on(&server).await;
    let job = example_for(
        &server,
        include_str!("../../../examples/mpi-allreduce.yaml"),
    )
    .await;
    let _cores = CORES.lock().await;
    let as_script =
        json!({"framework": "slurm", "processesPerPod": null, "slurm": {"tasksPerNode": 2}});
    let id = server.run(with(job, as_script)).await;
    assert_holds(
        &server.log(&id, "").await,
        "rank 3 of 4: the sum is 10 over 2 pods",
    );
}

#[tokio::test]
async fn ray_gets_its_workers_without_kuberay() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"operators": "never"}}))
        .await;
    let marks = Marks::on(&server).await;
    let job = example_for(&server, include_str!("../../../examples/ray.yaml")).await;
    let _cores = CORES.lock().await;

    let for_kuberay = json!({"rayStartParams.head.block": true, "rayStartParams.head.port": 6380});
    let id = server
        .run(with(job.clone(), json!({"options": for_kuberay})))
        .await;
    assert_holds(&server.log(&id, "task=head-0").await, "2 CPUs on 2 pods\n");

    let failing = with(
        job,
        json!({"files": {"tasks.py": format!("import ray\nray.init(){MARK_AND_FAIL_LATER}")}}),
    );
    assert_is_preempted_cleanly_and_then_fails_once(&namespace, &server, &marks, failing).await;
}
