//! Registering webhooks.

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
use crate::db::auth::audit;
use crate::db::events::webhooks;

const MOST_PER_USER: usize = 20;
pub const SECRET_PREFIX: &str = "whsec_";

/// What a webhook's secret is sealed to.
pub fn place(id: Uuid) -> String {
    format!("webhook/{id}")
}

impl Events {
    pub async fn create_webhook(&self, caller: &Caller, mut wanted: NewWebhook) -> Result<Webhook> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let url = self
            .destinations
            .admit(&wanted.url)
            .map_err(|message| Error::invalid("url", message))?;
        wanted
            .job_owner
            .as_deref()
            .map_or(Ok(()), names::account)
            .map_err(|message| Error::invalid("jobOwner", message))?;
        if let Some(queue) = &wanted.queue {
            find_queue(&self.db, caller, queue).await?;
        }
        // A path or query often holds a token of the receiver's.
        let detail = json!({"origin": url.origin().ascii_serialization()});
        wanted.url = url.into();
        self.place_events_once().await?;
        let (id, secret) = (
            Uuid::new_v4(),
            format!(
                "{SECRET_PREFIX}{}",
                BASE64_STANDARD.encode(random_bytes::<32>())
            ),
        );
        let mut tx = self.db.main.begin().await?;
        if webhooks::find(
            &mut tx,
            Some(&caller.name),
            None,
            &Paging::default().window()?,
        )
        .await?
        .len()
            >= MOST_PER_USER
        {
            return Err(Error::Conflict {
                code: "too_many",
                detail: format!("You have {MOST_PER_USER} webhooks already. Delete one first."),
            });
        }
        webhooks::insert(
            &mut tx,
            id,
            &caller.name,
            &wanted,
            &self.key.seal(&place(id), &secret),
        )
        .await?;
        audit::record(
            &mut tx,
            &caller.name,
            "webhook.create",
            &id.to_string(),
            detail,
        )
        .await?;
        tx.commit().await?;
        Ok(Webhook {
            secret: Some(secret),
            ..self.webhook(caller, &id.to_string()).await?
        })
    }

    /// The caller's own, or for an administrator, all.
    pub async fn list_webhooks(&self, caller: &Caller, paging: &Paging) -> Result<Page<Webhook>> {
        let window = paging.window()?;
        let found = webhooks::find(
            &mut *self.db.main.acquire().await?,
            reachable_account(caller),
            None,
            &window,
        )
        .await?;
        Ok(window.page(found, |webhook| webhook.id))
    }

    pub async fn webhook(&self, caller: &Caller, id: &str) -> Result<Webhook> {
        let missing = || Error::not_found("webhook", id);
        let (id, mut connection) = (
            Uuid::parse_str(id).map_err(|_| missing())?,
            self.db.main.acquire().await?,
        );
        webhooks::find(
            &mut connection,
            reachable_account(caller),
            Some(id),
            &Paging::default().window()?,
        )
        .await?
        .pop()
        .ok_or_else(missing)
    }

    pub async fn delete_webhook(&self, caller: &Caller, id: &str) -> Result<()> {
        let webhook = self.webhook(caller, id).await?;
        let mut tx = self.db.main.begin().await?;
        webhooks::delete(&mut tx, webhook.id).await?;
        audit::record(
            &mut tx,
            &caller.name,
            "webhook.delete",
            id,
            json!({"owner": webhook.owner}),
        )
        .await?;
        Ok(tx.commit().await?)
    }
}
