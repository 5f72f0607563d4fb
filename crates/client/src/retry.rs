//! Decides whether a request that has failed is tried again, and after what pause.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{Error, Failure};

/// How often a request is tried in all, unless the server answers with `Retry-After`.
const TRIES: usize = 5;
/// The pause after the first try. Each further pause is twice as long as the one before.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// How long a request is repeated for while the server answers with `Retry-After`.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);

/// The tries that one request has left.
pub struct Retries {
    pauses: ExponentialBackoff,
}

impl Retries {
    pub fn new() -> Self {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE)
            .with_max_times(TRIES - 1)
            .build();
        Self { pauses }
    }

    /// Counts a failed try, and returns how long to wait before the next, if there is to be one.
    /// `spent` is the time since the first try began.
    pub fn pause_after(&mut self, failure: &Failure, spent: Duration) -> Option<Duration> {
        if !matches!(failure.error, Error::Unreachable(_)) {
            return None;
        }
        // Every failure uses up a try, even if the server chooses the pause after it.
        let own_pause = self.pauses.next();
        let Some(seconds) = failure.retry_after_seconds else {
            return own_pause;
        };
        let asked = Duration::from_secs(seconds.max(1).into());
        // The jitter keeps clients that were turned away together from coming back together.
        let pause = asked.mul_f64(1.0 + fastrand::f64() / 2.0);
        (spent + pause <= BUSY_PATIENCE).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(retry_after_seconds: Option<u32>) -> Failure {
        Failure {
            error: Error::Unreachable("busy".to_owned()),
            status: None,
            retry_after_seconds,
        }
    }

    fn first_pause(failure: &Failure, spent: Duration) -> Option<Duration> {
        Retries::new().pause_after(failure, spent)
    }

    #[test]
    fn a_busy_server_is_waited_for_as_long_as_it_asks_but_not_for_ever() {
        let expected = Duration::from_secs(2)..=Duration::from_secs(3);
        let spent = Duration::from_secs(40);
        let mut retries = Retries::new();
        for _ in 0..20 {
            let pause = retries.pause_after(&busy(Some(2)), spent).unwrap();
            assert!(expected.contains(&pause), "{pause:?}");
        }
        assert_eq!(first_pause(&busy(Some(2)), BUSY_PATIENCE), None);
        assert_eq!(first_pause(&busy(Some(u32::MAX)), Duration::ZERO), None);
    }

    #[test]
    fn other_passing_errors_get_a_few_tries_and_lasting_ones_none() {
        let mut retries = Retries::new();
        for _ in 1..TRIES {
            assert!(retries.pause_after(&busy(None), Duration::ZERO).is_some());
        }
        assert_eq!(retries.pause_after(&busy(None), Duration::ZERO), None);

        let lasting = Failure::from(Error::Unexpected("no".to_owned()));
        assert_eq!(first_pause(&lasting, Duration::ZERO), None);
    }
}
