//! Maintenance windows, and nodes that are set aside.

use chrono::{TimeDelta, Utc};
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::reason::ReasonCode;
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::executor::IdleExecutor;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, items, job, text, with};

#[tokio::test]
async fn a_window_keeps_long_jobs_out_preempts_open_ended_ones_and_lets_both_in_when_it_ends() {
    let server = Server::local().await;
    let start = Utc::now() + TimeDelta::hours(1);
    let window = json!({
        "name": "drivers",
        "start": start,
        "end": start + TimeDelta::hours(1),
        "message": "The drivers are being replaced.",
    });
    let backwards = with(window.clone(), json!({"end": Utc::now(), "pool": "nope"}));
    let refused = server.post("/windows", backwards).await;
    assert_eq!(refused.faulty_fields(), json!(["end", "pool"]));
    server.post("/windows", window).await.expect(201);

    let long = server
        .submit(with(job("true"), json!({"timeout": "2h"})))
        .await;
    let waiting = server.until(&long, "/reason/code", "maintenance").await;
    assert_holds(
        text(&waiting["reason"]["message"]),
        "The drivers are being replaced.",
    );
    server
        .run(with(job("true"), json!({"timeout": "10m"})))
        .await;
    let open_ended = server.submit(job("exec sleep 600")).await;
    server.reaches(&open_ended, "running").await;

    let soon = json!({"start": Utc::now() + TimeDelta::seconds(2)});
    server.patch("/windows/drivers", soon).await.expect(200);
    server.reaches(&open_ended, "queued").await;
    assert_eq!(
        server.runs(&open_ended, "/outcome/reason/code").await,
        json!(["maintenance"])
    );

    let soon = json!({"end": Utc::now() + TimeDelta::seconds(2)});
    server.patch("/windows/drivers", soon).await.expect(200);
    server.reaches(&long, "succeeded").await;
    server.reaches(&open_ended, "running").await;
}

async fn lose_run_on(node: &str, user: &Api, executor: &IdleExecutor) {
    let fragile = with(job("true"), json!({"retry": {"infrastructure": 0}}));
    let id = user.submit(fragile).await;
    user.reaches(&id, "starting").await;
    let outcome = Outcome {
        node: Some(node.to_owned()),
        ..Outcome::new(
            Verdict::Interrupted,
            ReasonCode::NodeLost,
            "Its node is gone.",
        )
    };
    executor
        .end(
            RunId {
                job: id,
                attempt: 1,
            },
            outcome,
        )
        .await;
}

async fn set_aside(server: &Server) -> Value {
    let nodes = server.read("/clusters/any/nodes").await;
    let nodes = items(&nodes["items"]).iter();
    let set_aside = nodes.filter(|node| node["setAside"].is_object());
    set_aside.map(|node| node["name"].clone()).collect()
}

#[tokio::test]
async fn a_node_that_fails_two_users_is_set_aside_but_no_more_than_a_tenth_of_the_nodes() {
    let server = Server::idle().await;
    let room = json!({"cpu": "8", "memory": "64Gi", "pods": "110"});
    let nodes = (0..19).map(|number| json!({"name": format!("n{number}"), "room": room}));
    let executor = IdleExecutor::attach(&server, "any", nodes.collect()).await;
    let one = server.user("one", &[("submit", "default")]).await;
    let other = server.user("other", &[("submit", "default")]).await;

    for (node, user) in [("n0", &one), ("n0", &one), ("n1", &one), ("n1", &other)] {
        lose_run_on(node, user, &executor).await;
    }
    eventually(async || {
        let names = set_aside(&server).await;
        check(names == json!(["n1"]), names)
    })
    .await;
    assert_holds(
        &server.cli(&["cluster", "nodes", "any"]).await.stdout,
        "The runs of 2 users",
    );

    lose_run_on("n0", &other, &executor).await;
    let next = server.submit(job("true")).await;
    server.reaches(&next, "starting").await;
    assert_eq!(set_aside(&server).await, json!(["n1"]));
    let lease = executor.lease(json!({"maxLeases": 1})).await["leases"][0].to_string();
    assert_holds(&lease, r#"["n1"]"#);

    assert_eq!(
        server.cli(&["cluster", "restore", "any", "n1"]).await.code,
        Some(0)
    );
    assert_eq!(set_aside(&server).await, json!([]));
    let again = server.post("/clusters/any/restore", json!({"node": "n1"}));
    again.await.expect(409);
}
