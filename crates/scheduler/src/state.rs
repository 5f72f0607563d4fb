//! What runs hold of quota and nodes, at present or at some later time, and whether one more fits.

use std::collections::BTreeMap;
use std::rc::Rc;

use regatta_model::queue::quota::{self, Ledger};
use regatta_model::units::resources::Resources;

use crate::nodes::{NodeFit, NodeFitter};
use crate::snapshot::{Candidate, Snapshot};

/// A pool of one cluster, as a place for a job to run.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub pool: &'a str,
    /// The cluster's index in the snapshot.
    pub cluster: usize,
    /// The names of the nodes that the job's pods must stay off.
    pub excluded_nodes: &'a [String],
}

impl<'a> Placement<'a> {
    pub fn new(pool: &'a str, cluster: usize) -> Self {
        Self {
            pool,
            cluster,
            excluded_nodes: &[],
        }
    }
}

/// What one run holds, or would hold: quota in a pool, a slot in a cluster, and room on nodes.
#[derive(Clone)]
pub struct Allocation<'a> {
    pub job: &'a Candidate,
    pub placement: Placement<'a>,
    pub node_fit: NodeFit,
}

/// A user's quota is counted separately in each queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct UserInQueue<'a> {
    queue: &'a str,
    user: &'a str,
}

impl<'a> UserInQueue<'a> {
    fn owner_of(job: &'a Candidate) -> Self {
        Self {
            queue: &job.queue,
            user: &job.owner,
        }
    }
}

/// What our runs hold in one cluster.
#[derive(Clone)]
struct ClusterUsage {
    runs: u32,
    /// What is held on each node. A pass makes many states that differ in only a few nodes, and
    /// the `Rc` lets them share the rest.
    nodes: Vec<Rc<Resources>>,
}

/// The sum of a set of allocations, over all clusters.
#[derive(Clone)]
pub struct ClusterState<'a> {
    pub snapshot: &'a Snapshot,
    /// What each queue holds of its own and its cohort's quota.
    pub ledger: Ledger,
    users: BTreeMap<UserInQueue<'a>, Resources>,
    /// The usage of each cluster, in the snapshot's order.
    clusters: Vec<ClusterUsage>,
}

impl<'a> ClusterState<'a> {
    /// The state in which none of our jobs runs.
    pub fn empty(snapshot: &'a Snapshot) -> Self {
        let mut clusters = Vec::with_capacity(snapshot.clusters.len());
        for cluster in &snapshot.clusters {
            let node_count = cluster.nodes.as_ref().map_or(0, Vec::len);
            clusters.push(ClusterUsage {
                runs: 0,
                nodes: std::iter::repeat_n(Rc::default(), node_count).collect(),
            });
        }
        // A run may be in a pool that its queue no longer lists, and needs an account there too.
        let held = snapshot.running.iter().filter_map(|running_job| {
            let queue = snapshot.queues.get(&running_job.job.queue)?;
            Some(quota::Allocation {
                queue,
                pool: &running_job.pool,
                requests: &running_job.job.requests,
            })
        });
        Self {
            snapshot,
            ledger: Ledger::with_former_pools(snapshot.queues.values(), held),
            users: BTreeMap::new(),
            clusters,
        }
    }

    /// A cheaper copy that leaves out what each user holds, since reservations do not check that.
    pub fn clone_for_reservation(&self) -> Self {
        Self {
            snapshot: self.snapshot,
            ledger: self.ledger.clone(),
            users: BTreeMap::new(),
            clusters: self.clusters.clone(),
        }
    }

    /// Counts the allocation as held, whether or not it fits.
    pub fn take(&mut self, allocation: &Allocation<'a>) {
        let job = allocation.job;
        let placement = allocation.placement;
        self.ledger
            .charge(&job.queue, placement.pool, &job.requests);
        let owner = UserInQueue::owner_of(job);
        self.users.entry(owner).or_default().add(&job.requests);

        let Some(cluster) = self.clusters.get_mut(placement.cluster) else {
            return;
        };
        cluster.runs = cluster.runs.saturating_add(1);
        for usage in &allocation.node_fit.nodes {
            if let Some(held) = cluster.nodes.get_mut(usage.node) {
                Rc::make_mut(held).add(&usage.resources);
            }
        }
    }

    /// Undoes [`Self::take`].
    pub fn release(&mut self, allocation: &Allocation<'a>) {
        let job = allocation.job;
        let placement = allocation.placement;
        self.ledger
            .refund(&job.queue, placement.pool, &job.requests);
        let owner = UserInQueue::owner_of(job);
        self.users.entry(owner).or_default().subtract(&job.requests);

        let Some(cluster) = self.clusters.get_mut(placement.cluster) else {
            return;
        };
        cluster.runs = cluster.runs.saturating_sub(1);
        for usage in &allocation.node_fit.nodes {
            if let Some(held) = cluster.nodes.get_mut(usage.node) {
                Rc::make_mut(held).subtract(&usage.resources);
            }
        }
    }

    /// What the job's owner holds in the job's queue.
    pub fn held_by_owner<'s>(&'s self, job: &'s Candidate) -> Option<&'s Resources> {
        self.users.get(&UserInQueue::owner_of(job))
    }

    /// Whether the job would take its queue above the queue's own quota in the pool.
    pub fn would_borrow(&self, job: &Candidate, pool: &str) -> bool {
        self.ledger.would_borrow(&job.queue, pool, &job.requests)
    }

    /// Whether the job's queue has quota for it in the pool, counting what the job may borrow.
    pub fn has_quota(&self, job: &Candidate, pool: &str) -> bool {
        let shortages = self.ledger.shortages(&job.queue, pool, &job.requests);
        if !shortages.is_empty() {
            return false;
        }
        // A lender could not get its quota back from a protected job.
        !(job.is_protected && self.would_borrow(job, pool))
    }

    /// The first of the placements that has quota for the job, however full its nodes are.
    pub fn first_with_quota(
        &self,
        job: &Candidate,
        placements: &[Placement<'a>],
    ) -> Option<Placement<'a>> {
        placements
            .iter()
            .copied()
            .find(|placement| self.has_quota(job, placement.pool))
    }

    /// Whether the cluster may hold one more run.
    fn has_slot(&self, cluster: usize) -> bool {
        self.clusters[cluster].runs < self.snapshot.clusters[cluster].max_runs
    }

    /// Whether a lack of room on nodes keeps the job out of the pool. It does not if the pool has
    /// an autoscaler or the queue hands over to Kueue, since those see to the nodes themselves.
    pub fn must_fit_nodes(&self, job: &Candidate, pool: &str) -> bool {
        let pool = self.snapshot.pools.get(pool);
        let queue = self.snapshot.queues.get(&job.queue);
        pool.is_some_and(|pool| !pool.autoscaling)
            && queue.is_some_and(|queue| queue.kueue.is_none())
    }

    /// A fitter for the room that is free in all of these states at once. Returns `None` if the
    /// placement's nodes are not known.
    pub fn node_fitter<'s>(
        states: &[&'s Self],
        placement: Placement<'a>,
    ) -> Option<NodeFitter<'s>> {
        let snapshot = states.first()?.snapshot;
        let nodes = snapshot.clusters.get(placement.cluster)?.nodes.as_ref()?;
        let pool = snapshot.pools.get(placement.pool)?;
        let held_in_states = states
            .iter()
            .map(|state| state.clusters[placement.cluster].nodes.as_slice())
            .collect();
        Some(NodeFitter {
            nodes,
            pool,
            excluded_nodes: placement.excluded_nodes,
            held_in_states,
        })
    }

    /// What the job would hold, if it fits the placement in all of these states at once. There must
    /// be at least one state.
    pub fn fit(
        states: &[&Self],
        job: &'a Candidate,
        placement: Placement<'a>,
    ) -> Option<Allocation<'a>> {
        for state in states {
            if !state.has_quota(job, placement.pool) || !state.has_slot(placement.cluster) {
                return None;
            }
        }
        let node_fit = Self::fit_nodes(states, job, placement)?;
        Some(Allocation {
            job,
            placement,
            node_fit,
        })
    }

    /// Like [`Self::fit`], for the first of the placements that the job fits.
    pub fn first_fit(
        states: &[&Self],
        job: &'a Candidate,
        placements: &[Placement<'a>],
    ) -> Option<Allocation<'a>> {
        placements
            .iter()
            .find_map(|placement| Self::fit(states, job, *placement))
    }

    /// Says why the job's pods do not fit the placement's nodes. Returns `None` if the nodes are
    /// not what keeps the job out.
    pub fn explain_nodes(&self, job: &Candidate, placement: Placement<'a>) -> Option<String> {
        let fitter = Self::node_fitter(&[self], placement)?;
        if !self.must_fit_nodes(job, placement.pool) || fitter.fit(&job.demand).is_some() {
            return None;
        }
        Some(fitter.explain(&job.demand))
    }

    fn fit_nodes(states: &[&Self], job: &Candidate, placement: Placement<'a>) -> Option<NodeFit> {
        let any_state = states[0];
        if let Some(fitter) = Self::node_fitter(states, placement) {
            if let Some(node_fit) = fitter.fit(&job.demand) {
                return Some(node_fit);
            }
            if any_state.must_fit_nodes(job, placement.pool) {
                return None;
            }
        }
        // The nodes are not known, or somebody else will find them. A local cluster runs processes
        // on one machine, and has no topology to keep to.
        if any_state.snapshot.clusters[placement.cluster].info.local {
            Some(NodeFit::default())
        } else {
            Some(NodeFit::unchecked(&job.demand))
        }
    }
}
