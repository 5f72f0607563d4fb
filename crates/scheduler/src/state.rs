//! What runs hold of quota and nodes, at present or at some later time, and whether one more fits.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_model::job::demand::Demand;
use regatta_model::protocol::Domain;
use regatta_model::queue::Pool;
use regatta_model::queue::quota::Ledger;
use regatta_model::queue::tree::MemberId;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use crate::job::Shape;
use crate::nodes::{NodeFit, NodeFitter, NodeUsage, SpareRoom};
use crate::world::World;
use crate::world::clusters::Columns;
use crate::world::setup::Catalogue;

/// A shape, with its queue looked up.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub queue: MemberId,
    pub shape: &'a Arc<Shape>,
}

/// A pool of one cluster, as a place for a job to run.
#[derive(Clone, Debug)]
pub struct Placement {
    pub pool: Arc<Pool>,
    /// The cluster's index in the world. A run whose cluster is not known holds only quota.
    pub cluster: Option<usize>,
    /// The job's pods must stay off the nodes that failed its earlier runs.
    pub avoids_bad_nodes: bool,
}

/// What one run holds, or would hold: quota in a pool, a slot in a cluster, and room on nodes.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub queue: MemberId,
    pub shape: Arc<Shape>,
    pub placement: Placement,
    /// A node may appear more than once.
    pub nodes: Vec<NodeUsage>,
    pub domains: Vec<Domain>,
    /// What is left of the shape's requests, once pods have given some back.
    reduced_charge: Option<Resources>,
}

impl Allocation {
    pub fn new(request: Request<'_>, placement: Placement) -> Self {
        Self {
            queue: request.queue,
            shape: request.shape.clone(),
            placement,
            nodes: Vec::new(),
            domains: Vec::new(),
            reduced_charge: None,
        }
    }

    pub fn on(request: Request<'_>, placement: &Placement, node_fit: NodeFit) -> Self {
        Self {
            nodes: node_fit.nodes,
            domains: node_fit.domains,
            ..Self::new(request, placement.clone())
        }
    }

    pub fn give_back(&mut self, resources: &Resources) {
        if !resources.is_empty() {
            let mut charge = self.shape.requests.clone();
            charge.subtract(resources);
            self.reduced_charge = Some(charge);
        }
    }

    pub fn charge(&self) -> &Resources {
        self.reduced_charge.as_ref().unwrap_or(&self.shape.requests)
    }

    pub fn pool(&self) -> &str {
        &self.placement.pool.name
    }
}

/// What our runs hold in one cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterUsage {
    pub runs: u32,
    pub nodes: Columns,
}

/// The sum of a set of allocations, over all clusters. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    /// What each queue and cohort holds of its quota.
    pub ledger: Ledger,
    /// What each user holds, in the queues that limit that.
    users: BTreeMap<MemberId, Arc<BTreeMap<String, Resources>>>,
    /// The usage of each cluster, in the world's order.
    pub clusters: Vec<ClusterUsage>,
}

impl ClusterState {
    /// The state in which none of our jobs runs.
    pub fn empty(world: &World) -> Self {
        Self {
            ledger: world.catalogue.ledger.clone(),
            users: BTreeMap::new(),
            clusters: vec![ClusterUsage::default(); world.clusters.len()],
        }
    }

    /// Counts the allocation as held, whether or not it fits.
    pub fn take(&mut self, catalogue: &Catalogue, allocation: &Allocation) {
        let charge = allocation.charge();
        self.ledger
            .charge(allocation.queue, allocation.pool(), charge);
        if let Some(held) = self.owner_of(catalogue, allocation) {
            held.add(charge);
        }
        if let Some(index) = allocation.placement.cluster {
            let cluster = &mut self.clusters[index];
            cluster.runs += 1;
            for usage in &allocation.nodes {
                cluster
                    .nodes
                    .change(usage.node, &usage.resources, Quantity::plus);
            }
        }
    }

    /// Undoes [`Self::take`].
    pub fn release(&mut self, catalogue: &Catalogue, allocation: &Allocation) {
        let charge = allocation.charge();
        self.ledger
            .refund(allocation.queue, allocation.pool(), charge);
        if let Some(held) = self.owner_of(catalogue, allocation) {
            held.subtract(charge);
        }
        if let Some(index) = allocation.placement.cluster {
            let cluster = &mut self.clusters[index];
            cluster.runs -= 1;
            for usage in &allocation.nodes {
                cluster
                    .nodes
                    .change(usage.node, &usage.resources, Quantity::minus);
            }
        }
    }

    fn owner_of(
        &mut self,
        catalogue: &Catalogue,
        allocation: &Allocation,
    ) -> Option<&mut Resources> {
        if catalogue.queue(allocation.queue).user_quota.is_empty() {
            return None;
        }
        let users = Arc::make_mut(self.users.entry(allocation.queue).or_default());
        Some(users.entry(allocation.shape.owner.clone()).or_default())
    }

    /// What the job's owner holds in the job's queue, if that has a quota for each user.
    pub fn held_by_owner(&self, request: Request<'_>) -> Option<&Resources> {
        self.users.get(&request.queue)?.get(&request.shape.owner)
    }

    /// See [`Ledger::borrowing_height`].
    pub fn borrowing_height(&self, request: Request<'_>, pool: &Pool) -> usize {
        self.ledger
            .borrowing_height(request.queue, &pool.name, &request.shape.requests)
    }

    /// Whether the job's queue has quota for it in the pool, counting what the job may borrow.
    pub fn has_quota(&self, request: Request<'_>, pool: &Pool) -> bool {
        let shape = request.shape;
        // A lender could not get its quota back from a protected job.
        self.ledger
            .has_room(request.queue, &pool.name, &shape.requests)
            && !(shape.is_protected && self.borrowing_height(request, pool) > 0)
    }

    /// The first of the placements that has quota for the job, however full its nodes are.
    pub fn first_with_quota<'p>(
        &self,
        request: Request<'_>,
        placements: &'p [Placement],
    ) -> Option<&'p Placement> {
        placements
            .iter()
            .find(|placement| self.has_quota(request, &placement.pool))
    }

    /// How many more runs the cluster may hold.
    pub fn free_slots(&self, world: &World, cluster: usize) -> u32 {
        let most = world.clusters[cluster].room.max_runs;
        most.saturating_sub(self.clusters[cluster].runs)
    }

    /// Whether any node of an allocation that is held has less than is held on it.
    pub fn overfills_nodes(&self, world: &World, allocation: &Allocation) -> bool {
        let Some(cluster) = allocation.placement.cluster else {
            return false;
        };
        let room = &world.clusters[cluster].node_room;
        let held = &self.clusters[cluster].nodes;
        allocation.nodes.iter().any(|usage| {
            let is_overfull = |resource: &str| {
                held.of(resource).at(usage.node) > room.of(resource).at(usage.node)
            };
            usage.resources.iter().any(|(name, _)| is_overfull(name))
        })
    }
}

impl World {
    /// Whether a lack of room on nodes keeps the job out of the pool. It does not if the pool has
    /// an autoscaler or the queue hands over to Kueue, since those see to the nodes themselves.
    pub(crate) fn must_fit_nodes(&self, queue: MemberId, pool: &Pool) -> bool {
        !pool.autoscaling && self.catalogue.queue(queue).kueue.is_none()
    }

    /// A fitter for the room that is free in all of these states at once. Returns `None` if the
    /// placement's nodes are not known.
    pub(crate) fn node_fitter<'s>(
        &'s self,
        states: &[&'s ClusterState],
        placement: &'s Placement,
        demand: &'s Demand,
    ) -> Option<NodeFitter<'s>> {
        let index = placement.cluster?;
        let cluster = self.clusters[index].as_ref();
        let excluded_nodes = if placement.avoids_bad_nodes {
            demand.bad_nodes.as_slice()
        } else {
            &[]
        };
        let held = states.iter().map(|state| &state.clusters[index].nodes);
        cluster.room.knows_nodes.then(|| NodeFitter {
            cluster,
            pool: &placement.pool,
            excluded_nodes,
            held_in_states: held.collect(),
            limits: &[],
        })
    }

    /// What the job would hold, if it fits the placement in this state.
    pub(crate) fn fit(
        &self,
        state: &ClusterState,
        request: Request<'_>,
        placement: &Placement,
    ) -> Option<Allocation> {
        if !self.has_quota_and_slot(&[state], request, placement) {
            return None;
        }
        let node_fit = self.fit_nodes(&[state], request, placement, &[])?;
        Some(Allocation::on(request, placement, node_fit))
    }

    pub(crate) fn has_quota_and_slot(
        &self,
        states: &[&ClusterState],
        request: Request<'_>,
        placement: &Placement,
    ) -> bool {
        states.iter().all(|state| {
            let has_slot = |cluster| state.free_slots(self, cluster) > 0;
            state.has_quota(request, &placement.pool) && placement.cluster.is_some_and(has_slot)
        })
    }

    /// Finds room for the job's pods in all of these states at once, taking no more of any node than
    /// each of the `limits` leaves.
    pub(crate) fn fit_nodes(
        &self,
        states: &[&ClusterState],
        request: Request<'_>,
        placement: &Placement,
        limits: &[&SpareRoom],
    ) -> Option<NodeFit> {
        let demand = &request.shape.demand;
        let fitter = self.node_fitter(states, placement, demand);
        let must_fit = fitter.is_some() && self.must_fit_nodes(request.queue, &placement.pool);
        match fitter.and_then(|fitter| NodeFitter { limits, ..fitter }.fit(demand)) {
            Some(node_fit) => Some(node_fit),
            None if must_fit => None,
            // A local cluster runs processes on one machine, and has no topology to keep to.
            None if self.clusters[placement.cluster?].room.info.local => Some(NodeFit::default()),
            // The nodes are not known, or somebody else will find them.
            None => Some(NodeFit::unchecked(demand)),
        }
    }

    /// What the job would hold in the first of the placements that it fits in this state.
    pub(crate) fn first_fit(
        &self,
        state: &ClusterState,
        request: Request<'_>,
        placements: &[Placement],
    ) -> Option<Allocation> {
        placements
            .iter()
            .find_map(|placement| self.fit(state, request, placement))
    }

    /// Says why the job's pods do not fit the placement's nodes. Returns `None` if the nodes are
    /// not what keeps the job out.
    pub(crate) fn explain_nodes(
        &self,
        state: &ClusterState,
        request: Request<'_>,
        placement: &Placement,
    ) -> Option<String> {
        let demand = &request.shape.demand;
        let fitter = self.node_fitter(&[state], placement, demand)?;
        if !self.must_fit_nodes(request.queue, &placement.pool) || fitter.fit(demand).is_some() {
            return None;
        }
        Some(fitter.explain(demand))
    }
}
