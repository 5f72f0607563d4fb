//! Following the events of all jobs.
//!
//! Followers share their reads: the first that needs a part of the feed reads it as a segment, and
//! the others pick their events from that. They take turns under one lock, so however many there
//! are, they use one connection and one thread.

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

const EVENTS_PER_SEGMENT: i64 = 1000;
const SEGMENTS_KEPT: usize = 16;
const SEGMENT_LIFETIME: Duration = Duration::from_secs(30);
/// A connection that has gone dead gives no error, and would hold up every follower.
const LONGEST_READ: Duration = Duration::from_secs(15);

/// The events after one position of the feed, and up to another.
struct Segment {
    after: i64,
    through: i64,
    read_at: Instant,
    entries: Vec<Arc<FeedEntry>>,
}

/// What all followers on this server share.
#[derive(Default)]
pub struct Followers {
    /// The segment that was read last comes first.
    segments: Mutex<VecDeque<Segment>>,
}

impl Followers {
    pub fn forget_old_segments(&self) {
        if let Ok(mut segments) = self.segments.try_lock() {
            segments.retain(|segment| segment.read_at.elapsed() < SEGMENT_LIFETIME);
        }
    }
}

/// One follower of the feed. It holds no connection between reads.
pub struct FeedReader {
    events: Events,
    caller: Caller,
    filter: JobFilter,
    /// The reader has been given all of its events up to this position.
    position: i64,
    /// The reader uses no segment that was read before this time. Such a segment may still count a
    /// job as its queue's, though the caller's role is on a new queue of that name.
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
    /// Starts a reader after `cursor`, or without one at the present head.
    pub async fn follow_events(
        &self,
        caller: &Caller,
        filter: JobFilter,
        cursor: Option<&str>,
    ) -> Result<FeedReader> {
        let head = self.signals.feed.subscribe();
        self.place_events_once().await?;
        let feed = events::feed(&mut *self.db.main.acquire().await?).await?;
        let position = match cursor {
            Some(cursor) => decode_cursor("cursor", cursor)?,
            None => feed.head,
        };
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

    async fn read_segment(&self, after: i64, through: i64) -> Result<Segment> {
        let read_at = Instant::now();
        let mut tx = self.db.main.begin_keyed().await?;
        let entries = events::between(&mut tx, after, through).await?;
        tx.commit().await?;
        Ok(Segment {
            after,
            through,
            read_at,
            entries: entries.into_iter().map(Arc::new).collect(),
        })
    }
}

impl FeedReader {
    /// Gives the reader's position, which also moves on past events that do not match.
    pub fn cursor(&self) -> String {
        encode_cursor(self.position)
    }

    /// Waits for the next events, and gives up to `most`. It gives none if `patience` runs out.
    pub async fn next(&mut self, patience: Duration, most: usize) -> Result<Vec<Arc<FeedEntry>>> {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let head = *self.head.borrow_and_update();
            if head <= self.position {
                // The loop's own condition handles running out of time.
                let _ = tokio::time::timeout_at(deadline, self.head.changed()).await;
                continue;
            }
            let mut picked = self.pick(head, most).await?;
            // In a box, a query takes room only while it runs, and not in every idle reader.
            Box::pin(self.apply_rest_of_filter(&mut picked.entries)).await?;
            self.position = picked.through;
            if !picked.entries.is_empty() {
                return Ok(picked.entries);
            }
        }
        Ok(Vec::new())
    }

    /// Picks from the segment that follows the reader's position, and reads it if nobody has yet.
    async fn pick(&self, head: i64, most: usize) -> Result<Picked> {
        let mut segments = self.events.followers.segments.lock().await;
        // Yielding with the lock held lets other requests run between any two followers.
        tokio::task::yield_now().await;
        if let Some(segment) = segments.iter().find(|segment| self.can_use(segment)) {
            return Ok(self.pick_from(segment, most));
        }

        let through = head.min(self.position + EVENTS_PER_SEGMENT);
        let read = Box::pin(self.events.read_segment(self.position, through));
        let segment = match tokio::time::timeout(LONGEST_READ, read).await {
            Ok(outcome) => outcome?,
            Err(_) => return Err(Error::unavailable("the database did not answer")),
        };
        let picked = self.pick_from(&segment, most);
        segments.truncate(SEGMENTS_KEPT - 1);
        segments.push_front(segment);
        Ok(picked)
    }

    fn can_use(&self, segment: &Segment) -> bool {
        let holds_next_position = (segment.after..segment.through).contains(&self.position);
        holds_next_position && segment.read_at >= self.joined_at
    }

    fn pick_from(&self, segment: &Segment, most: usize) -> Picked {
        let first_unseen = segment
            .entries
            .partition_point(|entry| entry.position <= self.position);
        let entries: Vec<_> = segment.entries[first_unseen..]
            .iter()
            .filter(|entry| self.may_see(entry) && self.matches_filter(entry))
            .take(most)
            .cloned()
            .collect();
        let through = match entries.last() {
            // The rest of the segment may hold more events for this reader.
            Some(last) if entries.len() == most => last.position,
            _ => segment.through,
        };
        Picked { entries, through }
    }

    fn may_see(&self, entry: &FeedEntry) -> bool {
        let job = JobRef {
            id: &entry.job_id,
            owner: &entry.owner,
            queue: &entry.queue,
            is_of_present_queue: entry.is_of_present_queue,
        };
        authorize(&self.caller, Action::Read, Resource::Job(job)).is_ok()
    }

    /// Applies those parts of the filter that need nothing but the entry.
    fn matches_filter(&self, entry: &FeedEntry) -> bool {
        let JobFilter {
            state,
            queue,
            owner,
            job_set,
            ..
        } = &self.filter;
        (state.is_empty() || state.contains(&entry.state))
            && queue.as_ref().is_none_or(|queue| *queue == entry.queue)
            && owner.as_ref().is_none_or(|owner| *owner == entry.owner)
            && (job_set.is_none() || *job_set == entry.job_set)
    }

    /// A segment does not hold labels, names and times, so the database is asked about those.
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
        let ids: Vec<&str> = entries.iter().map(|entry| entry.job_id.as_str()).collect();
        let mut connection = self.events.searches.begin(&self.caller.name).await?;
        let matching = search::matching(&mut connection, &ids, &rest).await?;
        entries.retain(|entry| matching.contains(&entry.job_id));
        Ok(())
    }
}
