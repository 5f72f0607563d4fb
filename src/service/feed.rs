//! Following the events of all jobs.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::jobs::visible_to;
use super::{Error, Result, Service};
use crate::model::access::Caller;
use crate::model::event::Event;
use crate::model::job::JobFilter;
use crate::model::page::{decode_cursor, encode_cursor};
use crate::store::job_search::Visible;
use crate::store::{events, job_search};

/// How much of the feed one query reads.
const STRETCH: i64 = 1000;

pub struct FeedReader {
    service: Service,
    visible: Visible,
    filter: JobFilter,
    position: i64,
    /// The feed's last position, which one loop reads for all readers.
    head: watch::Receiver<i64>,
}

impl Service {
    /// Starts after `cursor`, or else with what happens from now on.
    pub async fn follow_events(&self, caller: &Caller, filter: JobFilter, cursor: Option<&str>) -> Result<FeedReader> {
        let head = self.signals.feed.subscribe();
        self.place_events_once().await?;
        let feed = events::feed(&mut *self.store.main.acquire().await?).await?;
        let position = cursor.map_or(Ok(feed.head), |cursor| decode_cursor("cursor", cursor))?;
        // A cursor past the head comes from another database, or from before a restore.
        if !(feed.expired_through..=feed.head).contains(&position) {
            return Err(Error::CursorExpired);
        }
        Ok(FeedReader { service: self.clone(), visible: visible_to(caller), filter, position, head })
    }
}

impl FeedReader {
    /// Where the reader is, which moves on past events that do not match too.
    pub fn cursor(&self) -> String {
        encode_cursor(self.position)
    }

    /// The next events with their cursors, or none if `patience` runs out.
    pub async fn next(&mut self, patience: Duration) -> Result<Vec<(String, Event)>> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let through = (*self.head.borrow_and_update()).min(self.position + STRETCH);
            if through <= self.position {
                let _ = tokio::time::timeout_at(deadline, self.head.changed()).await;
                continue;
            }
            let mut db = self.service.store.main.acquire().await?;
            let found = job_search::events(&mut db, &self.visible, &self.filter, self.position, through).await?;
            self.position = through;
            if !found.is_empty() {
                return Ok(found.into_iter().map(|(position, event)| (encode_cursor(position), event)).collect());
            }
        }
        Ok(Vec::new())
    }
}
