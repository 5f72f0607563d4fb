//! Cohorts, which are the inner nodes of the quota tree. They change under the scheduler's lock, so
//! two changes cannot make a cycle between them.

use std::collections::BTreeSet;

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::cohort::{Cohort, check_tree};
use regatta_model::queue::tree::MemberId;
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::shared::scheduler_lock::SchedulerGuard;
use crate::app::{Error, Result};
use crate::db::Connection;
use crate::db::auth::audit;
use crate::db::catalogue::{cohorts, pools};

impl Catalogue {
    pub async fn create_cohort(&self, caller: &Caller, cohort: Cohort) -> Result<Cohort> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        if find(&mut tx, &cohort.name).await?.is_some() {
            return Err(Error::exists("cohort", &cohort.name));
        }
        self.store_cohort(tx, caller, "cohort.create", cohort).await
    }

    /// Lists the cohorts above the queues on which the caller has a role.
    pub async fn list_cohorts(&self, caller: &Caller, paging: &Paging) -> Result<Page<Cohort>> {
        page_by_name(self.visible_cohorts(caller).await?, paging, |it| &it.name)
    }

    pub async fn cohort(&self, caller: &Caller, name: &str) -> Result<Cohort> {
        let mut visible = self.visible_cohorts(caller).await?.into_iter();
        let found = visible.find(|cohort| cohort.name == name);
        found.ok_or_else(|| Error::not_found("cohort", name))
    }

    pub async fn update_cohort(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<Cohort> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        let old = find(&mut tx, name).await?;
        let cohort = patched(&old.ok_or_else(|| Error::not_found("cohort", name))?, patch)?;
        self.store_cohort(tx, caller, "cohort.update", cohort).await
    }

    /// Its members stay together, in a cohort that is only named.
    pub async fn delete_cohort(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        if !cohorts::delete(&mut tx, name).await? {
            return Err(Error::not_found("cohort", name));
        }
        audit::record(&mut tx, &caller.name, "cohort.delete", name, json!({})).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(())
    }

    async fn store_cohort(
        &self,
        mut tx: SchedulerGuard,
        caller: &Caller,
        action: &str,
        cohort: Cohort,
    ) -> Result<Cohort> {
        cohort.validate(&pools::all(&mut tx).await?)?;
        let mut all = cohorts::all(&mut tx).await?;
        all.retain(|other| other.name != cohort.name);
        // A cycle is then described from the cohort that would close it.
        all.insert(0, cohort.clone());
        check_tree(&all)?;
        cohorts::put(&mut tx, &cohort).await?;
        audit::record(&mut tx, &caller.name, action, &cohort.name, json!(cohort)).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(cohort)
    }

    async fn visible_cohorts(&self, caller: &Caller) -> Result<Vec<Cohort>> {
        let mut connection = self.db.main.acquire().await?;
        let mut all = cohorts::all(&mut connection).await?;
        if authorize(caller, Action::Read, Resource::Installation).is_ok() {
            return Ok(all);
        }
        let catalogue = self.db.catalogue.current(&mut connection).await?;
        let tree = catalogue.ledger.tree();
        let readable = catalogue.queues.keys();
        let above: BTreeSet<MemberId> = readable
            .filter(|queue| authorize(caller, Action::Read, Resource::Queue(queue)).is_ok())
            .filter_map(|queue| tree.queue(queue))
            .flat_map(|queue| tree.path(queue))
            .collect();
        all.retain(|cohort| {
            tree.cohort(&cohort.name)
                .is_some_and(|id| above.contains(&id))
        });
        Ok(all)
    }
}

async fn find(connection: &mut Connection, name: &str) -> Result<Option<Cohort>> {
    let mut all = cohorts::all(connection).await?.into_iter();
    Ok(all.find(|cohort| cohort.name == name))
}
