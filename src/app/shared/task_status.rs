//! How the server's background tasks are getting on. Their driver writes this, and health checks
//! read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::app::{Error, Result};

/// A connection that has gone dead gives no error, so a pass that is silent for this long counts as
/// failed.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// A backup holds up retention for as long as it lasts, and nobody waits for retention.
const RETENTION_PATIENCE: Duration = Duration::from_secs(3600);
/// One failure is often a lost connection, which the next pass replaces.
const FAILURES_THAT_COUNT: u32 = 2;
/// An item that a pass has left out is tried again sooner than this.
const SKIP_SHOWS_FOR: Duration = Duration::from_secs(10);

/// The tasks of one loop share a health check and the label `loop` in metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loop {
    Database,
    Scheduler,
    Leases,
    Events,
    Webhooks,
    Schedules,
    Analysis,
    Retention,
}

impl Loop {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Scheduler => "scheduler",
            Self::Leases => "leases",
            Self::Events => "events",
            Self::Webhooks => "webhooks",
            Self::Schedules => "schedules",
            Self::Analysis => "analysis",
            Self::Retention => "retention",
        }
    }
}

/// Through this, a pass tells its driver how it is getting on.
#[derive(Clone, Default)]
pub struct Pulse {
    beats: Arc<Notify>,
    skipped: Arc<Mutex<Option<Error>>>,
}

impl Pulse {
    /// Shows that a long pass is still making progress.
    pub fn beat(&self) {
        self.beats.notify_one();
    }

    /// Awaits work that cannot hang on a connection, however long it takes.
    pub async fn beat_during<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(LONGEST_SILENCE / 4, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.beat(),
            }
        }
    }

    /// Says that the pass had to leave out one item. The task shows as failing for a while, and
    /// keeps its usual pace.
    pub fn skip(&self, error: Error) {
        *self.skipped.lock() = Some(error);
    }

    /// Returns once there has been no beat for [`LONGEST_SILENCE`].
    pub async fn silence(&self) {
        loop {
            let beat = tokio::time::timeout(LONGEST_SILENCE, self.beats.notified());
            if beat.await.is_err() {
                return;
            }
        }
    }
}

#[derive(Clone)]
pub struct TaskStatus {
    pub part_of: Loop,
    /// What the task does, in words that follow "could not".
    pub purpose: &'static str,
    /// When a pass last succeeded, or else when the server started.
    pub succeeded_at: Instant,
    pub failures_in_a_row: u32,
    pub failures: u64,
    /// The error of the latest pass that failed or left something out, until the task is well
    /// again.
    pub error: Option<Error>,
    period: Duration,
    skipped_at: Option<Instant>,
}

impl TaskStatus {
    pub fn new(part_of: Loop, purpose: &'static str, period: Duration) -> Self {
        Self {
            period,
            part_of,
            purpose,
            succeeded_at: Instant::now(),
            failures_in_a_row: 0,
            failures: 0,
            error: None,
            skipped_at: None,
        }
    }

    pub fn record_pass(&mut self, outcome: &Result<()>, pulse: &Pulse) {
        let skipped = pulse.skipped.lock().take();
        if skipped.is_some() {
            self.skipped_at = Some(Instant::now());
        }
        if let Some(error) = outcome.clone().err().or(skipped) {
            self.error = Some(error);
            self.failures += 1;
        }
        self.failures_in_a_row = if outcome.is_ok() {
            0
        } else {
            self.failures_in_a_row.saturating_add(1)
        };
        if outcome.is_ok() && !self.has_skipped_lately() {
            self.succeeded_at = Instant::now();
            self.error = None;
        }
    }

    pub fn is_failing(&self) -> bool {
        let age = self.succeeded_at.elapsed();
        if self.part_of == Loop::Retention {
            return age > RETENTION_PATIENCE;
        }
        self.failures_in_a_row >= FAILURES_THAT_COUNT
            || self.has_skipped_lately()
            || age > self.period + LONGEST_SILENCE
    }

    fn has_skipped_lately(&self) -> bool {
        self.skipped_at
            .is_some_and(|time| time.elapsed() < SKIP_SHOWS_FOR)
    }
}

/// The latest status of every task.
#[derive(Default)]
pub struct TaskBoard {
    by_purpose: Mutex<BTreeMap<&'static str, TaskStatus>>,
}

impl TaskBoard {
    pub fn post(&self, status: &TaskStatus) {
        self.by_purpose
            .lock()
            .insert(status.purpose, status.clone());
    }

    pub fn statuses(&self) -> Vec<TaskStatus> {
        self.by_purpose.lock().values().cloned().collect()
    }

    pub fn is_failing(&self, part_of: Loop) -> bool {
        self.by_purpose
            .lock()
            .values()
            .any(|status| status.part_of == part_of && status.is_failing())
    }
}
