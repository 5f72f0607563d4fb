//! Why a job cannot start at present: in one sentence for its reason, and in figures for
//! `regatta why`.

use std::cmp::Reverse;

use regatta_model::job::explanation::{Holding, PoolStanding, Short};
use regatta_model::queue::Queue;
use regatta_model::reason::{Reason, ReasonCode};

use crate::occupancy::Occupancy;
use crate::snapshot::{Candidate, Snapshot};
use crate::state::{ClusterState, Placement};

/// How many of the runs that hold a scarce resource are listed.
const HOLDINGS_SHOWN: usize = 10;

/// The reason to wait, if the job would take its owner above the queue's quota for one user.
pub(crate) fn user_quota(
    state: &ClusterState<'_>,
    queue: &Queue,
    job: &Candidate,
) -> Option<Reason> {
    let held = state.held_by_owner(job)?;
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
pub(crate) fn does_not_fit<'a>(
    current: &ClusterState<'a>,
    job: &Candidate,
    placements: &[Placement<'a>],
) -> Reason {
    let Some(placement) = current.first_with_quota(job, placements) else {
        return lack_of_quota(current, job, placements[0].pool);
    };
    if let Some(why) = current.explain_nodes(job, placement) {
        let message = format!("Waiting for room in pool {}: {why}.", placement.pool);
        return Reason::new(ReasonCode::NoRoom, message);
    }
    // The job has quota and nodes, so only the cluster's limit on runs is left.
    let cluster = &current.snapshot.clusters[placement.cluster];
    let message = format!("Cluster {} holds as many runs as it may.", cluster.name);
    Reason::new(ReasonCode::ClusterFull, message)
}

fn lack_of_quota(current: &ClusterState<'_>, job: &Candidate, pool: &str) -> Reason {
    let mut clauses = Vec::new();
    for shortage in current.ledger.shortages(&job.queue, pool, &job.requests) {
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
pub(crate) fn behind_blocked_job<'a>(
    current: &ClusterState<'a>,
    job: &Candidate,
    placements: &[Placement<'a>],
) -> Reason {
    let queue = &job.queue;
    if current.first_with_quota(job, placements).is_some() {
        let message = format!("Waiting in queue {queue} behind jobs that come first.");
        Reason::new(ReasonCode::Queued, message)
    } else {
        let message = format!("Waiting for quota of queue {queue}, behind jobs that come first.");
        Reason::new(ReasonCode::Quota, message)
    }
}

/// What the job lacks at present in each pool of its queue.
pub fn standings(snapshot: &Snapshot, job: &Candidate) -> Vec<PoolStanding> {
    let Some(queue) = snapshot.queues.get(&job.queue) else {
        return Vec::new();
    };
    let current = Occupancy::of(snapshot).state;
    let mut standings = Vec::new();
    for pool in snapshot.pools_of(queue) {
        standings.push(PoolStanding {
            pool: pool.name.clone(),
            shortages: shortages(&current, job, &pool.name),
            nodes: lack_of_nodes(&current, queue, job, &pool.name),
        });
    }
    standings
}

/// The resources for which the pool has too little quota, and who holds them.
fn shortages(current: &ClusterState<'_>, job: &Candidate, pool: &str) -> Vec<Short> {
    let mut shortages = Vec::new();
    for shortage in current.ledger.shortages(&job.queue, pool, &job.requests) {
        let holders = largest_holdings(current.snapshot, &job.queue, pool, &shortage.resource);
        shortages.push(Short {
            resource: shortage.resource,
            needed: shortage.needed,
            available: shortage.available,
            short: shortage.needed.minus(shortage.available),
            holders,
        });
    }
    shortages
}

/// The runs of the queue and its cohort that hold the most of the resource in the pool.
fn largest_holdings(snapshot: &Snapshot, queue: &str, pool: &str, resource: &str) -> Vec<Holding> {
    let mut holdings = Vec::new();
    for running_job in &snapshot.running {
        let job = &running_job.job;
        if running_job.pool == pool
            && snapshot.shares_quota(queue, &job.queue)
            && let Some(amount) = job.requests.get(resource)
        {
            holdings.push(Holding {
                queue: job.queue.clone(),
                owner: Some(job.owner.clone()),
                job: Some(job.id.clone()),
                amount,
            });
        }
    }
    holdings.sort_by_key(|holding| Reverse(holding.amount));
    holdings.truncate(HOLDINGS_SHOWN);
    holdings
}

/// If nodes keep the job out of the pool in every cluster of its queue, says why for the first.
fn lack_of_nodes<'a>(
    current: &ClusterState<'a>,
    queue: &Queue,
    job: &Candidate,
    pool: &'a str,
) -> Option<String> {
    let mut explanations = Vec::new();
    for cluster in current.snapshot.clusters_of(queue) {
        let explanation = current.explain_nodes(job, Placement::new(pool, cluster))?;
        explanations.push(explanation);
    }
    explanations.into_iter().next()
}
