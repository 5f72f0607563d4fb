//! The steps that operations on one job share: checking rights, locking and committing.

use regatta_model::auth::Caller;
use regatta_model::job::Job;
use regatta_model::job::spec::Priority;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::Queue;

use super::Jobs;
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::app::{Error, Result};
use crate::db::jobs::search::{self, Detail};
use crate::db::jobs::{self, JobStatus};
use crate::db::{Connection, Transaction};

impl Jobs {
    pub async fn job(&self, caller: &Caller, id: &str) -> Result<Job> {
        self.check_access(caller, id, Action::Read).await?;
        let mut found = self.load_jobs(caller, &[id.to_owned()]).await?;
        found.pop().ok_or_else(|| Error::not_found("job", id))
    }

    /// Checks the caller's rights to a job, without taking any lock.
    pub(super) async fn check_access(
        &self,
        caller: &Caller,
        id: &str,
        action: Action,
    ) -> Result<JobStatus> {
        let mut connection = self.db.main.acquire().await?;
        let found = jobs::status(&mut connection, id).await?;
        authorize_job(caller, action, id, found)
    }

    /// Locks a job that the caller may change, with memory reserved for answering with it.
    pub(super) async fn begin_change(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<(Transaction, JobStatus)> {
        self.check_access(caller, id, Action::Change).await?;
        self.reserve_for_loading(caller, &[id.to_owned()]).await?;
        let mut tx = self.db.main.begin().await?;
        let job = lock_for_change(&mut tx, caller, id).await?;
        Ok((tx, job))
    }

    /// Commits a change, wakes whatever may wait for it, and returns the job as it now is.
    pub(super) async fn commit_change(&self, mut tx: Transaction, id: &str) -> Result<Job> {
        let mut found = search::get(&mut tx, &[id.to_owned()], Detail::Whole).await?;
        let job = found.pop().ok_or_else(|| Error::not_found("job", id))?;
        tx.commit().await?;
        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        self.signals.log_changed(id);
        Ok(job)
    }
}

/// Checks that the caller may read a job, on a connection that the operation holds already.
pub async fn check_may_read(connection: &mut Connection, caller: &Caller, id: &str) -> Result<()> {
    let found = jobs::status(connection, id).await?;
    authorize_job(caller, Action::Read, id, found)?;
    Ok(())
}

/// Locks a job and checks the caller's rights again, since the job may have moved to another queue
/// after the first check.
pub async fn lock_for_change(tx: &mut Transaction, caller: &Caller, id: &str) -> Result<JobStatus> {
    let found = jobs::lock(tx, id).await?;
    authorize_job(caller, Action::Change, id, found)
}

/// Checks a priority against the queue's limit, which only the queue's managers may exceed.
pub fn check_priority(
    caller: &Caller,
    queue: &Queue,
    priority: Priority,
) -> std::result::Result<(), ValidationErrors> {
    let Some(limit) = queue.max_priority else {
        return Ok(());
    };
    let is_manager = authorize(caller, Action::Change, Resource::Queue(&queue.name)).is_ok();
    if priority <= limit || is_manager {
        return Ok(());
    }
    let message = format!(
        "is {}, and queue {} allows {}; only its managers can go higher",
        priority.0, queue.name, limit.0
    );
    Err(ValidationErrors::of("priority", message))
}

/// Makes the error for an operation that the job's state does not allow.
pub fn wrong_state(job: &JobStatus, advice: &str) -> Error {
    Error::Conflict {
        code: "wrong_state",
        detail: format!("The job is {}. {advice}", job.state),
    }
}
