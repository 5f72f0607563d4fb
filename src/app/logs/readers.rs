//! What all of a server's readers of logs share: one poll for news, and a bound on memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use super::Logs;
use crate::app::Result;
use crate::app::shared::batcher::Batcher;
use crate::app::shared::signals::POLL;
use crate::db::logs::chunks;

/// How much text all readers together may hold. It takes several times that by the time it is sent.
const SHARED_BYTES: usize = 8 << 20;
const SMALLEST_READ_BYTES: usize = 8 << 10;
const LARGEST_READ_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct LogReaders {
    /// How many [`Registration`]s exist.
    count: AtomicUsize,
    polls: Batcher<String, Option<i64>>,
}

/// Counts one reader among the [`LogReaders`], until it is dropped.
pub struct Registration(Arc<LogReaders>);

impl Registration {
    pub fn new(readers: Arc<LogReaders>) -> Self {
        readers.count.fetch_add(1, Ordering::Relaxed);
        Self(readers)
    }

    /// The more readers there are, the less each reads at a time. One share is kept spare.
    pub fn bytes_per_read(&self) -> usize {
        let shares = self.0.count.load(Ordering::Relaxed) + 1;
        (SHARED_BYTES / shares).clamp(SMALLEST_READ_BYTES, LARGEST_READ_BYTES)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.count.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Gives the time until the next poll. That moment is the same for all readers, so that their polls
/// share one statement.
pub fn until_next_poll() -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    POLL - Duration::from_micros((now.as_micros() % POLL.as_micros()) as u64)
}

impl Logs {
    /// Reads a number that grows whenever the job or its log changes. A deleted job has none.
    pub async fn progress_of(&self, job: &str) -> Result<Option<i64>> {
        let pool = self.db.logs.clone();
        let read = move |jobs: Vec<String>| async move {
            Ok(chunks::progress(&mut *pool.acquire().await?, &jobs).await?)
        };
        self.readers.polls.join(job.to_owned(), read).await
    }
}
