//! Gives new events their places in the feed, and wakes its followers.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Schedule, Task, Wake};
use crate::app::shared::signals::POLL;
use crate::app::shared::task_status::{Loop, Pulse};
use crate::app::{App, Result};

pub struct EventFeed(pub Arc<App>);

#[async_trait]
impl Task for EventFeed {
    fn schedule(&self) -> Schedule {
        Schedule {
            part_of: Loop::Events,
            purpose: "add events to the feed",
            period: POLL,
            wake: Wake::AfterRest(self.0.signals.unplaced_events.clone()),
        }
    }

    async fn pass(&mut self, _: &Pulse) -> Result<()> {
        self.0.events.place_events_once().await
    }
}
