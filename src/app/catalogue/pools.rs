//! Pools, which are the classes of nodes that queues have quota in.

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::{DEFAULT_POOL, Pool};
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::{Error, Result};
use crate::db::Connection;
use crate::db::auth::audit;
use crate::db::catalogue::{cohorts, pools, queues, windows};

impl Catalogue {
    pub async fn create_pool(&self, caller: &Caller, pool: Pool) -> Result<Pool> {
        authorize(caller, Action::Change, Resource::Installation)?;
        pool.validate()?;
        let mut tx = self.db.main.begin().await?;
        if !pools::insert_if_new(&mut tx, &pool).await? {
            return Err(Error::exists("pool", &pool.name));
        }
        let detail = json!(pool);
        audit::record(&mut tx, &caller.name, "pool.create", &pool.name, detail).await?;
        tx.commit().await?;
        Ok(pool)
    }

    pub async fn list_pools(&self, caller: &Caller, paging: &Paging) -> Result<Page<Pool>> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let all = pools::all(&mut *self.db.main.acquire().await?).await?;
        page_by_name(all, paging, |pool| &pool.name)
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
        let mut tx = self.scheduler_lock.begin(caller).await?;
        let dependants = dependants_of(&mut tx, name).await?;
        if !dependants.is_empty() {
            let detail = format!("The pool is used by {}.", dependants.join(", "));
            return Err(Error::in_use(detail));
        }
        if !pools::delete(&mut tx, name).await? {
            return Err(Error::not_found("pool", name));
        }
        audit::record(&mut tx, &caller.name, "pool.delete", name, json!({})).await?;
        Ok(tx.commit().await?)
    }
}

/// Names what keeps a pool from being deleted, in words for the user.
async fn dependants_of(connection: &mut Connection, pool: &str) -> Result<Vec<String>> {
    let mut dependants = Vec::new();
    for queue in queues::named(connection, None).await? {
        if queue.has_pool(pool) {
            dependants.push(format!("queue {}", queue.name));
        }
    }
    for cohort in cohorts::all(connection).await? {
        if cohort.pools.iter().any(|share| share.pool == pool) {
            dependants.push(format!("cohort {}", cohort.name));
        }
    }
    for window in windows::all(connection).await? {
        if window.pool.as_deref() == Some(pool) {
            dependants.push(format!("window {}", window.name));
        }
    }
    for id in pools::some_running_jobs(connection, pool).await? {
        dependants.push(format!("job {id}"));
    }
    if pool == DEFAULT_POOL {
        dependants.push("every queue that names no pool".to_owned());
    }
    Ok(dependants)
}
