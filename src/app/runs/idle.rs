//! Applies a queue's rule for idle GPUs.
//!
//! Only the arrival of samples starts this. So a cluster that is out of reach sets nothing off.

use chrono::Utc;
use regatta_model::job::JobState;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::job::samples::Totals;
use regatta_model::queue::idle::{IdleAction, IdleRule};
use regatta_model::reason::{Reason, ReasonCode};

use crate::app::{ClusterControl, Result};
use crate::db::jobs::Change;
use crate::db::runs::{self, samples};
use crate::db::{jobs, usage};

impl ClusterControl {
    pub(super) async fn apply_idle_rule(&self, run: &RunId, rule: IdleRule) -> Result<()> {
        let mut tx = self.runs.db.main.begin().await?;
        let Some(job) = jobs::lock(&mut tx, &run.job).await? else {
            return Ok(());
        };
        if job.attempts != run.attempt
            || job.state != JobState::Running
            || job.reason.code == ReasonCode::HeldAfterFailure
        {
            return Ok(());
        }
        let rows = samples::totals_of_run(&mut tx, run).await?;
        let tasks: Vec<Totals> = rows.into_iter().map(|row| row.totals.0).collect();
        let gpus = usage::amounts(&jobs::sizing(&mut tx, &run.job).await?.requests).gpus;
        let ids = [run.job.as_str()];
        let finding = format!(
            "Its GPUs have been below {}% for {}.",
            rule.below, rule.after
        );

        if !rule.applies(&tasks, gpus, Utc::now()) {
            if job.reason.code != ReasonCode::GpuIdle {
                return Ok(());
            }
            let reason = Reason::new(ReasonCode::Running, "Its GPUs are in use again.");
            jobs::set_reason(&mut tx, &ids, JobState::Running, &reason).await?;
        } else if rule.action == IdleAction::Suspend
            && jobs::spec(&mut tx, &run.job).await?.is_preemptible()
        {
            let message = format!(
                "{finding} Queue {} has suspended it until `regatta resume {}`.",
                job.queue, run.job
            );
            let outcome = Outcome::new(Verdict::Preempted, ReasonCode::GpuIdle, message);
            jobs::note_suspension(&mut tx, &run.job, Some(&outcome.reason)).await?;
            runs::request_stop(&mut tx, &ids, &outcome).await?;
            let change = Change {
                from: job.state,
                to: JobState::Stopping,
                reason: &outcome.reason,
            };
            jobs::change(&mut tx, &ids, change).await?;
        } else if job.reason.code == ReasonCode::Running {
            let reason = Reason::new(ReasonCode::GpuIdle, finding);
            jobs::set_reason(&mut tx, &ids, JobState::Running, &reason).await?;
        } else {
            // The job has been warned already, or has something worse to show.
            return Ok(());
        }
        tx.commit().await?;
        self.runs.signals.jobs_changed();
        self.runs.signals.leases.send_replace(());
        Ok(())
    }
}
