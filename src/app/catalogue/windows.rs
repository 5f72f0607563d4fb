//! Maintenance windows.

use regatta_model::auth::Caller;
use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::shared::scheduler_lock::SchedulerGuard;
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::{pools, windows};
use crate::db::{Connection, clusters};

impl Catalogue {
    pub async fn create_window(
        &self,
        caller: &Caller,
        window: MaintenanceWindow,
    ) -> Result<MaintenanceWindow> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        let all = windows::all(&mut tx).await?;
        if all.iter().any(|other| other.name == window.name) {
            return Err(Error::exists("window", &window.name));
        }
        self.store_window(tx, caller, "window.create", window).await
    }

    pub async fn list_windows(
        &self,
        caller: &Caller,
        paging: &Paging,
    ) -> Result<Page<MaintenanceWindow>> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let all = windows::all(&mut *self.db.main.acquire().await?).await?;
        page_by_name(all, paging, |window| &window.name)
    }

    pub async fn window(&self, caller: &Caller, name: &str) -> Result<MaintenanceWindow> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        find(&mut *self.db.main.acquire().await?, name).await
    }

    pub async fn update_window(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<MaintenanceWindow> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        let window = patched(&find(&mut tx, name).await?, patch)?;
        self.store_window(tx, caller, "window.update", window).await
    }

    pub async fn delete_window(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.scheduler_lock.begin(caller).await?;
        if !windows::delete(&mut tx, name).await? {
            return Err(Error::not_found("window", name));
        }
        audit::record(&mut tx, &caller.name, "window.delete", name, json!({})).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(())
    }

    async fn store_window(
        &self,
        mut tx: SchedulerGuard,
        caller: &Caller,
        action: &str,
        window: MaintenanceWindow,
    ) -> Result<MaintenanceWindow> {
        let all_pools = pools::all(&mut tx).await?;
        window.validate(&all_pools, &clusters::names(&mut tx).await?)?;
        windows::put(&mut tx, &window).await?;
        audit::record(&mut tx, &caller.name, action, &window.name, json!(window)).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(window)
    }
}

async fn find(connection: &mut Connection, name: &str) -> Result<MaintenanceWindow> {
    let mut all = windows::all(connection).await?.into_iter();
    let found = all.find(|window| window.name == name);
    found.ok_or_else(|| Error::not_found("window", name))
}
