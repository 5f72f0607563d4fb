//! Where a job could run if none of our other jobs were in its way.

use std::sync::Arc;

use parking_lot::Mutex;
use regatta_model::queue::quota::Borrowing;
use regatta_model::queue::{Queue, QueueState};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::GPU;

use crate::job::Shape;
use crate::selectors::suits_pool;
use crate::state::{ClusterState, Placement, Request};
use crate::world::{Versions, World};

/// A job's placements in order of preference, of which there is at least one.
///
/// The error says why there is none. Such a job waits for something other than its turn, and so
/// holds up no other.
pub(crate) type Placements = Result<Arc<[Placement]>, Arc<Reason>>;

/// The placements of one shape, which seldom change.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlacementCache(Arc<Mutex<Option<Cached>>>);

#[derive(Debug)]
struct Cached {
    versions: Versions,
    placements: Placements,
}

impl PlacementCache {
    /// Nodes change all the time, but matter only to a job that has quota. For any other, an answer
    /// from before such a change will do.
    pub fn get(&self, world: &World, request: Request<'_>, has_quota: bool) -> Placements {
        let mut cached = self.0.lock();
        if let Some(cached) = cached.as_ref()
            && cached.versions.setup == world.versions.setup
            && (cached.versions.nodes == world.versions.nodes
                || (!has_quota && cached.placements.is_ok()))
        {
            return cached.placements.clone();
        }
        let placements = possible_placements(world, request)
            .map(Arc::from)
            .map_err(Arc::new);
        *cached = Some(Cached {
            versions: world.versions,
            placements: placements.clone(),
        });
        placements
    }
}

impl World {
    /// Says why a job of this shape could run nowhere, even with no other job running.
    pub fn obstacle(&self, shape: &Arc<Shape>) -> Option<Reason> {
        let queue = self.catalogue.tree().queue(&shape.queue)?;
        possible_placements(self, Request { queue, shape }).err()
    }
}

fn have_nodes_but_no_gpus(world: &World, clusters: &[usize]) -> bool {
    let of_clusters = clusters.iter().map(|cluster| &world.clusters[*cluster]);
    let mut nodes = of_clusters
        .flat_map(|cluster| cluster.usable_nodes())
        .peekable();
    nodes.peek().is_some() && nodes.all(|(_, node)| node.capacity.get(GPU) <= Some(Quantity::ZERO))
}

fn possible_placements(world: &World, request: Request<'_>) -> Result<Vec<Placement>, Reason> {
    let queue = world.catalogue.queue(request.queue);
    let job = request.shape;
    if matches!(queue.state, QueueState::Held | QueueState::Draining) {
        let message = format!(
            "Queue {} is {}, and starts no job until it is opened.",
            queue.name, queue.state
        );
        return Err(Reason::new(ReasonCode::QueueHeld, message));
    }
    let borrowing = if job.is_protected {
        Borrowing::Forbidden
    } else {
        Borrowing::Allowed
    };
    if let Some(excess) = world
        .catalogue
        .ledger
        .excess(queue, &job.requests, borrowing)
    {
        return Err(Reason::new(ReasonCode::OverQuota, format!("It {excess}.")));
    }

    let clusters = usable_clusters(world, queue, job)?;
    let empty = ClusterState::empty(world);
    let mut placements = Vec::new();
    for pool in world.catalogue.pools_of(request.queue) {
        if suits_pool(&job.demand, pool) && empty.has_quota(request, pool) {
            placements.extend(clusters.iter().map(|cluster| Placement {
                pool: pool.clone(),
                cluster: Some(*cluster),
                avoids_bad_nodes: false,
            }));
        }
    }
    let Some(preferred) = placements.first().cloned() else {
        let name = &queue.name;
        let message = match &job.demand.pool {
            Some(pool) => format!("It asks for pool {pool}, in which queue {name} cannot hold it."),
            None => format!(
                "Its node selector or affinity rules out every pool of queue {name} that is large enough."
            ),
        };
        return Err(Reason::new(ReasonCode::NoPool, message));
    };

    let fits = |placement: &Placement| world.fit(&empty, request, placement).is_some();
    placements.retain(fits);
    if placements.is_empty() {
        if job.requests.get(GPU) > Some(Quantity::ZERO) && have_nodes_but_no_gpus(world, &clusters)
        {
            let message = "It needs a GPU, and no ready node has one. It starts once one does.";
            return Err(Reason::new(ReasonCode::NoNodes, message));
        }
        let why = world
            .explain_nodes(&empty, request, &preferred)
            .unwrap_or_default();
        let message = format!(
            "Waiting for nodes that can hold it. In pool {}, even with no other job running, \
             {why}.",
            preferred.pool.name
        );
        return Err(Reason::new(ReasonCode::NoNodes, message));
    }
    if job.demand.bad_nodes.is_empty() {
        return Ok(placements);
    }

    // The job is kept off the nodes that failed its earlier runs, unless it fits nowhere without them.
    let mut narrowed = placements.clone();
    for placement in &mut narrowed {
        placement.avoids_bad_nodes = true;
    }
    narrowed.retain(fits);
    Ok(if narrowed.is_empty() {
        placements
    } else {
        narrowed
    })
}

/// The indexes of the clusters that the queue may use, in its order of preference.
pub(crate) fn clusters_of(world: &World, queue: &Queue) -> Vec<usize> {
    if queue.clusters.is_empty() {
        return (0..world.clusters.len()).collect();
    }
    let named = queue.clusters.iter();
    named.filter_map(|name| world.cluster_index(name)).collect()
}

/// The indexes of the queue's clusters that take runs and have the operator that the job needs, in
/// order of preference. The error says why there is none.
fn usable_clusters(world: &World, queue: &Queue, job: &Shape) -> Result<Vec<usize>, Reason> {
    let mut usable = Vec::new();
    let mut without_operator = Vec::new();
    let mut closed = Vec::new();
    for index in clusters_of(world, queue) {
        let cluster = &world.clusters[index].room;
        if cluster.trouble.is_some() || cluster.is_cordoned {
            closed.push(cluster);
        } else if job.demand.is_served_by(&cluster.info) {
            usable.push(index);
        } else {
            without_operator.push(&cluster.info);
        }
    }

    if !usable.is_empty() {
        // The cluster that last gave the job back, or lost it, is tried last.
        let bad_cluster = job.demand.bad_cluster.as_ref();
        usable.sort_by_key(|index| Some(&world.clusters[*index].room.name) == bad_cluster);
        return Ok(usable);
    }

    let closed_cluster_would_do = closed
        .iter()
        .any(|cluster| job.demand.is_served_by(&cluster.info));
    if !without_operator.is_empty() && !closed_cluster_would_do {
        let message = job.demand.explain_missing(without_operator);
        return Err(Reason::new(ReasonCode::NoOperator, message));
    }

    let mut troubles = Vec::new();
    for cluster in closed {
        let trouble = cluster.trouble.as_deref().unwrap_or("it is cordoned");
        troubles.push(format!("cluster {}: {trouble}", cluster.name));
    }
    let why = if troubles.is_empty() {
        "none is set up; add one, or start the server with KUBECONFIG set".to_owned()
    } else {
        troubles.join("; ")
    };
    let message = format!("Waiting for a cluster ({why}).");
    Err(Reason::new(ReasonCode::NoCluster, message))
}
