//! One pass of the scheduler: reading, deciding and recording in one transaction.

use std::collections::BTreeSet;

use regatta_model::queue::{Queue, QueueState};

use super::gates::pass_on_endings;
use super::loader::SnapshotLoader;
use super::parking::unpark_freed_jobs;
use super::record::{RecordMode, record};
use super::time_budget::Heartbeat;
use crate::db::scheduling::{admission, dirty_queues};
use crate::db::{self, Connection, Db, Lock};

const DIRTY_QUEUES_PER_PASS: usize = 100;

/// What a pass has committed.
pub struct PassOutcome {
    /// The pass has started, stopped, ended or parked some job, or may have left some dirty queue
    /// for the next pass.
    pub has_changed_jobs: bool,
    /// The database refused the decision for some job. Those for the other jobs are committed.
    pub first_failure: Option<db::Error>,
}

/// Runs one pass over the dirty queues and the queues to revisit.
///
/// After a lasting error, the pass is run again with each job recorded by itself.
pub async fn run_pass(
    db: &Db,
    runs_per_cluster: u32,
    heartbeat: Heartbeat<'_>,
) -> db::Result<PassOutcome> {
    match try_pass(db, runs_per_cluster, heartbeat, RecordMode::Batched).await {
        Err(error) if !db::is_transient(&error) => {
            try_pass(db, runs_per_cluster, heartbeat, RecordMode::OneByOne).await
        }
        outcome => outcome,
    }
}

async fn try_pass(
    db: &Db,
    runs_per_cluster: u32,
    heartbeat: Heartbeat<'_>,
    mode: RecordMode,
) -> db::Result<PassOutcome> {
    let mut tx = db.main.begin_keyed().await?;
    db::lock(&mut tx, Lock::Scheduler).await?;
    let has_passed_on_endings = pass_on_endings(&mut tx, None).await?;

    let dirty = dirty_queues::take_due(&mut tx, DIRTY_QUEUES_PER_PASS as i64).await?;
    let to_revisit = dirty_queues::queues_to_revisit(&mut tx).await?;
    let mut outcome = PassOutcome {
        has_changed_jobs: has_passed_on_endings || dirty.len() == DIRTY_QUEUES_PER_PASS,
        first_failure: None,
    };
    if dirty.is_empty() && to_revisit.is_empty() {
        tx.commit().await?;
        return Ok(outcome);
    }
    let catalogue = db.catalogue.current(&mut tx).await?;
    let queues = catalogue.with_cohorts(dirty.iter().chain(&to_revisit));
    if to_revisit.is_empty() && !has_anything_to_decide(&mut tx, &queues).await? {
        tx.commit().await?;
        return Ok(outcome);
    }

    let mut loader = SnapshotLoader::begin(&mut tx, &catalogue, queues, runs_per_cluster).await?;
    let mut next_to_revisit = BTreeSet::new();
    // A queue is revisited from the pass that parks one of its jobs, for as long as it has a parked
    // job. So where there is no queue to revisit, there is nothing to unpark.
    if !to_revisit.is_empty() {
        loader.read_other_runs(&mut tx).await?;
        next_to_revisit.extend(unpark_freed_jobs(&mut tx, loader.snapshot(), heartbeat).await?);
    }
    let decisions = loader.decide(&mut tx, heartbeat).await?;
    let recorded = record(&mut tx, &loader.snapshot(), &decisions, mode).await?;

    next_to_revisit.extend(decisions.queues_to_revisit);
    next_to_revisit.extend(recorded.unsettled_queues);
    let to_revisit: BTreeSet<String> = to_revisit.into_iter().collect();
    if next_to_revisit != to_revisit {
        let names: Vec<String> = next_to_revisit.into_iter().collect();
        dirty_queues::set_queues_to_revisit(&mut tx, &names).await?;
    }
    tx.commit().await?;
    outcome.has_changed_jobs |= recorded.has_changed_jobs;
    outcome.first_failure = recorded.first_failure;
    Ok(outcome)
}

/// Says whether any of the queues has a job in line, or is draining and so may have runs to stop.
async fn has_anything_to_decide(
    connection: &mut Connection,
    queues: &[&Queue],
) -> db::Result<bool> {
    if queues
        .iter()
        .any(|queue| queue.state == QueueState::Draining)
    {
        return Ok(true);
    }
    let names: Vec<_> = queues.iter().map(|queue| queue.name.as_str()).collect();
    admission::any_in_line(connection, &names).await
}
