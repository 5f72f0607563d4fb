//! The server's background work. Each loop wakes on a nudge and on a timer, and is safe to run on every replica.

use std::time::Duration;

use chrono::Utc;
use tokio::sync::Notify;

use super::signals::POLL;
use super::{Result, Service};
use crate::scheduler;
use crate::store::{events, log_partitions, login_attempts, tokens};

const EVENTS_PER_PASS: i64 = 5000;
/// Lets a burst of nudges share one pass.
const REST: Duration = Duration::from_millis(10);

impl Service {
    /// Runs until it is dropped.
    pub async fn run_loops(&self) {
        let never = Notify::new();
        tokio::join!(
            repeat("scheduling", &self.signals.scheduler, 2 * POLL, || self.schedule_once()),
            repeat("ordering events", &self.signals.unplaced_events, POLL, || self.place_events_once()),
            repeat("retention", &never, Duration::from_secs(600), || self.expire_once()),
        );
    }

    pub(super) async fn schedule_once(&self) -> Result<()> {
        if scheduler::pass(&self.store.main, self.limits.runs_per_cluster).await? {
            self.signals.leases.send_replace(());
            self.signals.jobs_changed();
        }
        Ok(())
    }

    pub(super) async fn place_events_once(&self) -> Result<()> {
        while events::any_unplaced(&mut *self.store.main.acquire().await?).await? {
            let mut tx = self.store.main.begin().await?;
            let placed = events::place(&mut tx, EVENTS_PER_PASS).await?;
            tx.commit().await?;
            self.signals.feed.send_replace(());
            if placed < EVENTS_PER_PASS {
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn expire_once(&self) -> Result<()> {
        let mut tx = self.store.logs.begin().await?;
        log_partitions::maintain(&mut tx, self.limits.log_retention.as_delta()).await?;
        tx.commit().await?;
        let mut db = self.store.main.acquire().await?;
        tokens::delete_expired(&mut db).await?;
        login_attempts::delete_expired(&mut db).await?;
        let before = Utc::now() - self.limits.event_feed_retention.as_delta();
        while events::expire_feed(&mut db, before, EVENTS_PER_PASS).await? {}
        Ok(())
    }
}

async fn repeat<F: Future<Output = Result<()>>>(what: &str, nudge: &Notify, period: Duration, pass: impl Fn() -> F) {
    loop {
        if let Err(error) = pass().await {
            tracing::warn!(%error, "{what} failed and will be tried again");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep(REST).await;
        let _ = tokio::time::timeout(period, nudge.notified()).await;
    }
}
