//! How often the logs are read for which no stream is free. Quiet ones have a budget of their own, and hold up no others.

use std::sync::Arc;
use std::time::Duration;

use crate::timers::in_step;

const SHORTEST: Duration = Duration::from_secs(2);
const ACTIVE_PER_SECOND: u32 = 50;
const QUIET_PER_SECOND: u32 = 15;

/// Each log that waits for its turn holds a copy of one of them.
#[derive(Default)]
pub struct Polls {
    active: Arc<()>,
    quiet: Arc<()>,
}

impl Polls {
    pub async fn turn(&self, is_quiet: bool) {
        let (_place, wait) = self.join(is_quiet);
        tokio::time::sleep(in_step(wait)).await;
    }

    fn join(&self, is_quiet: bool) -> (Arc<()>, Duration) {
        let (line, per_second) = if is_quiet {
            (&self.quiet, QUIET_PER_SECOND)
        } else {
            (&self.active, ACTIVE_PER_SECOND)
        };
        let round = Duration::from_secs(Arc::strong_count(line) as u64) / per_second;
        (line.clone(), round.max(SHORTEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_logs_wait_longer_the_more_there_are_and_hold_up_none_that_prints() {
        let polls = Polls::default();
        let quiet = Vec::from_iter((0..3000).map(|_| polls.join(true)));
        assert_eq!(
            (quiet[0].1, quiet[2999].1),
            (SHORTEST, Duration::from_secs(200))
        );
        assert_eq!(polls.join(false).1, SHORTEST);
        drop(quiet);
        assert_eq!(polls.join(true).1, SHORTEST);
    }
}
