//! Where a job could run if none of our other jobs were in its way.

use regatta_model::queue::quota::Borrowing;
use regatta_model::queue::{Queue, QueueState};
use regatta_model::reason::{Reason, ReasonCode};

use crate::selectors::suits_pool;
use crate::snapshot::{Candidate, Snapshot};
use crate::state::{ClusterState, Placement};

/// The job's placements in order of preference, of which there is at least one. `empty` is
/// [`ClusterState::empty`].
///
/// The error says why there is none. Such a job waits for something other than its turn, and so
/// holds up no other.
pub fn possible_placements<'a>(
    empty: &ClusterState<'a>,
    queue: &Queue,
    job: &'a Candidate,
) -> Result<Vec<Placement<'a>>, Reason> {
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
    if let Some(excess) = empty.ledger.excess(queue, &job.requests, borrowing) {
        return Err(Reason::new(ReasonCode::OverQuota, format!("It {excess}.")));
    }

    let clusters = usable_clusters(empty.snapshot, queue, job)?;
    let mut placements = Vec::new();
    for pool in empty.snapshot.pools_of(queue) {
        if suits_pool(&job.demand, pool) && empty.has_quota(job, &pool.name) {
            for &cluster in &clusters {
                placements.push(Placement::new(&pool.name, cluster));
            }
        }
    }
    let Some(&preferred) = placements.first() else {
        let message = format!(
            "Its node selector or affinity rules out every pool of queue {} that is large enough.",
            queue.name
        );
        return Err(Reason::new(ReasonCode::NoPool, message));
    };

    placements.retain(|placement| ClusterState::fit(&[empty], job, *placement).is_some());
    if placements.is_empty() {
        let why = empty.explain_nodes(job, preferred).unwrap_or_default();
        let message = format!(
            "Waiting for nodes that can hold it. In pool {}, even with no other job running, \
             {why}.",
            preferred.pool
        );
        return Err(Reason::new(ReasonCode::NoNodes, message));
    }
    Ok(avoid_bad_nodes(empty, job, placements))
}

/// Keeps the job off the nodes that failed its earlier runs, unless it fits nowhere without them.
fn avoid_bad_nodes<'a>(
    empty: &ClusterState<'a>,
    job: &'a Candidate,
    placements: Vec<Placement<'a>>,
) -> Vec<Placement<'a>> {
    if job.demand.bad_nodes.is_empty() {
        return placements;
    }
    let mut without_bad_nodes = Vec::new();
    for &placement in &placements {
        let narrowed = Placement {
            excluded_nodes: &job.demand.bad_nodes,
            ..placement
        };
        if ClusterState::fit(&[empty], job, narrowed).is_some() {
            without_bad_nodes.push(narrowed);
        }
    }
    if without_bad_nodes.is_empty() {
        placements
    } else {
        without_bad_nodes
    }
}

/// The indexes of the queue's clusters that take runs and have the operator that the job needs, in
/// order of preference. The error says why there is none.
fn usable_clusters(
    snapshot: &Snapshot,
    queue: &Queue,
    job: &Candidate,
) -> Result<Vec<usize>, Reason> {
    let mut usable = Vec::new();
    let mut without_operator = Vec::new();
    let mut closed = Vec::new();
    for index in snapshot.clusters_of(queue) {
        let cluster = &snapshot.clusters[index];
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
        usable.sort_by_key(|index| Some(&snapshot.clusters[*index].name) == bad_cluster);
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
