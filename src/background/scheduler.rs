//! Runs the passes of the scheduler.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct Scheduler(pub Arc<App>);

#[async_trait]
impl Task for Scheduler {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Scheduler,
            purpose: "admit every job that fits",
            period: self.0.scheduling.period(),
            wake: Wake::AfterRest(self.0.signals.scheduler.clone()),
        }
    }

    async fn pass(&mut self, pulse: &Pulse) -> Result<()> {
        self.0.scheduling.schedule_once(pulse).await
    }
}
