//! Servers and then their executor are replaced while jobs run. They begin as the binary that
//! `REGATTA_TEST_OLD_BINARY` names, or else as the one under test.

use std::collections::BTreeSet;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::json;

use super::outcomes;
use super::workload::{Replicas, Site, Workload};
use crate::cluster::made_up_nodes::witnesses::PodWatch;
use crate::support::cluster::Namespace;
use crate::support::process::BINARY;
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{job, with};

const WAVE: usize = 12;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn jobs_run_on_while_the_servers_and_then_the_executor_are_replaced() {
    let old = PathBuf::from(std::env::var("REGATTA_TEST_OLD_BINARY").unwrap_or(BINARY.to_owned()));
    let namespace = Namespace::create().await;
    let first = Server::of_binary(&old, json!({"cluster": {"backend": "none"}})).await;
    let cluster = json!({"name": "far", "namespace": namespace.name, "operators": "never"});
    let token = first.post("/clusters", cluster).await.expect(201)["token"].take();
    let site = Site::create(&namespace, &first, 5 * WAVE).await;
    let balancer = Relay::to(&first.url).await;
    let mut executor = namespace.executor_of_binary(&old, &first, &balancer.url, &token);
    let second = first.replica().await;
    let witness = PodWatch::start(&namespace);

    let script = "echo before; until [ -e /journal/go ]; do sleep 0.2; done; echo after";
    let volumes = json!({"volumes": [{"name": "journal", "path": "/journal"}]});
    let lasting = first.submit(with(job(script), volumes)).await;
    first.logged(&lasting, "before").await;
    let mut servers = [first, second];
    let replicas = Replicas::of(&servers);
    let mut workload = Workload::new(1, json!({}));
    workload.submit_wave(&replicas, WAVE).await;

    for index in 0..servers.len() {
        let upgrade = async {
            balancer.cut();
            balancer.lead_to(&servers[1 - index].url);
            servers[index].upgrade().await;
            replicas.replace(index, &servers[index]);
        };
        tokio::join!(workload.submit_wave(&replicas, WAVE), upgrade);
    }
    // The old executor has to take a job from the new servers through its whole life.
    let server = &servers[0];
    let proof = server
        .submit(with(job("echo new"), json!({"priority": 1})))
        .await;
    workload.submit_wave(&replicas, WAVE).await;
    workload.cancel_the_rest(&replicas).await;
    server.reaches(&proof, "succeeded").await;
    assert_eq!(server.log(&proof, "").await, "new\n");

    let upgrade = async {
        executor.signal(Signal::SIGTERM);
        executor.finish().await;
        namespace.executor(server, &balancer.url, &token)
    };
    let ((), _executor) = tokio::join!(workload.submit_wave(&replicas, WAVE), upgrade);
    workload.cancel_the_rest(&replicas).await;
    std::fs::write(site.journal.path().join("go"), "").unwrap();

    outcomes::check_jobs(server, &site, &workload, &BTreeSet::new()).await;
    assert_eq!(server.reaches(&lasting, "succeeded").await["attempts"], 1);
    assert_eq!(server.log(&lasting, "").await, "before\nafter\n");
    assert!(witness.most_gpus_at_once() <= site.gpus);
    outcomes::check_nothing_is_held(server, &site, &namespace).await;
}
