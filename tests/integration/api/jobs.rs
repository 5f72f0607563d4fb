//! Listing, changing, running and deleting single jobs.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

#[tokio::test]
async fn filters_narrow_the_list() {
    let server = Server::idle().await;
    server
        .post("/queues", json!({"name": "other"}))
        .await
        .expect(201);
    let bot = server.user("bot", &[("submit", "default")]).await;
    let first = server
        .submit(with(
            job("true"),
            json!({"name": "100% a_b", "labels": {"team": "vision", "x": "1"}}),
        ))
        .await;
    let second = server
        .submit(with(
            job("true"),
            json!({"name": "Sweep", "jobSet": "s 1", "queue": "other", "labels": {"team": "nlp"}}),
        ))
        .await;
    let third = bot.submit(job("true")).await;
    server.act(&first, "cancel").await;
    let middle = server.job(&second).await["createdAt"].take();
    for (query, expected) in [
        ("state=cancelled".to_owned(), vec![&first]),
        (
            "state=queued,cancelled".to_owned(),
            vec![&third, &second, &first],
        ),
        ("queue=other".to_owned(), vec![&second]),
        ("owner=bot".to_owned(), vec![&third]),
        ("jobSet=s%201".to_owned(), vec![&second]),
        ("label=team".to_owned(), vec![&second, &first]),
        ("label=team%3Dvision&label=x".to_owned(), vec![&first]),
        ("name=sWEE".to_owned(), vec![&second]),
        ("name=%25".to_owned(), vec![&first]),
        ("name='%20OR%201=1--".to_owned(), vec![]),
        (
            format!("createdAfter={}", text(&middle)),
            vec![&third, &second],
        ),
        (format!("createdBefore={}", text(&middle)), vec![&first]),
        (format!("finishedAfter={}", text(&middle)), vec![&first]),
    ] {
        let answer = server.read(&format!("/jobs?{query}")).await;
        assert_eq!(column(&answer, "/id"), json!(expected), "{query}");
    }
}

#[tokio::test]
async fn paging_gives_each_job_once_while_more_arrive() {
    let server = Server::idle().await;
    let created = server
        .post("/jobs/batch", json!({"jobs": vec![job("true"); 25]}))
        .await
        .expect(201);
    let mut seen = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server
            .read(&format!("/jobs?limit=10&cursor={cursor}"))
            .await;
        seen.extend_from_slice(items(&column(&page, "/id")));
        server.submit(job("true")).await;
        let Some(next) = page["nextCursor"].as_str() else {
            break;
        };
        cursor = next.to_owned();
    }
    seen.reverse();
    assert_eq!(json!(seen), column(&created, "/id"));
}

#[tokio::test]
async fn only_some_fields_change_and_a_change_leaves_an_event() {
    let server = Server::idle().await;
    server
        .post("/queues", json!({"name": "tiny", "quota": {"cpu": "100m"}}))
        .await
        .expect(201);
    server
        .post("/queues", json!({"name": "other"}))
        .await
        .expect(201);
    let id = server
        .submit(with(job("true"), json!({"labels": {"a": "1", "b": "2"}})))
        .await;
    let path = format!("/jobs/{id}");
    let patch = json!({
        "priority": "high",
        "labels": {"a": null, "c": "3"},
        "annotations": {"note": "x y"},
        "queue": "other",
    });
    let changed = server.patch(&path, patch).await.expect(200);
    assert_eq!(changed["priority"], 100);
    assert_eq!(changed["labels"], json!({"b": "2", "c": "3"}));
    assert_eq!(changed["queue"], "other");
    let answer = server.read("/jobs?label=c&queue=other").await;
    assert_eq!(column(&answer, "/annotations/note"), json!(["x y"]));
    assert!(
        items(&column(&server.history(&id, "events").await, "/type")).contains(&json!("updated"))
    );

    let reply = server.patch(&path, json!({"image": "x"})).await;
    assert_eq!(reply.faulty_fields(), json!(["image"]));
    let reply = server.patch(&path, json!({"labels": {"a": "x y"}})).await;
    assert_eq!(reply.faulty_fields(), json!(["labels.a"]));
    let reply = server.patch(&path, json!({"queue": "tiny"})).await;
    assert_eq!(reply.faulty_fields(), json!(["resources"]));
    assert_eq!(
        server.delete("/queues/other").await.expect(409)["code"],
        "in_use"
    );
    server.act(&id, "cancel").await;
    server
        .patch(&path, json!({"priority": 1}))
        .await
        .expect(409);
    server
        .patch(&path, json!({"labels": {"kept": "yes"}}))
        .await
        .expect(200);
    server.delete("/queues/other").await.expect(204);
}

#[tokio::test]
async fn a_job_is_deleted_with_all_its_rows_once_it_has_ended() {
    let server = Server::local().await;
    let id = server.submit(job("echo up; sleep 600")).await;
    server.logged(&id, "up").await;
    server.delete(&format!("/jobs/{id}")).await.expect(409);
    assert_eq!(server.act(&id, "cancel").await["state"], "stopping");
    let cancelled = server.reaches(&id, "cancelled").await;
    assert_eq!(server.act(&id, "cancel").await, cancelled);

    server.delete(&format!("/jobs/{id}")).await.expect(204);
    server.get(&format!("/jobs/{id}/logs")).await.expect(404);
    for table in [
        "jobs",
        "job_specs",
        "runs",
        "tasks",
        "events",
        "log_chunks",
        "log_streams",
        "job_logs",
    ] {
        assert_eq!(
            server
                .database
                .number(&format!("SELECT count(*) FROM {table}"))
                .await,
            0,
            "{table}"
        );
    }
}

#[tokio::test]
async fn failures_are_retried_up_to_the_limit() {
    let server = Server::local().await;
    let id = server
        .submit(with(
            job("echo try $REGATTA_ATTEMPT; exit 7"),
            json!({"retry": {"limit": 2}}),
        ))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["attempts"], 3);
    assert_eq!(failed["exitCode"], 7);
    assert_eq!(failed["failure"]["lastLines"], json!(["try 3"]));
    assert_holds(text(&failed["reason"]["message"]), "No retries are left");
    assert_eq!(
        column(&server.history(&id, "runs").await, "/outcome/verdict"),
        json!(["failed", "failed", "failed"])
    );
    assert_eq!(
        column(&server.history(&id, "tasks").await, "/attempt"),
        json!([1, 2, 3])
    );
    let events = server.history(&id, "events").await;
    let without_gaps: Vec<usize> = (1..=items(&events).len()).collect();
    assert_eq!(column(&events, "/sequence"), json!(without_gaps));
}

#[tokio::test]
async fn a_shell_command_stops_at_the_first_error() {
    let server = Server::local().await;
    let id = server.submit(job("echo one\nfalse\necho two")).await;
    assert_eq!(server.reaches(&id, "failed").await["exitCode"], 1);
    assert_eq!(server.log(&id, "").await, "one\n");

    let missing = server.submit(job(["no-such-program"])).await;
    let failed_job = server.reaches(&missing, "failed").await;
    assert_holds(text(&failed_job["reason"]["message"]), "no-such-program");
}

#[tokio::test]
async fn a_timeout_can_be_set_on_a_running_job() {
    let server = Server::local().await;
    let id = server.submit(job("sleep 600")).await;
    server.reaches(&id, "running").await;
    server
        .patch(&format!("/jobs/{id}"), json!({"timeout": "1s"}))
        .await
        .expect(200);
    assert_eq!(
        server.reaches(&id, "failed").await["reason"]["code"],
        "timeout"
    );
}

#[tokio::test]
async fn jobs_wait_for_quota_and_start_by_priority() {
    let server = Server::local().await;
    server
        .patch(
            "/queues/default",
            json!({"quota": {"cpu": 1}, "preemption": {"withinQueue": false}}),
        )
        .await
        .expect(200);
    let running_job = server.submit(job("sleep 600")).await;
    server.reaches(&running_job, "running").await;
    let order = server.home().join("order");
    let writer = |name: &str| job(format!("echo {name} >> {}", order.display()));
    let early = server.submit(writer("early")).await;
    let late = server.submit(writer("late")).await;
    let waiting_job = server.until(&early, "/reason/code", "quota").await;
    assert_holds(
        text(&waiting_job["reason"]["message"]),
        "it needs 1 cpu and 0 is available",
    );
    server
        .patch(&format!("/jobs/{late}"), json!({"priority": "high"}))
        .await
        .expect(200);
    server.act(&running_job, "cancel").await;
    server.reaches(&early, "succeeded").await;
    assert_eq!(std::fs::read_to_string(order).unwrap(), "late\nearly\n");
}

#[tokio::test]
async fn a_local_job_that_dies_with_its_server_runs_again_without_spending_a_retry() {
    let mut server = Server::local().await;
    let id = server
        .submit(job(
            "echo try $REGATTA_ATTEMPT; [ $REGATTA_ATTEMPT = 2 ] || sleep 600",
        ))
        .await;
    server.logged(&id, "try 1").await;
    server.restart(Signal::SIGKILL).await;
    server.reaches(&id, "succeeded").await;
    let runs = server.history(&id, "runs").await;
    assert_eq!(
        column(&runs, "/outcome/verdict"),
        json!(["interrupted", "succeeded"])
    );
    assert_eq!(column(&runs, "/logsComplete"), json!([false, true]));
}
