//! Limits the rate of calls to one API server, and how many are under way at once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// How much unused rate can be saved up.
const BURST: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// The call stops work, and so goes ahead of the ordinary calls that wait.
    Urgent,
    Ordinary,
}

struct Schedule {
    /// The earliest time that has not been booked for a call.
    next_slot: Instant,
    /// The API server has asked for no calls until then.
    paused_until: Instant,
}

pub struct Pacer {
    /// The time between two slots.
    interval: Duration,
    schedule: Mutex<Schedule>,
    /// Ordinary calls line up for this lock, and only the first has a slot booked. So an urgent
    /// call waits for one ordinary call at most.
    ordinary_line: tokio::sync::Mutex<()>,
    urgent_permits: Semaphore,
    ordinary_permits: Semaphore,
}

impl Pacer {
    /// Allows `at_once` ordinary calls at a time, and a quarter as many urgent ones beside them.
    pub fn new(per_second: u32, at_once: usize) -> Self {
        let now = Instant::now();
        Self {
            interval: Duration::from_secs(1) / per_second,
            schedule: Mutex::new(Schedule {
                next_slot: now,
                paused_until: now,
            }),
            ordinary_line: tokio::sync::Mutex::default(),
            urgent_permits: Semaphore::new(at_once.div_ceil(4)),
            ordinary_permits: Semaphore::new(at_once),
        }
    }

    /// Waits until a call may be made. The caller holds the result until the call is over.
    pub async fn turn(&self, lane: Lane) -> Option<SemaphorePermit<'_>> {
        let permits = match lane {
            Lane::Urgent => &self.urgent_permits,
            Lane::Ordinary => &self.ordinary_permits,
        };
        // The semaphores are never closed, so this always gives a permit.
        let permit = permits.acquire().await.ok();
        let _first_in_line = match lane {
            Lane::Urgent => None,
            Lane::Ordinary => Some(self.ordinary_line.lock().await),
        };
        loop {
            let slot = self.book_slot();
            if slot > Instant::now() {
                tokio::time::sleep_until(slot).await;
            }
            // A pause may have begun since the slot was booked.
            if !self.is_paused() {
                return permit;
            }
        }
    }

    fn book_slot(&self) -> Instant {
        let mut schedule = self.schedule.lock();
        let earliest = schedule.paused_until.max(Instant::now() - BURST);
        let slot = schedule.next_slot.max(earliest);
        schedule.next_slot = slot + self.interval;
        slot
    }

    fn is_paused(&self) -> bool {
        self.schedule.lock().paused_until > Instant::now()
    }

    /// Holds all calls back for as long as the API server has asked, plus some jitter.
    pub fn pause(&self, asked: Duration) {
        let jitter = 1.0 + fastrand::f64() / 4.0;
        let end = Instant::now() + asked.min(LONGEST_PAUSE).mul_f64(jitter);
        let mut schedule = self.schedule.lock();
        schedule.paused_until = schedule.paused_until.max(end);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn an_urgent_call_passes_the_ordinary_ones_that_wait() {
        let pacer = Pacer::new(20, 8);
        let order = Mutex::new(Vec::new());
        let call = async |lane: Lane| {
            let _turn = pacer.turn(lane).await;
            order.lock().push(lane);
        };
        let mut lanes = vec![Lane::Ordinary; 20];
        lanes.push(Lane::Urgent);
        join_all(lanes.into_iter().map(call)).await;

        let order = order.lock();
        let ahead = order.iter().position(|lane| *lane == Lane::Urgent).unwrap();
        // A stalled machine saves up calls, but no more than a burst.
        assert!(ahead <= 13, "{ahead} went ahead");
    }
}
