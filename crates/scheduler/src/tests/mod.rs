//! Tests of whole passes, and the builders for their scenes.

mod accounting;
mod admission;
mod forecasts;
mod nodes;
mod preemption;
mod properties;
mod scene;
mod time;
mod tree;
mod workload;

use regatta_model::DateTime;
use regatta_model::cluster::node::{Node, PODS};
use regatta_model::input::decode;
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::queue::{Pool, Queue};
use regatta_model::units::duration::Period;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;
use scene::{Cluster, Decision, Follower, Running, Scene, TestJob, Verdicts};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Makes a first pass.
fn decide(scene: &Scene) -> Verdicts {
    Follower::of(scene).pass()
}

fn read<T: DeserializeOwned>(value: Value) -> T {
    decode(&(&value).into()).unwrap()
}

fn protected(job: TestJob) -> TestJob {
    TestJob {
        is_protected: true,
        ..job
    }
}

fn lasting(job: TestJob, seconds: u64) -> TestJob {
    TestJob {
        longest: Some(Period::seconds(seconds)),
        ..job
    }
}

fn cpus(count: u64) -> Resources {
    [("cpu", Quantity::from_units(count))].into_iter().collect()
}

fn at(seconds: i64) -> DateTime {
    DateTime::from_timestamp(seconds, 0).unwrap()
}

/// A scene with these queues, the pools `default` and `spot`, and one cluster whose nodes are
/// not known.
fn scene_with_queues(queues: Value) -> Scene {
    let mut scene = Scene::default();
    scene.clusters.push(Cluster {
        name: "c".into(),
        ..Default::default()
    });
    for name in ["default", "spot"] {
        let pool = Pool {
            name: name.to_owned(),
            ..Default::default()
        };
        scene.pools.insert(name.to_owned(), pool);
    }
    let queues: Vec<Queue> = read(queues);
    for queue in queues {
        scene.queues.insert(queue.name.clone(), queue);
    }
    scene
}

fn gang(id: &str, queue: &str, pods: u32, cpus_per_pod: u64) -> TestJob {
    let workers = PodDemand {
        role: "worker".into(),
        count: pods,
        requests: cpus(cpus_per_pod),
        ..Default::default()
    };
    TestJob {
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
fn job(id: &str, queue: &str, cpu_count: u64, priority: i32) -> TestJob {
    TestJob {
        priority,
        ..gang(id, queue, 1, cpu_count)
    }
}

/// A run of the job that started at time 0 in the pool `default`.
fn running(job: TestJob) -> Running {
    Running {
        job,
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
fn outcomes(scene: &Scene) -> Vec<String> {
    let mut outcomes = Vec::new();
    for decision in decide(scene).waiting.into_iter().flatten() {
        outcomes.push(match decision {
            Decision::Admit(admission) => admission.pool,
            Decision::Wait(reason) => reason.code.to_string(),
        });
    }
    outcomes
}

/// Makes a pass, and gives the ids of the jobs that it admits, in order.
fn admitted(scene: &Scene) -> Vec<&str> {
    let indexes = decide(scene).admitted.into_iter();
    indexes.map(|job| scene.waiting[job].id.as_str()).collect()
}

/// Makes a pass, and gives the ids of the jobs that it evicts.
fn victims(scene: &Scene) -> Vec<&str> {
    let indexes = decide(scene).evicted.into_iter();
    indexes
        .map(|run| scene.running[run].job.id.as_str())
        .collect()
}
