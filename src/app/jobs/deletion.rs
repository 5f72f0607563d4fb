//! Deleting jobs that have ended, on request or once they are old.
//!
//! A job's events are deleted with it, so the webhook calls for them are queued first.

use chrono::Utc;
use regatta_model::auth::Caller;
use serde_json::json;

use super::Jobs;
use super::access::{lock_for_change, wrong_state};
use crate::app::auth::authorize::Action;
use crate::app::shared::task_status::Pulse;
use crate::app::{Result, scheduling};
use crate::db::Transaction;
use crate::db::auth::audit;
use crate::db::jobs::{self, JobStatus, gates};

const JOBS_PER_TRANSACTION: i64 = 500;

impl Jobs {
    pub async fn delete_job(&self, caller: &Caller, id: &str) -> Result<()> {
        let job = self.check_access(caller, id, Action::Change).await?;
        if !job.state.is_final() {
            return Err(wrong_state(&job, "Cancel it and let it end first."));
        }
        self.events.queue_calls_for_all_events().await?;

        let mut tx = self.db.main.begin().await?;
        let job = lock_for_change(&mut tx, caller, id).await?;
        if !gates::is_watched(&mut tx, id).await? {
            delete_locked(&mut tx, caller, id, &job).await?;
            return Ok(tx.commit().await?);
        }

        // Other jobs have yet to hear of this one's end. Telling them needs the scheduler's lock,
        // which has to be taken before any job's, so the transaction begins again.
        tx.rollback().await?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        let job = lock_for_change(&mut tx, caller, id).await?;
        scheduling::pass_on_endings(&mut tx, Some(id)).await?;
        delete_locked(&mut tx, caller, id, &job).await?;
        Ok(tx.commit().await?)
    }

    /// Deletes the jobs that ended longer ago than jobs are kept.
    pub async fn remove_old_jobs(&self, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.job_retention.as_delta();
        self.events.queue_calls_for_all_events().await?;
        loop {
            let mut tx = self.db.main.begin_keyed().await?;
            let deleted = jobs::delete_ended_before(&mut tx, before, JOBS_PER_TRANSACTION).await?;
            tx.commit().await?;
            if deleted < JOBS_PER_TRANSACTION {
                return Ok(());
            }
            pulse.beat();
        }
    }
}

/// Deletes a job that is locked and has ended.
async fn delete_locked(
    tx: &mut Transaction,
    caller: &Caller,
    id: &str,
    job: &JobStatus,
) -> Result<()> {
    jobs::delete_ended(tx, id).await?;
    let detail = json!({"owner": job.owner, "queue": job.queue});
    audit::record(tx, &caller.name, "job.delete", id, detail).await?;
    Ok(())
}
