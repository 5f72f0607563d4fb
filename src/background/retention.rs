//! Removes what is old, and does the other slow chores. Each is a task of its own, so one that
//! fails holds up no other.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

#[derive(Clone, Copy)]
pub enum Chore {
    CreateLogPartitions,
    DropOldLogs,
    RebuildSchedulerState,
    RemoveOldChanges,
    SumUpWaitingJobs,
    RemoveExpiredLogins,
    ShortenFeed,
    AbandonOldCalls,
    RemoveOldRecords,
    RemoveOrphans,
}

impl Chore {
    pub const ALL: [Self; 10] = [
        Self::CreateLogPartitions,
        Self::DropOldLogs,
        Self::RebuildSchedulerState,
        Self::RemoveOldChanges,
        Self::SumUpWaitingJobs,
        Self::RemoveExpiredLogins,
        Self::ShortenFeed,
        Self::AbandonOldCalls,
        Self::RemoveOldRecords,
        Self::RemoveOrphans,
    ];

    fn period(self) -> Duration {
        match self {
            // Each scrape of the metrics reads what has been added since the last time.
            Self::SumUpWaitingJobs => Duration::from_secs(10),
            _ => Duration::from_secs(600),
        }
    }

    fn purpose(self) -> &'static str {
        match self {
            Self::CreateLogPartitions => "make log partitions",
            Self::DropOldLogs => "drop old logs",
            Self::RebuildSchedulerState => "rebuild the scheduler's state",
            Self::RemoveOldChanges => "shorten the log of changes",
            Self::SumUpWaitingJobs => "sum up the tally of waiting jobs",
            Self::RemoveExpiredLogins => "remove expired logins",
            Self::ShortenFeed => "shorten the event feed",
            Self::AbandonOldCalls => "give up on old webhook calls",
            Self::RemoveOldRecords => "remove old jobs and audit entries",
            Self::RemoveOrphans => "remove stored files that no job has",
        }
    }
}

pub struct Retention {
    pub app: Arc<App>,
    pub chore: Chore,
}

#[async_trait]
impl Task for Retention {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Retention,
            purpose: self.chore.purpose(),
            period: self.chore.period(),
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, pulse: &Pulse) -> Result<()> {
        let app = &self.app;
        match self.chore {
            Chore::CreateLogPartitions => app.logs.create_partitions().await,
            Chore::DropOldLogs => app.logs.drop_old_partitions().await,
            Chore::RebuildSchedulerState => app.scheduling.rebuild_if_old().await,
            Chore::RemoveOldChanges => app.scheduling.remove_old_changes().await,
            Chore::SumUpWaitingJobs => app.health.sum_up_waiting_jobs().await,
            Chore::RemoveExpiredLogins => app.auth.remove_expired_logins().await,
            Chore::ShortenFeed => app.events.shorten_feed(pulse).await,
            Chore::AbandonOldCalls => app.events.abandon_old_calls().await,
            Chore::RemoveOrphans => app.blobs.remove_orphans(pulse).await,
            Chore::RemoveOldRecords => {
                // A deleted job leaves an audit entry, which may be old enough to go at once.
                let of_jobs = app.jobs.remove_old_jobs(pulse).await;
                let of_audit = app.auth.remove_old_audit_entries(pulse).await;
                of_jobs.and(of_audit)
            }
        }
    }
}
