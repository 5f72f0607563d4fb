//! Writing a pass's decisions to the database.
//!
//! Users and executors change jobs while a pass decides. So each write checks that the job is still
//! as the pass found it, and leaves the job alone if it is not.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use regatta_model::job::JobState;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_scheduler::{Admission, Admitted, Eviction, Job, NewReason};

use crate::db::jobs::Change;
use crate::db::runs::{self, preemptions};
use crate::db::scheduling::admission::{self, NewReasonRow};
use crate::db::{self, Transaction, jobs};

/// A job whose decision cannot be stored is kept out of its line for this long, so that it holds no
/// room from others.
const PUT_OFF_FOR: Duration = Duration::from_secs(5);

pub struct Writes {
    pub evictions: Vec<Eviction>,
    pub admitted: Vec<Admitted>,
    pub reasons: Vec<NewReason>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RecordMode {
    /// Jobs with the same decision share their statements, and any error fails the pass.
    Batched,
    /// Each job has a savepoint, so that one which the database refuses holds up no other.
    OneByOne,
}

#[derive(Default)]
pub struct Recorded {
    pub admissions: usize,
    pub has_changed_runs: bool,
    pub has_parked_jobs: bool,
    pub first_failure: Option<db::Error>,
    /// A decision for each of these queues was not stored, so they need another look.
    pub unsettled_queues: BTreeSet<String>,
}

enum Step<'a> {
    Evict(&'a Eviction),
    Admit {
        target: &'a Admission,
        jobs: Vec<&'a Job>,
    },
    Wait(Vec<Waiter<'a>>),
}

#[derive(Clone, Copy)]
struct Waiter<'a> {
    job: &'a Job,
    reason: &'a Reason,
}

impl Step<'_> {
    fn first_job(&self) -> &Job {
        match self {
            Self::Evict(eviction) => &eviction.run.job,
            Self::Admit { jobs, .. } => jobs[0],
            Self::Wait(waiters) => waiters[0].job,
        }
    }
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.evictions.is_empty() && self.admitted.is_empty() && self.reasons.is_empty()
    }

    /// In [`RecordMode::OneByOne`], each step is for one job.
    fn steps(&self, mode: RecordMode) -> Vec<Step<'_>> {
        let mut steps: Vec<Step<'_>> = self.evictions.iter().map(Step::Evict).collect();
        for admitted in &self.admitted {
            let batch = steps.iter_mut().rev().find_map(|step| match step {
                Step::Admit { target, jobs } if **target == admitted.admission => Some(jobs),
                _ => None,
            });
            match batch.filter(|_| mode == RecordMode::Batched) {
                Some(jobs) => jobs.push(&admitted.job),
                None => steps.push(Step::Admit {
                    target: &admitted.admission,
                    jobs: vec![&admitted.job],
                }),
            }
        }

        let mut waiters = Vec::new();
        for NewReason { jobs, reason, .. } in &self.reasons {
            waiters.extend(jobs.iter().map(|job| Waiter { job, reason }));
        }
        let batch_size = match mode {
            RecordMode::Batched => usize::MAX,
            RecordMode::OneByOne => 1,
        };
        let batches = waiters.chunks(batch_size);
        steps.extend(batches.map(|batch| Step::Wait(batch.to_vec())));
        steps
    }
}

pub async fn record(
    tx: &mut Transaction,
    writes: &Writes,
    mode: RecordMode,
) -> db::Result<Recorded> {
    let mut recorded = Recorded::default();
    for step in writes.steps(mode) {
        match mode {
            RecordMode::Batched => recorded.apply(tx, &step).await?,
            RecordMode::OneByOne => recorded.apply_or_put_off(tx, &step).await?,
        }
    }
    Ok(recorded)
}

impl Recorded {
    async fn apply(&mut self, tx: &mut Transaction, step: &Step<'_>) -> db::Result<()> {
        match step {
            Step::Evict(eviction) => self.has_changed_runs |= evict(tx, eviction).await?,
            Step::Admit { target, jobs } => self.admit(tx, jobs, target).await?,
            Step::Wait(waiters) => self.tell_to_wait(tx, waiters).await?,
        }
        Ok(())
    }

    /// Applies the step of one job under a savepoint. If the database refuses the step, the failure
    /// is noted and the pass goes on.
    async fn apply_or_put_off(&mut self, tx: &mut Transaction, step: &Step<'_>) -> db::Result<()> {
        db::savepoint(tx).await?;
        let outcome = self.apply(tx, step).await;
        let Some(error) = db::end_savepoint(tx, outcome).await? else {
            return Ok(());
        };
        let job = step.first_job();
        tracing::error!(job = job.id, %error, "the database refuses the scheduler's decision for a job");
        self.unsettled_queues.insert(job.shape.queue.clone());
        self.first_failure.get_or_insert(error);
        if !matches!(step, Step::Evict(_)) {
            db::savepoint(tx).await?;
            let outcome = put_off(tx, &job.id).await;
            // If this is refused too, the job stays in line and is tried in the next pass.
            db::end_savepoint(tx, outcome).await?;
        }
        Ok(())
    }

    /// Notes the queues of the jobs that are not among those that a statement has reached.
    fn note_skipped<'j>(&mut self, jobs: impl Iterator<Item = &'j Job>, reached: &[String]) {
        let reached: HashSet<&String> = reached.iter().collect();
        let skipped = jobs.filter(|job| !reached.contains(&job.id));
        self.unsettled_queues
            .extend(skipped.map(|job| job.shape.queue.clone()));
    }

    /// Since the snapshot, a job may have been cancelled or moved to another queue.
    async fn lock(&mut self, tx: &mut Transaction, jobs: &[&Job]) -> db::Result<Vec<String>> {
        let ids: Vec<&str> = jobs.iter().map(|job| job.id.as_str()).collect();
        let queues: Vec<&str> = jobs.iter().map(|job| job.shape.queue.as_str()).collect();
        let locked = admission::lock_waiting(tx, &ids, &queues).await?;
        self.note_skipped(jobs.iter().copied(), &locked);
        Ok(locked)
    }

    async fn admit(
        &mut self,
        tx: &mut Transaction,
        jobs: &[&Job],
        target: &Admission,
    ) -> db::Result<()> {
        let locked = self.lock(tx, jobs).await?;
        let mut message = format!(
            "Admitted to pool {} of cluster {}.",
            target.pool, target.cluster
        );
        if target.is_over_budget {
            message += " Its budget is spent, so it makes way for any other job.";
        }
        let reason = Reason::new(ReasonCode::Admitted, message);
        let change = Change {
            from: JobState::Queued,
            to: JobState::Starting,
            reason: &reason,
        };
        let admitted = jobs::change(tx, &locked, change).await?;
        runs::insert(tx, &admitted, target).await?;
        self.admissions += admitted.len();
        self.has_changed_runs |= !admitted.is_empty();
        Ok(())
    }

    /// Gives the jobs their new reasons, and parks those whose reason calls for that.
    async fn tell_to_wait(
        &mut self,
        tx: &mut Transaction,
        waiters: &[Waiter<'_>],
    ) -> db::Result<()> {
        let hopeless = waiters.iter().filter(|waiter| waiter.reason.code.parks());
        let hopeless: Vec<&Job> = hopeless.map(|waiter| waiter.job).collect();
        if !hopeless.is_empty() {
            let locked = self.lock(tx, &hopeless).await?;
            admission::park(tx, &locked).await?;
            self.has_parked_jobs |= !locked.is_empty();
        }
        let rows = waiters.iter().map(|waiter| NewReasonRow {
            id: &waiter.job.id,
            reason: waiter.reason,
        });
        let told = admission::set_reasons(tx, &rows.collect::<Vec<_>>()).await?;
        self.note_skipped(waiters.iter().map(|waiter| waiter.job), &told);
        Ok(())
    }
}

async fn put_off(tx: &mut Transaction, id: &str) -> db::Result<()> {
    let message = "The scheduler could not store its decision for this job, and will try again. \
                   The server's log says why.";
    let reason = Reason::new(ReasonCode::SchedulerFailing, message);
    jobs::put_off(tx, id, PUT_OFF_FOR).await?;
    jobs::set_reason(tx, &[id], JobState::Queued, &reason).await
}

/// Asks a run to stop, unless the cause has gone since the snapshot. Says whether it did.
async fn evict(tx: &mut Transaction, eviction: &Eviction) -> db::Result<bool> {
    let running_job = &eviction.run;
    let id = &running_job.job.id;
    let Some(job) = jobs::lock(tx, id).await? else {
        return Ok(false);
    };
    // A gang that has started after all is not late.
    let is_stoppable = job.state == JobState::Starting
        || (job.state == JobState::Running && eviction.reason.code != ReasonCode::NotReady);
    if job.attempts != running_job.attempt || !is_stoppable {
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
