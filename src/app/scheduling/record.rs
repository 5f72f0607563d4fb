//! Writing a pass's decisions to the database.
//!
//! Users and executors change jobs while a pass decides. So each write checks that the job is still
//! as the snapshot had it, and leaves the job alone if it is not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regatta_model::job::JobState;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_scheduler::snapshot::{
    Admission, Candidate, Decision, Decisions, Eviction, RunningJob, Snapshot,
};

use crate::db::jobs::Change;
use crate::db::runs::{self, preemptions};
use crate::db::scheduling::admission;
use crate::db::{self, Transaction, jobs};

/// A job whose decision cannot be stored is kept out of its line for this long, so that it holds no
/// room from others.
const SET_ASIDE_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum RecordMode {
    /// Jobs with the same decision share their statements, and any error fails the pass.
    Batched,
    /// Each job has a savepoint, so that one which the database refuses holds up no other.
    OneByOne,
}

#[derive(Default)]
pub struct Recorded {
    pub has_changed_jobs: bool,
    pub first_failure: Option<db::Error>,
    /// A decision for each of these queues was not stored, so they need another look.
    pub unsettled_queues: BTreeSet<String>,
}

/// One decision, and the jobs that it is for.
enum Step<'a> {
    Evict {
        running_job: &'a RunningJob,
        eviction: &'a Eviction,
    },
    Decide(Batch<'a>),
}

/// Waiting jobs of one queue that have the same decision.
struct Batch<'a> {
    queue: &'a str,
    decision: &'a Decision,
    ids: Vec<&'a str>,
}

/// Records the evictions, and then the decisions for waiting jobs.
pub async fn record(
    tx: &mut Transaction,
    snapshot: &Snapshot,
    decisions: &Decisions,
    mode: RecordMode,
) -> db::Result<Recorded> {
    let mut steps = Vec::new();
    for (index, eviction) in &decisions.evictions {
        steps.push(Step::Evict {
            running_job: &snapshot.running[*index],
            eviction,
        });
    }
    for batch in batches(snapshot, decisions, mode) {
        steps.push(Step::Decide(batch));
    }

    let mut recorded = Recorded::default();
    for step in steps {
        match mode {
            RecordMode::Batched => recorded.apply(tx, &step).await?,
            RecordMode::OneByOne => recorded.apply_or_set_aside(tx, &step).await?,
        }
    }
    Ok(recorded)
}

/// Groups the waiting jobs that need a write. In [`RecordMode::OneByOne`], each batch has one job.
fn batches<'a>(
    snapshot: &'a Snapshot,
    decisions: &'a Decisions,
    mode: RecordMode,
) -> Vec<Batch<'a>> {
    let mut batches: Vec<Batch<'a>> = Vec::new();
    let mut indexes_by_queue: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (job, decision) in snapshot.waiting.iter().zip(&decisions.waiting) {
        let Some(decision) = decision else {
            continue;
        };
        if is_recorded_already(job, decision) {
            continue;
        }
        let indexes = indexes_by_queue.entry(&job.queue).or_default();
        let has_same_decision = |index: &usize| batches[*index].decision == decision;
        if mode == RecordMode::Batched
            && let Some(index) = indexes.iter().copied().rfind(has_same_decision)
        {
            batches[index].ids.push(&job.id);
        } else {
            indexes.push(batches.len());
            batches.push(Batch {
                queue: &job.queue,
                decision,
                ids: vec![&job.id],
            });
        }
    }
    batches
}

/// Says whether the job goes on waiting for the reason that it has. A reason that parks is written
/// all the same, since a job that is in the snapshot is not parked yet.
fn is_recorded_already(job: &Candidate, decision: &Decision) -> bool {
    match decision {
        Decision::Wait(reason) => job.reason.as_ref() == Some(reason) && !reason.code.parks(),
        Decision::Admit(_) => false,
    }
}

impl Recorded {
    async fn apply(&mut self, tx: &mut Transaction, step: &Step<'_>) -> db::Result<()> {
        let has_changed_jobs = match step {
            Step::Evict {
                running_job,
                eviction,
            } => evict(tx, running_job, eviction).await?,
            Step::Decide(batch) => match batch.decision {
                Decision::Admit(target) => self.admit(tx, batch, target).await?,
                Decision::Wait(reason) => tell_to_wait(tx, batch, reason).await?,
            },
        };
        self.has_changed_jobs |= has_changed_jobs;
        Ok(())
    }

    /// Applies the step of one job under a savepoint. If the database refuses the step, the failure
    /// is noted and the pass goes on.
    async fn apply_or_set_aside(
        &mut self,
        tx: &mut Transaction,
        step: &Step<'_>,
    ) -> db::Result<()> {
        db::savepoint(tx).await?;
        let outcome = self.apply(tx, step).await;
        let Some(error) = db::end_savepoint(tx, outcome).await? else {
            return Ok(());
        };
        match step {
            Step::Evict { running_job, .. } => {
                self.note_failure(&running_job.job.queue, &running_job.job.id, error);
            }
            Step::Decide(batch) => {
                let id = batch.ids[0];
                self.note_failure(batch.queue, id, error);
                db::savepoint(tx).await?;
                let outcome = set_aside(tx, id).await;
                // If this is refused too, the job stays in line and is tried in the next pass.
                db::end_savepoint(tx, outcome).await?;
            }
        }
        Ok(())
    }

    fn note_failure(&mut self, queue: &str, job: &str, error: db::Error) {
        tracing::error!(job, %error, "the database refuses the scheduler's decision for a job");
        self.unsettled_queues.insert(queue.to_owned());
        self.first_failure.get_or_insert(error);
    }

    /// Starts a run for each job of the batch. Says whether any job was admitted.
    async fn admit(
        &mut self,
        tx: &mut Transaction,
        batch: &Batch<'_>,
        target: &Admission,
    ) -> db::Result<bool> {
        // Since the snapshot, a job may have been cancelled or moved to another queue.
        let locked = admission::lock_waiting(tx, &batch.ids, batch.queue).await?;
        if locked.len() < batch.ids.len() {
            self.unsettled_queues.insert(batch.queue.to_owned());
        }
        let message = format!(
            "Admitted to pool {} of cluster {}.",
            target.pool, target.cluster
        );
        let reason = Reason::new(ReasonCode::Admitted, message);
        let change = Change {
            from: JobState::Queued,
            to: JobState::Starting,
            reason: &reason,
        };
        let admitted = jobs::change(tx, &locked, change).await?;
        runs::insert(tx, &admitted, target).await?;
        Ok(!admitted.is_empty())
    }
}

async fn set_aside(tx: &mut Transaction, id: &str) -> db::Result<()> {
    let message = "The scheduler could not store its decision for this job, and will try again. \
                   The server's log says why.";
    let reason = Reason::new(ReasonCode::SchedulerFailing, message);
    jobs::put_off(tx, id, SET_ASIDE_FOR).await?;
    jobs::set_reason(tx, &[id], JobState::Queued, &reason).await
}

/// Gives the jobs their new reason, and parks them if it calls for that. Says whether any job was
/// parked.
async fn tell_to_wait(
    tx: &mut Transaction,
    batch: &Batch<'_>,
    reason: &Reason,
) -> db::Result<bool> {
    if !reason.code.parks() {
        jobs::set_reason(tx, &batch.ids, JobState::Queued, reason).await?;
        return Ok(false);
    }
    let locked = admission::lock_waiting(tx, &batch.ids, batch.queue).await?;
    jobs::set_reason(tx, &batch.ids, JobState::Queued, reason).await?;
    admission::park(tx, &locked).await?;
    Ok(!locked.is_empty())
}

/// Asks a run to stop, unless it has started or ended since the snapshot. Says whether it did.
async fn evict(
    tx: &mut Transaction,
    running_job: &RunningJob,
    eviction: &Eviction,
) -> db::Result<bool> {
    let id = &running_job.job.id;
    let expected_state = match running_job.started_at {
        Some(_) => JobState::Running,
        None => JobState::Starting,
    };
    let Some(job) = jobs::lock(tx, id).await? else {
        return Ok(false);
    };
    if job.attempts != running_job.attempt || job.state != expected_state {
        return Ok(false);
    }

    let mut message = eviction.reason.message.clone();
    if eviction.reason.code == ReasonCode::NotReady {
        // The job's own reason says what its pods were waiting for.
        message = format!("{message} {}", job.reason.message);
    }
    let outcome = Outcome::new(Verdict::Preempted, eviction.reason.code.clone(), message);
    runs::request_stop(tx, &[id], &outcome).await?;
    let change = Change {
        from: job.state,
        to: JobState::Stopping,
        reason: &outcome.reason,
    };
    jobs::change(tx, &[id], change).await?;

    if let Some(preemptor) = &eviction.unnamed_preemptor {
        let run = RunId {
            job: id.clone(),
            attempt: running_job.attempt,
        };
        preemptions::insert(tx, &run, &preemptor.job, &preemptor.queue).await?;
    }
    Ok(true)
}
