//! Why a job cannot start at present, in one sentence for its reason.

use regatta_model::queue::{Pool, Queue};
use regatta_model::reason::{Reason, ReasonCode};

use crate::planner::Planner;
use crate::state::{ClusterState, Placement, Request};

/// The reason to wait, if the job would take its owner above the queue's quota for one user.
pub fn user_quota(state: &ClusterState, queue: &Queue, request: Request<'_>) -> Option<Reason> {
    let job = request.shape;
    let held = state.held_by_owner(request)?;
    for (resource, limit) in queue.user_quota.iter() {
        let Some(wanted) = job.requests.get(resource) else {
            continue;
        };
        let left = limit.minus(held.get(resource).unwrap_or_default());
        if wanted > left {
            let message = format!(
                "Waiting for {}'s other jobs: queue {} lets one user hold {limit} {resource}.",
                job.owner, queue.name
            );
            return Some(Reason::new(ReasonCode::UserQuota, message));
        }
    }
    None
}

/// The reason for a blocked job that fits none of its placements. It speaks of the placement that
/// is closest to taking the job, which is the first that has quota for it.
pub fn does_not_fit(
    planner: &mut Planner<'_>,
    request: Request<'_>,
    placements: &[Placement],
) -> Reason {
    let world = planner.world;
    let current = &planner.current;
    let Some(placement) = current.first_with_quota(request, placements) else {
        return lack_of_quota(current, request, &placements[0].pool);
    };
    if let Some(why) = planner.explain_nodes(request, placement) {
        let message = format!("Waiting for room in pool {}: {why}.", placement.pool.name);
        return Reason::new(ReasonCode::NoRoom, message);
    }
    // The job has quota and nodes, so only the cluster's limit on runs is left.
    let cluster = placement.cluster.map(|at| &*world.clusters[at].room.name);
    let message = format!(
        "Cluster {} holds as many runs as it may.",
        cluster.unwrap_or_default()
    );
    Reason::new(ReasonCode::ClusterFull, message)
}

fn lack_of_quota(current: &ClusterState, request: Request<'_>, pool: &Pool) -> Reason {
    let job = request.shape;
    let pool = &pool.name;
    let mut clauses = Vec::new();
    for shortage in current.ledger.shortages(request.queue, pool, &job.requests) {
        clauses.push(format!(
            "it needs {} {} and {} is available",
            shortage.needed, shortage.resource, shortage.available
        ));
    }
    let why = if clauses.is_empty() {
        "with `preemptible: false` it may not borrow".to_owned()
    } else {
        clauses.join("; ")
    };
    let message = format!(
        "Waiting for quota of queue {} in pool {pool}: {why}.",
        job.queue
    );
    Reason::new(ReasonCode::Quota, message)
}

/// The reason for a job that stands behind a blocked one. It holds no figures, so that it need not
/// be rewritten for a whole queue whenever something changes.
pub fn behind_blocked_job(queue: &Queue, has_quota: bool) -> Reason {
    let queue = &queue.name;
    if has_quota {
        let message = format!("Waiting in queue {queue} behind jobs that come first.");
        Reason::new(ReasonCode::Queued, message)
    } else {
        let message = format!("Waiting for quota of queue {queue}, behind jobs that come first.");
        Reason::new(ReasonCode::Quota, message)
    }
}
