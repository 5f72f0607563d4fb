//! Aligns long timers. Waking the process costs more than what a quiet run then does, so the
//! timers of many runs are made to end together.

use std::time::Duration;

use regatta_model::DateTime;

use crate::clock::{Clock, SystemClock};

const SECOND: Duration = Duration::from_secs(1);
/// A shorter wait than this is left as it is, since up to a second more would be noticed.
const SHORTEST_ALIGNED: Duration = Duration::from_secs(2);

/// Lengthens a long wait so that it ends on a whole second of the system's clock.
pub fn in_step(wait: Duration) -> Duration {
    in_step_from(SystemClock.now(), wait)
}

/// Lengthens a long wait that begins at `now` so that it ends on a whole second.
pub fn in_step_from(now: DateTime, wait: Duration) -> Duration {
    if wait < SHORTEST_ALIGNED {
        return wait;
    }
    let end = Duration::from_nanos(now.timestamp_subsec_nanos().into()) + wait;
    let past_the_second = Duration::from_nanos(end.subsec_nanos().into());
    wait + SECOND - past_the_second
}
