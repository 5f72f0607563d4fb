//! Storage that administrators register for jobs to mount.

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::volume::Volume;
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::volumes;

impl Catalogue {
    pub async fn create_volume(&self, caller: &Caller, volume: Volume) -> Result<Volume> {
        authorize(caller, Action::Change, Resource::Installation)?;
        volume.validate()?;
        let mut tx = self.db.main.begin().await?;
        if !volumes::insert_if_new(&mut tx, &volume).await? {
            return Err(Error::exists("volume", &volume.name));
        }
        let detail = json!(volume);
        audit::record(&mut tx, &caller.name, "volume.create", &volume.name, detail).await?;
        tx.commit().await?;
        Ok(volume)
    }

    pub async fn list_volumes(&self, caller: &Caller, paging: &Paging) -> Result<Page<Volume>> {
        let usable = self.usable_volumes(caller).await?;
        page_by_name(usable, paging, |volume| &volume.name)
    }

    pub async fn volume(&self, caller: &Caller, name: &str) -> Result<Volume> {
        self.usable_volumes(caller)
            .await?
            .into_iter()
            .find(|volume| volume.name == name)
            .ok_or_else(|| Error::not_found("volume", name))
    }

    pub async fn update_volume(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<Volume> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        let old = volumes::lock(&mut tx, name)
            .await?
            .ok_or_else(|| Error::not_found("volume", name))?;
        let volume = patched(&old, patch)?;
        volume.validate()?;
        volumes::update(&mut tx, &volume).await?;
        audit::record(&mut tx, &caller.name, "volume.update", name, json!(volume)).await?;
        tx.commit().await?;
        Ok(volume)
    }

    pub async fn delete_volume(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        if !volumes::delete(&mut tx, name).await? {
            return Err(Error::not_found("volume", name));
        }
        let jobs = volumes::some_mounting_jobs(&mut tx, name).await?;
        if !jobs.is_empty() {
            let jobs = jobs.join(", ");
            let detail = format!("Jobs that have not ended mount it, such as {jobs}.");
            return Err(Error::in_use(detail));
        }
        audit::record(&mut tx, &caller.name, "volume.delete", name, json!({})).await?;
        Ok(tx.commit().await?)
    }

    async fn usable_volumes(&self, caller: &Caller) -> Result<Vec<Volume>> {
        let mut all = volumes::all(&mut *self.db.main.acquire().await?).await?;
        all.retain(|volume| authorize(caller, Action::Read, Resource::Volume(volume)).is_ok());
        Ok(all)
    }
}
