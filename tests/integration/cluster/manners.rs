//! How the executor treats an API server that is slow, silent or overloaded.

use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{CREATE, FOLLOW};
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{check, eventually, job, with};

#[tokio::test]
async fn the_api_server_is_spared_tracking_the_fields_of_a_running_job() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server.submit(job("sleep 600")).await;
    let written_by_controller = namespace
        .first("jobs", &id, |job| job["status"]["active"] == 1)
        .await;
    assert_eq!(written_by_controller["metadata"].get("managedFields"), None);
}

#[tokio::test]
async fn a_connection_that_falls_silent_is_given_up_and_shows_in_the_metrics() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"watchTimeout": "2s", "callTimeout": "3s"}}))
        .await;
    let age = async || {
        server
            .metric(r#"regatta_cluster_sync_age_seconds{cluster="default",kind="batch/v1/Job"}"#)
            .await
    };
    let watch = [&namespace.name, "/jobs?", "watch=true", "timeoutSeconds=2"];
    proxy.sees(&watch, 1).await;
    proxy.always(&watch, Fault::SilenceAfter(Duration::ZERO));
    proxy.always(
        &[&namespace.name, "/pods?", "watch=true"],
        Fault::SilenceAfter(Duration::ZERO),
    );
    eventually(async || check(age().await > Some(8.0), "the watch still counts as fresh")).await;

    proxy.inject(CREATE, 1, Fault::DelayReply(CancellationToken::new()));
    let id = server.submit(job("true")).await;
    namespace
        .first("pods", &id, |pod| pod["status"]["phase"] == "Succeeded")
        .await;
    proxy.heal();
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 1);
    eventually(async || {
        check(
            age().await.is_some_and(|age| age < 5.0),
            "the watch is still stale",
        )
    })
    .await;
}

#[tokio::test]
async fn a_job_that_is_cancelled_while_the_watch_is_silent_keeps_its_whole_log() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"watchTimeout": "2s"}}))
        .await;
    let script = "trap 'echo bye; exit' TERM; echo up; while :; do sleep 0.1; done";
    let spec = with(job(script), json!({"gracePeriod": "10s"}));
    let seen_running = server.submit(spec.clone()).await;
    server.logged(&seen_running, "up").await;
    let watch = [&namespace.name, "/pods?", "watch=true"];
    proxy.always(&watch, Fault::SilenceAfter(Duration::ZERO));
    proxy.sees(&watch, proxy.count(&watch) + 1).await;
    let never_seen = server.submit(spec).await;
    namespace
        .first("pods", &never_seen, |pod| {
            pod["status"]["phase"] == "Running"
        })
        .await;
    assert_eq!(server.job(&never_seen).await["state"], "starting");
    for id in [&seen_running, &never_seen] {
        server.act(id, "cancel").await;
    }
    for id in [&seen_running, &never_seen] {
        server.reaches(id, "cancelled").await;
        let log = server.log(id, "").await;
        assert!(
            log.starts_with("up\n") && log.contains("bye\n") && !log.contains("missing"),
            "{log}"
        );
    }
}

#[tokio::test]
async fn a_flood_of_jobs_keeps_to_the_rate_waits_when_told_to_and_lets_a_cancel_pass() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"callsPerSecond": 10}}))
        .await;
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    let running = server.submit(job("exec sleep 600")).await;
    server.reaches(&running, "running").await;
    proxy.inject(CREATE, 1, Fault::Refuse(429, "TooManyRequests"));
    let flood = json!({
        "array": 2000,
        "jobSet": "flood",
        "resources": {"example.com/none": 1},
        "retry": {"infrastructure": 0},
    });
    server.submit(with(job("true"), flood)).await;
    proxy.sees(CREATE, 40).await;
    server.act(&running, "cancel").await;
    let before = proxy.count(&[""]);
    let stop = ["PATCH /api/v1", &running[1..]];
    proxy.sees(&stop, 1).await;
    // Two hundred runs are waiting for their turns, with two calls each.
    let ahead = proxy
        .times(&[""])
        .iter()
        .filter(|time| **time < proxy.times(&stop)[0])
        .count()
        .saturating_sub(before);
    assert!(ahead < 150, "{ahead} calls went ahead of the cancel");

    let refused_at = proxy.times(CREATE)[1];
    let calls = proxy.times(&["POST "]);
    let since = |seconds| refused_at + Duration::from_secs_f64(seconds);
    assert!(
        !calls
            .iter()
            .any(|time| (since(1.0)..since(2.0)).contains(time)),
        "it did not wait"
    );
    let first = calls[0];
    let all = proxy.times(&["fieldManager"]).len() + proxy.count(&["PATCH "]);
    assert!(
        all as f64 <= 10.0 * first.elapsed().as_secs_f64() + 10.0,
        "{all} calls in {:?}",
        first.elapsed()
    );
    let counts = server.read("/jobsets/flood").await["counts"].take();
    assert!(counts["failed"].is_null(), "{counts}");
    let most_attempts = "SELECT max(attempt)::bigint FROM runs";
    assert_eq!(server.database.number(most_attempts).await, 1, "{counts}");
}

#[tokio::test]
async fn logs_past_the_cap_on_streams_are_polled_and_lose_nothing() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"logStreams": 1}}))
        .await;
    let streamed = server.submit(job("echo up; exec sleep 600")).await;
    server.logged(&streamed, "up").await;
    let id = server
        .run(job("for i in 1 2 3 4 5; do echo $i; sleep 1; done"))
        .await;
    assert_eq!(server.log(&id, "").await, "1\n2\n3\n4\n5\n");
    assert_eq!(proxy.count(&[FOLLOW, &[&id[1..]]].concat()), 0);
}

#[tokio::test]
async fn errors_are_fatal_or_recoverable_as_the_cluster_says_and_a_lease_is_returned_when_they_last()
 {
    let namespace = Namespace::create().await;
    let rules = json!({
        "submission": {"fatalErrors": ["Ba+nned"], "recoverableErrors": ["Passing"], "grace": "2s"},
    });
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"clusterSettings": rules}))
        .await;
    server
        .patch("/queues/default", json!({"requeueBackoff": "1s"}))
        .await
        .expect(200);
    proxy.inject(CREATE, 1, Fault::Refuse(500, "Banned"));
    server
        .reaches(&server.submit(job("true")).await, "failed")
        .await;

    proxy.always(CREATE, Fault::Refuse(422, "Passing"));
    let id = server
        .submit(with(
            job("true"),
            json!({"retry": {"infrastructure": 0}, "preemptible": false}),
        ))
        .await;
    server.until(&id, "/attempts", 2).await;
    proxy.heal();
    server.reaches(&id, "succeeded").await;
    let run = server.history(&id, "runs").await[0].take();
    assert_eq!(run["state"], "failedSubmission");
    assert_eq!(run["outcome"]["verdict"], "returned");
    assert_eq!(run["outcome"]["category"], "submission");
}
