//! The quota tree, turns by history, budgets and forecasts.

use chrono::{TimeDelta, Utc};
use nix::sys::signal::Signal;
use regatta_model::DateTime;
use serde_json::{Value, json};

use crate::support::executor::IdleExecutor;
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, job, text, with};

fn with_gpus(gpus: u32, fields: Value) -> Value {
    with(
        with(job("true"), json!({"resources": {"gpu": gpus}})),
        fields,
    )
}

async fn until_count(server: &Server, query: &str, wanted: i64) {
    eventually(async || {
        let count = server.database.number(query).await;
        check(count == wanted, count)
    })
    .await;
}

#[tokio::test]
async fn a_team_borrows_across_departments_within_its_limit_and_the_owner_takes_it_back() {
    let server = Server::idle().await;
    let _executor = IdleExecutor::attach(&server, "any", Value::Null).await;
    for cohort in [
        json!({"name": "science", "parent": "lab", "borrowingLimit": {"gpu": 1}}),
        json!({"name": "product", "parent": "lab"}),
    ] {
        server.post("/cohorts", cohort).await.expect(201);
    }
    for (name, cohort) in [
        ("vision", "science"),
        ("speech", "science"),
        ("search", "product"),
    ] {
        let queue = json!({"name": name, "cohort": cohort, "quota": {"gpu": 2}});
        server.post("/queues", queue).await.expect(201);
    }
    let too_large = server
        .post("/jobs", with_gpus(6, json!({"queue": "vision"})))
        .await;
    assert_eq!(too_large.faulty_fields(), json!(["resources"]));

    server
        .submit(with_gpus(1, json!({"queue": "vision", "array": 8})))
        .await;
    until_count(&server, "SELECT count(*) FROM runs", 5).await;
    server
        .submit(with_gpus(2, json!({"queue": "search"})))
        .await;
    until_count(
        &server,
        "SELECT count(*) FROM runs WHERE state = 'stopping'",
        1,
    )
    .await;

    let user = server.user("user", &[("submit", "search")]).await;
    assert_eq!(
        column(&user.read("/cohorts").await, "/name"),
        json!(["product"])
    );
    user.get("/cohorts/science").await.expect(404);
}

#[tokio::test]
async fn a_cycle_is_refused_with_its_chain_and_changes_nothing() {
    let server = Server::idle().await;
    for (name, parent) in [("a", "b"), ("b", "c")] {
        let cohort = json!({"name": name, "parent": parent});
        server.post("/cohorts", cohort).await.expect(201);
    }
    let closing = server
        .post("/cohorts", json!({"name": "c", "parent": "a"}))
        .await;
    assert_eq!(closing.faulty_fields(), json!(["parent"]));
    assert_holds(&closing.text(), "c -> a -> b -> c");
    let moving = server.patch("/cohorts/b", json!({"parent": "b"})).await;
    assert_holds(&moving.text(), "b -> b");
    assert_eq!(
        column(&server.read("/cohorts").await, "/parent"),
        json!(["b", "c"])
    );
}

#[tokio::test]
async fn the_user_who_has_used_least_goes_first_on_a_replica_that_has_seen_none_of_that_use() {
    let mut leader = Server::idle().await;
    let settings = json!({"quota": {"gpu": 1}, "usageHalfLife": "7d", "state": "held"});
    leader.patch("/queues/default", settings).await.expect(200);
    let mut jobs = Vec::new();
    for name in ["heavy", "unlucky", "light"] {
        let user = leader.user(name, &[("submit", "default")]).await;
        jobs.push(user.submit(with_gpus(1, json!({}))).await);
    }
    // Two half-lives make a quarter of 100 hours, and a run that was lost counts for nothing.
    let past = "
        INSERT INTO usage (job_id, attempt, queue, owner, labels, amounts, admitted_at, ended_at, verdict)
        SELECT 'gone', 1, 'default', owner, '{}', ARRAY[0, 0, gpus], now() - ago - interval '1h', now() - ago, verdict
        FROM (VALUES ('heavy', 75, interval '0', 'succeeded'), ('light', 100, '14d', 'failed'),
                     ('unlucky', 500, '0', 'interrupted')) AS past (owner, gpus, ago, verdict)";
    leader.database.execute(past).await;

    let standby = leader.replica().await;
    let parts = standby.read("/queues/default/status").await["recentUse"].take();
    assert!(
        (parts["heavy"].as_f64().unwrap() - 0.75).abs() < 0.001,
        "{parts}"
    );
    assert_eq!(parts["unlucky"], Value::Null);

    leader.stop(Signal::SIGKILL).await;
    let executor = IdleExecutor::attach(&standby, "any", Value::Null).await;
    standby
        .patch("/queues/default", json!({"state": "open"}))
        .await
        .expect(200);
    for index in [1, 2, 0] {
        standby.reaches(&jobs[index], "starting").await;
        executor.succeed(&jobs[index]).await;
    }
}

#[tokio::test]
async fn a_budget_sets_a_timeout_aside_gives_the_rest_back_and_warns_once() {
    let server = Server::idle().await;
    let executor = IdleExecutor::attach(&server, "any", Value::Null).await;
    let budget = json!({"budget": {"gpuHours": 10, "period": "month"}});
    server.patch("/queues/default", budget).await.expect(200);
    let first = server.submit(with_gpus(2, json!({"timeout": "4h"}))).await;
    let second = server.submit(with_gpus(1, json!({"timeout": "3h"}))).await;
    let held = server.until(&second, "/reason/code", "budget").await;
    assert_holds(
        text(&held["reason"]["message"]),
        "needs 3 GPU-hours until its timeout, and 2 of 10 are left",
    );
    assert_holds(
        &server.cli(&["why", &second]).await.stdout,
        "Of the budget of queue default",
    );

    executor.succeed(&first).await;
    server.reaches(&second, "starting").await;
    let warnings = async |wanted: Value| {
        eventually(async || {
            let events = server.history(&second, "events").await;
            let notes = items(&events)
                .iter()
                .filter(|event| event["type"] == "note");
            let codes: Value = notes.map(|event| event["reason"]["code"].clone()).collect();
            check(codes == wanted, codes)
        })
        .await;
    };
    let spend = |hours: u32| {
        format!(
            "INSERT INTO usage (job_id, attempt, queue, owner, labels, amounts, admitted_at, ended_at)
             VALUES ('gone', 1, 'default', 'root', '{{}}', ARRAY[0, 0, {hours} * 3600], now() - interval '1s', now())"
        )
    };
    server.database.execute(&spend(8)).await;
    warnings(json!(["budget_low"])).await;
    server.database.execute(&spend(2)).await;
    warnings(json!(["budget_low", "budget_spent"])).await;
    assert_eq!(server.job(&second).await["state"], "starting");

    let third = server.submit(with_gpus(1, json!({}))).await;
    server.until(&third, "/reason/code", "budget").await;
    let lenient = json!({"budget": {"whenSpent": "lowPriority"}});
    server.patch("/queues/default", lenient).await.expect(200);
    let admitted = server.reaches(&third, "starting").await;
    assert_holds(
        text(&admitted["reason"]["message"]),
        "makes way for any other job",
    );
    assert_holds(
        &server.cli(&["queue", "status", "default"]).await.stdout,
        "of 10 GPU-hours",
    );
}

#[tokio::test]
async fn a_job_far_back_in_line_and_a_dry_run_are_told_when_they_will_start() {
    let server = Server::idle().await;
    let _executor = IdleExecutor::attach(&server, "any", Value::Null).await;
    server
        .patch("/queues/default", json!({"quota": {"gpu": 10}}))
        .await
        .expect(200);
    let hour_long = |fields| {
        with_gpus(
            1,
            with(json!({"timeout": "1h", "gracePeriod": "0s"}), fields),
        )
    };
    server.submit(hour_long(json!({"array": 100}))).await;
    let last = server.submit(hour_long(json!({}))).await;
    until_count(&server, "SELECT count(*) FROM runs", 10).await;

    let hours_until = |answer: &Value| {
        let latest: DateTime = answer["expectedStart"]["latest"].as_str()?.parse().ok()?;
        Some((latest - Utc::now() + TimeDelta::minutes(30)).num_hours())
    };
    eventually(async || {
        let explanation = server.read(&format!("/jobs/{last}/explain")).await;
        check(hours_until(&explanation) == Some(10), explanation)
    })
    .await;
    assert_holds(
        &server.cli(&["why", &last]).await.stdout,
        "It is expected to start",
    );
    let large = hour_long(json!({"resources": {"gpu": 10}}));
    let dry_run = server.post("/jobs?dryRun=true", large).await.expect(200);
    assert_eq!(hours_until(&dry_run), Some(11), "{dry_run}");

    server.act(&last, "suspend").await;
    let explanation = server.read(&format!("/jobs/{last}/explain")).await;
    assert_holds(
        text(&explanation["startUnknown"]),
        "not in its queue's line",
    );
}

#[tokio::test]
async fn a_running_job_cannot_be_lengthened_past_its_budget_or_into_a_window() {
    let server = Server::idle().await;
    let _executor = IdleExecutor::attach(&server, "any", Value::Null).await;
    server
        .patch("/queues/default", json!({"budget": {"gpuHours": 10}}))
        .await
        .expect(200);
    let user = server.user("user", &[("submit", "default")]).await;
    let id = user
        .submit(with_gpus(1, json!({"timeout": "1m", "preemptible": false})))
        .await;
    user.reaches(&id, "starting").await;
    let path = format!("/jobs/{id}");
    let lengthen = async |timeout: &str| user.patch(&path, json!({"timeout": timeout})).await;
    assert_holds(
        &lengthen("11h").await.text(),
        "more than is left of the budget",
    );
    lengthen("2h").await.expect(200);

    let start = Utc::now() + TimeDelta::hours(3);
    let window = json!({"name": "w", "start": start, "end": start + TimeDelta::hours(1)});
    server.post("/windows", window).await.expect(201);
    for timeout in ["4h", "0"] {
        assert_holds(&lengthen(timeout).await.text(), "into the maintenance");
    }
    server
        .patch(&path, json!({"timeout": "11h"}))
        .await
        .expect(200);
}
