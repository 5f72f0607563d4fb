//! The live runs, what each holds, and the orders in which passes go through them.
//!
//! A pod that Kubernetes has bound counts on its node. A pod that is not bound yet counts *on
//! paper*, on a node that has room for it, so that the same room is not given to another job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::job::demand::Demand;

use super::World;
use crate::job::RunningJob;
use crate::nodes::NodeUsage;
use crate::state::{Allocation, Placement, Request};

#[derive(Debug)]
pub(crate) struct Run {
    pub running: RunningJob,
    pub allocation: Allocation,
    paper: Paper,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Paper {
    /// All pods are bound, or need no room yet.
    Needless,
    Placed,
    /// No node has room for the unbound pods at present.
    Wanting,
}

/// The order in which a queue's runs are stopped. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimKey {
    pub is_working: bool,
    pub priority: i32,
    /// The run that was admitted last loses the least work.
    pub admission: Reverse<Moment>,
}

/// A time in the life of one job. Moments sort by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub time: DateTime,
    pub job_number: i64,
}

impl Run {
    pub fn id(&self) -> &str {
        &self.running.job.id
    }

    fn at(&self, time: DateTime) -> Moment {
        Moment {
            time,
            job_number: self.running.job.number,
        }
    }

    pub fn victim_key(&self) -> VictimKey {
        VictimKey {
            is_working: !self.running.is_held,
            priority: self.running.priority(),
            admission: Reverse(self.at(self.running.admitted_at)),
        }
    }
}

type RunsBy<K> = BTreeMap<K, Arc<Run>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Runs {
    pub by_id: HashMap<String, Arc<Run>>,
    pub by_queue: Vec<RunsBy<VictimKey>>,
    /// The runs that have a timeout, by when that will have ended them.
    pub by_ending: RunsBy<Moment>,
    /// The runs that are stopping, and the gangs that have not started.
    pub in_transit: RunsBy<Moment>,
    /// The runs that have unbound pods, in the order of their admission.
    unbound: RunsBy<Moment>,
}

impl Runs {
    pub fn for_queues(count: usize) -> Self {
        Self {
            by_queue: vec![BTreeMap::new(); count],
            ..Self::default()
        }
    }

    fn insert(&mut self, run: Arc<Run>) {
        let running = &run.running;
        let admission = run.at(running.admitted_at);
        self.by_queue[run.allocation.queue.0].insert(run.victim_key(), run.clone());
        if let Some(end) = running.ends_by() {
            self.by_ending.insert(run.at(end), run.clone());
        }
        if running.is_stopping || running.is_starting_gang() {
            self.in_transit.insert(admission, run.clone());
        }
        if run.paper != Paper::Needless {
            self.unbound.insert(admission, run.clone());
        }
        self.by_id.insert(run.id().to_owned(), run);
    }

    fn remove(&mut self, id: &str) -> Option<Arc<Run>> {
        let run = self.by_id.remove(id)?;
        let admission = run.at(run.running.admitted_at);
        self.by_queue[run.allocation.queue.0].remove(&run.victim_key());
        if let Some(end) = run.running.ends_by() {
            self.by_ending.remove(&run.at(end));
        }
        self.in_transit.remove(&admission);
        self.unbound.remove(&admission);
        Some(run)
    }
}

impl World {
    /// Counts a run as held, with `paper` as the room of its unbound pods. Without that, they get
    /// room in [`Self::place_unbound_pods`].
    pub(crate) fn hold(&mut self, running: RunningJob, paper: Option<Vec<NodeUsage>>) {
        let shape = &running.job.shape;
        // A queue cannot be deleted while it has runs.
        let Some(queue) = self.catalogue.tree().queue(&shape.queue) else {
            return;
        };
        let placement = Placement {
            pool: self.catalogue.pool(&running.pool),
            cluster: self.cluster_index(&running.cluster),
            avoids_bad_nodes: false,
        };
        let mut allocation = Allocation::new(Request { queue, shape }, placement);
        allocation.give_back(&running.given_back);
        let bound = self.bound_pods(&running);
        let needs_paper = self.unbound_count(&running) > 0;
        allocation.nodes = bound.map(|pods| pods.usage.clone()).collect();
        let paper = match paper {
            _ if !needs_paper => Paper::Needless,
            Some(nodes) => {
                allocation.nodes.extend(nodes);
                Paper::Placed
            }
            None => Paper::Wanting,
        };
        allocation.nodes.shrink_to_fit();

        self.held.take(&self.catalogue, &allocation);
        self.accounting.start(queue, &running, self.now);
        self.runs.insert(Arc::new(Run {
            running,
            allocation,
            paper,
        }));
    }

    /// Undoes [`Self::hold`].
    pub(crate) fn let_go(&mut self, id: &str) -> Option<Arc<Run>> {
        let run = self.runs.remove(id)?;
        self.held.release(&self.catalogue, &run.allocation);
        self.accounting
            .stop(run.allocation.queue, &run.running, self.now);
        Some(run)
    }

    fn bound_pods<'a>(
        &'a self,
        running: &'a RunningJob,
    ) -> impl Iterator<Item = &'a super::clusters::BoundPods> {
        let cluster = self.cluster_index(&running.cluster);
        let of_job = cluster.and_then(|index| self.clusters[index].bound.get(&running.job.id));
        let all = of_job.into_iter().flatten();
        all.filter(|pods| pods.attempt == running.attempt)
    }

    /// How many of the run's pods still need room on nodes that are known.
    fn unbound_count(&self, running: &RunningJob) -> u32 {
        let shape = &running.job.shape;
        let cluster = self.cluster_index(&running.cluster);
        let knows_nodes = cluster.is_some_and(|index| self.clusters[index].room.knows_nodes);
        // A job that Kueue holds back has no pods, and so needs no room yet.
        let queue = self.catalogue.tree().queue(&shape.queue);
        let uses_kueue = queue.is_some_and(|queue| self.catalogue.queue(queue).kueue.is_some());
        if !knows_nodes || uses_kueue {
            return 0;
        }
        // The nodes go on reporting a pod that has finished, but only until it is deleted.
        let bound: u32 = self.bound_pods(running).map(|pods| pods.count).sum();
        let settled = bound.max(running.finished_pods);
        shape.pod_count().saturating_sub(settled)
    }

    /// Finds room on paper for the unbound pods that have none, or whose room has been taken.
    pub(super) fn place_unbound_pods(&mut self) {
        let unbound: Vec<Arc<Run>> = self.runs.unbound.values().cloned().collect();
        let mut last_without_room: Option<Arc<Run>> = None;
        for run in unbound {
            if run.paper == Paper::Placed {
                if !self.held.overfills_nodes(self, &run.allocation) {
                    continue;
                }
                self.let_go(run.id());
                self.hold(run.running.clone(), None);
            }
            // A pool that is about to grow can have thousands of equal runs without room.
            if last_without_room
                .as_ref()
                .is_some_and(|last| is_alike(last, &run))
            {
                continue;
            }
            let demand = unbound_demand(&run.running, self.unbound_count(&run.running));
            let fitter = self.node_fitter(&[&self.held], &run.allocation.placement, &demand);
            match fitter.and_then(|fitter| fitter.fit(&demand)) {
                Some(node_fit) => {
                    self.let_go(run.id());
                    self.hold(run.running.clone(), Some(node_fit.nodes));
                }
                None => last_without_room = Some(run),
            }
        }
    }
}

/// Whether what keeps the pods of one run off the nodes keeps those of the other off too.
fn is_alike(one: &Run, other: &Run) -> bool {
    let [one, other] = [&one.running, &other.running];
    one.job.shape.pod_count() == 1
        && one.job.shape.demand == other.job.shape.demand
        && one.pool == other.pool
        && one.cluster == other.cluster
        && one.domains == other.domains
}

/// What the last `count` pods of the run need of nodes.
fn unbound_demand(running: &RunningJob, count: u32) -> Demand {
    let mut demand = running.job.shape.demand.clone();
    demand.topology = None;
    // Nodes do not report the roles of their pods, so the bound ones are taken to be the first.
    let mut left_to_subtract = running.job.shape.pod_count() - count;
    for set in &mut demand.pod_sets {
        let bound_in_set = set.count.min(left_to_subtract);
        set.count -= bound_in_set;
        left_to_subtract -= bound_in_set;

        // Admission has already chosen the zone or rack, which now acts as a node selector.
        set.topology = None;
        for domain in &running.domains {
            let applies = domain.role.as_ref().is_none_or(|role| *role == set.role);
            if applies && let Some(value) = &domain.value {
                set.node_selector
                    .insert(domain.label.clone(), value.clone());
            }
        }
    }
    demand
}
