//! Ending a run, and moving its job to its next state.

use regatta_model::job::lifecycle::{self, Setbacks};
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::job::spec::JobSpec;
use regatta_model::job::{JobState, category};
use regatta_model::queue::Queue;
use regatta_model::reason::{Reason, ReasonCode};

use super::next_run;
use crate::app::{ClusterControl, Result};
use crate::db::catalogue::queues;
use crate::db::clusters::nodes::{self, Fault};
use crate::db::jobs::{Change, JobStatus};
use crate::db::logs::streams;
use crate::db::runs::{self, tasks};
use crate::db::{Transaction, jobs, usage};

/// How a run has ended.
pub struct RunEnd {
    pub outcome: Outcome,
    /// The executor has read every container's log to its end.
    pub logs_complete: bool,
}

impl ClusterControl {
    /// Ends a run, and ends its job or sends it back to its queue. The caller holds the job's lock.
    pub(super) async fn end_run(
        &self,
        tx: &mut Transaction,
        id: &RunId,
        job: JobStatus,
        end: RunEnd,
    ) -> Result<()> {
        let spec = jobs::spec(tx, &id.job).await?;
        let stored = streams::of_job(tx, &id.job, Some(id.attempt)).await?;
        let is_stored_whole = stored.iter().all(|row| row.stream.closed && !row.has_gap);
        let outcome = correct_outcome(tx, id, &spec, end.outcome).await?;
        runs::end(tx, id, &outcome, end.logs_complete && is_stored_whole).await?;
        usage::record(tx, id).await?;
        if let Some(node) = category::bad_node(&outcome) {
            let fault = Fault {
                cluster: &self.cluster,
                node,
                owner: &job.owner,
                cause: outcome.reason.code.as_str(),
            };
            nodes::note_fault(tx, fault).await?;
        }
        self.move_job_on(tx, id, job, spec, &outcome).await
    }

    async fn move_job_on(
        &self,
        tx: &mut Transaction,
        id: &RunId,
        job: JobStatus,
        spec: JobSpec,
        outcome: &Outcome,
    ) -> Result<()> {
        // A run that succeeded or was cancelled has no category. It ends its job, whatever the
        // queue and the earlier runs were, so those are not read.
        let mut queue = Queue::default();
        let mut setbacks = Setbacks::default();
        if outcome.category.is_some() {
            let mut found = queues::named(tx, Some(&[job.queue])).await?;
            queue = found.pop().unwrap_or_default();
            setbacks = runs::setbacks(tx, &id.job).await?;
        }
        let mut next = lifecycle::after_run(
            outcome,
            &spec.retry,
            setbacks,
            job.cancellation,
            queue.requeue_backoff,
        );

        if next.state == JobState::Queued {
            let remark = next_run::adjust(tx, id, &self.cluster, outcome, spec, &queue).await?;
            if let Some(remark) = remark {
                let message = format!("{} {remark}", next.reason.message);
                next.reason = Reason::new(next.reason.code.clone(), message);
            }
            if let Some(suspension) = job.suspension {
                next.state = JobState::Suspended;
                next.reason = suspension;
            } else if let Some(wait) = next.wait {
                jobs::put_off(tx, &id.job, wait.0).await?;
            }
        }
        let change = Change {
            from: job.state,
            to: next.state,
            reason: &next.reason,
        };
        jobs::change(tx, &[&id.job], change).await?;
        Ok(())
    }
}

/// Corrects a verdict that would start the job again for free when it must not, and adds the
/// outcome's category.
async fn correct_outcome(
    tx: &mut Transaction,
    id: &RunId,
    spec: &JobSpec,
    mut outcome: Outcome,
) -> Result<Outcome> {
    if outcome.verdict == Verdict::Preempted && !spec.is_preemptible() {
        // Kueue or a ready timeout has stopped the run all the same. Only the job's own budget of
        // retries may start it again.
        outcome.verdict = Verdict::Interrupted;
    }
    if outcome.verdict == Verdict::Failed
        && outcome.reason.code == ReasonCode::Timeout
        && spec.requeue_on_timeout > 0
    {
        let turn = runs::count_timeouts(tx, &id.job).await? + 1;
        let most = spec.requeue_on_timeout;
        if turn <= most.into() {
            outcome.verdict = Verdict::Preempted;
            outcome.reason.message +=
                &format!(" It waits again ({turn} of {most}, requeueOnTimeout).");
        }
    }
    if outcome.verdict == Verdict::Returned && has_started_any_task(tx, id).await? {
        let message = format!(
            "It started while it was being given back, and was stopped. {}",
            outcome.reason.message
        );
        let code = ReasonCode::StartedWhileStopping;
        outcome = Outcome::new(Verdict::Interrupted, code, message);
    }
    outcome.category = category::of(&outcome).map(|category| category.to_string());
    Ok(outcome)
}

async fn has_started_any_task(tx: &mut Transaction, id: &RunId) -> Result<bool> {
    let all_tasks = tasks::of_run(tx, id).await?;
    Ok(all_tasks.iter().any(|task| task.started_at.is_some()))
}
