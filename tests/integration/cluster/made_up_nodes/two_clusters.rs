//! Executors that lose their cluster, because they are cut off or paused.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cluster::{Namespace, SECOND};
use crate::support::nodes::{Nodes, made_up};
use crate::support::process::{Process, regatta};
use crate::support::relay::Relay;
use crate::support::{assert_holds, check, eventually, setting, text};

/// The log of a made-up pod that has printed so many lines.
fn numbered_lines(count: u32) -> String {
    (1..=count)
        .map(|number| format!("line {number}\n"))
        .collect()
}

#[tokio::test]
async fn a_cluster_that_is_cut_off_keeps_its_jobs_until_its_settings_say_otherwise() {
    let near = Namespace::create().await;
    let far = Namespace::create_in(SECOND).await;
    let nodes = Nodes::create(&far, &[("far", 8)]).await;
    let mut server = near.server(json!({})).await;
    let settings = json!({
        "name": "far",
        "namespace": far.name,
        "podDefaults": {"tolerations": nodes.steering()["tolerations"]},
    });
    let token = server.post("/clusters", settings).await.expect(201)["token"].take();
    let relay = Relay::to(&server.url).await;
    let environment = [
        ("REGATTA_URL", relay.url.clone()),
        ("REGATTA_TOKEN", text(&token).to_owned()),
        ("KUBECONFIG", setting(SECOND)),
    ];
    let _executor = Process::spawn(regatta(server.home()).arg("executor").envs(environment));
    server.cluster_until("far", "/capacity/free/gpu", "8").await;
    server
        .patch(
            "/queues/default",
            json!({"clusters": ["far", "default"], "quota": {"gpu": 1}}),
        )
        .await
        .expect(200);
    server
        .run(made_up(0.1, 0, json!({"resources": {"gpu": 1}})))
        .await;
    let brief = server
        .submit(made_up(8.0, 0, json!({"resources": {"gpu": 1}})))
        .await;
    let long = server.submit(made_up(600.0, 0, json!({}))).await;
    for id in [&brief, &long] {
        server.logged(id, "line 1").await;
    }

    relay.cut();
    let since = server.cluster_until("far", "/healthy", false).await["staleSince"].take();
    server.restart(Signal::SIGKILL).await;
    assert_eq!(
        server
            .runs(&server.run(made_up(0.1, 0, json!({}))).await, "/cluster")
            .await,
        json!(["default"])
    );
    far.first("pods", &brief, |pod| pod["status"]["phase"] == "Succeeded")
        .await;
    let stale = server.job(&brief).await;
    assert_eq!(stale["state"], json!("running"));
    assert_eq!(stale["staleSince"], since);
    let blocked = server
        .submit(made_up(0.1, 0, json!({"resources": {"gpu": 1}})))
        .await;
    let explanation = server.read(&format!("/jobs/{blocked}/explain")).await;
    assert_eq!(
        explanation["pools"][0]["shortages"][0]["holders"][0]["job"],
        brief
    );
    assert_holds(
        &server.cli(&["why", &brief]).await.stdout,
        "out of reach since",
    );

    relay.lead_to(&server.url);
    assert_eq!(server.reaches(&brief, "succeeded").await["attempts"], 1);
    assert_eq!(server.log(&brief, "").await, numbered_lines(80));
    // Reports can get through before the hold is renewed.
    server.cluster_until("far", "/healthy", true).await;
    assert_eq!(server.job(&long).await["staleSince"], Value::Null);

    relay.cut();
    server
        .patch("/clusters/far", json!({"leaseExpiry": "2s"}))
        .await
        .expect(200);
    server.reaches(&long, "succeeded").await;
    assert_eq!(
        server.runs(&long, "/cluster").await,
        json!(["far", "default"])
    );
    assert_eq!(
        server.runs(&long, "/outcome/category").await,
        json!(["cluster", null])
    );
    assert_holds(
        &server.log(&long, "run=1").await,
        "its cluster was given up on",
    );
    far.first("pods", &long, |pod| pod["status"]["phase"] == "Running")
        .await;
    relay.lead_to(&server.url);
    far.is_cleared_of(&long).await;
}

#[tokio::test]
async fn a_paused_holder_is_replaced_within_fifteen_seconds_and_can_then_write_nothing() {
    let namespace = Namespace::create().await;
    let nodes = Nodes::create(&namespace, &[("east", 4)]).await;
    let first = namespace
        .server(json!({"limits": {"executorHold": "10s"}}))
        .await;
    first
        .patch("/pools/default", nodes.steering())
        .await
        .expect(200);
    first
        .patch("/queues/default", json!({"quota": {"gpu": 4}}))
        .await
        .expect(200);
    let talker = first.submit(made_up(25.0, 0, json!({}))).await;
    first.logged(&talker, "line 1").await;
    let second = first.replica().await;
    let witness = super::witnesses::PodWatch::start(&namespace);
    second
        .submit(made_up(
            0.1,
            0,
            json!({"array": 100, "jobSet": "s", "resources": {"gpu": 1}}),
        ))
        .await;
    eventually(async || {
        check(
            second.read("/jobsets/s").await["counts"]["succeeded"].as_i64() > Some(4),
            "too few have run",
        )
    })
    .await;

    first.process.signal(Signal::SIGSTOP);
    let paused = Instant::now();
    eventually(async || check(second.fence() > first.fence(), "no takeover")).await;
    let probe = second.submit(made_up(0.1, 0, json!({}))).await;
    second.until(&probe, "/attempts", 1).await;
    assert!(
        paused.elapsed() < Duration::from_secs(15),
        "{:?}",
        paused.elapsed()
    );
    first.process.signal(Signal::SIGCONT);
    eventually(async || {
        check(
            first
                .process
                .stderr()
                .contains("no longer holds the cluster"),
            "it has not noticed",
        )
    })
    .await;
    drop(first);

    eventually(async || {
        check(
            second.read("/jobsets/s").await["counts"] == json!({"succeeded": 100}),
            "some have not ended",
        )
    })
    .await;
    second.reaches(&talker, "succeeded").await;
    assert_eq!(second.log(&talker, "").await, numbered_lines(250));
    assert_eq!(
        super::witnesses::executions(&nodes.kubelet.journal.lock()).len(),
        102
    );
    assert_eq!(witness.most_gpus_at_once(), 4);
}
