//! Refreshes the statistics of PostgreSQL's query planner, for tables that grow faster than
//! autovacuum looks at them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct Analysis(pub Arc<App>);

#[async_trait]
impl Task for Analysis {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Analysis,
            purpose: "analyse tables",
            period: Duration::from_secs(2),
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, _: &Pulse) -> Result<()> {
        self.0.health.analyse_grown_tables().await
    }
}
