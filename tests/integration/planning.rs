//! `regatta simulate`, and the checks that it shares with `regatta apply`.

use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

const TRACE: &str = "submission_time,duration,num_gpu\n0,100,2\n0,100,2\n200,0,1\n";

/// Nothing listens at this address.
fn no_server() -> Api {
    Api::new("http://127.0.0.1:1", "")
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Returns the text of the guide's first block in a language.
fn block_of_guide(language: &str) -> &'static str {
    let guide = include_str!("../../docs/guide/lab.md");
    let (_, rest) = guide.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[tokio::test]
async fn a_trace_is_replayed_with_no_server_by_quota_or_on_nodes() {
    let setup = "queues: [{name: team, quota: {gpu: 4}}]";
    let project = Project::with(&[("lab.yaml", setup), ("jobs.csv", TRACE)]);
    let simulate = async |more: &str| {
        let line = format!("simulate --setup lab.yaml --trace jobs.csv --queue team -o json{more}");
        let answer = project.ok(&no_server(), &words(&line)).await.stdout;
        serde_json::from_str::<Value>(&answer).unwrap()["queues"][0].take()
    };
    let by_quota = simulate("").await;
    assert_eq!(by_quota["jobs"], 3);
    assert_eq!(by_quota["p95WaitSeconds"], 0.0);
    assert_eq!(by_quota["utilisation"], 0.5);
    assert_eq!(
        simulate(" --nodes 1 --gpus-per-node 3").await["p95WaitSeconds"],
        100.0
    );

    project.write(
        "jobs.csv",
        "submission_time,duration,num_gpu,queue\n0,1,1,\n0,1,1,taem\n",
    );
    let line = words("simulate --setup lab.yaml --trace jobs.csv");
    let refused = project.cli(&no_server(), &line).await;
    assert_holds(&refused.stderr, "jobs.csv: line 3: queue: ");
    assert_holds(&refused.stderr, "team");
}

#[tokio::test]
async fn the_servers_own_history_is_replayed_as_it_is_set_up_and_as_a_file_would_have_it() {
    let server = Server::local().await;
    server
        .submit(with(job("sleep 2"), json!({"array": 2, "jobSet": "s"})))
        .await;
    let project = Project::with(&[("lab.yaml", "queues: [{name: default, quota: {cpu: 1}}]")]);
    for id in items(&column(&server.read("/jobs").await, "/id")) {
        server.reaches(text(id), "succeeded").await;
    }
    let line = words("simulate --setup lab.yaml --since 1d -o json");
    let answer: Value = serde_json::from_str(&project.ok(&server, &line).await.stdout).unwrap();
    assert_eq!(answer["current"]["queues"][0]["maxWaitSeconds"], 0.0);
    assert!(
        answer["queues"][0]["maxWaitSeconds"].as_f64() > Some(0.5),
        "{answer}"
    );
    assert_eq!(server.read("/queues/default").await["quota"], json!({}));
}

#[tokio::test]
async fn the_guides_lab_is_set_up_whole_and_a_slip_in_it_changes_nothing() {
    let server = Server::local().await;
    let lab = block_of_guide("yaml");
    let project = Project::with(&[("jobs.csv", block_of_guide("csv"))]);
    let apply = words("apply -f lab.yaml");
    for (right, wrong, place) in [
        (
            "- name: lab\n",
            "- name: lab\n    parent: science\n",
            "cohorts[0].parent: makes a cycle",
        ),
        ("0 2 * * *", "0 25 * * *", "schedules[0].cron"),
        ("\"0 2 * * *\"", "*/5 * * * *", "put quotes around"),
        (
            "08:00:00Z",
            "08:00:00",
            "windows[0].start: must be a time with its zone",
        ),
        (
            "{queue: vision,",
            "{queue: visoin,",
            "grants[0].queue: unknown queue",
        ),
        (
            "period: month",
            "timeZone: Mars/Olympus",
            ".budget.timeZone",
        ),
    ] {
        project.write("lab.yaml", lab.replacen(right, wrong, 1));
        assert_holds(&project.cli(&server, &apply).await.stderr, place);
    }
    assert_eq!(
        column(&server.read("/queues").await, "/name"),
        json!(["default"])
    );
    assert_eq!(server.read("/cohorts").await["items"], json!([]));

    project.write(
        "lab.yaml",
        lab.replace("cohort: product", "cohort: prodcut"),
    );
    let warned = project
        .ok(&server, &words("apply -f lab.yaml --dry-run"))
        .await;
    assert_holds(&warned.stderr, "did you mean `product`?");

    project.write("lab.yaml", lab);
    project.ok(&server, &apply).await;
    let again = project.ok(&server, &apply).await.stdout;
    assert!(
        again.lines().all(|line| line.ends_with(" unchanged")),
        "{again}"
    );
    let replayed = project
        .ok(
            &server,
            &words("simulate --setup lab.yaml --trace jobs.csv"),
        )
        .await;
    assert_holds(block_of_guide("text"), &replayed.stdout);
}
