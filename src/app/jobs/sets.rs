//! Counting, cancelling, reprioritising and rerunning the jobs of a set.

use std::collections::BTreeSet;

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::job::set::{JobSet, JobSetPatch};
use regatta_model::job::{JobState, MAX_BATCH};
use regatta_model::page::{Page, Paging};
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::json;

use super::Jobs;
use super::access::check_priority;
use super::cancel::{cancel_locked, cancellation};
use crate::app::auth::authorize::{Action, Resource, authorize, visible_jobs};
use crate::app::shared::scheduler_lock::SchedulerGuard;
use crate::app::{Error, Result, Submitted};
use crate::db::Connection;
use crate::db::auth::audit;
use crate::db::catalogue::queues;
use crate::db::jobs::sets::{self, Member};

/// A set is named by its owner and its name. The owner is the caller unless given.
#[derive(Clone, Copy)]
pub struct SetName<'a> {
    pub owner: Option<&'a str>,
    pub name: &'a str,
}

/// The live jobs of a set, and the transaction that holds their locks and the scheduler's.
struct LockedSet {
    tx: SchedulerGuard,
    members: Vec<Member>,
}

impl Jobs {
    pub async fn list_job_sets(
        &self,
        caller: &Caller,
        owner: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<JobSet>> {
        let window = paging.window::<String>()?;
        let after = window.after.as_deref().unwrap_or_default();
        // The list begins with the set that the cursor names, so one more is read and then dropped.
        let limit = window.fetch_limit() + 1;
        let mut connection = self.searches.begin(&caller.name).await?;
        let mut found = visible_sets(&mut connection, caller, owner, after, limit).await?;
        found.retain(|set| set.name != after);
        Ok(window.page(found, |set| set.name.clone()))
    }

    pub async fn job_set(&self, caller: &Caller, set: SetName<'_>) -> Result<JobSet> {
        let mut connection = self.searches.begin(&caller.name).await?;
        find_set(&mut connection, caller, set).await
    }

    /// With `only_array_of`, it cancels only the array that this job is in.
    pub async fn cancel_job_set(
        &self,
        caller: &Caller,
        set: SetName<'_>,
        only_array_of: Option<&str>,
        cause: Option<&str>,
    ) -> Result<JobSet> {
        let whole = if only_array_of.is_some() {
            "array"
        } else {
            "job set"
        };
        let reason = cancellation(
            &format!("Cancelled by {}, with its {whole}", caller.name),
            cause,
        )?;
        let mut of_array = None;
        if let Some(id) = only_array_of {
            self.check_access(caller, id, Action::Read).await?;
            let mut connection = self.searches.begin(&caller.name).await?;
            let ids = sets::array_of(&mut connection, id).await?;
            if ids.is_empty() {
                return Err(Error::invalid(
                    "array",
                    "is not the id of a job in an array",
                ));
            }
            of_array = Some(BTreeSet::from_iter(ids));
        }
        let mut locked = self.lock_set(caller, set).await?;
        let tx = &mut locked.tx;
        if let Some(ids) = of_array {
            locked.members.retain(|member| ids.contains(&member.id));
        }
        for &state in JobState::ALL {
            let ids: Vec<_> = locked
                .members
                .iter()
                .filter(|member| member.state == state)
                .map(|member| member.id.clone())
                .collect();
            if !ids.is_empty() {
                cancel_locked(tx, &ids, state, &reason).await?;
                let detail = json!({"jobSet": set.name});
                audit::record_many(tx, &caller.name, "job.cancel", &ids, detail).await?;
            }
        }
        self.commit_set(locked, caller, set).await
    }

    pub async fn update_job_set(
        &self,
        caller: &Caller,
        set: SetName<'_>,
        patch: JobSetPatch,
    ) -> Result<JobSet> {
        let mut locked = self.lock_set(caller, set).await?;
        let tx = &mut locked.tx;
        let queue_names = queues_of(&locked.members);
        for queue in queues::named(tx, Some(&queue_names)).await? {
            check_priority(caller, &queue, patch.priority)?;
        }

        let ids: Vec<_> = locked.members.iter().map(|job| job.id.clone()).collect();
        let message = format!("{} changed its priority, with its job set's.", caller.name);
        let reason = Reason::new(ReasonCode::Updated, message);
        sets::set_priority(tx, &ids, patch.priority.0, &reason).await?;
        let detail = json!({"priority": patch.priority, "jobSet": set.name});
        audit::record_many(tx, &caller.name, "job.update", &ids, detail).await?;
        self.commit_set(locked, caller, set).await
    }

    /// Reruns each failed job of the caller's own set that has not been rerun yet.
    pub async fn rerun_job_set(
        &self,
        caller: &Caller,
        name: &str,
        overrides: Document,
        key: Option<&str>,
    ) -> Result<Submitted> {
        let mut connection = self.searches.begin(&caller.name).await?;
        find_set(&mut connection, caller, SetName { owner: None, name }).await?;
        let limit = MAX_BATCH as i64;
        let failed = sets::failed_without_rerun(&mut connection, &caller.name, name, limit).await?;
        drop(connection);

        let target = json!({"jobSet": name});
        self.rerun_all(caller, failed, overrides, key, target).await
    }

    /// Locks the live jobs of a set, if the caller may change all of them.
    async fn lock_set(&self, caller: &Caller, set: SetName<'_>) -> Result<LockedSet> {
        // Rights are checked first, so that a caller who has none never holds up the scheduler.
        let mut connection = self.searches.begin(&caller.name).await?;
        let owner = find_set(&mut connection, caller, set).await?.owner;
        let live_queues = sets::live_queues(&mut connection, &owner, set.name).await?;
        check_may_change(caller, &owner, &live_queues)?;
        drop(connection);

        let mut tx = self.scheduler_lock.begin(caller).await?;
        let members = sets::lock_live(&mut tx, &owner, set.name).await?;
        // Jobs may have joined the set or moved since the first check.
        check_may_change(caller, &owner, members.iter().map(|member| &member.queue))?;
        Ok(LockedSet { tx, members })
    }

    /// Commits a change, wakes whatever may wait for it, and returns the set as it now is.
    async fn commit_set(
        &self,
        mut locked: LockedSet,
        caller: &Caller,
        set: SetName<'_>,
    ) -> Result<JobSet> {
        let found = find_set(&mut locked.tx, caller, set).await?;
        locked.tx.commit().await?;
        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        Ok(found)
    }
}

/// Lists an owner's sets by name, from `first` on, counting only the jobs that the caller may see.
async fn visible_sets(
    connection: &mut Connection,
    caller: &Caller,
    owner: Option<&str>,
    first: &str,
    limit: i64,
) -> Result<Vec<JobSet>> {
    let owner = owner.unwrap_or(&caller.name);
    let only_queues = queues_visible_of(caller, owner);
    Ok(sets::list(connection, owner, only_queues.as_deref(), first, limit).await?)
}

/// Returns the queues in which the caller sees an owner's jobs. `None` stands for all queues.
pub(super) fn queues_visible_of(caller: &Caller, owner: &str) -> Option<Vec<String>> {
    visible_jobs(caller).queues.filter(|_| owner != caller.name)
}

async fn find_set(
    connection: &mut Connection,
    caller: &Caller,
    set: SetName<'_>,
) -> Result<JobSet> {
    let mut listed = visible_sets(connection, caller, set.owner, set.name, 1).await?;
    match listed.pop() {
        Some(found) if found.name == set.name => Ok(found),
        _ => Err(Error::not_found("job set", set.name)),
    }
}

/// Checks that the caller may change the owner's jobs in all of these queues. A set is changed
/// whole or not at all.
fn check_may_change<'a>(
    caller: &Caller,
    owner: &str,
    queues: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    if authorize(caller, Action::Change, Resource::Account(owner)).is_ok() {
        return Ok(());
    }
    for queue in queues {
        authorize(caller, Action::Change, Resource::JobsIn(queue))?;
    }
    Ok(())
}

/// Returns the name of each queue that holds some of these jobs, once.
fn queues_of(members: &[Member]) -> Vec<String> {
    let names: BTreeSet<_> = members.iter().map(|member| &member.queue).collect();
    names.into_iter().cloned().collect()
}
