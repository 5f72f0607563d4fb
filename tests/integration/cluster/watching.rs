//! A watch is never the only record of a fact.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{assert_holds, column, job, text};

const WATCH: &[&str] = &["watch=true"];

#[tokio::test]
async fn a_deletion_that_no_watch_reports_is_found_by_the_next_list() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"executor": {"resync": "4s"}}))
        .await;
    let doomed = server.submit(job("sleep 600")).await;
    let spared = server.submit(job("sleep 600")).await;
    for id in [&doomed, &spared] {
        server.reaches(id, "running").await;
    }
    proxy.always(WATCH, Fault::SilenceAfter(std::time::Duration::ZERO));
    proxy.cut_streams();
    namespace
        .delete("jobs", &namespace.first("jobs", &doomed, |_| true).await)
        .await;

    let failed = server.reaches(&doomed, "failed").await;
    assert_eq!(failed["reason"]["code"], json!("deleted"));
    assert_eq!(failed["attempts"], json!(1));
    assert_eq!(server.job(&spared).await["state"], "running");
}

#[tokio::test]
async fn an_unreachable_cluster_fails_nothing_and_an_expired_watch_is_made_good() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    let doomed = server.submit(job("sleep 600")).await;
    let spared = server.submit(job("sleep 600")).await;
    for id in [&doomed, &spared] {
        server.reaches(id, "running").await;
    }
    proxy.always(WATCH, Fault::Refuse(410, "Expired"));
    proxy.always(&[], Fault::Refuse(503, "ServiceUnavailable"));
    proxy.cut_streams();
    namespace
        .delete("jobs", &namespace.first("jobs", &doomed, |_| true).await)
        .await;
    namespace.is_cleared_of(&doomed).await;
    let list_of_jobs = ["GET /apis/batch/v1/namespaces", "jobs?"];
    proxy
        .sees(&list_of_jobs, proxy.count(&list_of_jobs) + 1)
        .await;
    assert_eq!(server.job(&doomed).await["state"], "running");

    proxy.heal();
    assert_eq!(
        server.reaches(&doomed, "failed").await["reason"]["code"],
        "deleted"
    );
    assert_eq!(server.job(&spared).await["state"], "running");
}

#[tokio::test]
async fn what_happened_while_the_server_was_down_is_read_from_the_cluster() {
    let namespace = Namespace::create().await;
    let (mut server, proxy) = namespace.server_behind_proxy(json!({})).await;

    proxy.always(super::CREATE, Fault::Rewrite(super::mount_labels));
    let waiting = format!("echo start; {}; echo end", super::UNTIL_LET_GO);
    let waiting = waiting.as_str();
    let deleted = server.submit(job(waiting)).await;
    let finished = server.submit(job(waiting)).await;
    let collected = server.submit(job(waiting)).await;
    for id in [&deleted, &finished, &collected] {
        server.logged(id, "start").await;
    }
    server.stop(Signal::SIGKILL).await;
    namespace
        .delete("jobs", &namespace.first("jobs", &deleted, |_| true).await)
        .await;
    for id in [&finished, &collected] {
        super::let_go(&namespace, id).await;
        namespace
            .first("jobs", id, |job| {
                job["status"]["completionTime"].is_string()
            })
            .await;
    }
    namespace
        .delete("pods", &namespace.first("pods", &collected, |_| true).await)
        .await;
    server.resume(json!({})).await;

    assert_holds(
        text(&server.reaches(&deleted, "failed").await["reason"]["message"]),
        "was deleted",
    );
    server.reaches(&finished, "succeeded").await;
    assert_eq!(server.log(&finished, "").await, "start\nend\n");
    assert_eq!(server.reaches(&collected, "succeeded").await["attempts"], 1);
    assert_holds(
        &server.log(&collected, "").await,
        "start\n[regatta: the end of this container's output may be missing",
    );
    assert_eq!(
        column(&server.history(&collected, "runs").await, "/logsComplete"),
        json!([false])
    );
}

#[tokio::test]
async fn a_deleted_pod_is_an_interruption_even_if_its_program_exits_zero() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(job(
            "[ $REGATTA_ATTEMPT = 1 ] || exit 0; trap 'exit 0' TERM; echo up; sleep 600 & wait",
        ))
        .await;
    server.logged(&id, "up").await;
    namespace
        .delete("pods", &namespace.first("pods", &id, |_| true).await)
        .await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        column(&server.history(&id, "runs").await, "/outcome/reason/code"),
        json!(["pod_deleted", "succeeded"])
    );
}
