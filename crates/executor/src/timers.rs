//! Waking up costs more than what a quiet run then does, so the timers of many runs end together.

use std::time::{Duration, UNIX_EPOCH};

const SECOND: Duration = Duration::from_secs(1);

/// Lengthens a long wait so that it ends on a whole second.
pub fn in_step(wait: Duration) -> Duration {
    let end = UNIX_EPOCH.elapsed().unwrap_or_default() + wait;
    if wait < 2 * SECOND {
        wait
    } else {
        wait + SECOND - Duration::from_nanos(end.subsec_nanos().into())
    }
}
