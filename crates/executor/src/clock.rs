//! Wall time, as something that a test can replace.
//!
//! Wall time is for comparing with the times that the cluster writes into objects. How long
//! something has lasted is measured with [`tokio::time::Instant`], which a test can pause.

use regatta_model::DateTime;

pub trait Clock: Send + Sync {
    fn now(&self) -> DateTime;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> DateTime {
        chrono::Utc::now()
    }
}

/// A clock that moves with Tokio's, so that paused time controls wall time too.
#[cfg(test)]
pub struct TestClock {
    start: DateTime,
    started: tokio::time::Instant,
}

#[cfg(test)]
impl TestClock {
    pub fn starting_at(start: DateTime) -> Self {
        Self {
            start,
            started: tokio::time::Instant::now(),
        }
    }
}

#[cfg(test)]
impl Clock for TestClock {
    fn now(&self) -> DateTime {
        self.start + self.started.elapsed()
    }
}
