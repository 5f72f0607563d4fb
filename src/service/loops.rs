//! The server's background work. Each loop wakes on a nudge and on a timer, and is safe to run on every replica.

use std::time::{Duration, Instant};

use chrono::Utc;
use tokio::sync::Notify;

use super::signals::POLL;
use super::{Error, Result, Service};
use crate::scheduler;
use crate::store::{self, agenda, audit, events, jobs, log_partitions, login_attempts, tokens, webhooks};

const STRETCHES_PER_PASS: i64 = 5000;
const JOBS_PER_PASS: i64 = 500;
const LONGEST_PASS: Duration = Duration::from_secs(60);
/// A loop that is nudged all the time works for one part in this many, so that more nudges share a pass.
const PACE: u32 = 8;
/// How much rest a quiet loop can save up, and so answer a few nudges at once.
const SAVED_REST: Duration = Duration::from_millis(500);
const BETWEEN_SUBMITS: Duration = Duration::from_millis(200);
const PER_SUBMIT: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_secs(1);

impl Service {
    /// Runs until it is dropped.
    pub async fn run_loops(&self) {
        let never = Notify::new();
        tokio::join!(
            self.repeat("scheduler", &self.signals.scheduler, 2 * POLL, || self.schedule_once()),
            self.repeat("events", &self.signals.unplaced_events, POLL, || self.place_events_once()),
            self.repeat("retention", &never, Duration::from_secs(600), || self.expire_once()),
            self.pass_on_submits(),
            self.watch_for_silence(),
            self.call_webhooks(),
        );
    }

    async fn repeat<F: Future<Output = Result<()>>>(
        &self,
        what: &'static str,
        nudge: &Notify,
        period: Duration,
        pass: impl Fn() -> F,
    ) {
        let mut rested_at = Instant::now();
        loop {
            let began = Instant::now();
            // A connection that has gone dead gives no error.
            let outcome = tokio::time::timeout(LONGEST_PASS.max(period), pass()).await;
            match outcome.unwrap_or_else(|_| Err(Error::Unavailable("it took too long".to_owned()))) {
                Ok(()) => self.signals.passes.send_modify(|passes| passes.extend([(what, Instant::now())])),
                Err(error) => {
                    tracing::warn!(%error, "a pass of the {what} loop failed and will be tried again");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            }
            rested_at = (rested_at.max(began - SAVED_REST) + began.elapsed() * PACE).min(Instant::now() + LONGEST_REST);
            if rested_at > Instant::now() {
                tokio::time::sleep_until(rested_at.into()).await;
            }
            let _ = tokio::time::timeout(period, nudge.notified()).await;
        }
    }

    /// A few submits each wake the loops at once. More of them do so five times a second, and a flood once.
    async fn pass_on_submits(&self) {
        let (mut submitted, mut passed_on, mut next) = (self.signals.submitted.subscribe(), 0, Instant::now());
        while let Ok(count) = submitted.wait_for(|count| *count != passed_on).await.map(|count| *count) {
            self.signals.jobs_changed();
            let rest = (PER_SUBMIT * count.wrapping_sub(passed_on)).clamp(BETWEEN_SUBMITS, LONGEST_REST);
            (passed_on, next) = (count, next.max(Instant::now() - 2 * SAVED_REST) + rest);
            tokio::time::sleep_until(next.into()).await;
        }
    }

    /// Clusters also look silent when it is the server or the database that was away. So leases expire only once both
    /// have been back for long enough that executors could have called.
    async fn watch_for_silence(&self) {
        let (hold, mut present_since, mut last) = (self.limits.executor_hold.0, Instant::now(), Instant::now());
        loop {
            tokio::time::sleep(2 * POLL).await;
            let is_present = tokio::time::timeout(hold, self.check_database()).await.is_ok_and(|answer| answer.is_ok());
            if !is_present || last.elapsed() > hold + 2 * POLL {
                present_since = Instant::now();
            }
            if present_since.elapsed() > 2 * hold
                && let Ok(Err(error)) = tokio::time::timeout(LONGEST_PASS, self.expire_leases_once()).await
            {
                tracing::warn!(%error, "could not expire leases");
            }
            last = Instant::now();
        }
    }

    pub(super) async fn schedule_once(&self) -> Result<()> {
        if scheduler::pass(&self.store, self.limits.runs_per_cluster).await? {
            self.signals.leases.send_replace(());
            self.signals.jobs_changed();
        }
        Ok(())
    }

    pub(super) async fn place_events_once(&self) -> Result<()> {
        let mut db = self.store.main.acquire().await?;
        while events::any_unplaced(&mut db).await? {
            let mut tx = store::begin_on(&mut db).await?;
            let placed = events::place(&mut tx, STRETCHES_PER_PASS).await?;
            tx.commit().await?;
            if placed < STRETCHES_PER_PASS {
                break;
            }
        }
        let head = events::feed(&mut db).await?.head;
        self.signals.feed.send_if_modified(|known| std::mem::replace(known, head) != head);
        Ok(())
    }

    pub(super) async fn expire_once(&self) -> Result<()> {
        let mut tx = self.store.logs.begin().await?;
        log_partitions::maintain(&mut tx, self.limits.log_retention.as_delta()).await?;
        tx.commit().await?;
        let mut db = self.store.main.acquire().await?;
        agenda::plan_round(&mut db).await?;
        tokens::delete_expired(&mut db).await?;
        login_attempts::delete_expired(&mut db).await?;
        let before = Utc::now() - self.limits.event_feed_retention.as_delta();
        while events::expire_feed(&mut db, before, STRETCHES_PER_PASS).await? {}
        let before = Utc::now() - self.limits.job_retention.as_delta();
        while jobs::delete_ended_before(&mut db, before, JOBS_PER_PASS).await? == JOBS_PER_PASS {}
        audit::delete_before(&mut db, Utc::now() - self.limits.audit_retention.as_delta()).await?;
        webhooks::abandon_older_than(&mut db, super::webhook_calls::PATIENCE).await?;
        Ok(())
    }
}
