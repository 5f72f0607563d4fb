//! The command itself.

use serde_json::{Value, json};

use super::sbatch;
use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, column, text};

#[tokio::test]
async fn a_script_from_windows_runs_with_its_arguments_code_and_outputs() {
    let server = Server::local().await;
    let script = "\u{feff}#!/bin/sh -e\r\n#SBATCH\t-p elsewhere # the site's\r\n#SBATCH -o %j.out -A lab\r\n\
                  module load cuda\r\nsrun work.sh \"$@\" >result\r\nexit 3\r\n";
    let defaults = format!("image: {IMAGE}");
    let project = Project::with(&[
        ("job.sbatch", script),
        ("work.sh", "#!/bin/sh\necho \"$1|$2\""),
        (".regatta.yaml", &defaults),
    ]);
    project.shell("chmod +x work.sh");

    let refused = project.cli(&server, &["submit", "job.sbatch"]).await;
    assert_holds(
        &refused.stderr,
        "submit it with `regatta sbatch job.sbatch`",
    );
    let refused = project.cli(&server, &["sbatch", "job.sbatch"]).await;
    assert_holds(&refused.stderr, "name one with --partition");

    let options = [
        "sbatch",
        "-Wp",
        "default",
        "--code=.",
        "--outputs",
        "result",
        "-o",
        "json",
    ];
    let arguments = [&options[..], &["job.sbatch", "--time", "a '$b'"]].concat();
    let finished = project.cli(&server, &arguments).await;
    assert_eq!(finished.code, Some(3), "{finished:#?}");
    for warning in [
        "line 3: --output=%j.out is ignored",
        "line 3: --account=lab is ignored",
        "`module` cannot work",
    ] {
        assert_holds(&finished.stderr, warning);
    }
    let job: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(job["name"], "job.sbatch");
    project
        .ok(&server, &["download", text(&job["id"]), "--to", "back"])
        .await;
    assert_eq!(project.read("back/result"), "--time|a '$b'\n");
}

#[tokio::test]
async fn a_dependency_on_an_array_waits_for_all_of_it() {
    let server = Server::local().await;
    let body = r#"echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_JOB_ID; [ $SLURM_ARRAY_TASK_ID != 7 ]"#;
    let array = sbatch(&server, "--array=1-7:3%1", body).await;
    let number = regatta_model::names::job_number(&array);
    let on_success = sbatch(&server, &format!("-d afterok:{array}"), "true").await;
    let on_end = sbatch(&server, &format!("-d afterany:{number}"), "true").await;
    server.reaches(&on_end, "succeeded").await;
    let members = server.read(&format!("/jobs?jobSet=array-{array}")).await["items"].take();
    assert_eq!(
        column(&members, "/state"),
        json!(["failed", "succeeded", "succeeded"])
    );
    assert_eq!(
        server.log(text(&members[1]["id"]), "").await,
        format!("4 of 3 {number}\n")
    );
    assert_eq!(members[1]["name"], "job.sh-4");
    server.reaches(&on_success, "cancelled").await;
}

#[tokio::test]
async fn a_singleton_waits_for_its_namesakes() {
    let server = Server::idle().await;
    let first = sbatch(&server, "-J train", "true").await;
    sbatch(&server, "-J train-more", "true").await;
    let second = sbatch(&server, "-J train -d singleton", "true").await;
    assert_eq!(
        server.job(&second).await["spec"]["dependsOn"],
        json!([{"job": first, "when": "ended"}])
    );
}

#[tokio::test]
async fn a_constraint_runs_the_job_in_the_pool_of_its_name() {
    let server = Server::local().await;
    for name in ["small", "large", "closed"] {
        server
            .post("/pools", json!({"name": name}))
            .await
            .expect(201);
    }
    let queue = json!({"name": "lab", "pools": [{"pool": "small"}, {"pool": "large"}]});
    server.post("/queues", queue).await.expect(201);
    for (options, pool) in [
        ("-p lab", "small"),
        ("-p lab -C large", "large"),
        ("-p lab -C closed", "small"),
    ] {
        let id = sbatch(&server, options, "true").await;
        server.reaches(&id, "succeeded").await;
        assert_eq!(server.runs(&id, "/pool").await, json!([pool]), "{options}");
    }
    let job = json!({"image": IMAGE, "queue": "lab", "pool": "closed"});
    assert_eq!(
        server.post("/jobs", job).await.faulty_fields(),
        json!(["pool"])
    );
}
