//! Calling webhooks, at least once for each change, signed as the Standard Webhooks specification
//! says.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use backon::{BackoffBuilder, ExponentialBuilder};
use base64::prelude::*;
use chrono::Utc;
use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use regatta_model::text::clean;
use reqwest::RequestBuilder;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::Events;
use super::webhooks::{SECRET_PREFIX, sealing_label};
use crate::app::Result;
use crate::app::shared::outbound::root_cause;
use crate::db;
use crate::db::events::notifications::{self, Channel};
use crate::db::events::webhooks::{self, Call};

const EVENTS_PER_PASS: i64 = 5000;
const PARALLEL_PER_WEBHOOK: i64 = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// A call that has been taken is due again after this long, in case its server has died.
const HOLD: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A call that has not succeeded after this long is given up on.
const PATIENCE: Duration = Duration::from_secs(3 * 86_400);
/// An array that lasts longer than this may tell of its first failure again.
const MEMORY_OF_NOTIFICATIONS: Duration = Duration::from_secs(30 * 86_400);

/// The calls that this server is making. They are abandoned when this is dropped.
#[derive(Default)]
pub struct CallsUnderWay {
    tasks: JoinSet<()>,
    /// The webhooks that have a task.
    busy: Arc<Mutex<HashSet<Uuid>>>,
}

impl Events {
    /// Turns the events in the feed into the calls that webhooks and users are owed.
    pub async fn queue_webhook_calls(&self) -> Result<()> {
        let notified = self.queue_notifications().await;
        if !webhooks::any(&mut *self.db.main.acquire().await?).await? {
            return notified;
        }
        let outcome = self.fan_out().await.and(notified);
        // Calls that were queued earlier are due even if this failed.
        self.signals.webhook_calls.notify_one();
        outcome
    }

    /// Queues the calls for every event that has been committed. A job's events are deleted with
    /// it, so call this after seeing that a job has ended and before deleting it.
    pub async fn queue_calls_for_all_events(&self) -> Result<()> {
        self.place_events_once().await?;
        self.queue_webhook_calls().await
    }

    async fn fan_out(&self) -> Result<()> {
        loop {
            let mut tx = self.db.main.begin_keyed().await?;
            let are_more_left = webhooks::fan_out(&mut tx, EVENTS_PER_PASS).await?;
            tx.commit().await?;
            if !are_more_left {
                return Ok(());
            }
        }
    }

    /// Starts the calls that are due, except those of webhooks that have some under way. A slow
    /// receiver therefore holds up only its own calls.
    pub async fn start_due_calls(&self, under_way: &mut CallsUnderWay) -> Result<()> {
        // Tasks that have ended stay in the set until they are joined.
        while under_way.tasks.try_join_next().is_some() {}

        let busy: Vec<Uuid> = under_way.busy.lock().iter().copied().collect();
        let mut connection = self.db.main.acquire().await?;
        let due = webhooks::take_due(&mut connection, &busy, PARALLEL_PER_WEBHOOK, HOLD).await?;
        drop(connection);

        let mut by_webhook = HashMap::<Uuid, Vec<Call>>::new();
        for call in due {
            by_webhook.entry(call.webhook).or_default().push(call);
        }
        for (webhook, calls) in by_webhook {
            let events = self.clone();
            let busy = under_way.busy.clone();
            busy.lock().insert(webhook);
            under_way.tasks.spawn(async move {
                let all = join_all(calls.iter().map(|call| events.make_call(call)));
                // Calls that time out or panic are not settled, and so become due again.
                let _ = tokio::time::timeout(HOLD, AssertUnwindSafe(all).catch_unwind()).await;
                busy.lock().remove(&webhook);
                events.signals.webhook_calls.notify_one();
            });
        }
        Ok(())
    }

    pub async fn abandon_old_calls(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        notifications::forget_older_than(&mut connection, MEMORY_OF_NOTIFICATIONS).await?;
        Ok(webhooks::abandon_older_than(&mut connection, PATIENCE).await?)
    }

    async fn make_call(&self, call: &Call) {
        let outcome = match call.channel {
            None => self.call_webhook(call).await,
            Some(Channel::Slack) => self.call_slack(call).await,
            Some(Channel::Email) => self.send_mail(call).await,
        };
        let failure = outcome.err().map(|why| clean(&why));
        if let Err(error) = self.settle(call, failure.as_deref()).await {
            tracing::warn!(
                %error,
                "could not record a webhook's answer, so the call will be made again"
            );
        }
    }

    async fn settle(&self, call: &Call, failure: Option<&str>) -> db::Result<()> {
        let mut connection = self.db.main.acquire().await?;
        webhooks::settle(&mut connection, call, failure, pause_after(call.tries)).await
    }

    /// The error of each kind of call is for its owner to read.
    async fn call_webhook(&self, call: &Call) -> std::result::Result<(), String> {
        let timestamp = Utc::now().timestamp();
        let request = self
            .request_to(&call.url)?
            .header("webhook-id", call.id.to_string())
            .header("webhook-timestamp", timestamp)
            .header("webhook-signature", self.sign(call, timestamp)?);
        post(request, call).await
    }

    async fn call_slack(&self, call: &Call) -> std::result::Result<(), String> {
        post(self.request_to(&self.secret_of(call)?)?, call).await
    }

    async fn send_mail(&self, call: &Call) -> std::result::Result<(), String> {
        let mailer = self
            .mailer
            .as_ref()
            .ok_or("this server has no setting `mail`")?;
        let mail = serde_json::from_str(&call.body).map_err(|error| error.to_string())?;
        let sent = tokio::time::timeout(TIMEOUT, mailer.send(call.id, mail)).await;
        sent.map_err(|_| "the mail server has not answered in time")?
    }

    fn request_to(&self, url: &str) -> std::result::Result<RequestBuilder, String> {
        let url = self
            .destinations
            .admit(url)
            .map_err(|message| format!("its URL {message}"))?;
        Ok(self.http.client()?.post(url))
    }

    fn secret_of(&self, call: &Call) -> std::result::Result<String, String> {
        let secret = self.key.open(&sealing_label(call.webhook), &call.sealed);
        secret.ok_or_else(|| "its secret was encrypted with another secretKey".to_owned())
    }

    /// Makes the value of the header `webhook-signature`.
    fn sign(&self, call: &Call, timestamp: i64) -> std::result::Result<String, String> {
        let secret = self.secret_of(call)?;
        let key_bytes = BASE64_STANDARD
            .decode(secret.trim_start_matches(SECRET_PREFIX))
            .map_err(|error| error.to_string())?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key_bytes);
        let content = format!("{}.{timestamp}.{}", call.id, call.body);
        let signature = hmac::sign(&key, content.as_bytes());
        Ok(format!("v1,{}", BASE64_STANDARD.encode(signature)))
    }
}

async fn post(request: RequestBuilder, call: &Call) -> std::result::Result<(), String> {
    let request = request
        .timeout(TIMEOUT)
        .header("content-type", "application/json")
        .body(call.body.clone());
    let status = request.send().await.map_err(root_cause)?.status();
    if !status.is_success() {
        return Err(format!("it answered {status}"));
    }
    Ok(())
}

/// How long a call waits after it has failed `tries` times. Up to a quarter is added at random, so
/// that calls which failed together do not all come back together.
fn pause_after(tries: i32) -> Duration {
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .without_max_times()
        .build();
    let earlier_failures = usize::try_from(tries - 1).unwrap_or(0);
    let pause = pauses.nth(earlier_failures).unwrap_or(LONGEST_PAUSE);
    pause.mul_f64(1.0 + fastrand::f64() / 4.0)
}
