//! Calling webhooks, at least once for each change, signed as the Standard Webhooks specification says.

use std::collections::HashMap;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::prelude::*;
use chrono::Utc;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use uuid::Uuid;

use super::signals::POLL;
use super::webhooks::{SECRET_PREFIX, place};
use super::{Result, Service};
use crate::model::text::clean;
use crate::store::webhooks::{self, Call};

const EVENTS_PER_PASS: i64 = 5000;
const PARALLEL_PER_WEBHOOK: i64 = 8;
const TIMEOUT: Duration = Duration::from_secs(10);
/// When a call whose server died in the middle is made again.
const HOLD: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
pub(super) const PATIENCE: Duration = Duration::from_secs(3 * 86_400);

impl Service {
    pub(super) async fn make_out_calls_once(&self) -> Result<()> {
        while webhooks::fan_out(&mut *self.store.main.acquire().await?, EVENTS_PER_PASS).await? {}
        Ok(())
    }

    /// Runs until it is dropped. A slow receiver holds up only its own calls.
    pub(super) async fn call_webhooks(&self) {
        let (mut under_way, mut busy) = (FuturesUnordered::new(), Vec::new());
        loop {
            let mut by_webhook = HashMap::<_, Vec<_>>::new();
            match tokio::time::timeout(HOLD, self.due_calls(&busy)).await.unwrap_or(Ok(Vec::new())) {
                Ok(calls) => calls.into_iter().for_each(|call| by_webhook.entry(call.webhook).or_default().push(call)),
                Err(error) => tracing::warn!(%error, "could not read the calls that webhooks are owed"),
            }
            for (webhook, calls) in by_webhook {
                let service = self.clone();
                busy.push(webhook);
                under_way.push(tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
                    let _ = tokio::time::timeout(
                        HOLD,
                        futures::future::join_all(calls.iter().map(|call| service.make_call(call))),
                    )
                    .await;
                    webhook
                })));
            }
            tokio::select! {
                Some(Ok(done)) = under_way.next() => busy.retain(|webhook| *webhook != done),
                () = tokio::time::sleep(POLL) => {}
            }
        }
    }

    async fn due_calls(&self, busy: &[Uuid]) -> Result<Vec<Call>> {
        if !webhooks::any(&mut *self.store.main.acquire().await?).await? {
            return Ok(Vec::new());
        }
        self.make_out_calls_once().await?;
        Ok(webhooks::take_due(&mut *self.store.main.acquire().await?, busy, PARALLEL_PER_WEBHOOK, HOLD).await?)
    }

    async fn make_call(&self, call: &Call) {
        let error = self.post(call).await.err().map(|error| clean(&error));
        let wait = Duration::from_secs(1 << (call.tries - 1).clamp(0, 12))
            .min(LONGEST_WAIT)
            .mul_f64(1.0 + fastrand::f64() / 4.0);
        let settle =
            async { webhooks::settle(&mut *self.store.main.acquire().await?, call, error.as_deref(), wait).await };
        if let Err(error) = settle.await {
            tracing::warn!(%error, "could not record a webhook's answer, so the call will be made again");
        }
    }

    async fn post(&self, call: &Call) -> std::result::Result<(), String> {
        let url = self.permits.webhooks.admit(&call.url).map_err(|message| format!("its URL {message}"))?;
        let secret = self
            .key
            .open(&place(call.webhook), &call.sealed)
            .ok_or("its secret was encrypted with another secretKey")?;
        let key =
            BASE64_STANDARD.decode(secret.trim_start_matches(SECRET_PREFIX)).map_err(|error| error.to_string())?;
        let (id, time) = (call.id.to_string(), Utc::now().timestamp());
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), format!("{id}.{time}.{}", call.body).as_bytes());
        let request = self
            .http()?
            .post(url)
            .timeout(TIMEOUT)
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(call.body.clone());
        let status =
            request.send().await.map_err(|error| anyhow::Error::from(error).root_cause().to_string())?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}
