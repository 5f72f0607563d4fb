//! Moves the logs of jobs that have ended to S3, and reads them from there.

use chrono::{TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use regatta_model::DateTime;

use super::Logs;
use crate::app::blobs::{LONGEST_UPLOAD, OBJECTS_AT_ONCE, Objects};
use crate::app::shared::task_status::Pulse;
use crate::app::{Error, Result};
use crate::db::blobs::orphans;
use crate::db::logs::chunks::Chunk;
use crate::db::logs::moved::{self, EndedJob};

const JOBS_PER_PAGE: i64 = 500;
const JOBS_AT_ONCE: usize = 4;
const OBJECT_BYTES: i64 = 4 << 20;
/// A job's end is committed a little after the time that it bears, so each pass looks back this far.
const OVERLAP: TimeDelta = TimeDelta::minutes(5);

impl Logs {
    /// Moves the logs of the jobs that have ended since a time, and then advances that time. An
    /// outage ends the pass. Any other failure holds up no other job, and the first is returned.
    pub async fn move_ended_logs(&self, since: &mut DateTime, pulse: &Pulse) -> Result<()> {
        let Some(objects) = &self.objects else {
            return Ok(());
        };
        let began = crate::db::now(&mut *self.db.logs.acquire().await?).await?;
        let mut last = EndedJob {
            finished_at: *since,
            id: String::new(),
            has_unmoved_chunks: false,
        };
        let mut result = Ok(());
        loop {
            let page =
                moved::ended_after(&mut *self.db.logs.acquire().await?, &last, JOBS_PER_PAGE)
                    .await?;
            let Some(last_of_page) = page.last() else {
                result?;
                *since = began - OVERLAP;
                return Ok(());
            };
            let unmoved = page.iter().filter(|job| job.has_unmoved_chunks);
            let moves: Vec<_> = unmoved
                .map(|job| self.move_log(objects, &job.id, pulse))
                .collect();
            let mut results = stream::iter(moves).buffer_unordered(JOBS_AT_ONCE);
            while let Some(of_job) = results.next().await {
                if let Err(Error::Unavailable(_)) = of_job {
                    return of_job;
                }
                result = result.and(of_job);
            }
            pulse.beat();
            last = last_of_page.clone();
        }
    }

    async fn move_log(&self, objects: &Objects, job: &str, pulse: &Pulse) -> Result<()> {
        loop {
            let mut connection = self.db.logs.acquire().await?;
            let chunks = moved::unmoved(&mut connection, job, OBJECT_BYTES).await?;
            if chunks.is_empty() {
                return Ok(());
            }
            let key = objects.new_key("logs", job);
            orphans::note_strays(&mut connection, &[&key], Utc::now() + LONGEST_UPLOAD).await?;
            drop(connection);

            let parts: Vec<&[u8]> = chunks.iter().map(|chunk| chunk.data.as_slice()).collect();
            objects.put(&key, parts.concat().into()).await?;
            let mut tx = self.db.logs.begin().await?;
            if !moved::record(&mut tx, job, &key, &chunks).await? {
                return Ok(());
            }
            tx.commit().await?;
            pulse.beat();
        }
    }

    /// Fetches the data of those chunks that have moved.
    pub(super) async fn fetch_moved(&self, chunks: &mut [Chunk]) -> Result<()> {
        let fetches: Vec<_> = chunks
            .iter_mut()
            .map(|chunk| self.fetch_chunk(chunk))
            .collect();
        stream::iter(fetches)
            .buffer_unordered(OBJECTS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn fetch_chunk(&self, chunk: &mut Chunk) -> Result<()> {
        let Some(address) = chunk.address()? else {
            return Ok(());
        };
        let unset = || Error::unavailable("the log is in S3, and `storage` is not set");
        let objects = self.objects.as_ref().ok_or_else(unset)?;
        let data = objects.get_range(&address.key, address.bytes).await?;
        chunk.set_fetched_data(data.into());
        Ok(())
    }
}
