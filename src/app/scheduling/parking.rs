//! Putting parked jobs back in line.
//!
//! A job that could run nowhere, even with nothing else running, is parked: it is taken out of its
//! queue's line, so that passes do not read it again and again. Parked jobs with the same needs
//! make up a group, and a pass checks only one job of each group.

use std::sync::Arc;

use regatta_scheduler::placements::possible_placements;
use regatta_scheduler::snapshot::{Candidate, Snapshot};
use regatta_scheduler::state::ClusterState;

use super::loader::candidate;
use super::time_budget::{Heartbeat, TimeBudget, compute};
use crate::db::scheduling::admission;
use crate::db::{self, Transaction};

/// Unparks the jobs whose obstacle has gone or changed. Returns the queues that had parked jobs.
pub async fn unpark_freed_jobs(
    tx: &mut Transaction,
    snapshot: Arc<Snapshot>,
    heartbeat: Heartbeat<'_>,
) -> db::Result<Vec<String>> {
    let rows = admission::parked(tx).await?;
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let parked: Vec<Candidate> = rows.into_iter().map(candidate).collect();
    let queues: Vec<String> = parked.iter().map(|job| job.queue.clone()).collect();
    let freed = compute(tx, heartbeat, move |budget| {
        find_freed(&snapshot, &parked, budget)
    })
    .await?;
    if !freed.is_empty() {
        admission::unpark(tx, &freed).await?;
    }
    Ok(queues)
}

fn find_freed(snapshot: &Snapshot, parked: &[Candidate], budget: &TimeBudget) -> Vec<String> {
    let empty_state = ClusterState::empty(snapshot);
    let mut freed = Vec::new();
    for job in parked {
        if budget.is_abandoned() {
            break;
        }
        let obstacle = match snapshot.queues.get(&job.queue) {
            Some(queue) => possible_placements(&empty_state, queue, job).err(),
            None => None,
        };
        let is_freed = match obstacle {
            None => true,
            // A job with a new obstacle goes back in line, to be parked again with that reason.
            Some(obstacle) => {
                let old_code = job.reason.as_ref().map(|reason| &reason.code);
                obstacle.code.parks() && old_code != Some(&obstacle.code)
            }
        };
        if is_freed {
            freed.push(job.id.clone());
        }
    }
    freed
}
