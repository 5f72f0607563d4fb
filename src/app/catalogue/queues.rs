//! What administrators set up for jobs to use: queues and flavours.

use std::collections::HashMap;

use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::{DEFAULT_QUEUE, Queue, QueueStatus};
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::{pools, queues};
use crate::db::scheduling::admission;
use crate::db::{self, Db, clusters, jobs};

impl Catalogue {
    pub async fn create_queue(&self, caller: &Caller, queue: Queue) -> Result<Queue> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let queue = queue.with_defaults();
        let (mut tx, _turn) = self.scheduler_lock.begin(caller).await?;
        queue.validate(
            &pools::all(&mut tx).await?,
            &clusters::names(&mut tx).await?,
        )?;
        if !queues::insert_if_new(&mut tx, &queue).await? {
            return Err(Error::exists("queue", &queue.name));
        }
        audit::record(
            &mut tx,
            &caller.name,
            "queue.create",
            &queue.name,
            json!(queue),
        )
        .await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(queue)
    }

    /// The queues on which the caller has a role.
    pub async fn list_queues(&self, caller: &Caller, paging: &Paging) -> Result<Page<Queue>> {
        let mut all = queues::named(&mut *self.db.main.acquire().await?, None).await?;
        all.retain(|queue| authorize(caller, Action::Read, Resource::Queue(&queue.name)).is_ok());
        page_by_name(all, paging, |queue| &queue.name)
    }

    pub async fn queue(&self, caller: &Caller, name: &str) -> Result<Queue> {
        find_queue(&self.db, caller, name).await
    }

    /// Of each of these queues, which the caller has been shown.
    pub async fn queue_statuses(
        &self,
        caller: &Caller,
        queues: &[Queue],
    ) -> Result<Vec<QueueStatus>> {
        let names = Vec::from_iter(queues.iter().map(|queue| queue.name.clone()));
        let mut connection = self.searches.begin(&caller.name).await?;
        let waiting = admission::count_waiting(&mut connection, &names, 10_000).await?;
        let charges = admission::charges(&mut connection, &names).await?;
        let status = |(name, waiting)| {
            let mut status = QueueStatus {
                name,
                used: Default::default(),
                runs: 0,
                waiting,
            };
            for (_, pool, requests) in charges.iter().filter(|(queue, ..)| *queue == status.name) {
                status.used.entry(pool.clone()).or_default().add(requests);
                status.runs += 1;
            }
            status
        };
        Ok(names.into_iter().zip(waiting).map(status).collect())
    }

    /// When each `queue`, `flavour` or `cluster` was made and last changed.
    pub async fn timestamps(&self, kind: &str) -> Result<HashMap<String, [DateTime; 2]>> {
        Ok(db::catalogue::timestamps::of(&mut *self.db.main.acquire().await?, kind).await?)
    }

    pub async fn update_queue(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<Queue> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, _turn) = self.scheduler_lock.begin(caller).await?;
        let old = queues::lock(&mut tx, name)
            .await?
            .ok_or_else(|| Error::not_found("queue", name))?;
        let queue = patched(&old, patch)?.with_defaults();
        queue.validate(
            &pools::all(&mut tx).await?,
            &clusters::names(&mut tx).await?,
        )?;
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

pub async fn find_queue(db: &Db, caller: &Caller, name: &str) -> Result<Queue> {
    authorize(caller, Action::Read, Resource::Queue(name))?;
    let mut found = queues::named(&mut *db.main.acquire().await?, Some(&[name.to_owned()])).await?;
    found.pop().ok_or_else(|| Error::not_found("queue", name))
}

pub async fn remove_queue(tx: &mut db::Transaction, caller: &Caller, name: &str) -> Result<()> {
    let in_use = |detail: &str| Error::Conflict {
        code: "in_use",
        detail: detail.to_owned(),
    };
    if name == DEFAULT_QUEUE {
        return Err(in_use(
            "Jobs that name no queue go to `default`, so it cannot be deleted.",
        ));
    }
    let live = jobs::live_in_queue(tx, name).await?.join(", ");
    let has_jobs = || {
        in_use(&format!(
            "Queue {name} has jobs that have not ended ({live}). Cancel or move them first."
        ))
    };
    if !queues::delete(tx, name)
        .await
        .map_err(|error| Error::on_broken_reference(error, has_jobs))?
    {
        return Err(Error::not_found("queue", name));
    }
    Ok(audit::record(tx, &caller.name, "queue.delete", name, json!({})).await?)
}
