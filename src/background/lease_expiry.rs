//! Gives up on the runs of silent clusters, where their settings ask for that.
//!
//! Clusters also look silent when it is the server or the database that was away, or took no
//! writes. So leases expire only once both have been back for long enough that executors could have
//! called.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

const PERIOD: Duration = Duration::from_secs(1);

pub struct LeaseExpiry {
    app: Arc<App>,
    /// Since this time, both the server and the database have been working without a break.
    present_since: Instant,
    last_pass_at: Instant,
}

impl LeaseExpiry {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            app,
            present_since: Instant::now(),
            last_pass_at: Instant::now(),
        }
    }
}

#[async_trait]
impl Task for LeaseExpiry {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Leases,
            purpose: "expire leases",
            period: PERIOD,
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, _: &Pulse) -> Result<()> {
        let hold = self.app.runs.executor_hold();
        let answer = tokio::time::timeout(hold, self.app.health.check_database()).await;
        let is_database_present = matches!(answer, Ok(Ok(())));
        let was_server_paused = self.last_pass_at.elapsed() > hold + PERIOD;
        if !is_database_present || was_server_paused {
            self.present_since = Instant::now();
        }
        let outcome = if self.present_since.elapsed() > 2 * hold {
            self.app.runs.expire_leases_once().await
        } else {
            Ok(())
        };
        self.last_pass_at = Instant::now();
        outcome
    }
}
