//! Following the events of all jobs.
//!
//! Followers share their reads: the first that needs a part of the feed reads it as a batch, and the others pick their
//! events from that. They take turns under one lock, so however many there are, they use one connection and one thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use regatta_model::auth::Caller;
use regatta_model::job::JobFilter;
use regatta_model::page::{decode_cursor, encode_cursor};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use super::Events;
use crate::app::auth::authorize::{Action, JobRef, Resource, authorize};
use crate::app::{Error, Result};
use crate::db::events::{self, FeedEntry};
use crate::db::jobs::search;

const EVENTS_PER_BATCH: i64 = 1000;
const BATCHES_KEPT: usize = 16;
const BATCH_LIFETIME: Duration = Duration::from_secs(30);
/// A connection that has gone dead gives no error, and would hold up every follower.
const LONGEST_READ: Duration = Duration::from_secs(15);

/// The events after one position of the feed, and up to another.
struct Batch {
    after: i64,
    through: i64,
    read_at: Instant,
    entries: Vec<Arc<FeedEntry>>,
}

#[derive(Default)]
pub struct Followers {
    /// The batch that was read last comes first.
    batches: Mutex<VecDeque<Batch>>,
}

impl Followers {
    pub fn forget_old_batches(&self) {
        if let Ok(mut batches) = self.batches.try_lock() {
            batches.retain(|batch| batch.read_at.elapsed() < BATCH_LIFETIME);
        }
    }
}

pub struct FeedReader {
    events: Events,
    caller: Caller,
    filter: JobFilter,
    position: i64,
    /// A batch from before this may still count a job as its queue's, though the caller's role is on a new queue of that
    /// name.
    joined_at: Instant,
    /// The feed's last position, which one loop reads for all readers.
    head: watch::Receiver<i64>,
}

/// Some events for one reader, and the position up to which it has been given all of its own.
struct Picked {
    entries: Vec<Arc<FeedEntry>>,
    through: i64,
}

impl Events {
    /// Starts after `cursor`, or else with what happens from now on.
    pub async fn follow_events(
        &self,
        caller: &Caller,
        filter: JobFilter,
        cursor: Option<&str>,
    ) -> Result<FeedReader> {
        let head = self.signals.feed.subscribe();
        self.place_events_once().await?;
        let feed = events::feed(&mut *self.db.main.acquire().await?).await?;
        let position = cursor.map_or(Ok(feed.head), |cursor| decode_cursor("cursor", cursor))?;
        // A cursor past the head comes from another database, or from before a restore.
        if !(feed.expired_through..=feed.head).contains(&position) {
            return Err(Error::CursorExpired);
        }
        Ok(FeedReader {
            events: self.clone(),
            caller: caller.clone(),
            filter,
            position,
            joined_at: Instant::now(),
            head,
        })
    }

    async fn read_batch(&self, after: i64, through: i64) -> Result<Batch> {
        let read_at = Instant::now();
        let mut tx = self.db.main.begin_keyed().await?;
        let entries = events::between(&mut tx, after, through).await?;
        tx.commit().await?;
        Ok(Batch {
            after,
            through,
            read_at,
            entries: entries.into_iter().map(Arc::new).collect(),
        })
    }
}

impl FeedReader {
    /// Where the reader is, which moves on past events that do not match too.
    pub fn cursor(&self) -> String {
        encode_cursor(self.position)
    }

    /// Up to `most` of the next events, or none if `patience` runs out.
    pub async fn next(&mut self, patience: Duration, most: usize) -> Result<Vec<Arc<FeedEntry>>> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let head = *self.head.borrow_and_update();
            if head <= self.position {
                // The loop's own condition handles running out of time.
                let _ = tokio::time::timeout_at(deadline, self.head.changed()).await;
                continue;
            }
            let Picked {
                mut entries,
                through,
            } = self.pick(head, most).await?;
            self.apply_rest_of_filter(&mut entries).await?;
            self.position = through;
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
        Ok(Vec::new())
    }

    async fn pick(&self, head: i64, most: usize) -> Result<Picked> {
        let mut batches = self.events.followers.batches.lock().await;
        // With the lock held, this lets other requests run between any two followers.
        tokio::task::yield_now().await;
        let serves = |batch: &&Batch| {
            (batch.after..batch.through).contains(&self.position) && batch.read_at >= self.joined_at
        };
        if let Some(batch) = batches.iter().find(serves) {
            return Ok(self.pick_from(batch, most));
        }
        let read = self
            .events
            .read_batch(self.position, head.min(self.position + EVENTS_PER_BATCH));
        let silent = |_| Error::unavailable("the database did not answer");
        let batch = tokio::time::timeout(LONGEST_READ, read)
            .await
            .map_err(silent)??;
        let picked = self.pick_from(&batch, most);
        batches.truncate(BATCHES_KEPT - 1);
        batches.push_front(batch);
        Ok(picked)
    }

    fn pick_from(&self, batch: &Batch, most: usize) -> Picked {
        let first = batch
            .entries
            .partition_point(|entry| entry.position <= self.position);
        let wanted = batch.entries[first..]
            .iter()
            .filter(|entry| self.wants(entry));
        let entries = Vec::from_iter(wanted.take(most).cloned());
        let last_of_many = entries.last().filter(|_| entries.len() == most);
        Picked {
            through: last_of_many.map_or(batch.through, |last| last.position),
            entries,
        }
    }

    fn wants(&self, entry: &FeedEntry) -> bool {
        let filter = &self.filter;
        let job = JobRef {
            id: &entry.job_id,
            owner: &entry.owner,
            queue: &entry.queue,
            is_of_present_queue: entry.is_of_present_queue,
        };
        authorize(&self.caller, Action::Read, Resource::Job(job)).is_ok()
            && (filter.state.is_empty() || filter.state.contains(&entry.state))
            && filter
                .queue
                .as_ref()
                .is_none_or(|queue| *queue == entry.queue)
            && filter
                .owner
                .as_ref()
                .is_none_or(|owner| *owner == entry.owner)
            && (filter.job_set.is_none() || filter.job_set == entry.job_set)
    }

    /// A batch does not hold labels, names and times, so the database is asked about those.
    async fn apply_rest_of_filter(&self, entries: &mut Vec<Arc<FeedEntry>>) -> Result<()> {
        let rest = JobFilter {
            state: Vec::new(),
            queue: None,
            owner: None,
            job_set: None,
            ..self.filter.clone()
        };
        if entries.is_empty() || rest == JobFilter::default() {
            return Ok(());
        }
        let ids = Vec::from_iter(entries.iter().map(|entry| entry.job_id.as_str()));
        let mut connection = self.events.searches.begin(&self.caller.name).await?;
        let matching = search::matching(&mut connection, &ids, &rest).await?;
        entries.retain(|entry| matching.contains(&entry.job_id));
        Ok(())
    }
}
