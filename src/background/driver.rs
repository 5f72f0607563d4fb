//! Runs one piece of background work again and again, and keeps track of how that goes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::app::{Error, Result};

/// A connection that has gone dead gives no error, so a pass that shows no sign of life for this long is abandoned.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const SHORTEST_BACKOFF_CAP: Duration = Duration::from_secs(4);
/// A chore that is nudged all the time works for one part in this many, so that more nudges share a pass.
const PACE: u32 = 8;
/// How much rest a quiet chore can save up, and so answer a few nudges at once.
pub const SAVED_REST: Duration = Duration::from_millis(500);
pub const LONGEST_REST: Duration = Duration::from_secs(1);
/// One failure is often a lost connection, which the next pass replaces.
const FAILURES_THAT_COUNT: u32 = 2;
/// An item that was left out is tried again sooner than this.
const SKIP_SHOWS_FOR: Duration = Duration::from_secs(10);

/// The chores that are shown together in metrics and health checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loop {
    Database,
    Scheduler,
    Events,
    Webhooks,
    Analysis,
    Retention,
}

impl Loop {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Scheduler => "scheduler",
            Self::Events => "events",
            Self::Webhooks => "webhooks",
            Self::Analysis => "analysis",
            Self::Retention => "retention",
        }
    }
}

pub struct Chore<'a> {
    pub part_of: Loop,
    /// What it does, in words that follow "could not".
    pub task: &'static str,
    pub period: Duration,
    pub nudge: Option<&'a Notify>,
}

/// What a pass tells the driver while it runs.
#[derive(Clone, Default)]
pub struct Pulse {
    beats: Arc<Notify>,
    skipped: Arc<Mutex<Option<Error>>>,
}

impl Pulse {
    /// Shows that a long pass is still getting on.
    pub fn beat(&self) {
        self.beats.notify_one();
    }

    /// The pass had to leave out one item. The chore shows as failing for a while, and goes on at its usual pace.
    pub fn skip(&self, error: Error) {
        *self.skipped.lock() = Some(error);
    }
}

#[derive(Clone)]
pub struct Status {
    pub part_of: Loop,
    pub task: &'static str,
    /// When a pass last succeeded, or else when the server started.
    pub succeeded_at: Instant,
    pub failures_in_a_row: u32,
    pub failures: u64,
    /// Of the latest pass that failed or left something out.
    pub error: Option<String>,
    skipped_at: Option<Instant>,
}

impl Status {
    fn record(&mut self, outcome: &Result<()>, skipped: Option<Error>) {
        if let Some(error) = outcome.as_ref().err().or(skipped.as_ref()) {
            self.error = Some(error.to_string());
            self.failures += 1;
        }
        if skipped.is_some() {
            self.skipped_at = Some(Instant::now());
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

    fn has_skipped_lately(&self) -> bool {
        self.skipped_at
            .is_some_and(|time| time.elapsed() < SKIP_SHOWS_FOR)
    }

    pub fn is_failing(&self) -> bool {
        let age = self.succeeded_at.elapsed();
        match self.part_of {
            // A backup holds up retention for as long as it lasts, and nobody waits for retention.
            Loop::Retention => age > Duration::from_secs(3600),
            _ => {
                self.failures_in_a_row >= FAILURES_THAT_COUNT
                    || self.has_skipped_lately()
                    || age > LONGEST_SILENCE
            }
        }
    }
}

#[derive(Default)]
pub struct Chores {
    by_task: Mutex<BTreeMap<&'static str, Status>>,
}

impl Chores {
    pub fn statuses(&self) -> Vec<Status> {
        self.by_task.lock().values().cloned().collect()
    }

    pub fn first_failing(&self, part_of: Loop) -> Option<Status> {
        self.by_task
            .lock()
            .values()
            .find(|status| status.part_of == part_of && status.is_failing())
            .cloned()
    }

    /// Runs until it is dropped. After a failure it waits, longer each time, whatever nudges it.
    pub async fn repeat<F: Future<Output = Result<()>>>(
        &self,
        chore: Chore<'_>,
        pass: impl Fn(Pulse) -> F,
    ) {
        // A pass is large, and those of all chores together would overflow the stack.
        let pass = |pulse| Box::pin(pass(pulse));
        let mut status = Status {
            part_of: chore.part_of,
            task: chore.task,
            succeeded_at: Instant::now(),
            failures_in_a_row: 0,
            failures: 0,
            error: None,
            skipped_at: None,
        };
        self.by_task.lock().insert(chore.task, status.clone());
        let mut rested_at = Instant::now();
        loop {
            let began = Instant::now();
            let pulse = Pulse::default();
            let outcome = unless_silent(&pulse, pass(pulse.clone())).await;
            status.record(&outcome, pulse.skipped.lock().take());
            self.by_task.lock().insert(chore.task, status.clone());
            if let Err(error) = outcome {
                tracing::warn!(%error, "could not {}, and will try again", chore.task);
                tokio::time::sleep(backoff(status.failures_in_a_row, chore.period)).await;
                continue;
            }
            let Some(nudge) = chore.nudge else {
                tokio::time::sleep(chore.period).await;
                continue;
            };
            rested_at = rested_at.max(began - SAVED_REST) + began.elapsed() * PACE;
            rested_at = rested_at.min(Instant::now() + LONGEST_REST);
            if rested_at > Instant::now() {
                tokio::time::sleep_until(rested_at).await;
            }
            // Running out of time is the other reason for a pass.
            let _ = tokio::time::timeout(chore.period, nudge.notified()).await;
        }
    }
}

fn backoff(failures_in_a_row: u32, period: Duration) -> Duration {
    let doubled = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures_in_a_row - 1));
    doubled.min(period.max(SHORTEST_BACKOFF_CAP))
}

async fn unless_silent(pulse: &Pulse, pass: impl Future<Output = Result<()>>) -> Result<()> {
    let silence = async {
        while tokio::time::timeout(LONGEST_SILENCE, pulse.beats.notified())
            .await
            .is_ok()
        {}
    };
    tokio::select! {
        outcome = pass => outcome,
        () = silence => Err(Error::Unavailable("the database did not answer for a minute".to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn chore(part_of: Loop, period: Duration) -> Chore<'static> {
        Chore {
            part_of,
            task: "work",
            period,
            nudge: None,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_chore_that_keeps_failing_is_tried_less_and_less_often_and_shows_its_error() {
        let chores = Chores::default();
        let start = Instant::now();
        let tried_at = RefCell::new(Vec::new());
        let failing = chores.repeat(chore(Loop::Events, Duration::from_secs(20)), async |_| {
            tried_at.borrow_mut().push(start.elapsed().as_secs());
            Err(Error::Internal("broken".to_owned()))
        });
        tokio::time::timeout(Duration::from_secs(80), failing)
            .await
            .unwrap_err();
        assert_eq!(*tried_at.borrow(), [0, 1, 3, 7, 15, 31, 51, 71]);
        assert_eq!(
            chores.first_failing(Loop::Events).unwrap().error.as_deref(),
            Some("broken")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_pass_is_abandoned_only_if_it_shows_no_sign_of_life() {
        for (beats, failures) in [(true, 0), (false, 1)] {
            let chores = Chores::default();
            let slow = chores.repeat(chore(Loop::Retention, HOUR), async |pulse| {
                for _ in 0..10 {
                    tokio::time::sleep(Duration::from_secs(10)).await;
                    if beats {
                        pulse.beat();
                    }
                }
                Ok(())
            });
            tokio::time::timeout(Duration::from_secs(110), slow)
                .await
                .unwrap_err();
            assert_eq!(chores.statuses()[0].failures, failures);
        }
    }
}
