//! Arrays, dependencies and job sets.

use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, job, text, with};

/// Waits until a job set has ended, and gives its number of jobs in each state.
async fn final_counts(server: &Server, set: &str) -> Value {
    eventually(async || {
        let set = server.read(&format!("/jobsets/{set}")).await;
        check(set["finishedAt"].is_string(), &set).map(|()| set["counts"].clone())
    })
    .await
}

#[tokio::test]
async fn an_array_makes_ordinary_jobs_and_keeps_to_its_limit() {
    let server = Server::local().await;
    let array =
        json!({"name": "try", "array": {"parameters": ["a b", 2, 3, 4, 5, 6], "parallelism": 2}});
    let script = "echo $REGATTA_ARRAY_INDEX/$REGATTA_ARRAY_SIZE $REGATTA_ARRAY_VALUE; sleep 0.5; \
                  [ $REGATTA_ARRAY_INDEX != 1 ]";
    let first = server
        .post("/jobs", with(job(script), array))
        .await
        .expect(201);
    assert_eq!(first["name"], "try-0");
    assert_eq!(first["array"]["size"], 6);
    assert_eq!(first["array"]["jobSet"], first["jobSet"]);
    let last = server.read("/jobs?name=try-5").await["items"][0].take();
    assert_eq!(last["reason"]["code"], "array_limit");
    server.act(text(&last["id"]), "cancel").await;

    assert_eq!(
        final_counts(&server, text(&first["jobSet"])).await,
        json!({"succeeded": 4, "failed": 1, "cancelled": 1})
    );
    assert_eq!(server.log(text(&first["id"]), "").await, "0/6 a b\n");
    let most_at_once = "
        SELECT max((
            SELECT count(*) FROM runs b
            WHERE b.created_at <= a.created_at AND b.finished_at > a.created_at + interval '50ms'
        ))
        FROM runs a";
    assert_eq!(server.database.number(most_at_once).await, 2);
}

#[tokio::test]
async fn a_pipeline_in_one_file_runs_in_order() {
    let server = Server::local().await;
    let created = server
        .post_raw("/jobs/batch", include_str!("../../../examples/sweep.yaml"))
        .await
        .expect(201);
    assert_eq!(
        column(&created, "/name"),
        json!(["prepare", "train-0", "report"])
    );
    assert_eq!(
        final_counts(&server, "sweep").await,
        json!({"succeeded": 5})
    );
    assert_eq!(
        server.log(text(&created["items"][1]["id"]), "").await,
        "run 0 with a rate of 1e-2\n"
    );
    let too_early = "
        SELECT count(*) FROM runs r JOIN jobs a ON a.id = r.job_id, jobs b
        WHERE b.number < a.number
          AND left(b.name, 5) <> left(a.name, 5)
          AND r.created_at + interval '50ms' < b.finished_at";
    assert_eq!(server.database.number(too_early).await, 0);
}

#[tokio::test]
async fn jobs_that_can_no_longer_start_are_cancelled_with_the_reason() {
    let server = Server::local().await;
    let after = |dependency: Value| with(job("true"), json!({"dependsOn": [dependency]}));
    let root = server
        .submit(with(job("exec sleep 600"), json!({"jobSet": "inputs"})))
        .await;
    let child = server.submit(after(json!(root))).await;
    let grandchild = server.submit(after(json!(child))).await;
    let regardless = server
        .submit(after(json!({"jobSet": "inputs", "when": "ended"})))
        .await;
    server
        .submit(with(job("exec sleep 600"), json!({"jobSet": "inputs"})))
        .await;
    let answer = server.read(&format!("/jobs/{child}/explain")).await;
    assert_eq!(answer["dependencies"][0]["job"], root);

    server.act(&root, "cancel").await;
    let cancelled_job = server.reaches(&grandchild, "cancelled").await;
    assert_holds(text(&cancelled_job["reason"]["message"]), &child);
    server.reaches(&regardless, "succeeded").await;
    server
        .reaches(&server.submit(after(json!(root))).await, "cancelled")
        .await;
    server.run(after(json!(regardless))).await;
    server.delete(&format!("/jobs/{root}")).await.expect(204);
}

#[tokio::test]
async fn a_wrong_array_or_dependency_stores_nothing() {
    let server = Server::idle().await;
    let hidden = server.submit(job("true")).await;
    let bot = server.user("bot", &[("submit", "default")]).await;
    for (fields, field) in [
        (json!({"array": 0}), "array"),
        (json!({"array": 10_001}), "array"),
        (json!({"array": {"size": 2, "paralelism": 1}}), "array"),
        (json!({"array": [{"1A": "x"}]}), "array.parameters[0].1A"),
        (json!({"dependsOn": ["nope"]}), "dependsOn[0]"),
        (json!({"dependsOn": [hidden]}), "dependsOn[0]"),
        (json!({"name": "me", "dependsOn": ["me"]}), "dependsOn[0]"),
        (json!({"dependsOn": [{"jobSet": "empty"}]}), "dependsOn[0]"),
    ] {
        let reply = bot.post("/jobs", with(job("true"), fields)).await;
        assert_eq!(reply.faulty_fields(), json!([field]));
    }
    assert_eq!(server.job_count().await, 1);
}

#[tokio::test]
async fn a_set_is_one_owners_and_is_reprioritised_cancelled_and_rerun_as_a_whole() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"quota": {"cpu": 2}}))
        .await
        .expect(200);
    let bot = server.user("bot", &[("submit", "default")]).await;
    let viewer = server.user("viewer", &[("view", "default")]).await;
    let in_set = |command: &str| with(job(command), json!({"jobSet": "a/b c"}));
    let failed = bot.submit(in_set("false")).await;
    bot.reaches(&failed, "failed").await;
    let others = server.submit(in_set("exec sleep 600")).await;
    bot.submit(with(in_set("exec sleep 600"), json!({"array": 4})))
        .await;

    let path = "/jobsets/a%2Fb%20c";
    viewer
        .post(&format!("{path}/cancel?owner=bot"), json!({}))
        .await
        .expect(403);
    bot.patch(path, json!({"priority": "low"}))
        .await
        .expect(200);
    assert_eq!(
        column(&bot.read("/jobs").await, "/priority"),
        json!([-100, -100, -100, -100, 0])
    );
    bot.post(&format!("{path}/cancel"), json!({}))
        .await
        .expect(200);
    assert_eq!(
        final_counts(&server, "a%2Fb%20c?owner=bot").await,
        json!({"cancelled": 4, "failed": 1})
    );
    assert_eq!(server.reaches(&others, "running").await["priority"], 0);
    assert_eq!(
        column(&viewer.read("/jobsets?owner=bot").await, "/total"),
        json!([5])
    );

    let rerun = async || {
        bot.post(&format!("{path}/rerun"), json!({"command": "true"}))
            .await
            .expect(201)
    };
    assert_eq!(column(&rerun().await, "/rerunOf"), json!([failed]));
    assert!(items(&rerun().await).is_empty());
}
