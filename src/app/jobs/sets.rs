//! Counting, cancelling, reprioritising and rerunning the jobs of a set.

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::job::set::{JobSet, JobSetPatch};
use regatta_model::job::{JobState, MAX_BATCH};
use regatta_model::page::{Page, Paging};
use regatta_model::reason::{Reason, ReasonCode};
use serde_json::json;

use super::Jobs;
use super::one::{cancel, check_priority};
use crate::app::auth::authorize::{Action, Resource, authorize, visible_jobs};
use crate::app::shared::turns::Turn;
use crate::app::{Error, Result, Submitted};
use crate::db::auth::audit;
use crate::db::catalogue::queues;
use crate::db::jobs::sets;
use crate::db::jobs::sets::Member;
use crate::db::{Connection, Transaction};

/// A set is named by its owner and its name. The owner is the caller unless given.
#[derive(Clone, Copy)]
pub struct SetName<'a> {
    pub owner: Option<&'a str>,
    pub name: &'a str,
}

async fn visible_sets(
    connection: &mut Connection,
    caller: &Caller,
    owner: Option<&str>,
    first: &str,
    most: i64,
) -> Result<Vec<JobSet>> {
    let owner = owner.unwrap_or(&caller.name);
    let queues = visible_jobs(caller).queues.filter(|_| owner != caller.name);
    Ok(sets::list(connection, owner, queues.as_deref(), first, most).await?)
}

async fn find(connection: &mut Connection, caller: &Caller, set: SetName<'_>) -> Result<JobSet> {
    visible_sets(connection, caller, set.owner, set.name, 1)
        .await?
        .pop()
        .filter(|found| found.name == set.name)
        .ok_or_else(|| Error::not_found("job set", set.name))
}

/// Either all of a set's live jobs may be changed, or none is.
fn check_may_change<'a>(
    caller: &Caller,
    owner: &str,
    mut queues: impl Iterator<Item = &'a String>,
) -> Result<()> {
    if authorize(caller, Action::Change, Resource::Account(owner)).is_ok() {
        return Ok(());
    }
    Ok(queues.try_for_each(|queue| authorize(caller, Action::Change, Resource::JobsIn(queue)))?)
}

/// The live jobs of a set, locked.
struct LockedSet {
    tx: Transaction,
    members: Vec<Member>,
    _turn: Turn,
}

impl Jobs {
    pub async fn list_job_sets(
        &self,
        caller: &Caller,
        owner: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<JobSet>> {
        let window = paging.window::<String>()?;
        let first = window.after.as_deref().unwrap_or_default();
        let mut connection = self.searches.begin(&caller.name).await?;
        let mut found =
            visible_sets(&mut connection, caller, owner, first, window.fetch() + 1).await?;
        found.retain(|set| set.name != first);
        Ok(window.page(found, |set| set.name.clone()))
    }

    pub async fn job_set(&self, caller: &Caller, set: SetName<'_>) -> Result<JobSet> {
        find(&mut *self.searches.begin(&caller.name).await?, caller, set).await
    }

    async fn lock_set(&self, caller: &Caller, set: SetName<'_>) -> Result<LockedSet> {
        let mut connection = self.searches.begin(&caller.name).await?;
        let owner = find(&mut connection, caller, set).await?.owner;
        check_may_change(
            caller,
            &owner,
            sets::live_queues(&mut connection, &owner, set.name)
                .await?
                .iter(),
        )?;
        drop(connection);
        let (mut tx, turn) = self.scheduler_lock.begin(caller).await?;
        let members = sets::lock_live(&mut tx, &owner, set.name).await?;
        // Jobs may have joined the set or moved since the first check.
        check_may_change(caller, &owner, members.iter().map(|member| &member.queue))?;
        Ok(LockedSet {
            tx,
            members,
            _turn: turn,
        })
    }

    pub async fn cancel_job_set(&self, caller: &Caller, set: SetName<'_>) -> Result<JobSet> {
        let LockedSet {
            mut tx,
            members,
            _turn,
        } = self.lock_set(caller, set).await?;
        let reason = Reason::new(
            ReasonCode::Cancelled,
            format!("Cancelled by {}, with its job set.", caller.name),
        );
        for &state in JobState::ALL {
            let ids: Vec<_> = members
                .iter()
                .filter(|member| member.state == state)
                .map(|member| member.id.clone())
                .collect();
            if !ids.is_empty() {
                cancel(&mut tx, &ids, state, &reason).await?;
                audit::record_many(
                    &mut tx,
                    &caller.name,
                    "job.cancel",
                    &ids,
                    json!({"jobSet": set.name}),
                )
                .await?;
            }
        }
        self.commit_set(tx, caller, set).await
    }

    pub async fn update_job_set(
        &self,
        caller: &Caller,
        set: SetName<'_>,
        patch: JobSetPatch,
    ) -> Result<JobSet> {
        let LockedSet {
            mut tx,
            members,
            _turn,
        } = self.lock_set(caller, set).await?;
        let names = Vec::from_iter(std::collections::BTreeSet::from_iter(
            members.iter().map(|member| member.queue.clone()),
        ));
        queues::named(&mut tx, Some(&names))
            .await?
            .iter()
            .try_for_each(|queue| check_priority(caller, queue, patch.priority))?;
        let ids: Vec<_> = members.into_iter().map(|member| member.id).collect();
        let what = Reason::new(
            ReasonCode::Updated,
            format!("{} changed its priority, with its job set's.", caller.name),
        );
        sets::set_priority(&mut tx, &ids, patch.priority.0, &what).await?;
        audit::record_many(
            &mut tx,
            &caller.name,
            "job.update",
            &ids,
            json!({"priority": patch.priority, "jobSet": set.name}),
        )
        .await?;
        self.commit_set(tx, caller, set).await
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
        find(&mut connection, caller, SetName { owner: None, name }).await?;
        let failed =
            sets::failed_for_good(&mut connection, &caller.name, name, MAX_BATCH as i64).await?;
        drop(connection);
        self.rerun_all(
            caller,
            failed,
            overrides,
            key.map(|key| (key, json!({"jobSet": name}))),
        )
        .await
    }

    async fn commit_set(
        &self,
        mut tx: Transaction,
        caller: &Caller,
        set: SetName<'_>,
    ) -> Result<JobSet> {
        let found = find(&mut tx, caller, set).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        Ok(found)
    }
}
