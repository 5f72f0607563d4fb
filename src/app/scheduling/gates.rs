//! What a job's end means for the jobs that depend on it, and for the rest of its array.

use regatta_model::job::JobState;
use regatta_model::reason::{Reason, ReasonCode};

use crate::db::jobs::{self, Change, gates};
use crate::db::{self, Transaction};

const ENDINGS_PER_PASS: i64 = 1000;

/// Handles some of the endings that others wait for, or just one job's. Says whether there were any.
/// The caller holds the scheduler's lock.
pub async fn pass_on_endings(tx: &mut Transaction, only: Option<&str>) -> db::Result<bool> {
    let endings = gates::take_endings(tx, only, ENDINGS_PER_PASS).await?;
    for ending in &endings {
        let doomed =
            gates::remove_edges_to(tx, &ending.id, ending.state == JobState::Succeeded).await?;
        let reason = Reason::new(
            ReasonCode::Dependency,
            format!(
                "Job {}, which it depends on, has ended as {}.",
                ending.id, ending.state
            ),
        );
        for from in [JobState::Queued, JobState::Suspended]
            .into_iter()
            .filter(|_| !doomed.is_empty())
        {
            jobs::change(
                tx,
                &doomed,
                Change {
                    from,
                    to: JobState::Cancelled,
                    reason: &reason,
                },
            )
            .await?;
        }
    }
    let arrays: std::collections::BTreeSet<_> = endings
        .iter()
        .filter_map(|ending| ending.array_id.as_deref())
        .collect();
    for array in arrays {
        gates::open_next_of_array(tx, array).await?;
    }
    Ok(!endings.is_empty())
}
