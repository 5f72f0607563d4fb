//! Adding committed events to the feed, and dropping the oldest from it.

use chrono::Utc;

use super::Events;
use crate::app::Result;
use crate::app::shared::task_status::Pulse;
use crate::db::events;

/// How many event batches one statement places or drops.
const BATCHES_AT_ONCE: i64 = 5000;

impl Events {
    /// Gives every committed event its place in the feed, and wakes this server's followers.
    pub async fn place_events_once(&self) -> Result<()> {
        while events::any_unplaced(&mut *self.db.main.acquire().await?).await? {
            let mut tx = self.db.main.begin_keyed().await?;
            let placed = events::place(&mut tx, BATCHES_AT_ONCE).await?;
            tx.commit().await?;
            if placed < BATCHES_AT_ONCE {
                break;
            }
        }
        let feed = events::feed(&mut *self.db.main.acquire().await?).await?;
        self.signals.feed.send_if_modified(|known_head| {
            let has_moved = *known_head != feed.head;
            *known_head = feed.head;
            has_moved
        });
        self.followers.forget_old_segments();
        Ok(())
    }

    /// Drops the event batches that are older than `limits.eventFeedRetention`.
    pub async fn shorten_feed(&self, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.event_feed_retention.as_delta();
        let mut connection = self.db.main.acquire().await?;
        while events::expire_feed(&mut connection, before, BATCHES_AT_ONCE).await? {
            pulse.beat();
        }
        Ok(())
    }
}
