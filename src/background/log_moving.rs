//! Moves the logs of jobs that have ended to S3, where that is configured.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use regatta_model::DateTime;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct LogMoving {
    app: Arc<App>,
    /// The logs of all jobs that ended before this time have moved.
    moved_until: DateTime,
}

impl LogMoving {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            app,
            moved_until: DateTime::UNIX_EPOCH,
        }
    }
}

#[async_trait]
impl Task for LogMoving {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Retention,
            purpose: "move logs to S3",
            period: Duration::from_secs(30),
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, pulse: &Pulse) -> Result<()> {
        self.app
            .logs
            .move_ended_logs(&mut self.moved_until, pulse)
            .await
    }
}
