//! Flavours, which are named sizes that a job can ask for in place of a list of resources.

use regatta_model::auth::Caller;
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::Flavour;
use serde_json::json;

use super::Catalogue;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::flavours;

impl Catalogue {
    pub async fn create_flavour(&self, caller: &Caller, flavour: Flavour) -> Result<Flavour> {
        authorize(caller, Action::Change, Resource::Installation)?;
        flavour.validate()?;
        let mut tx = self.db.main.begin().await?;
        if !flavours::insert_if_new(&mut tx, &flavour).await? {
            return Err(Error::exists("flavour", &flavour.name));
        }
        let name = &flavour.name;
        let detail = json!(flavour);
        audit::record(&mut tx, &caller.name, "flavour.create", name, detail).await?;
        tx.commit().await?;
        Ok(flavour)
    }

    pub async fn list_flavours(&self, paging: &Paging) -> Result<Page<Flavour>> {
        let all = flavours::all(&mut *self.db.main.acquire().await?).await?;
        page_by_name(all, paging, |flavour| &flavour.name)
    }

    pub async fn flavour(&self, name: &str) -> Result<Flavour> {
        let all = flavours::all(&mut *self.db.main.acquire().await?).await?;
        all.into_iter()
            .find(|flavour| flavour.name == name)
            .ok_or_else(|| Error::not_found("flavour", name))
    }

    pub async fn update_flavour(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<Flavour> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        let old = flavours::lock(&mut tx, name)
            .await?
            .ok_or_else(|| Error::not_found("flavour", name))?;
        let flavour = patched(&old, patch)?;
        flavour.validate()?;
        flavours::update(&mut tx, &flavour).await?;
        let detail = json!(flavour);
        audit::record(&mut tx, &caller.name, "flavour.update", name, detail).await?;
        tx.commit().await?;
        Ok(flavour)
    }

    pub async fn delete_flavour(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        if !flavours::delete(&mut tx, name).await? {
            return Err(Error::not_found("flavour", name));
        }
        audit::record(&mut tx, &caller.name, "flavour.delete", name, json!({})).await?;
        Ok(tx.commit().await?)
    }
}
