//! Tests of whole passes, and the builders for their snapshots.

mod admission;
mod nodes;
mod preemption;
mod simulation;

use regatta_model::DateTime;
use regatta_model::cluster::node::{Node, PODS};
use regatta_model::input::decode;
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::queue::{Pool, Queue};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;
use serde_json::Value;

use crate::snapshot::{Candidate, ClusterRoom, Decision, Decisions, RunningJob, Snapshot};

/// Makes a pass with no time limit.
fn decide(snapshot: &Snapshot) -> Decisions {
    crate::admit::decide(snapshot, |_| false)
}

fn cpus(count: u64) -> Resources {
    [("cpu", Quantity::from_units(count))].into_iter().collect()
}

fn at(seconds: i64) -> DateTime {
    DateTime::from_timestamp(seconds, 0).unwrap()
}

/// A snapshot with these queues, the pools `default` and `spot`, and one cluster whose nodes are
/// not known.
fn snapshot_with_queues(queues: Value) -> Snapshot {
    let mut snapshot = Snapshot::default();
    snapshot.clusters.push(ClusterRoom {
        name: "c".into(),
        max_runs: 1000,
        ..Default::default()
    });
    for name in ["default", "spot"] {
        let pool = Pool {
            name: name.to_owned(),
            ..Default::default()
        };
        snapshot.pools.insert(name.to_owned(), pool);
    }
    let queues: Vec<Queue> = decode(&(&queues).into()).unwrap();
    for queue in queues {
        snapshot.queues.insert(queue.name.clone(), queue);
    }
    snapshot
}

fn gang(id: &str, queue: &str, pods: u32, cpus_per_pod: u64) -> Candidate {
    let workers = PodDemand {
        role: "worker".into(),
        count: pods,
        requests: cpus(cpus_per_pod),
        ..Default::default()
    };
    Candidate {
        id: id.into(),
        queue: queue.into(),
        owner: "someone".into(),
        requests: cpus(cpus_per_pod).times(pods),
        demand: Demand {
            pod_sets: vec![workers],
            ..Default::default()
        },
        ..Default::default()
    }
}

/// A job of one pod.
fn job(id: &str, queue: &str, cpu_count: u64, priority: i32) -> Candidate {
    Candidate {
        priority,
        ..gang(id, queue, 1, cpu_count)
    }
}

/// A run of the job that started at time 0 in the pool `default`.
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

fn node(name: &str, cpu_count: u64, zone: &str) -> Node {
    let room = [
        ("cpu", Quantity::from_units(cpu_count)),
        (PODS, Quantity::from_units(110)),
    ];
    Node {
        name: name.into(),
        labels: [("zone".to_owned(), zone.to_owned())].into(),
        room: room.into_iter().collect(),
        ..Default::default()
    }
}

/// Makes a pass, and gives for each waiting job its pool if it is admitted, or else its reason's
/// code.
fn outcomes(snapshot: &Snapshot) -> Vec<String> {
    let mut outcomes = Vec::new();
    for decision in decide(snapshot).waiting.into_iter().flatten() {
        outcomes.push(match decision {
            Decision::Admit(admission) => admission.pool,
            Decision::Wait(reason) => reason.code.to_string(),
        });
    }
    outcomes
}

/// Makes a pass, and gives the ids of the jobs that it evicts.
fn victims(snapshot: &Snapshot) -> Vec<&str> {
    decide(snapshot)
        .evictions
        .keys()
        .map(|run| snapshot.running[*run].job.id.as_str())
        .collect()
}
