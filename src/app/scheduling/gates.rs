//! What a job's end means for the jobs that depend on it, and for the rest of its array.

use std::collections::BTreeSet;

use regatta_model::job::JobState;
use regatta_model::reason::{Reason, ReasonCode};

use crate::db::jobs::gates::{self, Ending};
use crate::db::jobs::{self, Change};
use crate::db::{self, Transaction};

const ENDINGS_PER_PASS: i64 = 1000;

/// Handles some of the endings that other jobs wait for, or only that of the given job. Says
/// whether there were any. The caller holds the scheduler's lock.
pub async fn pass_on_endings(tx: &mut Transaction, only: Option<&str>) -> db::Result<bool> {
    let endings = gates::take_endings(tx, only, ENDINGS_PER_PASS).await?;
    let mut arrays = BTreeSet::new();
    for ending in &endings {
        let unmet = gates::remove_edges_to(tx, ending).await?;
        if !unmet.is_empty() {
            cancel_dependants(tx, &unmet, ending).await?;
        }
        if let Some(array) = &ending.array_id {
            arrays.insert(array.as_str());
        }
    }
    for array in arrays {
        gates::open_next_of_array(tx, array).await?;
    }
    Ok(!endings.is_empty())
}

/// Cancels jobs that needed the ended job to succeed.
async fn cancel_dependants(
    tx: &mut Transaction,
    ids: &[String],
    ending: &Ending,
) -> db::Result<()> {
    let message = format!(
        "Job {}, which it depends on, has ended as {}.",
        ending.id, ending.state
    );
    let reason = Reason::new(ReasonCode::Dependency, message);
    for from in [JobState::Queued, JobState::Suspended] {
        let change = Change {
            from,
            to: JobState::Cancelled,
            reason: &reason,
        };
        jobs::change(tx, ids, change).await?;
    }
    Ok(())
}
