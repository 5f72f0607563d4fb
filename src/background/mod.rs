//! The work that the server does without being asked.
//!
//! A [`Task`] does one pass of some work, and the driver repeats it: on a timer, and sooner when it
//! is nudged. Every task gets its own Tokio task, back-off after a failure, metrics and a health
//! check, so a task has no loop and no retry of its own. A pass must be safe to run on every
//! replica at once, and to abandon at any point.
//!
//! To add a task, put its work in a method of the part of `app` that it belongs to, implement
//! [`Task`] in a new file here, and add it to the list in [`run`]. If it fits none of the values of
//! [`Loop`], add one there and to the table of health checks in the docs.

mod analysis;
mod driver;
mod event_feed;
mod lease_expiry;
mod log_moving;
mod retention;
mod scheduler;
mod schedules;
mod webhooks;
mod write_probe;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::task::{JoinError, JoinSet};

use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

#[async_trait]
trait Task: Send + 'static {
    fn schedule(&self) -> Schedule;

    /// Does all the work that is due. A pass that may take more than a minute beats `pulse` as it
    /// goes.
    async fn pass(&mut self, pulse: &Pulse) -> Result<()>;
}

struct Schedule {
    part_of: Loop,
    /// What the task does, in words that follow "could not". No two tasks have the same purpose.
    purpose: &'static str,
    /// The longest time between two passes.
    period: Duration,
    wake: Wake,
}

/// What else starts a pass, beside the timer.
enum Wake {
    TimerOnly,
    /// A nudge starts a pass after a rest that grows with the task's work, so that many nudges
    /// share one pass.
    AfterRest(Arc<Notify>),
    /// A nudge starts a pass at once.
    AtOnce(Arc<Notify>),
}

/// Runs until it is dropped, or until a task panics.
pub async fn run(app: Arc<App>) -> std::result::Result<(), JoinError> {
    let mut tasks: Vec<Box<dyn Task>> = vec![
        Box::new(scheduler::Scheduler(app.clone())),
        Box::new(lease_expiry::LeaseExpiry::new(app.clone())),
        Box::new(event_feed::EventFeed(app.clone())),
        Box::new(webhooks::QueueCalls(app.clone())),
        Box::new(webhooks::MakeCalls::new(app.clone())),
        Box::new(schedules::Ticks(app.clone())),
        Box::new(write_probe::WriteProbe(app.clone())),
        Box::new(analysis::Analysis(app.clone())),
        Box::new(log_moving::LogMoving::new(app.clone())),
    ];
    for chore in retention::Chore::ALL {
        tasks.push(Box::new(retention::Retention {
            app: app.clone(),
            chore,
        }));
    }
    let mut running = JoinSet::new();
    for task in tasks {
        running.spawn(driver::drive(task, app.tasks.clone()));
    }
    running.spawn(async move { app.signals.pass_on_submits().await });
    running.join_next().await.unwrap_or(Ok(()))
}
