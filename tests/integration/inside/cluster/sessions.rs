//! Shells, copies and ports, through the API server.

use futures::future::join_all;
use serde_json::json;

use super::server;
use crate::inside::ports::{assert_echoes, assert_says_that_nothing_listens, forward};
use crate::inside::{shells, sleeper};
use crate::support::cluster::Namespace;
use crate::support::pytorch::{CORES, with_hosts_packages};
use crate::support::{assert_holds, check, eventually, with};

const ECHO: &str = "nc -ll -p 7000 -e cat & echo listening; sleep 600";

#[tokio::test]
async fn exec_has_clean_pipes_with_and_without_the_agent() {
    let (_namespace, server) = server().await;
    shells::assert_exec_has_clean_pipes(&server, json!({})).await;
    shells::assert_exec_has_clean_pipes(&server, json!({"agent": false})).await;
    shells::assert_a_command_may_leave_its_input_unread(&server).await;
}

#[tokio::test]
async fn a_terminal_resizes_interrupts_and_is_restored() {
    let (_namespace, mut server) = server().await;
    shells::assert_terminal_resizes_interrupts_and_is_restored(&mut server).await;
}

#[tokio::test]
async fn a_broken_session_leaves_no_process() {
    let (_namespace, server) = server().await;
    shells::assert_a_broken_session_leaves_no_process(&server).await;
}

#[tokio::test]
async fn an_interactive_job_ends_with_its_terminal() {
    let (_namespace, server) = server().await;
    shells::assert_interactive_job_ends_with_its_terminal(&server).await;
}

#[tokio::test]
async fn folders_are_copied_both_ways_and_without_the_agent_exec_is_suggested() {
    let (_namespace, server) = server().await;
    shells::assert_folders_are_copied_both_ways(&server).await;
    let id = sleeper(&server, json!({"agent": false})).await;
    assert_holds(
        &server.cli(&["cp", &format!("{id}:/etc"), "."]).await.stderr,
        "`regatta exec` works without it",
    );
}

#[tokio::test]
async fn a_remote_executor_serves_sessions_that_another_replica_holds() {
    let namespace = Namespace::create().await;
    let (called_by_executor, token) = namespace.remote_server(json!({})).await;
    let _executor = namespace.executor(&called_by_executor, &called_by_executor.url, &token);
    let holder = called_by_executor.replica().await;
    shells::assert_exec_has_clean_pipes(&holder, json!({})).await;

    let id = sleeper(&holder, json!({"command": ECHO, "agent": false})).await;
    holder.logged(&id, "listening").await;
    let (forwarder, addresses) =
        forward(holder.command(&["port-forward", &id]), &[7000, 7001]).await;
    assert_says_that_nothing_listens(&forwarder, &addresses[1]).await;
    assert_echoes(&addresses[0], 8 << 20).await;
    join_all((0..20).map(|_| assert_echoes(&addresses[0], 100_000))).await;
}

#[tokio::test]
async fn tensorboard_is_reached_through_a_forwarded_port() {
    let (_namespace, server) = server().await;
    let _cores = CORES.lock().await;
    let write = "from tensorboard.summary import Writer; w = Writer('logs/first'); w.add_scalar('loss', 0.25, 7); w.close()";
    let script = format!(
        "python -c \"{write}\"; exec tensorboard --logdir logs --host 127.0.0.1 --load_fast false"
    );
    let id = sleeper(
        &server,
        with(
            with_hosts_packages(&server).await,
            json!({"command": script}),
        ),
    )
    .await;
    server.logged(&id, "Press CTRL+C").await;

    let (_forwarder, addresses) = forward(server.command(&["port-forward", &id]), &[6006]).await;
    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = async |path: &str| {
        let response = browser
            .get(format!("http://{}{path}", addresses[0]))
            .send()
            .await;
        response.unwrap().text().await.unwrap()
    };
    for page in join_all((0..6).map(|_| get("/"))).await {
        assert_holds(&page, "<title>TensorBoard</title>");
    }
    eventually(async || {
        let scalars = get("/data/plugin/scalars/scalars?run=first&tag=loss").await;
        check(scalars.contains("7, 0.25]"), scalars)
    })
    .await;
}
