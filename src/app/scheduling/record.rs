//! Writing a pass's decisions to the database.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use regatta_model::job::JobState;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_scheduler::snapshot::{Admission, Decision, Decisions, Eviction, RunningJob, Snapshot};

use crate::db::jobs::Change;
use crate::db::runs::{self, preemptions};
use crate::db::scheduling::admission;
use crate::db::{self, Transaction, jobs};

/// How long a job whose decision cannot be stored is kept out of its line, so that it holds no room from others.
const SET_ASIDE_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// Jobs with the same decision share their statements, and any error fails the pass.
    Together,
    /// Each job has a savepoint, so that one which the database refuses holds up no other.
    OneByOne,
}

#[derive(Default)]
pub struct Recorded {
    pub has_changed_jobs: bool,
    pub first_failure: Option<db::Error>,
    /// The queues for which a decision was not stored, and which need another look.
    pub unsettled: BTreeSet<String>,
}

/// One decision, and the jobs that it is for.
enum Step<'a> {
    Evict {
        holder: &'a RunningJob,
        eviction: &'a Eviction,
    },
    Decide {
        queue: &'a str,
        decision: &'a Decision,
        ids: Vec<&'a str>,
    },
}

pub async fn record(
    tx: &mut Transaction,
    snapshot: &Snapshot,
    decisions: &Decisions,
    manner: Manner,
) -> db::Result<Recorded> {
    let mut recorded = Recorded::default();
    for step in steps(snapshot, decisions, manner) {
        match manner {
            Manner::Together => recorded.take(tx, &step).await?,
            Manner::OneByOne => recorded.take_or_set_aside(tx, &step).await?,
        }
    }
    Ok(recorded)
}

fn steps<'a>(snapshot: &'a Snapshot, decisions: &'a Decisions, manner: Manner) -> Vec<Step<'a>> {
    let evictions = decisions.evictions.iter();
    let mut steps = Vec::from_iter(evictions.map(|(index, eviction)| Step::Evict {
        holder: &snapshot.running[*index],
        eviction,
    }));
    // By queue, the places in `steps` of its decisions so far.
    let mut places = BTreeMap::<&str, Vec<usize>>::new();
    for (job, decision) in snapshot.waiting.iter().zip(&decisions.waiting) {
        let Some(decision) = decision else { continue };
        if matches!(decision, Decision::Wait(reason) if Some(reason) == job.reason.as_ref() && !reason.code.parks())
        {
            continue;
        }
        let places = places.entry(&job.queue).or_default();
        let is_same = |place: &&usize| matches!(&steps[**place], Step::Decide { decision: other, .. } if *other == decision);
        let same = places
            .iter()
            .rfind(is_same)
            .filter(|_| manner == Manner::Together);
        if let Some(Step::Decide { ids, .. }) = same.map(|place| &mut steps[*place]) {
            ids.push(&job.id);
        } else {
            places.push(steps.len());
            steps.push(Step::Decide {
                queue: &job.queue,
                decision,
                ids: vec![&job.id],
            });
        }
    }
    steps
}

impl Recorded {
    async fn take(&mut self, tx: &mut Transaction, step: &Step<'_>) -> db::Result<()> {
        self.has_changed_jobs |= match step {
            Step::Evict { holder, eviction } => evict(tx, holder, eviction).await?,
            Step::Decide {
                queue,
                decision: Decision::Admit(to),
                ids,
            } => self.admit(tx, queue, ids, to).await?,
            Step::Decide {
                queue,
                decision: Decision::Wait(reason),
                ids,
            } => tell_to_wait(tx, queue, ids, reason).await?,
        };
        Ok(())
    }

    async fn take_or_set_aside(&mut self, tx: &mut Transaction, step: &Step<'_>) -> db::Result<()> {
        db::savepoint(tx).await?;
        let outcome = self.take(tx, step).await;
        let Some(error) = db::end_savepoint(tx, outcome).await? else {
            return Ok(());
        };
        let (queue, id) = match step {
            Step::Evict { holder, .. } => (holder.job.queue.as_str(), holder.job.id.as_str()),
            Step::Decide { queue, ids, .. } => (*queue, ids[0]),
        };
        tracing::error!(job = id, %error, "the database refuses the scheduler's decision for a job");
        self.unsettled.insert(queue.to_owned());
        self.first_failure.get_or_insert(error);
        if matches!(step, Step::Decide { .. }) {
            db::savepoint(tx).await?;
            let outcome = set_aside(tx, id).await;
            // If this is refused too, the job stays in line and is tried again in the next pass.
            db::end_savepoint(tx, outcome).await?;
        }
        Ok(())
    }

    async fn admit(
        &mut self,
        tx: &mut Transaction,
        queue: &str,
        ids: &[&str],
        to: &Admission,
    ) -> db::Result<bool> {
        // Since the snapshot, a job may have been cancelled or moved to another queue.
        let locked = admission::lock_waiting(tx, ids, queue).await?;
        if locked.len() < ids.len() {
            self.unsettled.insert(queue.to_owned());
        }
        let reason = Reason::new(
            ReasonCode::Admitted,
            format!("Admitted to pool {} of cluster {}.", to.pool, to.cluster),
        );
        let change = Change {
            from: JobState::Queued,
            to: JobState::Starting,
            reason: &reason,
        };
        let admitted = jobs::change(tx, &locked, change).await?;
        runs::insert(tx, &admitted, to).await?;
        Ok(!admitted.is_empty())
    }
}

async fn set_aside(tx: &mut Transaction, id: &str) -> db::Result<()> {
    let message = "The scheduler could not store its decision for this job, and will try again. The server's log says why.";
    jobs::put_off(tx, id, SET_ASIDE_FOR).await?;
    jobs::explain(
        tx,
        &[id],
        JobState::Queued,
        &Reason::new(ReasonCode::SchedulerFailing, message),
    )
    .await
}

/// Says whether any job was parked.
async fn tell_to_wait(
    tx: &mut Transaction,
    queue: &str,
    ids: &[&str],
    reason: &Reason,
) -> db::Result<bool> {
    if !reason.code.parks() {
        jobs::explain(tx, ids, JobState::Queued, reason).await?;
        return Ok(false);
    }
    let locked = admission::lock_waiting(tx, ids, queue).await?;
    jobs::explain(tx, ids, JobState::Queued, reason).await?;
    admission::park(tx, &locked).await?;
    Ok(!locked.is_empty())
}

async fn evict(tx: &mut Transaction, holder: &RunningJob, eviction: &Eviction) -> db::Result<bool> {
    let id = &holder.job.id;
    // Since the snapshot, the run may have started or ended.
    let expected = if holder.started_at.is_some() {
        JobState::Running
    } else {
        JobState::Starting
    };
    let job = jobs::lock(tx, id).await?;
    let Some(job) = job.filter(|job| job.attempts == holder.attempt && job.state == expected)
    else {
        return Ok(false);
    };
    let mut message = eviction.reason.message.clone();
    if eviction.reason.code == ReasonCode::NotReady {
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
            attempt: holder.attempt,
        };
        preemptions::insert(tx, &run, &preemptor.job, &preemptor.queue).await?;
    }
    Ok(true)
}
