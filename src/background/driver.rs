//! Repeats one task, and keeps its status up to date.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Schedule, Task, Wake};
use crate::app::Error;
use crate::app::shared::task_status::{Pulse, TaskBoard, TaskStatus};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// The back-off grows to a task's period, or to this if the period is shorter.
const SHORTEST_BACKOFF_CAP: Duration = Duration::from_secs(4);
/// A task that is nudged all the time works for one part in this many, and rests for the others.
const PACE: u32 = 8;
/// A quiet task can save up this much rest, and so answer a few nudges at once.
const SAVED_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(1);

/// Repeats a task until this is dropped. After a failure it waits, longer each time, and no nudge
/// cuts that wait short.
pub async fn drive(mut task: Box<dyn Task>, board: Arc<TaskBoard>) {
    let schedule = task.schedule();
    let mut status = TaskStatus::new(schedule.part_of, schedule.purpose, schedule.period);
    board.post(&status);
    let mut pauses = backoff(&schedule);
    let mut rested_at = Instant::now();
    loop {
        let began = Instant::now();
        let pulse = Pulse::default();
        let outcome = tokio::select! {
            outcome = task.pass(&pulse) => outcome,
            () = pulse.silence() => {
                Err(Error::unavailable("the database did not answer for a minute"))
            }
        };
        status.record_pass(&outcome, &pulse);
        board.post(&status);
        if let Err(error) = outcome {
            tracing::warn!(%error, "could not {}, and will try again", schedule.purpose);
            sleep(pauses.next().unwrap_or(schedule.period)).await;
            continue;
        }
        pauses = backoff(&schedule);
        rested_at = rested_at.max(began - SAVED_REST) + began.elapsed() * PACE;
        rested_at = rested_at.min(Instant::now() + LONGEST_REST);
        // A task may change its period as it goes.
        wait_for_next_pass(&task.schedule(), rested_at).await;
    }
}

fn backoff(schedule: &Schedule) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_BACKOFF)
        .with_max_delay(schedule.period.max(SHORTEST_BACKOFF_CAP))
        .without_max_times()
        .build()
}

async fn wait_for_next_pass(schedule: &Schedule, rested_at: Instant) {
    let nudge = match &schedule.wake {
        Wake::TimerOnly => return sleep(schedule.period).await,
        Wake::AtOnce(nudge) => nudge,
        Wake::AfterRest(nudge) => {
            // Even a sleep until a time that has passed takes a tick of the timer.
            if rested_at > Instant::now() {
                sleep_until(rested_at).await;
            }
            nudge
        }
    };
    // Running out of time is the other reason for a pass.
    let _ = timeout(schedule.period, nudge.notified()).await;
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use parking_lot::Mutex;

    use super::*;
    use crate::app::Result;
    use crate::app::shared::task_status::Loop;

    fn every(period: Duration) -> Schedule {
        Schedule {
            part_of: Loop::Events,
            purpose: "work",
            period,
            wake: Wake::TimerOnly,
        }
    }

    struct Failing {
        tried_at: Arc<Mutex<Vec<Instant>>>,
    }

    #[async_trait]
    impl Task for Failing {
        fn schedule(&self) -> Schedule {
            every(Duration::from_secs(20))
        }

        async fn pass(&mut self, _: &Pulse) -> Result<()> {
            self.tried_at.lock().push(Instant::now());
            Err(Error::internal("broken"))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_task_that_keeps_failing_is_tried_less_and_less_often_and_shows_its_error() {
        let board = Arc::new(TaskBoard::default());
        let tried_at = Arc::new(Mutex::new(Vec::new()));
        let start = Instant::now();
        let task = Failing {
            tried_at: tried_at.clone(),
        };
        let driving = drive(Box::new(task), board.clone());
        timeout(Duration::from_secs(80), driving).await.unwrap_err();

        let seconds: Vec<_> = tried_at
            .lock()
            .iter()
            .map(|time| (*time - start).as_secs())
            .collect();
        assert_eq!(seconds, [0, 1, 3, 7, 15, 31, 51, 71]);
        assert!(board.is_failing(Loop::Events));
        assert_eq!(
            board.statuses()[0].error.as_ref().unwrap().to_string(),
            "broken"
        );
    }

    struct Slow {
        beats: bool,
    }

    #[async_trait]
    impl Task for Slow {
        fn schedule(&self) -> Schedule {
            every(Duration::from_secs(3600))
        }

        async fn pass(&mut self, pulse: &Pulse) -> Result<()> {
            for _ in 0..10 {
                sleep(Duration::from_secs(10)).await;
                if self.beats {
                    pulse.beat();
                }
            }
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_pass_is_abandoned_only_if_it_shows_no_sign_of_life() {
        for (beats, failures) in [(true, 0), (false, 1)] {
            let board = Arc::new(TaskBoard::default());
            let driving = drive(Box::new(Slow { beats }), board.clone());
            timeout(Duration::from_secs(110), driving)
                .await
                .unwrap_err();
            assert_eq!(board.statuses()[0].failures, failures);
        }
    }
}
