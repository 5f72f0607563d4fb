//! Calling webhooks, at least once for each change, signed as the Standard Webhooks specification says.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::*;
use chrono::Utc;
use futures::FutureExt;
use parking_lot::Mutex;
use regatta_model::text::clean;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::Events;
use super::webhooks::{SECRET_PREFIX, place};
use crate::app::Result;
use crate::db::events::webhooks::{self, Call};

const EVENTS_PER_PASS: i64 = 5000;
const PARALLEL_PER_WEBHOOK: i64 = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// When a call whose server died in the middle is made again.
const HOLD: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
pub const PATIENCE: Duration = Duration::from_secs(3 * 86_400);

/// The calls that this server is making. They are abandoned when this is dropped.
#[derive(Default)]
pub struct CallsUnderWay {
    tasks: JoinSet<()>,
    /// The webhooks that have a task.
    busy: Arc<Mutex<HashSet<Uuid>>>,
}

impl Events {
    /// Turns the events in the feed into the calls that webhooks are owed.
    pub async fn queue_webhook_calls(&self) -> Result<()> {
        if !webhooks::any(&mut *self.db.main.acquire().await?).await? {
            return Ok(());
        }
        let outcome = self.fan_out().await;
        // Calls that were queued earlier are due even if this failed.
        self.signals.webhook_calls.notify_one();
        outcome
    }

    /// A job's events go with it, so this comes between seeing that a job has ended and deleting it.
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

    /// Starts the calls that are due, of the webhooks that have none under way. So a slow receiver holds up only its own.
    pub async fn start_due_calls(&self, under_way: &mut CallsUnderWay) -> Result<()> {
        while under_way.tasks.try_join_next().is_some() {}
        let busy: Vec<Uuid> = under_way.busy.lock().iter().copied().collect();
        let due = webhooks::take_due(
            &mut *self.db.main.acquire().await?,
            &busy,
            PARALLEL_PER_WEBHOOK,
            HOLD,
        )
        .await?;
        let mut by_webhook = HashMap::<Uuid, Vec<Call>>::new();
        for call in due {
            by_webhook.entry(call.webhook).or_default().push(call);
        }
        for (webhook, calls) in by_webhook {
            let events = self.clone();
            let busy = under_way.busy.clone();
            busy.lock().insert(webhook);
            under_way.tasks.spawn(async move {
                let all =
                    futures::future::join_all(calls.iter().map(|call| events.make_call(call)));
                // Calls that have timed out or panicked are not settled, and so become due again.
                let _ = tokio::time::timeout(HOLD, AssertUnwindSafe(all).catch_unwind()).await;
                busy.lock().remove(&webhook);
                events.signals.webhook_calls.notify_one();
            });
        }
        Ok(())
    }

    pub async fn abandon_old_calls(&self) -> Result<()> {
        Ok(webhooks::abandon_older_than(&mut *self.db.main.acquire().await?, PATIENCE).await?)
    }

    async fn make_call(&self, call: &Call) {
        let error = self.post(call).await.err().map(|error| clean(&error));
        let wait = Duration::from_secs(1 << (call.tries - 1).clamp(0, 12))
            .min(LONGEST_WAIT)
            .mul_f64(1.0 + fastrand::f64() / 4.0);
        let settle = async {
            webhooks::settle(
                &mut *self.db.main.acquire().await?,
                call,
                error.as_deref(),
                wait,
            )
            .await
        };
        if let Err(error) = settle.await {
            tracing::warn!(%error, "could not record a webhook's answer, so the call will be made again");
        }
    }

    async fn post(&self, call: &Call) -> std::result::Result<(), String> {
        let url = self
            .destinations
            .admit(&call.url)
            .map_err(|message| format!("its URL {message}"))?;
        let secret = self
            .key
            .open(&place(call.webhook), &call.sealed)
            .ok_or("its secret was encrypted with another secretKey")?;
        let key = BASE64_STANDARD
            .decode(secret.trim_start_matches(SECRET_PREFIX))
            .map_err(|error| error.to_string())?;
        let (id, time) = (call.id.to_string(), Utc::now().timestamp());
        let signature = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &key),
            format!("{id}.{time}.{}", call.body).as_bytes(),
        );
        let request = self
            .http
            .client()?
            .post(url)
            .timeout(TIMEOUT)
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header(
                "webhook-signature",
                format!("v1,{}", BASE64_STANDARD.encode(signature)),
            )
            .body(call.body.clone());
        let status = request
            .send()
            .await
            .map_err(|error| anyhow::Error::from(error).root_cause().to_string())?
            .status();
        if status.is_success() {
            Ok(())
        } else {
            Err(format!("it answered {status}"))
        }
    }
}
