//! Decides how often the logs are polled for which no stream is free.
//!
//! The more logs wait, the longer each does, so that the rate of all polls stays within a budget.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::timers::in_step;

const SHORTEST_WAIT: Duration = Duration::from_secs(2);
const ACTIVE_PER_SECOND: u32 = 50;
const QUIET_PER_SECOND: u32 = 15;

/// Quiet logs have a line and a budget of their own, so that they hold up no log that prints.
pub struct Polls {
    pub active: Line,
    pub quiet: Line,
}

impl Default for Polls {
    fn default() -> Self {
        Self {
            active: Line::new(ACTIVE_PER_SECOND),
            quiet: Line::new(QUIET_PER_SECOND),
        }
    }
}

/// The logs that share one budget.
pub struct Line {
    polls_per_second: u32,
    waiting: AtomicU64,
}

impl Line {
    fn new(polls_per_second: u32) -> Self {
        Self {
            polls_per_second,
            waiting: AtomicU64::new(0),
        }
    }

    pub async fn wait_for_turn(&self) {
        let place = self.join();
        tokio::time::sleep(in_step(place.wait)).await;
    }

    /// Takes a place, whose wait is the time that polling every log in the line once would take.
    fn join(&self) -> Place<'_> {
        let waiting = self.waiting.fetch_add(1, Ordering::Relaxed) + 1;
        let round = Duration::from_secs(waiting) / self.polls_per_second;
        Place {
            line: self,
            wait: round.max(SHORTEST_WAIT),
        }
    }
}

/// A log counts as waiting until its place is dropped.
struct Place<'a> {
    line: &'a Line,
    wait: Duration,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.line.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_logs_wait_longer_the_more_there_are_and_hold_up_none_that_prints() {
        let polls = Polls::default();
        let quiet: Vec<_> = (0..3000).map(|_| polls.quiet.join()).collect();
        assert_eq!(quiet[0].wait, SHORTEST_WAIT);
        assert_eq!(quiet[2999].wait, Duration::from_secs(200));
        assert_eq!(polls.active.join().wait, SHORTEST_WAIT);

        drop(quiet);
        assert_eq!(polls.quiet.join().wait, SHORTEST_WAIT);
    }
}
