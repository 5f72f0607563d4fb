//! What all of a server's readers of logs share: one poll for news, and a bound on memory.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Logs;
use crate::app::Result;
use crate::app::shared::batcher::Batcher;
use crate::app::shared::signals::POLL;
use crate::db::logs::chunks;

/// How much text all readers together may hold. It takes several times that by the time it is sent.
const SHARED_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct LogReaders {
    /// Each reader holds one.
    pub seats: Arc<()>,
    polls: Batcher<String, Option<i64>>,
}

impl LogReaders {
    pub fn bytes_per_read(&self) -> usize {
        (SHARED_BYTES / Arc::strong_count(&self.seats)).clamp(8 << 10, 2 << 20)
    }
}

/// Until a moment that is the same for all, so that their polls make one statement.
pub fn until_next_poll() -> Duration {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    POLL - Duration::from_micros((now.as_micros() % POLL.as_micros()) as u64)
}

impl Logs {
    /// A number that grows whenever the job or its log changes.
    pub async fn progress_of(&self, job: &str) -> Result<Option<i64>> {
        let pool = self.db.logs.clone();
        let read = move |jobs: Vec<String>| async move {
            Ok(chunks::progress(&mut *pool.acquire().await?, &jobs).await?)
        };
        self.readers.polls.join(job.to_owned(), read).await
    }
}
