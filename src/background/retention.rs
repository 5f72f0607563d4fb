//! Removing what is old, and the other slow chores. Each runs by itself, so one that fails holds up no other.

use std::time::Duration;

use chrono::Utc;

use super::driver::{Chore, Loop, Pulse};
use crate::app::events::webhook_calls;
use crate::app::{Result, Service};
use crate::db::auth::{audit, login_attempts, tokens};
use crate::db::events::{self, webhooks};
use crate::db::jobs;
use crate::db::logs::partitions;
use crate::db::scheduling::dirty_queues;

const PERIOD: Duration = Duration::from_secs(600);
const STRETCHES_AT_ONCE: i64 = 5000;
const JOBS_AT_ONCE: i64 = 500;
const AUDIT_ENTRIES_AT_ONCE: i64 = 10_000;

fn chore(task: &'static str) -> Chore<'static> {
    Chore {
        part_of: Loop::Retention,
        task,
        period: PERIOD,
        nudge: None,
    }
}

impl Service {
    /// Runs until it is dropped.
    pub async fn run_retention(&self) {
        let chores = &self.chores;
        tokio::join!(
            chores.repeat(chore("make log partitions"), |_| self.make_log_partitions()),
            chores.repeat(chore("drop old logs"), |_| self.drop_old_logs()),
            chores.repeat(chore("plan a look at every queue"), |_| self.plan_round()),
            chores.repeat(chore("remove expired logins"), |_| self
                .remove_expired_logins()),
            chores.repeat(chore("shorten the event feed"), |pulse| self
                .shorten_feed(pulse)),
            chores.repeat(chore("remove old jobs and audit entries"), |pulse| self
                .remove_old_records(pulse)),
            chores.repeat(chore("give up on old webhook calls"), |_| self
                .abandon_old_calls()),
        );
    }

    async fn make_log_partitions(&self) -> Result<()> {
        Ok(partitions::create_ahead(&self.db).await?)
    }

    async fn drop_old_logs(&self) -> Result<()> {
        Ok(partitions::drop_expired(&self.db, self.limits.log_retention.as_delta()).await?)
    }

    async fn plan_round(&self) -> Result<()> {
        Ok(dirty_queues::plan_round(&mut *self.db.main.acquire().await?).await?)
    }

    async fn remove_expired_logins(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        tokens::delete_expired(&mut connection).await?;
        Ok(login_attempts::delete_expired(&mut connection).await?)
    }

    async fn shorten_feed(&self, pulse: Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.event_feed_retention.as_delta();
        while events::expire_feed(
            &mut *self.db.main.acquire().await?,
            before,
            STRETCHES_AT_ONCE,
        )
        .await?
        {
            pulse.beat();
        }
        Ok(())
    }

    /// A deleted job leaves an audit entry, which may be old enough to go at once.
    async fn remove_old_records(&self, pulse: Pulse) -> Result<()> {
        let of_jobs = self.remove_old_jobs(&pulse).await;
        let of_audit = self.remove_old_audit_entries(&pulse).await;
        of_jobs.and(of_audit)
    }

    async fn remove_old_jobs(&self, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.job_retention.as_delta();
        self.queue_calls_for_all_events().await?;
        loop {
            let mut tx = self.db.main.begin_keyed().await?;
            let deleted = jobs::delete_ended_before(&mut tx, before, JOBS_AT_ONCE).await?;
            tx.commit().await?;
            if deleted < JOBS_AT_ONCE {
                return Ok(());
            }
            pulse.beat();
        }
    }

    async fn remove_old_audit_entries(&self, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.audit_retention.as_delta();
        while audit::delete_before(
            &mut *self.db.main.acquire().await?,
            before,
            AUDIT_ENTRIES_AT_ONCE,
        )
        .await?
        {
            pulse.beat();
        }
        Ok(())
    }

    async fn abandon_old_calls(&self) -> Result<()> {
        Ok(webhooks::abandon_older_than(
            &mut *self.db.main.acquire().await?,
            webhook_calls::PATIENCE,
        )
        .await?)
    }
}
