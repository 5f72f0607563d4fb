//! Roles on queues.

use regatta_model::auth::{Caller, Grant, NewGrant};
use regatta_model::names;
use regatta_model::page::{Page, Paging};
use regatta_model::text::quoted;
use serde_json::json;

use super::Auth;
use crate::app::auth::authorize::{Action, Resource, authorize, managed_queues};
use crate::app::{Error, Result};
use crate::db::auth::{audit, grants, users};

impl Auth {
    pub async fn grant(&self, caller: &Caller, wanted: NewGrant) -> Result<Grant> {
        authorize(caller, Action::Change, Resource::Queue(&wanted.queue))?;
        names::dns_label(&wanted.queue).map_err(|message| Error::invalid("queue", message))?;
        let mut tx = self.db.main.begin().await?;
        match (&wanted.user, &wanted.group) {
            (None, Some(group)) => {
                names::account(group).map_err(|message| Error::invalid("group", message))?
            }
            (Some(user), None) if users::get(&mut tx, user).await?.is_some() => {}
            (Some(user), None) => {
                return Err(Error::invalid(
                    "user",
                    format!("there is no user {}", quoted(user)),
                ));
            }
            _ => return Err(Error::invalid("user", "name either a `user` or a `group`")),
        }
        let no_queue = || {
            Error::invalid(
                "queue",
                format!("there is no queue {}", quoted(&wanted.queue)),
            )
        };
        let grant = grants::insert(&mut tx, &wanted)
            .await
            .map_err(|error| Error::on_broken_reference(error, no_queue))?;
        audit::record(
            &mut tx,
            &caller.name,
            "grant.create",
            &grant.id.to_string(),
            json!(wanted),
        )
        .await?;
        tx.commit().await?;
        Ok(grant)
    }

    /// The caller's own grants, and all on the queues that they manage.
    pub async fn list_grants(&self, caller: &Caller, paging: &Paging) -> Result<Page<Grant>> {
        let (managed, window) = (managed_queues(caller), paging.window()?);
        let found = grants::list(
            &mut *self.db.main.acquire().await?,
            managed.as_deref(),
            &caller.name,
            &window,
        )
        .await?;
        Ok(window.page(found, |grant| grant.id))
    }

    pub async fn revoke_grant(&self, caller: &Caller, id: &str) -> Result<()> {
        let missing = || Error::not_found("grant", id);
        let number = id.parse().map_err(|_| missing())?;
        let mut tx = self.db.main.begin().await?;
        let grant =
            grants::delete_if_on(&mut tx, number, managed_queues(caller).as_deref()).await?;
        audit::record(
            &mut tx,
            &caller.name,
            "grant.delete",
            id,
            json!(grant.ok_or_else(missing)?),
        )
        .await?;
        Ok(tx.commit().await?)
    }
}
