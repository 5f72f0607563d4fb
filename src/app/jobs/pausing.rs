//! Taking a job off its cluster without ending it: suspending, resuming and preempting. Ending
//! the hold of a failed run is here too.

use regatta_model::auth::Caller;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::{Value, json};

use super::Jobs;
use super::access::wrong_state;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::db::auth::audit;
use crate::db::jobs::{Change, JobStatus};
use crate::db::{Transaction, jobs, runs};

impl Jobs {
    /// Suspends a job. One that has a run is `stopping` until its pods are gone, and holds its
    /// quota until then.
    pub async fn suspend_job(&self, caller: &Caller, id: &str, force: bool) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if job.state.is_final() || job.cancellation.is_some() {
            return Err(wrong_state(&job, "It can no longer be suspended."));
        }
        if job.suspension.is_some() {
            return self.commit_change(tx, id).await;
        }

        let message = format!("Suspended by {}.", caller.name);
        let reason = Reason::new(ReasonCode::Suspended, message);
        jobs::note_suspension(&mut tx, id, Some(&reason)).await?;
        if job.state == JobState::Queued {
            let change = Change {
                from: JobState::Queued,
                to: JobState::Suspended,
                reason: &reason,
            };
            jobs::change(&mut tx, &[id], change).await?;
        } else {
            stop_run(&mut tx, id, &job, &reason, force.then_some(caller)).await?;
        }
        audit::record(&mut tx, &caller.name, "job.suspend", id, forced(force)).await?;
        self.commit_change(tx, id).await
    }

    /// Puts a suspended job back at its old place in its queue, to be admitted afresh.
    pub async fn resume_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if job.suspension.is_some() && !job.state.is_final() {
            jobs::note_suspension(&mut tx, id, None).await?;
            let message = format!("Resumed by {}, and waiting in its queue.", caller.name);
            let reason = Reason::new(ReasonCode::Queued, message);
            // A job that is still stopping is not changed here. It is queued when its run ends.
            let change = Change {
                from: JobState::Suspended,
                to: JobState::Queued,
                reason: &reason,
            };
            jobs::change(&mut tx, &[id], change).await?;
            audit::record(&mut tx, &caller.name, "job.resume", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }

    /// Ends the hold of a failed run. The job then fails or retries, as it would have without one.
    pub async fn release_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        let run = RunId {
            job: id.to_owned(),
            attempt: job.attempts,
        };
        let Some(hold) = runs::place_of_live(&mut tx, &run)
            .await?
            .and_then(|place| place.hold)
        else {
            return Err(wrong_state(&job, "It is not held after a failure."));
        };
        if job.state == JobState::Running {
            runs::request_stop(&mut tx, &[id], &hold.outcome).await?;
            let change = Change {
                from: job.state,
                to: JobState::Stopping,
                reason: &hold.outcome.reason,
            };
            jobs::change(&mut tx, &[id], change).await?;
            audit::record(&mut tx, &caller.name, "job.release", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }

    /// Stops a job's run, after which the job waits in its queue again.
    pub async fn preempt_job(&self, caller: &Caller, id: &str, force: bool) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if matches!(job.state, JobState::Starting | JobState::Running) {
            let message = format!("Preempted by {}.", caller.name);
            let reason = Reason::new(ReasonCode::Preempted, message);
            stop_run(&mut tx, id, &job, &reason, force.then_some(caller)).await?;
            audit::record(&mut tx, &caller.name, "job.preempt", id, forced(force)).await?;
        }
        self.commit_change(tx, id).await
    }
}

/// Stops a job's run as a preemption, which costs the job no retry.
async fn stop_run(
    tx: &mut Transaction,
    id: &str,
    job: &JobStatus,
    reason: &Reason,
    forced_by: Option<&Caller>,
) -> Result<()> {
    if job.state == JobState::Stopping {
        return Ok(());
    }
    if !jobs::spec(tx, id).await?.is_preemptible() {
        let advice = "It has `preemptible: false`, so its run can only be cancelled, or be forced off by a manager.";
        let caller = forced_by.ok_or_else(|| wrong_state(job, advice))?;
        authorize(caller, Action::Change, Resource::JobsIn(&job.queue))?;
    }
    let outcome = Outcome::new(Verdict::Preempted, reason.code.clone(), &reason.message);
    runs::request_stop(tx, &[id], &outcome).await?;
    let change = Change {
        from: job.state,
        to: JobState::Stopping,
        reason,
    };
    jobs::change(tx, &[id], change).await?;
    Ok(())
}

fn forced(force: bool) -> Value {
    if force {
        json!({"force": true})
    } else {
        json!({})
    }
}
