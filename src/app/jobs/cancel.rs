//! Cancelling jobs.

use regatta_model::auth::Caller;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::job::{Job, JobState};
use regatta_model::names;
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::json;

use super::Jobs;
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::jobs::{self, Change};
use crate::db::{Transaction, runs};

const LONGEST_CAUSE: usize = 256;

impl Jobs {
    /// Cancels a job. One that has a run stays `stopping` until its pods are gone.
    pub async fn cancel_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        self.cancel_job_because(caller, id, None).await
    }

    pub async fn cancel_job_because(
        &self,
        caller: &Caller,
        id: &str,
        cause: Option<&str>,
    ) -> Result<Job> {
        let reason = cancellation(&format!("Cancelled by {}", caller.name), cause)?;
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if !job.state.is_final() && job.cancellation.is_none() {
            cancel_locked(&mut tx, &[id.to_owned()], job.state, &reason).await?;
            audit::record(&mut tx, &caller.name, "job.cancel", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }
}

/// Makes the reason with which a job ends. `cause` is in the words of whoever cancels it.
pub fn cancellation(opening: &str, cause: Option<&str>) -> Result<Reason> {
    let Some(cause) = cause else {
        return Ok(Reason::new(ReasonCode::Cancelled, format!("{opening}.")));
    };
    names::free_text(cause, LONGEST_CAUSE).map_err(|message| Error::invalid("reason", message))?;
    Ok(Reason::new(
        ReasonCode::Cancelled,
        format!("{opening}: {cause}"),
    ))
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
