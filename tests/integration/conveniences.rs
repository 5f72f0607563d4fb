//! Completions, the schema for job files, waiting for many jobs, and the examples.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{assert_holds, job, with};

#[tokio::test]
async fn shells_and_editors_are_told_the_commands_and_the_fields() {
    let server = Server::idle().await;
    for shell in ["bash", "zsh", "fish"] {
        assert_holds(&server.cli(&["completions", shell]).await.stdout, "jobset");
    }
    let text = server.cli(&["schema"]).await.stdout;
    assert_eq!(text, server.get_public("/job.schema.json").await.text());
    let schema: Value = serde_json::from_str(&text).unwrap();
    for reference in text
        .split("\"$ref\": \"#")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
    {
        assert!(
            schema.pointer(reference).is_some(),
            "{reference} is not defined"
        );
    }
    let definitions = &schema["definitions"];
    assert_eq!(definitions["JobSpec"]["additionalProperties"], false);
    assert_eq!(
        definitions["Condition"]["enum"],
        json!(["succeeded", "ended"])
    );
    for with_short_form in ["Priority", "JobArray", "Dependency", "File"] {
        assert!(
            definitions[with_short_form]["anyOf"].is_array(),
            "{with_short_form}"
        );
    }
}

#[tokio::test]
async fn wait_shows_the_progress_of_a_job_an_array_and_a_set() {
    let server = Server::local().await;
    let id = server.submit(job("exec sleep 600")).await;
    server.reaches(&id, "running").await;
    let impatient = server.cli(&["wait", &id, "--timeout", "3s"]).await;
    assert_eq!(impatient.code, Some(124));
    assert_holds(&impatient.stderr, &format!("job {id} is running"));

    let first = server
        .submit(with(
            job("exit $REGATTA_ARRAY_INDEX"),
            json!({"array": 3, "jobSet": "s"}),
        ))
        .await;
    for arguments in [["wait", "--array", &first], ["wait", "--set", "s"]] {
        let ended = server.cli(&arguments).await;
        assert_eq!(ended.code, Some(1));
        assert_holds(&(ended.stdout + &ended.stderr), "failed=2,succeeded=1");
    }
}

#[tokio::test]
async fn the_examples_of_single_jobs_run_as_their_comments_say() {
    let server = Server::local().await;
    for (name, output) in [
        ("hello", "Hello from j"),
        ("script-with-files", "mean loss: 0.560\n"),
    ] {
        let file = format!("{}/examples/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        let finished = server.cli(&["submit", "--follow", &file]).await;
        assert_eq!(finished.code, Some(0));
        assert_holds(&finished.stdout, output);
    }
}

#[test]
fn every_reason_code_is_described_in_the_reference() {
    let reference = include_str!("../../docs/reference/reasons.md");
    for code in regatta_model::reason::ReasonCode::KNOWN {
        assert!(
            reference.contains(&format!("`{code}`")),
            "{code} is missing"
        );
    }
}
