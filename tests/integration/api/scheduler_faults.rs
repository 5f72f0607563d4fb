//! Admission goes on however large or troubled the installation is, and says so when it cannot.

use serde_json::{Value, json};

use crate::support::executor::IdleExecutor;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, items, job, text, with};

fn sized(queue: &str, cpu: u32, fields: Value) -> Value {
    with(
        job("true"),
        with(json!({"queue": queue, "resources": {"cpu": cpu}}), fields),
    )
}

async fn without_own_cluster() -> Server {
    Server::with(json!({"cluster": {"backend": "none"}, "limits": {"executorHold": "60s"}})).await
}

/// Waits for this many runs. Only a standstill fails the wait, so it passes on a slow machine too.
async fn until_admitted(server: &Server, wanted: i64) {
    let mut admitted = 0;
    while admitted < wanted {
        admitted = eventually(async || {
            let now = server.database.number("SELECT count(*) FROM runs").await;
            check(
                now > admitted,
                format!("admission has stopped at {now} of {wanted}"),
            )
            .map(|()| now)
        })
        .await;
    }
    assert_eq!(admitted, wanted);
}

#[tokio::test]
async fn a_burst_on_five_thousand_nodes_is_admitted() {
    let server = without_own_cluster().await;
    let room = json!({"cpu": "8", "memory": "64Gi", "pods": "110"});
    let nodes = (0..5000)
        .map(|number| json!({"name": format!("node-{number}"), "capacity": room, "room": room}));
    let _executor = IdleExecutor::attach(&server, "large", nodes.collect()).await;
    let queues = ["a", "b", "c", "d"];
    for name in queues {
        server
            .post("/queues", json!({"name": name}))
            .await
            .expect(201);
    }
    let burst = queues.map(|queue| sized(queue, 1, json!({"array": 500})));
    server.post("/jobs/batch", json!(burst)).await.expect(201);
    until_admitted(&server, 2000).await;
}

#[tokio::test]
async fn a_cohort_of_a_thousand_queues_is_admitted() {
    let server = without_own_cluster().await;
    let _executor = IdleExecutor::attach(&server, "any", Value::Null).await;
    server
        .post(
            "/queues",
            json!({"name": "q0", "cohort": "all", "quota": {"cpu": 1}}),
        )
        .await
        .expect(201);
    let copies =
        "INSERT INTO queues SELECT 'q' || n, jsonb_set(definition, '{name}', to_jsonb('q' || n))
                  FROM queues, generate_series(1, 999) n WHERE name = 'q0'";
    server.database.execute(copies).await;
    let borrowers = (0..250).map(|number| sized(&format!("q{number}"), 1, json!({"array": 4})));
    server
        .post("/jobs/batch", borrowers.collect())
        .await
        .expect(201);
    until_admitted(&server, 1000).await;
}

#[tokio::test]
async fn a_victim_is_chosen_where_it_can_be_stopped() {
    for is_stopping in [false, true] {
        let server = Server::idle().await;
        let settings = json!({"quota": {"cpu": 2}, "preemption": {"withinQueue": true}});
        server.patch("/queues/default", settings).await.expect(200);
        let _near = IdleExecutor::attach(&server, "near", Value::Null).await;
        let reachable = server.submit(sized("default", 1, json!({}))).await;
        server.reaches(&reachable, "starting").await;
        // The latest run is the first choice of victim, and `far` comes before `near`.
        let far = IdleExecutor::attach(&server, "far", Value::Null).await;
        let stranded = server.submit(sized("default", 1, json!({}))).await;
        server.reaches(&stranded, "starting").await;
        assert_eq!(server.runs(&stranded, "/cluster").await, json!(["far"]));
        drop(far);
        server.cluster_until("far", "/healthy", false).await;
        if is_stopping {
            server.act(&stranded, "cancel").await;
        }

        server
            .submit(sized("default", 1, json!({"priority": 100})))
            .await;
        server.reaches(&reachable, "stopping").await;
        assert_eq!(
            server.job(&stranded).await["state"],
            if is_stopping { "stopping" } else { "starting" }
        );
    }
}

async fn scheduler_check(server: &Server, healthy: bool) -> Value {
    eventually(async || {
        let health = server.read("/health").await;
        let scheduler = items(&health["checks"])
            .iter()
            .find(|check| check["name"] == "scheduler")
            .unwrap();
        check(
            scheduler["healthy"] == healthy && health["healthy"] == healthy,
            &health,
        )
        .map(|()| scheduler.clone())
    })
    .await
}

#[tokio::test]
async fn a_job_whose_admission_cannot_be_stored_holds_up_no_other_and_shows_in_health() {
    let server = Server::local().await;
    let refuse = "
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN RAISE 'the row is damaged'; END $$;
        CREATE TRIGGER refuse BEFORE UPDATE OF state ON jobs
        FOR EACH ROW WHEN (NEW.name = 'cursed') EXECUTE FUNCTION refuse()";
    server.database.execute(refuse).await;
    let cursed = server
        .submit(with(job("true"), json!({"name": "cursed"})))
        .await;
    server.run(job("true")).await;

    server
        .until(&cursed, "/reason/code", "scheduler_failing")
        .await;
    assert_holds(
        text(&scheduler_check(&server, false).await["trouble"]),
        "the row is damaged",
    );
    assert_eq!(
        server
            .metric(r#"regatta_loop_failing{loop="scheduler"}"#)
            .await,
        Some(1.0)
    );
    let shown = server.cli(&["health"]).await;
    assert_eq!(shown.code, Some(1));
    assert_holds(&shown.stdout, "not been able to admit");
    let to_user = server
        .user("bot", &[("submit", "default")])
        .await
        .read("/health")
        .await;
    assert_eq!(to_user["healthy"], false, "{to_user}");
    assert!(!to_user.to_string().contains("damaged"), "{to_user}");

    server.database.execute("DROP TRIGGER refuse ON jobs").await;
    server.reaches(&cursed, "succeeded").await;
    scheduler_check(&server, true).await;
}

#[tokio::test]
async fn a_scheduler_that_cannot_commit_shows_in_health_and_in_explanations() {
    let server = Server::local().await;
    let refuse = "
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN RAISE 'no commit'; END $$;
        CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON runs INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION refuse()";
    server.database.execute(refuse).await;
    let id = server.submit(job("true")).await;
    assert_holds(
        text(&scheduler_check(&server, false).await["trouble"]),
        "no commit",
    );
    let answer = server.read(&format!("/jobs/{id}/explain")).await;
    assert_eq!(answer["reason"]["code"], "scheduler_failing");
    assert!(
        server
            .metric(r#"regatta_loop_failures_total{loop="scheduler"}"#)
            .await
            >= Some(2.0)
    );

    server.database.execute("DROP TRIGGER refuse ON runs").await;
    server.reaches(&id, "succeeded").await;
    scheduler_check(&server, true).await;
}
