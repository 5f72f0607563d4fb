//! Taking a job off its cluster without ending it: suspending, resuming and preempting.

use regatta_model::auth::Caller;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::json;

use super::Jobs;
use super::one::wrong_state;
use crate::app::Result;
use crate::db::auth::audit;
use crate::db::jobs::{Change, Standing};
use crate::db::{Transaction, jobs, runs};

impl Jobs {
    /// A job with a run is `stopping` until its pods are gone, and holds its quota until then.
    pub async fn suspend_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if job.state.is_final() || job.cancellation.is_some() {
            return Err(wrong_state(&job, "It can no longer be suspended."));
        }
        if job.suspension.is_none() {
            let reason = Reason::new(
                ReasonCode::Suspended,
                format!("Suspended by {}.", caller.name),
            );
            jobs::note_suspension(&mut tx, id, Some(&reason)).await?;
            if job.state == JobState::Queued {
                jobs::change(
                    &mut tx,
                    &[id],
                    Change {
                        from: job.state,
                        to: JobState::Suspended,
                        reason: &reason,
                    },
                )
                .await?;
            } else {
                stop_run(&mut tx, id, &job, &reason).await?;
            }
            audit::record(&mut tx, &caller.name, "job.suspend", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }

    /// The job goes back to its old place in its queue, and is admitted afresh.
    pub async fn resume_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if job.suspension.is_some() && !job.state.is_final() {
            jobs::note_suspension(&mut tx, id, None).await?;
            let reason = Reason::new(
                ReasonCode::Queued,
                format!("Resumed by {}, and waiting in its queue.", caller.name),
            );
            jobs::change(
                &mut tx,
                &[id],
                Change {
                    from: JobState::Suspended,
                    to: JobState::Queued,
                    reason: &reason,
                },
            )
            .await?;
            audit::record(&mut tx, &caller.name, "job.resume", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }

    pub async fn preempt_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if matches!(job.state, JobState::Starting | JobState::Running) {
            stop_run(
                &mut tx,
                id,
                &job,
                &Reason::new(
                    ReasonCode::Preempted,
                    format!("Preempted by {}.", caller.name),
                ),
            )
            .await?;
            audit::record(&mut tx, &caller.name, "job.preempt", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }
}

async fn stop_run(tx: &mut Transaction, id: &str, job: &Standing, reason: &Reason) -> Result<()> {
    if job.state == JobState::Stopping {
        return Ok(());
    }
    if !jobs::spec(tx, id).await?.is_preemptible() {
        return Err(wrong_state(
            job,
            "It has `preemptible: false`, so its run can only be cancelled.",
        ));
    }
    runs::request_stop(
        tx,
        &[id],
        &Outcome::new(Verdict::Preempted, reason.code.clone(), &reason.message),
    )
    .await?;
    jobs::change(
        tx,
        &[id],
        Change {
            from: job.state,
            to: JobState::Stopping,
            reason,
        },
    )
    .await?;
    Ok(())
}
