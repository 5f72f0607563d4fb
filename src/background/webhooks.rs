//! Queues the calls that webhooks are owed, and makes them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::events::webhook_calls::CallsUnderWay;
use crate::app::shared::signals::POLL;
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct QueueCalls(pub Arc<App>);

#[async_trait]
impl Task for QueueCalls {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Webhooks,
            purpose: "queue webhook calls",
            period: POLL,
            wake: Wake::TimerOnly,
        }
    }

    async fn pass(&mut self, _: &Pulse) -> Result<()> {
        self.0.events.queue_webhook_calls().await
    }
}

/// Each pass of [`QueueCalls`] nudges this task while there are webhooks, and so does each group of
/// calls that ends.
pub struct MakeCalls {
    app: Arc<App>,
    under_way: CallsUnderWay,
}

impl MakeCalls {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            app,
            under_way: CallsUnderWay::default(),
        }
    }
}

#[async_trait]
impl Task for MakeCalls {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Webhooks,
            purpose: "read the calls that webhooks are owed",
            period: Duration::from_secs(10),
            wake: Wake::AtOnce(self.app.signals.webhook_calls.clone()),
        }
    }

    async fn pass(&mut self, _: &Pulse) -> Result<()> {
        self.app.events.start_due_calls(&mut self.under_way).await
    }
}
