//! Holds, stalls and measurements in real containers.

use std::time::Duration;

use chrono::Utc;
use nix::sys::signal::Signal;
use regatta_model::DateTime;
use serde_json::json;

use super::server;
use crate::inside::holds::{self, CRASH, held};
use crate::inside::{measures, sleeper, warnings};
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::pytorch::{CORES, with_hosts_packages};
use crate::support::{assert_holds, items, job, text, with};

#[tokio::test]
async fn a_hold_gives_a_shell_and_the_job_then_retries_and_fails_as_it_would_have() {
    let (_namespace, server) = server().await;
    holds::assert_hold_gives_a_shell_and_then_retries(&server).await;
}

#[tokio::test]
async fn a_gang_is_held_whole() {
    let (_namespace, server) = server().await;
    holds::assert_gang_is_held_whole(&server).await;
}

#[tokio::test]
async fn a_hold_outlives_the_server_and_ends_at_its_deadline() {
    let (namespace, mut server) = server().await;
    let id = held(&server, with(job(CRASH), json!({"holdOnFailure": "35s"}))).await;
    let until = server.job(&id).await["heldUntil"].take();
    server.restart(Signal::SIGKILL).await;
    crate::support::eventually(async || {
        let finished = server.cli(&["exec", &id, "--", "cat", "left-behind"]).await;
        crate::support::check(finished.stdout == "state\n", finished.stderr)
    })
    .await;
    assert_eq!(server.job(&id).await["heldUntil"], until);

    assert_eq!(server.reaches(&id, "failed").await["exitCode"], 3);
    assert!(Utc::now() >= text(&until).parse::<DateTime>().unwrap());
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn a_deleted_pod_is_not_held_but_run_again() {
    let (namespace, server) = server().await;
    let id = sleeper(&server, json!({"holdOnFailure": "10m"})).await;
    namespace
        .delete("pods", &namespace.first("pods", &id, |_| true).await)
        .await;
    server.until(&id, "/attempts", 2).await;
    assert!(
        !server
            .history(&id, "events")
            .await
            .to_string()
            .contains("held")
    );
}

#[tokio::test]
async fn two_ranks_that_hang_in_a_collective_print_their_stacks_and_fail() {
    let (_namespace, server) = server().await;
    let _cores = CORES.lock().await;
    let spec = json!({
        "framework": "pytorch",
        "replicas": 2,
        "command": "torchrun hang.py",
        "files": {"hang.py": include_str!("hang.py")},
        "resources": {"memory": "2Gi"},
        "stall": {"after": "40s"},
    });
    let id = server
        .submit(with(with_hosts_packages(&server).await, spec))
        .await;
    server.logged(&id, "rank 0 reduces").await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], "stalled");
    assert_holds(
        text(&failed["reason"]["message"]),
        "Task worker-1 fell silent first",
    );
    assert_holds(&server.log(&id, "task=worker-0").await, " in all_reduce\n");
    assert_holds(&server.log(&id, "task=worker-1").await, " in load_batch\n");
}

#[tokio::test]
async fn a_cut_link_to_the_cluster_is_no_stall() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    let stall = json!({"stall": {"after": "5s"}});
    let printing = sleeper(
        &server,
        with(
            stall.clone(),
            json!({"command": "while echo alive; do sleep 0.5; done"}),
        ),
    )
    .await;
    server.logged(&printing, "alive").await;
    // First only the log is cut, and then the exec too.
    for path in ["/log?", "/exec?"] {
        proxy.always(&[path], Fault::Refuse(503, "ServiceUnavailable"));
        proxy.cut_streams();
        proxy.sees(&["/exec?"], proxy.count(&["/exec?"]) + 2).await;
    }
    proxy.heal();
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(server.job(&printing).await["reason"]["code"], "running");
}

#[tokio::test]
async fn use_is_measured_with_no_prometheus() {
    let (_namespace, server) = server().await;
    measures::assert_use_is_measured(&server).await;
}

#[tokio::test]
async fn the_curve_is_there_after_a_kill_for_memory() {
    let (_namespace, server) = server().await;
    let leak = "exec >/dev/null 2>&1; exec awk 'BEGIN { for (;;) { kept[n++] = sprintf(\"%4000000s\", n); system(\"sleep 0.2\") } }'";
    let id = server
        .submit(with(
            job(json!(["sh", "-c", leak])),
            json!({"resources": {"memory": "128Mi"}}),
        ))
        .await;
    assert_eq!(
        server.reaches(&id, "failed").await["reason"]["code"],
        "out_of_memory"
    );
    let statistics = server.read(&format!("/jobs/{id}/statistics")).await;
    let shares: Vec<f64> = items(&statistics["items"][1]["points"])
        .iter()
        .map(|point| point["value"].as_f64().unwrap())
        .collect();
    assert!(
        shares.len() > 4 && shares[0] < 0.5 && shares.iter().any(|share| *share > 0.85),
        "{shares:?}"
    );
}

#[tokio::test]
async fn the_bars_of_lightning_and_tqdm_give_metrics_and_progress() {
    let (_namespace, server) = server().await;
    measures::assert_real_bars_are_read(&server, with_hosts_packages(&server).await).await;
}

#[tokio::test]
async fn a_warning_reaches_its_handler_once_and_kills_nothing() {
    let (_namespace, server) = server().await;
    warnings::assert_a_warning_reaches_its_handler_once_and_kills_nothing(&server).await;
}
