//! Applies a queue's rule for idle GPUs.
//!
//! Only the arrival of samples starts this. So a cluster that is out of reach sets nothing off.

use std::collections::HashSet;

use chrono::Utc;
use regatta_model::job::JobState;
use regatta_model::job::run::{Outcome, RunId, TaskState, Verdict};
use regatta_model::job::samples::Totals;
use regatta_model::queue::idle::{IdleAction, IdleRule};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::amounts::Amounts;

use crate::app::{ClusterControl, Result};
use crate::db::jobs::Change;
use crate::db::runs::{self, samples, tasks};
use crate::db::{Connection, jobs};

pub struct IdleCheck {
    /// The queue may have lost its rule since the job was warned.
    pub rule: Option<IdleRule>,
}

impl ClusterControl {
    pub(super) async fn apply_idle_rule(&self, run: &RunId, check: IdleCheck) -> Result<()> {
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
        let (tasks, gpus) = gpus_of_live_tasks(&mut tx, run).await?;
        let rule = check.rule.unwrap_or_default();
        let ids = [run.job.as_str()];
        let finding = format!(
            "Its GPUs have been below {}% for {}.",
            rule.below, rule.after
        );

        if check.rule.is_none() || !rule.applies(&tasks, gpus, Utc::now()) {
            // Samples that are only late or have a gap take no warning back.
            let is_any_busy = tasks
                .iter()
                .any(|task| task.gpus.is_some() && task.idle_since().is_none());
            if job.reason.code != ReasonCode::GpuIdle || !is_any_busy {
                return Ok(());
            }
            let reason = Reason::new(ReasonCode::Running, "Its GPUs no longer count as idle.");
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

/// Returns what is measured of the tasks that have not ended, and how many GPUs they hold.
async fn gpus_of_live_tasks(
    connection: &mut Connection,
    run: &RunId,
) -> Result<(Vec<Totals>, f64)> {
    let pod_sets = jobs::sizing(connection, &run.job).await?.demand.pod_sets;
    let mut live = tasks::of_run(connection, run).await?;
    live.retain(|task| matches!(task.state, TaskState::Pending | TaskState::Running));
    let mut gpus = 0.0;
    for task in &live {
        let of_role = pod_sets.iter().find(|set| set.role == task.role);
        // Nothing can be proved of a task whose request is unknown.
        gpus += of_role.map_or(f64::INFINITY, |set| Amounts::of(&set.charge()).gpus);
    }
    let uids: HashSet<&String> = live.iter().map(|task| &task.uid).collect();
    let mut rows = samples::totals_of_run(connection, run).await?;
    rows.retain(|row| uids.contains(&row.pod_uid));
    Ok((rows.into_iter().map(|row| row.totals.0).collect(), gpus))
}
