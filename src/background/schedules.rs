//! Submits the jobs of schedules whose ticks are due.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct Ticks(pub Arc<App>);

#[async_trait]
impl Task for Ticks {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Schedules,
            purpose: "submit the jobs of schedules",
            period: Duration::from_secs(2),
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, pulse: &Pulse) -> Result<()> {
        self.0.schedules.fire_due(pulse).await
    }
}
