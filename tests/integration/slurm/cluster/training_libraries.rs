//! The real PyTorch and Lightning under `srun`.

use serde_json::json;

use crate::slurm::reason_codes;
use crate::support::cluster::Namespace;
use crate::support::project::Project;
use crate::support::pytorch::{CORES, with_environments};
use crate::support::server::Server;
use crate::support::{assert_holds, setting, with};

/// Submits a script for Bash, which comes from the host as the packages do.
async fn submit(server: &Server, script: &str, program: (&str, &str)) -> String {
    let launchers = setting("REGATTA_TEST_LAUNCHERS");
    let script = script.replacen("/bin/bash", &format!("{launchers}/bin/bash"), 1);
    let packages = with_environments(server, &[setting("REGATTA_TEST_PYTORCH"), launchers]).await;
    // Lightning ignores SIGTERM under Slurm, so a requeue takes the whole grace period.
    let defaults = with(packages, json!({"gracePeriod": "5s"}));
    let project = Project::with(&[
        (".regatta.yaml", &defaults.to_string()),
        ("job.sbatch", &script),
        program,
    ]);
    let submitted = project
        .ok(
            server,
            &["sbatch", "--code", ".", "--checkpoints", "job.sbatch"],
        )
        .await;
    submitted.stdout.trim().to_owned()
}

#[tokio::test]
async fn torchrun_all_reduces_under_srun() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let _cores = CORES.lock().await;
    let script = include_str!("../../../../examples/slurm/torchrun.sbatch");
    let program = include_str!("../../../../examples/slurm/allreduce.py");
    let id = submit(&server, script, ("allreduce.py", program)).await;
    server.reaches(&id, "succeeded").await;
    let log = server.log(&id, "").await;
    for rank in [0, 1] {
        assert_holds(&log, &format!("rank {rank} of 2: the sum is 3\n"));
    }
}

#[tokio::test]
async fn lightning_saves_and_requeues_at_its_signal_and_then_resumes() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let _cores = CORES.lock().await;
    let script = "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=1 --mem=2G -t 60\n#SBATCH --signal=SIGUSR1@600\n\
                  srun python train.py\n";
    let id = submit(
        &server,
        script,
        ("train.py", include_str!("../lightning.py")),
    )
    .await;
    server.logged(&id, "rank 1 has learnt").await;
    let path = format!("/jobs/{id}");
    server
        .patch(&path, json!({"timeout": "10m"}))
        .await
        .expect(200);
    server.until(&id, "/attempts", 2).await;
    server
        .patch(&path, json!({"timeout": "1h"}))
        .await
        .expect(200);

    server.reaches(&id, "succeeded").await;
    assert_eq!(
        reason_codes(&server, &id).await,
        json!(["requeued", "succeeded"])
    );
    // Each rank has data of its own, so the weight is 3 only if they have trained together.
    let log = server.log(&id, "").await;
    let resumed = log
        .lines()
        .filter(|line| line.contains(" begins at epoch ") && line.ends_with(" with 3.0"));
    assert_eq!(resumed.count(), 2, "{log}");
}
