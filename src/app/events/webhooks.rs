//! Registering, showing and deleting webhooks.

use base64::prelude::*;
use regatta_model::auth::Caller;
use regatta_model::names;
use regatta_model::page::{Page, Paging};
use regatta_model::webhook::{NewWebhook, Webhook};
use serde_json::json;
use uuid::Uuid;

use super::Events;
use crate::app::auth::authorize::{Action, Resource, authorize, reachable_account};
use crate::app::catalogue::queues::find_queue;
use crate::app::shared::crypto::random_bytes;
use crate::app::{Error, Result};
use crate::db::Connection;
use crate::db::auth::audit;
use crate::db::events::webhooks;

const MOST_PER_USER: usize = 20;
pub const SECRET_PREFIX: &str = "whsec_";

/// The label under which a webhook's secret is sealed.
pub fn sealing_label(id: Uuid) -> String {
    format!("webhook/{id}")
}

impl Events {
    /// Registers a webhook. Only this answer shows the secret with which its calls are signed.
    pub async fn create_webhook(&self, caller: &Caller, mut wanted: NewWebhook) -> Result<Webhook> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let url = self
            .destinations
            .admit(&wanted.url)
            .map_err(|message| Error::invalid("url", message))?;
        if let Some(owner) = &wanted.job_owner {
            names::account(owner).map_err(|message| Error::invalid("jobOwner", message))?;
        }
        if let Some(queue) = &wanted.queue {
            find_queue(&self.db, caller, queue).await?;
        }
        // Only the origin is audited, since a path or query often holds a token of the receiver's.
        let detail = json!({"origin": url.origin().ascii_serialization()});
        wanted.url = url.into();

        // The webhook starts at the head, so earlier events have to be placed before it is stored.
        self.place_events_once().await?;
        let id = Uuid::new_v4();
        let id_text = id.to_string();
        let signing_key = BASE64_STANDARD.encode(random_bytes::<32>());
        let secret = format!("{SECRET_PREFIX}{signing_key}");
        let sealed = self.key.seal(&sealing_label(id), &secret);

        let mut tx = self.db.main.begin().await?;
        check_room_for_another(&mut tx, &caller.name).await?;
        webhooks::insert(&mut tx, id, &caller.name, &wanted, &sealed).await?;
        audit::record(&mut tx, &caller.name, "webhook.create", &id_text, detail).await?;
        tx.commit().await?;

        let mut webhook = self.webhook(caller, &id_text).await?;
        webhook.secret = Some(secret);
        Ok(webhook)
    }

    /// Lists the caller's own webhooks, or everyone's for an administrator.
    pub async fn list_webhooks(&self, caller: &Caller, paging: &Paging) -> Result<Page<Webhook>> {
        let window = paging.window()?;
        let owner = reachable_account(caller);
        let mut connection = self.db.main.acquire().await?;
        let found = webhooks::find(&mut connection, owner, None, &window).await?;
        Ok(window.page(found, |webhook| webhook.id))
    }

    pub async fn webhook(&self, caller: &Caller, id: &str) -> Result<Webhook> {
        let missing = || Error::not_found("webhook", id);
        let uuid = Uuid::parse_str(id).map_err(|_| missing())?;
        let owner = reachable_account(caller);
        let first_page = Paging::default().window()?;
        let mut connection = self.db.main.acquire().await?;
        let mut found = webhooks::find(&mut connection, owner, Some(uuid), &first_page).await?;
        found.pop().ok_or_else(missing)
    }

    pub async fn delete_webhook(&self, caller: &Caller, id: &str) -> Result<()> {
        let webhook = self.webhook(caller, id).await?;
        let mut tx = self.db.main.begin().await?;
        webhooks::delete(&mut tx, webhook.id).await?;
        let detail = json!({"owner": webhook.owner});
        audit::record(&mut tx, &caller.name, "webhook.delete", id, detail).await?;
        Ok(tx.commit().await?)
    }
}

async fn check_room_for_another(connection: &mut Connection, owner: &str) -> Result<()> {
    let first_page = Paging::default().window()?;
    let existing = webhooks::find(connection, Some(owner), None, &first_page).await?;
    if existing.len() >= MOST_PER_USER {
        return Err(Error::Conflict {
            code: "too_many",
            detail: format!("You have {MOST_PER_USER} webhooks already. Delete one first."),
        });
    }
    Ok(())
}
