//! Grids, their parameters, reruns that supersede, and the id of an array.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{assert_holds, column, job, text, with};

async fn jobs_of(server: &Server, set: &str) -> Value {
    server.read(&format!("/jobs?jobSet={set}")).await["items"].take()
}

#[tokio::test]
async fn a_grid_is_mended_by_a_rerun_and_one_command_finds_its_best_job() {
    let server = Server::local().await;
    let project = Project::with(&[]);
    let flags =
        "--job-set tune --grid LR=1e-2,0.10 --grid WIDTH=64,128 --parallelism 3 --metric loss";
    let script = r#"[ "$LR $WIDTH $MENDED" != "0.10 128 " ] || { printf 'NaN seen'; exit 1; }; echo "loss=$((1000 / WIDTH))$LR""#;
    let first = project.submit(&server, flags, script).await;
    assert_eq!(
        project.cli(&server, &["wait", "--set", "tune"]).await.code,
        Some(1)
    );
    assert_holds(
        &project.ok(&server, &["get", &first]).await.stdout,
        "LR=1e-2 WIDTH=64\n",
    );
    let failed = jobs_of(&server, "tune").await[0].take();
    assert_eq!(failed["parameters"], json!({"LR": "0.10", "WIDTH": "128"}));
    let found = project
        .ok(&server, &["logs", "--set", "tune", "--search", "NaN"])
        .await;
    assert_eq!(
        found.stdout,
        format!("[{} LR=0.10 WIDTH=128] NaN seen\n", text(&failed["id"]))
    );

    project
        .ok(&server, &["jobset", "rerun", "tune", "-e", "MENDED=1"])
        .await;
    let after_set = project
        .submit(&server, "--after-set tune", "exec true")
        .await;
    let after_array = project
        .submit(&server, &format!("--after-array {first}"), "exec true")
        .await;
    project.ok(&server, &["wait", "--set", "tune"]).await;
    project
        .ok(&server, &["wait", &after_set, &after_array])
        .await;
    let set = server.read("/jobsets/tune").await;
    assert_eq!(
        [&set["total"], &set["counts"], &set["superseded"]],
        [&json!(4), &json!({"succeeded": 4}), &json!(1)]
    );
    let listed = project
        .ok(&server, &["list", "--job-set", "tune"])
        .await
        .stdout;
    assert_eq!(listed.matches("LR=0.10 WIDTH=128").count(), 2, "{listed}");

    let table = project
        .ok(&server, &["metrics", "--set", "tune", "--sort", "loss"])
        .await
        .stdout;
    let rows: Vec<Vec<&str>> = table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    assert_eq!(rows.len(), 5, "{table}");
    assert_holds(&rows[1].join(" "), "succeeded 1e-2");
    assert_eq!(rows[1].last(), Some(&"0.71"), "{table}");
}

#[tokio::test]
async fn only_a_rerun_in_the_same_set_supersedes_and_only_a_job_that_did_not_succeed() {
    let server = Server::local().await;
    let in_set = |command: &str| with(job(command), json!({"jobSet": "s"}));
    let good = server.run(in_set("true")).await;
    let bad = server.submit(in_set("false")).await;
    server.reaches(&bad, "failed").await;
    server
        .post(&format!("/jobs/{good}/rerun"), json!({}))
        .await
        .expect(201);
    server
        .post(&format!("/jobs/{bad}/rerun"), json!({"jobSet": "other"}))
        .await
        .expect(201);
    let set = server.read("/jobsets/s").await;
    assert_eq!(
        [&set["total"], &set["counts"]["failed"], &set["superseded"]],
        [&json!(3), &json!(1), &Value::Null]
    );
}

#[tokio::test]
async fn an_arrays_id_warns_that_it_means_one_job_and_the_flag_covers_just_the_array() {
    let server = Server::idle().await;
    let project = Project::with(&[]);
    let bystander = project.submit(&server, "--job-set s", "exec true").await;
    let array = project
        .submit(&server, "--job-set s --array 3", "exec true")
        .await;

    let dependent = server
        .post("/jobs", with(job("true"), json!({"dependsOn": [&array]})))
        .await
        .expect(201);
    assert_holds(
        text(&dependent["warnings"][0]),
        &format!("--after-array {array}"),
    );
    let on_array = server
        .submit(with(job("true"), json!({"dependsOn": [{"array": &array}]})))
        .await;
    let awaited = server
        .read(&format!("/jobs/{on_array}/explain"))
        .await
        .to_string();
    assert_eq!(
        awaited.matches(r#""when":"succeeded""#).count(),
        3,
        "{awaited}"
    );
    let on_plain_job = with(job("true"), json!({"dependsOn": [{"array": &bystander}]}));
    assert_eq!(
        server.post("/jobs", on_plain_job).await.faulty_fields(),
        json!(["dependsOn[0]"])
    );

    for command in ["cancel", "wait"] {
        let finished = project.cli(&server, &[command, &array]).await;
        assert_holds(
            &finished.stderr,
            &format!("regatta {command} --array {array}"),
        );
    }
    assert_eq!(
        column(&jobs_of(&server, "s").await, "/state"),
        json!(["queued", "queued", "cancelled", "queued"])
    );
    project.ok(&server, &["cancel", "--array", &array]).await;
    assert_eq!(
        column(&jobs_of(&server, "s").await, "/state"),
        json!(["cancelled", "cancelled", "cancelled", "queued"])
    );
}

#[tokio::test]
async fn a_grid_keeps_its_spellings_and_a_wrong_one_is_refused_by_name() {
    let server = Server::idle().await;
    let file = "image: x\njobSet: s\narray: {grid: {V: [3.10, 1e-5, true, 007]}}";
    server.post_raw("/jobs", file).await.expect(201);
    assert_eq!(
        column(&jobs_of(&server, "s").await, "/parameters/V"),
        json!(["007", "true", "1e-5", "3.10"])
    );

    let hundred: Vec<u32> = (0..100).collect();
    for (array, field) in [
        (json!({"grid": {"A": []}}), "array.grid.A"),
        (json!({"grid": {"A B": [1]}}), "array.grid.A B"),
        (json!({"grid": {"A": [1]}, "size": 1}), "array.grid"),
        (
            json!({"grid": {"A": hundred, "B": hundred, "C": [1, 2]}}),
            "array.grid",
        ),
    ] {
        let refused = server
            .post("/jobs", with(job("true"), json!({"array": array})))
            .await;
        assert_eq!(refused.faulty_fields(), json!([field]));
    }
}
