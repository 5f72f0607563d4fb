//! Two replicas run jobs while seeded faults break things. `REGATTA_TEST_FAULT_JOBS` and
//! `REGATTA_TEST_FAULT_SEED` choose a longer or another run.

mod disruptions;
mod files;
mod outcomes;
mod schedule;
mod sessions;
mod upgrade;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use disruptions::{DISRUPTIONS, System};
use fastrand::Rng;
use serde_json::json;
use sessions::Ending;
use workload::{Replicas, Site, Workload};

use super::witnesses::PodWatch;
use crate::support::cluster::Namespace;
use crate::support::database::Database;
use crate::support::proxy::Proxy;
use crate::support::relay::Relay;
use crate::support::s3::S3;
use crate::support::{check, eventually};

fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

async fn start_system(seed: u64) -> System {
    let namespace = Namespace::create().await;
    let proxy = Proxy::start(namespace.client.clone()).await;
    let s3 = S3::start().await;
    let link_to_s3 = Relay::to(&s3.url).await;
    let settings = json!({"storage": {"url": "s3://regatta/lab", "endpoint": link_to_s3.url}});
    let first = namespace
        .server_through(Database::alone().await, &proxy.kubeconfig(), settings)
        .await;
    let second = first.replica().await;
    System {
        servers: [first, second],
        proxy,
        s3,
        link_to_s3,
        namespace,
        rng: Rng::with_seed(seed),
        deleted: BTreeSet::new(),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_job_is_lost_or_doubled_while_servers_the_database_and_the_cluster_fail() {
    let total = number_from_env("REGATTA_TEST_FAULT_JOBS", 176) as usize;
    let seed = number_from_env("REGATTA_TEST_FAULT_SEED", 1);
    let mut system = start_system(seed).await;
    let server = &system.servers[0];
    let site = Site::create(&system.namespace, server, total).await;
    let witness = PodWatch::start(&system.namespace);
    let mut workload = Workload::new(seed, files::fields_for_transfers(server).await);
    let host = sessions::start_host(server).await;
    let first_tick = schedule::create(server).await;
    let replicas = Replicas::of(&system.servers);

    let began = Instant::now();
    let wave = (total / (2 * DISRUPTIONS.len())).clamp(1, 200);
    let mut round = Vec::new();
    let mut faults = BTreeMap::<_, usize>::new();
    let mut open_sessions = Vec::new();
    while workload.fates.len() < total {
        if round.is_empty() {
            round = DISRUPTIONS.to_vec();
            system.rng.shuffle(&mut round);
        }
        let disruption = round.pop().unwrap();
        let breaking = async {
            let entry = &system.servers[system.rng.usize(..2)];
            open_sessions.push(sessions::open(entry, &host).await);
            system.disrupt(disruption, &replicas).await;
        };
        tokio::join!(workload.submit_wave(&replicas, wave), breaking);
        *faults.entry(disruption).or_default() += 1;
    }
    workload.cancel_the_rest(&replicas).await;
    system.proxy.heal();

    let server = &system.servers[0];
    let mut endings = BTreeMap::<_, usize>::new();
    for session in open_sessions {
        let ending = sessions::check_ending(session).await;
        *endings.entry(ending).or_default() += 1;
    }
    eventually(async || {
        let ending = sessions::check_ending(sessions::open(server, &host).await).await;
        check(ending == Ending::Whole, "sessions do not work again")
    })
    .await;
    assert_eq!(server.act(&host, "cancel").await["attempts"], 1);
    let ticks = schedule::finish(server, first_tick).await;

    let counts = outcomes::check_jobs(server, &site, &workload, &system.deleted).await;
    let outputs = files::check_outputs(server, &site, &workload).await;
    // A run also holds quota before and after its pod, so the pods alone need not reach it.
    let most_gpus = witness.most_gpus_at_once();
    assert!((2..=site.gpus).contains(&most_gpus), "{most_gpus}");
    outcomes::check_nothing_is_held(server, &site, &system.namespace).await;
    files::check_storage_empties(&mut system.servers[0], &system.s3).await;

    let spoilt_calls = system.proxy.faults_applied();
    assert!(outputs > 0 && !system.deleted.is_empty() && spoilt_calls >= 20);
    assert!(endings.contains_key(&Ending::Interrupted));
    println!(
        "seed {seed}: {} jobs in {:.0?}; {} runs, {} of them on the real kubelet; {outputs} outputs; \
         {ticks} ticks; sessions {endings:?}; {} pods deleted; logs with a gap {:?}; \
         {spoilt_calls} calls spoilt; faults {faults:?}",
        workload.fates.len(),
        began.elapsed(),
        counts.runs,
        counts.real_runs,
        system.deleted.len(),
        counts.logs_with_gap,
    );
}
