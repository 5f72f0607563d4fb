mod admission;
mod nodes;
mod preemption;
mod simulation;

use regatta_model::DateTime;
use regatta_model::cluster::node::{Node, PODS};
use regatta_model::input::decode;
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::queue::{Pool, Queue};
use regatta_model::units::duration::Period;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;
use serde_json::{Value, json};

use super::snapshot::*;

fn decide(snapshot: &Snapshot) -> Decisions {
    super::admit::decide(snapshot, |_| false)
}

fn cpus(count: u64) -> Resources {
    [("cpu", Quantity::from_units(count))].into_iter().collect()
}

fn at(seconds: i64) -> DateTime {
    DateTime::from_timestamp(seconds, 0).unwrap()
}

/// With one cluster whose nodes are not known, and the pools `default` and `spot`.
fn setting(queues: Value) -> Snapshot {
    let queues: Vec<Queue> = decode(&(&queues).into()).unwrap();
    Snapshot {
        clusters: vec![ClusterRoom {
            name: "c".into(),
            most_runs: 1000,
            ..Default::default()
        }],
        pools: ["default", "spot"]
            .map(|name| {
                (
                    name.to_owned(),
                    Pool {
                        name: name.to_owned(),
                        ..Default::default()
                    },
                )
            })
            .into(),
        queues: queues
            .into_iter()
            .map(|queue| (queue.name.clone(), queue))
            .collect(),
        ..Default::default()
    }
}

fn gang(id: &str, queue: &str, pods: u32, each: u64) -> Candidate {
    let demand = Demand {
        pod_sets: vec![PodDemand {
            role: "worker".into(),
            count: pods,
            requests: cpus(each),
            ..Default::default()
        }],
        ..Default::default()
    };
    Candidate {
        id: id.into(),
        queue: queue.into(),
        owner: "someone".into(),
        requests: cpus(each).times(pods),
        demand,
        ..Default::default()
    }
}

fn job(id: &str, queue: &str, size: u64, priority: i32) -> Candidate {
    Candidate {
        priority,
        ..gang(id, queue, 1, size)
    }
}

fn running(job: Candidate) -> RunningJob {
    RunningJob {
        job,
        attempt: 1,
        cluster: "c".into(),
        pool: "default".into(),
        started_at: Some(at(0)),
        ..Default::default()
    }
}

fn node(name: &str, size: u64, zone: &str) -> Node {
    let room = cpus(size)
        .iter()
        .chain([(PODS, Quantity::from_units(110))])
        .collect();
    Node {
        name: name.into(),
        labels: [("zone".to_owned(), zone.to_owned())].into(),
        room,
        ..Default::default()
    }
}

/// For each waiting job, its pool if it is admitted and otherwise its reason's code.
fn outcomes(snapshot: &Snapshot) -> Vec<String> {
    let word = |decision| match decision {
        Decision::Admit(admission) => admission.pool,
        Decision::Wait(reason) => reason.code.to_string(),
    };
    decide(snapshot)
        .waiting
        .into_iter()
        .flatten()
        .map(word)
        .collect()
}

fn victims(snapshot: &Snapshot) -> Vec<&str> {
    decide(snapshot)
        .evictions
        .keys()
        .map(|index| snapshot.running[*index].job.id.as_str())
        .collect()
}
