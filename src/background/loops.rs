//! The server's background work. Each chore wakes on a timer or a nudge, and is safe to run on every replica.

use std::time::{Duration, Instant};

use super::driver::{Chore, LONGEST_REST, Loop, Pulse, SAVED_REST};
use crate::app::shared::signals::POLL;
use crate::app::{Result, Service, scheduling};
use crate::db::{events, statistics, writes};

const STRETCHES_PER_PASS: i64 = 5000;
const BETWEEN_SUBMITS: Duration = Duration::from_millis(200);
const PER_SUBMIT: Duration = Duration::from_millis(2);
const BETWEEN_CHECKS: Duration = Duration::from_secs(2);
const LONGEST_EXPIRY: Duration = Duration::from_secs(60);

impl Service {
    /// Runs until it is dropped.
    pub async fn run_loops(&self) {
        let scheduling = Chore {
            part_of: Loop::Scheduler,
            task: "admit every job that fits",
            period: 2 * POLL,
            nudge: Some(&self.signals.scheduler),
        };
        let placing = Chore {
            part_of: Loop::Events,
            task: "add events to the feed",
            period: POLL,
            nudge: Some(&self.signals.unplaced_events),
        };
        let fanning_out = Chore {
            part_of: Loop::Webhooks,
            task: "queue webhook calls",
            period: POLL,
            nudge: None,
        };
        let probing = Chore {
            part_of: Loop::Database,
            task: "write to the database",
            period: BETWEEN_CHECKS,
            nudge: None,
        };
        let analysing = Chore {
            part_of: Loop::Analysis,
            task: "analyse tables",
            period: BETWEEN_CHECKS,
            nudge: None,
        };
        tokio::join!(
            self.chores
                .repeat(scheduling, |pulse| self.schedule_once(pulse)),
            self.chores.repeat(placing, |_| self.place_events_once()),
            self.chores
                .repeat(fanning_out, |_| self.queue_webhook_calls()),
            self.chores.repeat(probing, |_| self.probe_database()),
            self.chores
                .repeat(analysing, |_| self.analyse_grown_tables()),
            self.run_retention(),
            self.pass_on_submits(),
            self.watch_for_silence(),
            self.call_webhooks(),
        );
    }

    /// A few submits each wake the loops at once. More of them do so five times a second, and a flood once.
    async fn pass_on_submits(&self) {
        let mut submitted = self.signals.submitted.subscribe();
        let mut passed_on = 0;
        let mut next = Instant::now();
        while let Ok(count) = submitted
            .wait_for(|count| *count != passed_on)
            .await
            .map(|count| *count)
        {
            self.signals.jobs_changed();
            let rest =
                (PER_SUBMIT * count.wrapping_sub(passed_on)).clamp(BETWEEN_SUBMITS, LONGEST_REST);
            passed_on = count;
            next = next.max(Instant::now() - 2 * SAVED_REST) + rest;
            tokio::time::sleep_until(next.into()).await;
        }
    }

    /// Clusters also look silent when it is the server or the database that was away, or took no writes. So leases expire
    /// only once both have been back for long enough that executors could have called.
    async fn watch_for_silence(&self) {
        let hold = self.limits.executor_hold.0;
        let mut present_since = Instant::now();
        let mut last = Instant::now();
        loop {
            tokio::time::sleep(2 * POLL).await;
            let is_present = tokio::time::timeout(hold, self.check_database())
                .await
                .is_ok_and(|answer| answer.is_ok());
            if !is_present || last.elapsed() > hold + 2 * POLL {
                present_since = Instant::now();
            }
            if present_since.elapsed() > 2 * hold
                && let Ok(Err(error)) =
                    tokio::time::timeout(LONGEST_EXPIRY, self.expire_leases_once()).await
            {
                tracing::warn!(%error, "could not expire leases");
            }
            last = Instant::now();
        }
    }

    pub async fn schedule_once(&self, pulse: Pulse) -> Result<()> {
        let pass =
            scheduling::pass(&self.db, self.limits.runs_per_cluster, &|| pulse.beat()).await?;
        if pass.has_changed_jobs {
            self.signals.leases.send_replace(());
            self.signals.jobs_changed();
        }
        if let Some(error) = pass.first_failure {
            pulse.skip(error.into());
        }
        Ok(())
    }

    pub async fn place_events_once(&self) -> Result<()> {
        while events::any_unplaced(&mut *self.db.main.acquire().await?).await? {
            let mut tx = self.db.main.begin_keyed().await?;
            let placed = events::place(&mut tx, STRETCHES_PER_PASS).await?;
            tx.commit().await?;
            if placed < STRETCHES_PER_PASS {
                break;
            }
        }
        let head = events::feed(&mut *self.db.main.acquire().await?)
            .await?
            .head;
        self.signals
            .feed
            .send_if_modified(|known| std::mem::replace(known, head) != head);
        self.followers.forget_old_batches();
        Ok(())
    }

    async fn probe_database(&self) -> Result<()> {
        Ok(writes::probe(&mut *self.db.main.acquire().await?).await?)
    }

    async fn analyse_grown_tables(&self) -> Result<()> {
        Ok(statistics::analyse_grown_tables(&mut *self.db.main.acquire().await?).await?)
    }
}
