//! Classes of nodes.

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::{DEFAULT_POOL, Pool};
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::{pools, queues};

impl Catalogue {
    pub async fn create_pool(&self, caller: &Caller, pool: Pool) -> Result<Pool> {
        authorize(caller, Action::Change, Resource::Installation)?;
        pool.validate()?;
        let mut tx = self.db.main.begin().await?;
        if !pools::insert_if_new(&mut tx, &pool).await? {
            return Err(Error::exists("pool", &pool.name));
        }
        audit::record(
            &mut tx,
            &caller.name,
            "pool.create",
            &pool.name,
            json!(pool),
        )
        .await?;
        tx.commit().await?;
        Ok(pool)
    }

    pub async fn list_pools(&self, caller: &Caller, paging: &Paging) -> Result<Page<Pool>> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        page_by_name(
            pools::all(&mut *self.db.main.acquire().await?).await?,
            paging,
            |pool| &pool.name,
        )
    }

    pub async fn pool(&self, caller: &Caller, name: &str) -> Result<Pool> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let all = pools::all(&mut *self.db.main.acquire().await?).await?;
        all.into_iter()
            .find(|pool| pool.name == name)
            .ok_or_else(|| Error::not_found("pool", name))
    }

    pub async fn update_pool(&self, caller: &Caller, name: &str, patch: Document) -> Result<Pool> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        let old = pools::lock(&mut tx, name)
            .await?
            .ok_or_else(|| Error::not_found("pool", name))?;
        let pool = patched(&old, patch)?;
        pool.validate()?;
        pools::update(&mut tx, &pool).await?;
        audit::record(&mut tx, &caller.name, "pool.update", name, json!(pool)).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(pool)
    }

    pub async fn delete_pool(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, _turn) = self.scheduler_lock.begin(caller).await?;
        let queues = queues::named(&mut tx, None)
            .await?
            .into_iter()
            .filter(|queue| queue.lists(name));
        let jobs = pools::users(&mut tx, name)
            .await?
            .into_iter()
            .map(|id| format!("job {id}"));
        let new_queues =
            (name == DEFAULT_POOL).then(|| "every queue that names no pool".to_owned());
        let users: Vec<_> = queues
            .map(|queue| format!("queue {}", queue.name))
            .chain(jobs)
            .chain(new_queues)
            .collect();
        if !users.is_empty() {
            return Err(Error::Conflict {
                code: "in_use",
                detail: format!("The pool is used by {}.", users.join(", ")),
            });
        }
        if !pools::delete(&mut tx, name).await? {
            return Err(Error::not_found("pool", name));
        }
        audit::record(&mut tx, &caller.name, "pool.delete", name, json!({})).await?;
        Ok(tx.commit().await?)
    }
}
