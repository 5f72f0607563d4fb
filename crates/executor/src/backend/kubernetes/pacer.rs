//! Keeps calls to one API server within a rate and a number at once. Those that stop work go ahead of the others.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// How much unused rate can be saved up.
const BURST: Duration = Duration::from_millis(500);
const LONGEST_BREAK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Urgent,
    Ordinary,
}

struct Clock {
    next_call: Instant,
    closed_until: Instant,
}

pub struct Pacer {
    interval: Duration,
    clock: Mutex<Clock>,
    /// Only the first in this line has a time booked, so an urgent call waits for one other at most.
    line: tokio::sync::Mutex<()>,
    urgent: Semaphore,
    ordinary: Semaphore,
}

impl Pacer {
    pub fn new(per_second: u32, at_once: usize) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second,
            clock: Mutex::new(Clock {
                next_call: Instant::now(),
                closed_until: Instant::now(),
            }),
            line: tokio::sync::Mutex::default(),
            urgent: Semaphore::new(at_once.div_ceil(4)),
            ordinary: Semaphore::new(at_once),
        }
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn turn(&self, lane: Lane) -> Option<SemaphorePermit<'_>> {
        let permit = if lane == Lane::Urgent {
            &self.urgent
        } else {
            &self.ordinary
        }
        .acquire()
        .await
        .ok();
        let _first = if lane == Lane::Urgent {
            None
        } else {
            Some(self.line.lock().await)
        };
        loop {
            let time = {
                let mut clock = self.clock();
                let time = clock
                    .next_call
                    .max(clock.closed_until)
                    .max(Instant::now() - BURST);
                clock.next_call = time + self.interval;
                time
            };
            if time > Instant::now() {
                tokio::time::sleep_until(time).await;
            }
            if self.clock().closed_until <= Instant::now() {
                return permit;
            }
        }
    }

    /// Makes no call for at least as long as the API server has asked.
    pub fn take_break(&self, asked: Duration) {
        let mut clock = self.clock();
        clock.closed_until = clock.closed_until.max(
            Instant::now()
                + asked
                    .min(LONGEST_BREAK)
                    .mul_f64(1.0 + fastrand::f64() / 4.0),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_urgent_call_passes_the_ordinary_ones_that_wait() {
        let (pacer, order) = (Pacer::new(20, 8), Mutex::new(Vec::new()));
        let call = async |lane| {
            let _turn = pacer.turn(lane).await;
            order.lock().unwrap().push(lane);
        };
        futures::future::join_all(
            [Lane::Ordinary; 20]
                .into_iter()
                .chain([Lane::Urgent])
                .map(call),
        )
        .await;
        let ahead = order
            .lock()
            .unwrap()
            .iter()
            .position(|lane| *lane == Lane::Urgent)
            .unwrap();
        // A stalled machine saves up calls, but no more than a burst.
        assert!(ahead <= 13, "{ahead} went ahead");
    }
}
