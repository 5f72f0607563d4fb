//! Cancelling jobs.

use regatta_model::auth::Caller;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::json;

use super::Jobs;
use crate::app::Result;
use crate::db::auth::audit;
use crate::db::jobs::{self, Change};
use crate::db::{Transaction, runs};

impl Jobs {
    /// Cancels a job. One that has a run stays `stopping` until its pods are gone.
    pub async fn cancel_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if !job.state.is_final() && job.cancellation.is_none() {
            let message = format!("Cancelled by {}.", caller.name);
            let reason = Reason::new(ReasonCode::Cancelled, message);
            cancel_locked(&mut tx, &[id.to_owned()], job.state, &reason).await?;
            audit::record(&mut tx, &caller.name, "job.cancel", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }
}

/// Cancels jobs that the caller has locked, and that are all in the state `from`.
pub async fn cancel_locked(
    tx: &mut Transaction,
    ids: &[String],
    from: JobState,
    reason: &Reason,
) -> Result<()> {
    jobs::note_cancellation(tx, ids, reason).await?;
    let to = if matches!(from, JobState::Queued | JobState::Suspended) {
        JobState::Cancelled
    } else {
        let outcome = Outcome::new(Verdict::Cancelled, reason.code.clone(), &reason.message);
        runs::request_stop(tx, ids, &outcome).await?;
        JobState::Stopping
    };
    jobs::change(tx, ids, Change { from, to, reason }).await?;
    Ok(())
}
