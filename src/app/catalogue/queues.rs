//! Queues: their definitions, and how much of their quota is in use.

use std::collections::{BTreeMap, HashMap};

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::{DEFAULT_QUEUE, Queue, QueueStatus};
use serde_json::json;

use super::{Catalogue, EntryKind, EntryTimes};
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::{pools, queues};
use crate::db::scheduling::admission;
use crate::db::{self, Connection, Db, Transaction, clusters, jobs};

/// A queue's waiting jobs are counted up to this number, so that a long line is cheap to show.
pub const MAX_WAITING_COUNTED: i64 = 10_000;

impl Catalogue {
    pub async fn create_queue(&self, caller: &Caller, queue: Queue) -> Result<Queue> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let queue = queue.with_defaults();
        let mut tx = self.scheduler_lock.begin(caller).await?;
        validate(&mut tx, &queue).await?;
        if !queues::insert_if_new(&mut tx, &queue).await? {
            return Err(Error::exists("queue", &queue.name));
        }
        let detail = json!(queue);
        audit::record(&mut tx, &caller.name, "queue.create", &queue.name, detail).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(queue)
    }

    /// Lists the queues on which the caller has a role.
    pub async fn list_queues(&self, caller: &Caller, paging: &Paging) -> Result<Page<Queue>> {
        let mut all = queues::named(&mut *self.db.main.acquire().await?, None).await?;
        all.retain(|queue| authorize(caller, Action::Read, Resource::Queue(&queue.name)).is_ok());
        page_by_name(all, paging, |queue| &queue.name)
    }

    pub async fn queue(&self, caller: &Caller, name: &str) -> Result<Queue> {
        find_queue(&self.db, caller, name).await
    }

    /// Gives the status of each queue. No rights are checked, so pass only queues that the caller
    /// has been shown.
    pub async fn queue_statuses(
        &self,
        caller: &Caller,
        queues: &[Queue],
    ) -> Result<Vec<QueueStatus>> {
        let names: Vec<String> = queues.iter().map(|queue| queue.name.clone()).collect();
        let mut search = self.searches.begin(&caller.name).await?;
        let counts = admission::count_waiting(&mut search, &names, MAX_WAITING_COUNTED).await?;
        let charges = admission::charges(&mut search, &names).await?;

        drop(search);

        let mut statuses = Vec::new();
        for (name, waiting) in names.into_iter().zip(counts) {
            let mut status = QueueStatus {
                name,
                used: BTreeMap::new(),
                runs: 0,
                waiting,
                budgets: Vec::new(),
                recent_use: BTreeMap::new(),
            };
            for charge in &charges {
                if charge.queue == status.name {
                    let used = status.used.entry(charge.pool.clone()).or_default();
                    used.add(&charge.each.times(charge.runs));
                    status.runs += charge.runs;
                }
            }
            statuses.push(status);
        }
        let may_have_accounts = |queue: &Queue| {
            queue.budget.is_some() || queue.usage_half_life.is_some() || queue.cohort.is_some()
        };
        if queues.iter().any(may_have_accounts) {
            return self.scheduling.add_accounts(caller, statuses).await;
        }
        Ok(statuses)
    }

    /// Tells when each entry of this kind was made and last changed, by name.
    pub async fn timestamps(&self, kind: EntryKind) -> Result<HashMap<String, EntryTimes>> {
        let mut connection = self.db.main.acquire().await?;
        Ok(db::catalogue::timestamps::of(&mut connection, kind).await?)
    }

    pub async fn update_queue(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<Queue> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        let old = queues::lock(&mut tx, name)
            .await?
            .ok_or_else(|| Error::not_found("queue", name))?;
        let queue = patched(&old, patch)?.with_defaults();
        validate(&mut tx, &queue).await?;
        queues::update(&mut tx, &queue).await?;
        audit::record(&mut tx, &caller.name, "queue.update", name, json!(queue)).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(queue)
    }

    pub async fn delete_queue(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        remove_queue(&mut tx, caller, name).await?;
        Ok(tx.commit().await?)
    }
}

/// Checks a queue's definition against the pools and clusters that exist.
async fn validate(connection: &mut Connection, queue: &Queue) -> Result<()> {
    let pools = pools::all(connection).await?;
    let clusters = clusters::names(connection).await?;
    queue.validate(&pools, &clusters)?;
    Ok(())
}

/// Reads a queue that the caller may see.
pub async fn find_queue(db: &Db, caller: &Caller, name: &str) -> Result<Queue> {
    authorize(caller, Action::Read, Resource::Queue(name))?;
    let mut connection = db.main.acquire().await?;
    let mut found = queues::named(&mut connection, Some(&[name.to_owned()])).await?;
    found.pop().ok_or_else(|| Error::not_found("queue", name))
}

/// Deletes a queue as a part of `tx`. The caller must have been authorized already.
pub async fn remove_queue(tx: &mut Transaction, caller: &Caller, name: &str) -> Result<()> {
    if name == DEFAULT_QUEUE {
        let detail = "Jobs that name no queue go to `default`, so it cannot be deleted.";
        return Err(Error::in_use(detail));
    }
    // The jobs are read first, because a failed delete leaves the transaction unusable.
    let live = jobs::live_in_queue(tx, name).await?.join(", ");
    let has_jobs = || {
        Error::in_use(format!(
            "Queue {name} has jobs that have not ended ({live}). Cancel or move them first."
        ))
    };
    let existed = queues::delete(tx, name)
        .await
        .map_err(|error| Error::on_broken_reference(error, has_jobs))?;
    if !existed {
        return Err(Error::not_found("queue", name));
    }
    audit::record(tx, &caller.name, "queue.delete", name, json!({})).await?;
    Ok(())
}
