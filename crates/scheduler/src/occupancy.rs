//! Works out what the running jobs hold at present.
//!
//! A pod that Kubernetes has bound counts on its node. A pod that is not bound yet counts on a node
//! that has room for it, so that the same room is not given to another job in the meantime.

use std::collections::HashMap;

use regatta_model::job::demand::Demand;

use crate::nodes::{NodeFit, NodeUsage};
use crate::snapshot::{RunningJob, Snapshot};
use crate::state::{Allocation, ClusterState, Placement};

/// The cluster index of a run whose cluster is not in the snapshot. Such a run holds only quota.
const UNKNOWN_CLUSTER: usize = usize::MAX;

pub struct Occupancy<'a> {
    /// The sum of the allocations.
    pub state: ClusterState<'a>,
    /// What each run holds, in the order of [`Snapshot::running`].
    pub allocations: Vec<Allocation<'a>>,
}

#[derive(PartialEq, Eq, Hash)]
struct RunKey<'a> {
    job: &'a str,
    attempt: i32,
}

/// The pods of one run that are on nodes.
#[derive(Default)]
struct BoundPods {
    count: u32,
    node_fit: NodeFit,
}

/// The pods of one run that no node holds yet.
struct UnboundPods<'a> {
    /// The run's index in [`Snapshot::running`].
    run: usize,
    placement: Placement<'a>,
    demand: Demand,
}

impl UnboundPods<'_> {
    fn is_like(&self, other: &Self) -> bool {
        self.placement.pool == other.placement.pool
            && self.placement.cluster == other.placement.cluster
            && self.demand == other.demand
    }
}

impl<'a> Occupancy<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut state = ClusterState::empty(snapshot);
        let mut allocations = Vec::with_capacity(snapshot.running.len());
        let mut bound_by_run = bound_pods(snapshot);
        let mut unbound = Vec::new();

        for (run, running_job) in snapshot.running.iter().enumerate() {
            let key = RunKey {
                job: &running_job.job.id,
                attempt: running_job.attempt,
            };
            let bound = bound_by_run.remove(&key).unwrap_or_default();
            let cluster = snapshot
                .cluster_index(&running_job.cluster)
                .unwrap_or(UNKNOWN_CLUSTER);
            let placement = Placement::new(&running_job.pool, cluster);
            if let Some(demand) = unbound_demand(snapshot, running_job, bound.count) {
                unbound.push(UnboundPods {
                    run,
                    placement,
                    demand,
                });
            }
            let allocation = Allocation {
                job: &running_job.job,
                placement,
                node_fit: bound.node_fit,
            };
            state.take(&allocation);
            allocations.push(allocation);
        }

        let mut occupancy = Self { state, allocations };
        for alike in unbound.chunk_by(UnboundPods::is_like) {
            occupancy.add_unbound_pods(alike);
        }
        occupancy
    }

    /// Finds nodes for the unbound pods of runs that are alike, for as many runs as there is room.
    fn add_unbound_pods(&mut self, alike: &[UnboundPods<'a>]) {
        let placement = alike[0].placement;
        let demand = &alike[0].demand;

        // A burst of admissions leaves thousands of equal runs unbound. Going through the nodes
        // once for all of them gives the same result as once for each, and is much faster.
        let mut fitted_together = ClusterState::node_fitter(&[&self.state], placement)
            .and_then(|fitter| fitter.fit_copies(demand, alike.len()))
            .unwrap_or_default()
            .into_iter();

        for pods in alike {
            let node_fit = fitted_together.next().or_else(|| self.fit_alone(pods));
            let Some(node_fit) = node_fit else {
                break;
            };
            let allocation = &mut self.allocations[pods.run];
            self.state.release(allocation);
            allocation.node_fit.nodes.extend(node_fit.nodes);
            self.state.take(allocation);
        }
    }

    fn fit_alone(&self, pods: &UnboundPods<'a>) -> Option<NodeFit> {
        let fitter = ClusterState::node_fitter(&[&self.state], pods.placement)?;
        fitter.fit(&pods.demand)
    }
}

/// Collects, for each run, the pods that the nodes report.
fn bound_pods(snapshot: &Snapshot) -> HashMap<RunKey<'_>, BoundPods> {
    let mut by_run: HashMap<RunKey<'_>, BoundPods> = HashMap::new();
    for cluster in &snapshot.clusters {
        let Some(nodes) = &cluster.nodes else {
            continue;
        };
        for (index, node) in nodes.iter().enumerate() {
            for tenant in &node.tenants {
                let key = RunKey {
                    job: &tenant.run.job,
                    attempt: tenant.run.attempt,
                };
                let bound = by_run.entry(key).or_default();
                bound.count += tenant.pods;
                bound.node_fit.nodes.push(NodeUsage {
                    node: index,
                    resources: tenant.requests.clone(),
                });
            }
        }
    }
    by_run
}

/// What the run still needs of nodes, given how many of its pods are bound.
fn unbound_demand(
    snapshot: &Snapshot,
    running_job: &RunningJob,
    bound_count: u32,
) -> Option<Demand> {
    let job = &running_job.job;
    // A job that Kueue holds back has no pods, and so needs no room yet.
    if snapshot.uses_kueue(&job.queue) || job.pod_count() <= bound_count {
        return None;
    }

    let mut demand = job.demand.clone();
    demand.topology = None;
    // Nodes do not report the roles of their pods, so the bound ones are taken to be the first.
    let mut left_to_subtract = bound_count;
    for set in &mut demand.pod_sets {
        let bound_in_set = set.count.min(left_to_subtract);
        set.count -= bound_in_set;
        left_to_subtract -= bound_in_set;

        // Admission has already chosen the zone or rack, which now acts as a node selector.
        set.topology = None;
        for domain in &running_job.domains {
            let applies = domain.role.as_ref().is_none_or(|role| *role == set.role);
            if applies && let Some(value) = &domain.value {
                set.node_selector
                    .insert(domain.label.clone(), value.clone());
            }
        }
    }
    Some(demand)
}
