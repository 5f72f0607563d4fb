//! Finds out whether the database takes writes, even while no request needs one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct WriteProbe(pub Arc<App>);

#[async_trait]
impl Task for WriteProbe {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Database,
            purpose: "write to the database",
            period: Duration::from_secs(2),
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, _: &Pulse) -> Result<()> {
        self.0.health.probe_database().await
    }
}
