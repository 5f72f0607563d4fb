//! Granting and revoking roles on queues.

use regatta_model::auth::{Caller, Grant, NewGrant};
use regatta_model::names;
use regatta_model::page::{Page, Paging};
use regatta_model::text::quoted;
use serde_json::json;

use super::Auth;
use crate::app::auth::authorize::{Action, Resource, authorize, managed_queues};
use crate::app::{Error, Result};
use crate::db::Connection;
use crate::db::auth::{audit, grants, users};

impl Auth {
    pub async fn grant(&self, caller: &Caller, wanted: NewGrant) -> Result<Grant> {
        authorize(caller, Action::Change, Resource::Queue(&wanted.queue))?;
        names::dns_label(&wanted.queue).map_err(|message| Error::invalid("queue", message))?;
        let mut tx = self.db.main.begin().await?;
        check_grantee(&mut tx, &wanted).await?;
        let no_queue = || {
            let message = format!("there is no queue {}", quoted(&wanted.queue));
            Error::invalid("queue", message)
        };
        let mut grant = grants::insert(&mut tx, &wanted)
            .await
            .map_err(|error| Error::on_broken_reference(error, no_queue))?;
        if let Some(group) = &wanted.group
            && !grants::has_members(&mut tx, group).await?
        {
            grant.warning = Some(format!("nobody is in the group {} so far", quoted(group)));
        }
        let id = grant.id.to_string();
        audit::record(&mut tx, &caller.name, "grant.create", &id, json!(wanted)).await?;
        tx.commit().await?;
        Ok(grant)
    }

    /// Lists the caller's own grants, and all grants on the queues that they manage.
    pub async fn list_grants(&self, caller: &Caller, paging: &Paging) -> Result<Page<Grant>> {
        let managed = managed_queues(caller);
        let window = paging.window()?;
        let mut connection = self.db.main.acquire().await?;
        let found =
            grants::list(&mut connection, managed.as_deref(), &caller.name, &window).await?;
        Ok(window.page(found, |grant| grant.id))
    }

    pub async fn revoke_grant(&self, caller: &Caller, id: &str) -> Result<()> {
        let missing = || Error::not_found("grant", id);
        let number = id.parse().map_err(|_| missing())?;
        let managed = managed_queues(caller);
        let mut tx = self.db.main.begin().await?;
        let grant = grants::delete_if_on(&mut tx, number, managed.as_deref())
            .await?
            .ok_or_else(missing)?;
        audit::record(&mut tx, &caller.name, "grant.delete", id, json!(grant)).await?;
        Ok(tx.commit().await?)
    }
}

/// A grant is for one user, who must exist, or for one group, which need not have members yet.
async fn check_grantee(connection: &mut Connection, grant: &NewGrant) -> Result<()> {
    match (&grant.user, &grant.group) {
        (None, Some(group)) => {
            names::account(group).map_err(|message| Error::invalid("group", message))
        }
        (Some(user), None) => {
            if users::get(connection, user).await?.is_none() {
                let message = format!("there is no user {}", quoted(user));
                return Err(Error::invalid("user", message));
            }
            Ok(())
        }
        _ => Err(Error::invalid("user", "name either a `user` or a `group`")),
    }
}
