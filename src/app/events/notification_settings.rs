//! Shows and changes where a user's notifications go.

use regatta_model::auth::Caller;
use regatta_model::notification::{NotificationPatch, NotificationSettings, Notify};
use serde_json::json;

use super::Events;
use super::webhooks::sealing_label;
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::events::notifications::{self, Channel};
use crate::db::events::webhooks;

const NO_MAIL_SERVER: &str = "this server sends no mail; an administrator can set `mail`";

impl Events {
    pub async fn notification_settings(&self, caller: &Caller) -> Result<NotificationSettings> {
        let mut connection = self.db.main.acquire().await?;
        Ok(notifications::settings(&mut connection, &caller.name).await?)
    }

    pub async fn change_notification_settings(
        &self,
        caller: &Caller,
        mut patch: NotificationPatch,
    ) -> Result<NotificationSettings> {
        let owner = &caller.name;
        if let Some(address) = patch.email.as_ref().filter(|address| !address.is_empty()) {
            self.admit_address(address)
                .map_err(|why| Error::invalid("email", why))?;
        }
        if let Some(occasions) = &mut patch.when {
            occasions.sort_by_key(|occasion| occasion.as_str());
            occasions.dedup();
        }
        let mut tx = self.db.main.begin().await?;
        notifications::change_settings(
            &mut tx,
            owner,
            patch.email.as_deref(),
            patch.when.as_deref(),
        )
        .await?;
        if let Some(url) = &patch.slack_url {
            let channel = notifications::open_channel(&mut tx, owner, Channel::Slack).await?;
            if url.0.is_empty() {
                webhooks::delete(&mut tx, channel).await?;
            } else {
                self.destinations
                    .admit(&url.0)
                    .map_err(|why| Error::invalid("slackUrl", why))?;
                let sealed = self.key.seal(&sealing_label(channel), &url.0);
                notifications::set_sealed(&mut tx, channel, &sealed).await?;
            }
        }
        let settings = notifications::settings(&mut tx, owner).await?;
        let detail =
            json!({"when": settings.when, "email": settings.email, "hasSlack": settings.has_slack});
        audit::record(&mut tx, owner, "user.notifications", owner, detail).await?;
        tx.commit().await?;
        Ok(settings)
    }

    pub(super) fn admit_address(&self, address: &str) -> std::result::Result<(), String> {
        self.mailer
            .as_ref()
            .ok_or(NO_MAIL_SERVER)?
            .admit(address)
            .map(drop)
    }

    /// Says why a job's owner would not get the messages that the job asks for.
    pub fn doubt_of(&self, notify: &Notify, settings: &NotificationSettings) -> Option<String> {
        if notify.when.as_ref().unwrap_or(&settings.when).is_empty() {
            return notify
                .when
                .is_none()
                .then(|| "it names no occasion, and neither do your own settings".to_owned());
        }
        match notify.email.as_ref().or(settings.email.as_ref()) {
            Some(address) => self.admit_address(address).err(),
            None if settings.has_slack => None,
            None => Some(
                "you have no address; set one with `regatta notify --email` or `--slack`"
                    .to_owned(),
            ),
        }
    }
}
