//! Turning the jobs of a trace into the scheduler's own, and making up nodes for them.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::cluster::node::{Node, PODS};
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::units::amounts::Amounts;
use regatta_model::units::duration::Period;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{GPU, Resources};

use crate::job::{Job, Shape};
use crate::simulation::USUAL_GRACE;
use crate::world::setup::Setup;

#[derive(Clone, Debug, Default)]
pub struct TracedJob {
    pub submitted_at: DateTime,
    pub duration: TimeDelta,
    pub queue: String,
    pub owner: String,
    pub priority: i32,
    pub requests: Resources,
    /// Without one, the job gets its queue's default.
    pub timeout: Option<Period>,
    pub is_protected: bool,
}

/// Equal nodes, of which only the GPUs can run out.
#[derive(Clone, Copy)]
pub struct Nodes {
    pub count: u32,
    pub gpus_each: u32,
}

impl Nodes {
    pub(super) fn all(self) -> impl Iterator<Item = Node> {
        let each = Quantity::from_units(self.gpus_each.into());
        let room: Resources = [(GPU, each), (PODS, each)].into_iter().collect();
        (0..self.count).map(move |index| Node {
            name: index.to_string(),
            room: room.clone(),
            ..Node::default()
        })
    }

    /// A job takes as many whole nodes as it can fill, and a part of one more for the rest.
    fn demand_of(self, requests: &Resources) -> Demand {
        let wanted = Amounts::of(requests).gpus as u32;
        let rest = wanted % self.gpus_each;
        let pods = |count: u32, gpus: u32| PodDemand {
            count,
            requests: [(GPU, Quantity::from_units(gpus.into()))]
                .into_iter()
                .collect(),
            ..PodDemand::default()
        };
        let mut pod_sets = vec![
            pods(wanted / self.gpus_each, self.gpus_each),
            pods(rest.min(1), rest),
        ];
        pod_sets.retain(|set| set.count > 0);
        Demand {
            pod_sets,
            ..Demand::default()
        }
    }
}

/// A job whose number is its index in the order of submission.
pub(super) struct Arrival {
    pub job: Job,
    pub duration: TimeDelta,
}

pub(super) fn arrivals(jobs: &[TracedJob], setup: &Setup, nodes: Option<Nodes>) -> Vec<Arrival> {
    let queues = setup.queues.iter();
    let default_timeouts: HashMap<&String, Period> = queues
        .filter_map(|queue| Some((&queue.name, queue.implied_timeout()?)))
        .collect();
    let mut in_order: Vec<&TracedJob> = jobs.iter().collect();
    in_order.sort_by_key(|job| job.submitted_at);

    let mut shapes: HashMap<String, Arc<Shape>> = HashMap::new();
    let mut arrivals = Vec::new();
    for (number, traced) in (0_i64..).zip(in_order) {
        let timeout = traced
            .timeout
            .or(default_timeouts.get(&traced.queue).copied());
        let shape = Shape {
            queue: traced.queue.clone(),
            owner: traced.owner.clone(),
            requests: traced.requests.clone(),
            demand: nodes
                .map(|it| it.demand_of(&traced.requests))
                .unwrap_or_default(),
            timeout,
            longest: timeout.map(|timeout| Period(timeout.0 + USUAL_GRACE.0)),
            is_protected: traced.is_protected,
        };
        let shared = shapes.entry(format!("{shape:?}"));
        let job = Job {
            id: number.to_string(),
            number,
            priority: traced.priority,
            submitted_at: traced.submitted_at,
            shape: shared.or_insert_with(|| Arc::new(shape)).clone(),
        };
        arrivals.push(Arrival {
            job,
            duration: traced.duration,
        });
    }
    arrivals
}
