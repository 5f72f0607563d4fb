//! A job's log: its running totals, and its entries in compressed chunks.
//!
//! A program that prints slowly would get a row for each line. So the small chunks at the end of a
//! log count as *loose*, and are merged from time to time. Once they are large enough they are
//! *sealed*, and are never merged again. A log that passes its size cap loses chunks from its
//! middle, and the entries that have gone form the *cut*.

use std::ops::Range;

use regatta_model::job::log::Entry;
use regatta_model::job::run::RunId;

use super::codec;
use super::moved::Address;
use crate::db::{Connection, Error, Result, Transaction};

/// This much text compresses well, and is still little for a tail to read.
const CHUNK_BYTES: usize = 256 << 10;
/// Loose chunks are merged when there are this many.
const MOST_LOOSE_CHUNKS: i32 = 32;
/// Loose chunks are merged and sealed when they hold this much text.
const MOST_LOOSE_BYTES: i64 = 64 << 10;

#[derive(Debug, Default)]
pub struct Totals {
    /// The run that wrote last.
    pub attempt: i32,
    /// The number of that run's last batch.
    pub batches: i64,
    /// How many entries the log has ever had, which is also the number of the next.
    pub entries: i64,
    kept_bytes: i64,
    /// The cut begins at this entry. It is set when the log reaches half of its cap.
    cut_from: Option<i64>,
    /// The cut ends before this entry. It is set when the first chunk is removed.
    cut_to: Option<i64>,
    /// The first entry of the loose chunks.
    loose_from: i64,
    loose_chunks: i32,
    loose_bytes: i64,
}

impl Totals {
    pub fn batches_of(&self, attempt: i32) -> i64 {
        if self.attempt == attempt {
            self.batches
        } else {
            0
        }
    }

    fn count(&mut self, chunk: &Packed) {
        let bytes = i64::from(chunk.text_bytes);
        self.entries += chunk.entries;
        self.kept_bytes += bytes;
        self.loose_chunks += 1;
        self.loose_bytes += bytes;
    }

    fn seal(&mut self) {
        self.loose_from = self.entries;
        self.loose_chunks = 0;
        self.loose_bytes = 0;
    }

    /// The entries that the size cap has removed.
    pub fn cut(&self) -> Range<i64> {
        match (self.cut_from, self.cut_to) {
            (Some(from), Some(to)) => from..to,
            _ => 0..0,
        }
    }
}

pub async fn totals(connection: &mut Connection, job: &str) -> Result<Totals> {
    let totals = sqlx::query_as!(
        Totals,
        "SELECT attempt, batches, entries, kept_bytes, cut_from, cut_to,
                loose_from, loose_chunks, loose_bytes
         FROM job_logs
         WHERE job_id = $1",
        job
    );
    Ok(totals.fetch_optional(connection).await?.unwrap_or_default())
}

/// Gives for each job the sum of its events and its log entries, or `None` if the job is gone.
pub async fn progress(connection: &mut Connection, jobs: &[String]) -> Result<Vec<Option<i64>>> {
    sqlx::query_scalar!(
        "SELECT (SELECT events FROM jobs WHERE id = wanted)
                + coalesce((SELECT entries FROM job_logs WHERE job_id = wanted), 0)
         FROM unnest($1::text[]) AS wanted",
        jobs
    )
    .fetch_all(connection)
    .await
}

/// Reads a job's totals and locks them until the transaction ends. The row is made if it is
/// missing.
pub async fn lock_totals(tx: &mut Transaction, job: &str) -> Result<Totals> {
    sqlx::query_as!(
        Totals,
        "INSERT INTO job_logs AS old (job_id) VALUES ($1)
         ON CONFLICT (job_id) DO UPDATE SET batches = old.batches
         RETURNING attempt, batches, entries, kept_bytes, cut_from, cut_to,
                   loose_from, loose_chunks, loose_bytes",
        job
    )
    .fetch_one(&mut **tx)
    .await
}

/// A chunk that is ready to be stored.
pub struct Packed {
    entries: i64,
    earliest: i64,
    latest: i64,
    text_bytes: i32,
    data: Vec<u8>,
}

/// Compresses entries into chunks that are small beside the cap, so that cutting whole ones keeps
/// to it.
pub fn pack(entries: &[Entry], cap: u64) -> Result<Vec<Packed>> {
    let target_bytes = CHUNK_BYTES.min(usize::try_from(cap / 8).unwrap_or(usize::MAX));
    let mut chunks = Vec::new();
    let mut start = 0;
    let mut text_bytes = 0;
    for (index, entry) in entries.iter().enumerate() {
        text_bytes += entry.bytes.len();
        let is_last = index + 1 == entries.len();
        if text_bytes >= target_bytes || is_last {
            chunks.push(pack_one(&entries[start..=index], text_bytes)?);
            start = index + 1;
            text_bytes = 0;
        }
    }
    Ok(chunks)
}

fn pack_one(entries: &[Entry], text_bytes: usize) -> Result<Packed> {
    let times = entries.iter().map(|entry| entry.time);
    Ok(Packed {
        entries: entries.len() as i64,
        earliest: times.clone().min().unwrap_or_default(),
        latest: times.max().unwrap_or_default(),
        text_bytes: i32::try_from(text_bytes).unwrap_or(i32::MAX),
        data: codec::encode(entries).map_err(|error| Error::Encode(error.into()))?,
    })
}

async fn insert(tx: &mut Transaction, run: &RunId, first_entry: i64, chunk: &Packed) -> Result<()> {
    sqlx::query!(
        "INSERT INTO log_chunks
             (job_id, first_entry, end_entry, attempt, earliest, latest, text_bytes, data)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        run.job,
        first_entry,
        first_entry + chunk.entries,
        run.attempt,
        chunk.earliest,
        chunk.latest,
        chunk.text_bytes,
        chunk.data
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Replaces the loose chunks with one that holds all of their entries, and is itself still loose.
async fn merge_loose(tx: &mut Transaction, run: &RunId, totals: &mut Totals) -> Result<()> {
    let loose = sqlx::query_as!(
        Chunk,
        r#"WITH loose AS (
               DELETE FROM log_chunks WHERE job_id = $1 AND end_entry > $2 RETURNING *
           )
           SELECT first_entry, end_entry, attempt, earliest, data AS "data?"
           FROM loose
           ORDER BY end_entry"#,
        run.job,
        totals.loose_from
    );
    let mut entries = Vec::new();
    for chunk in loose.fetch_all(&mut **tx).await? {
        entries.extend(chunk.entries()?.into_iter().map(|numbered| numbered.entry));
    }
    // Retention may have taken the first of them, but never any from the middle.
    let mut first_entry = totals.entries - entries.len() as i64;
    for chunk in pack(&entries, u64::MAX)? {
        insert(tx, run, first_entry, &chunk).await?;
        first_entry += chunk.entries;
    }
    totals.loose_chunks = 1;
    Ok(())
}

/// A batch of a run's log, with its entries packed.
pub struct PackedBatch<'a> {
    pub run: &'a RunId,
    pub number: i64,
    pub chunks: &'a [Packed],
    pub closes_stream: bool,
}

/// Adds a batch to its job's log. If the batch closes a stream, the loose chunks are merged. Past
/// `cap`, the log's first half stays and its oldest later chunks go.
pub async fn append(
    tx: &mut Transaction,
    batch: &PackedBatch<'_>,
    mut totals: Totals,
    cap: u64,
) -> Result<()> {
    let run = batch.run;
    let cap = i64::try_from(cap).unwrap_or(i64::MAX);
    let most_loose = MOST_LOOSE_BYTES.min(cap / 16);
    if totals.attempt != run.attempt {
        totals.seal();
    }
    for chunk in batch.chunks {
        insert(tx, run, totals.entries, chunk).await?;
        totals.count(chunk);
        // No chunk may lie across the start of the cut, so the loose ones are sealed there.
        let starts_cut = totals.cut_from.is_none() && totals.kept_bytes >= cap / 2;
        let is_full = starts_cut || totals.loose_bytes >= most_loose;
        let is_merge_due = is_full || totals.loose_chunks >= MOST_LOOSE_CHUNKS;
        let is_small = i64::from(chunk.text_bytes) < most_loose;
        if is_merge_due && is_small && totals.loose_chunks > 1 {
            merge_loose(tx, run, &mut totals).await?;
        }
        if starts_cut {
            totals.cut_from = Some(totals.entries);
        }
        if is_full {
            totals.seal();
        }
    }
    if batch.closes_stream && totals.loose_chunks > 1 {
        merge_loose(tx, run, &mut totals).await?;
    }
    cut_to_cap(tx, run, &mut totals, cap).await?;
    store_totals(tx, run, batch.number, &totals).await
}

/// Removes the chunks that follow the cut until the log fits its cap. The last chunk always stays.
async fn cut_to_cap(
    tx: &mut Transaction,
    run: &RunId,
    totals: &mut Totals,
    cap: i64,
) -> Result<()> {
    while totals.kept_bytes > cap {
        let oldest = sqlx::query!(
            "DELETE FROM log_chunks
             WHERE job_id = $1
               AND end_entry = (SELECT min(end_entry) FROM log_chunks
                                WHERE job_id = $1 AND end_entry > $2 AND end_entry < $3)
             RETURNING end_entry, text_bytes",
            run.job,
            totals.cut_to.or(totals.cut_from),
            totals.entries
        );
        let Some(removed) = oldest.fetch_optional(&mut **tx).await? else {
            break;
        };
        totals.kept_bytes -= i64::from(removed.text_bytes);
        totals.cut_to = Some(removed.end_entry);
    }
    Ok(())
}

async fn store_totals(
    tx: &mut Transaction,
    run: &RunId,
    batch_number: i64,
    totals: &Totals,
) -> Result<()> {
    sqlx::query!(
        "UPDATE job_logs
         SET attempt = $2, batches = $3, entries = $4, kept_bytes = $5, cut_from = $6, cut_to = $7,
             loose_from = $8, loose_chunks = $9, loose_bytes = $10
         WHERE job_id = $1",
        run.job,
        run.attempt,
        batch_number,
        totals.entries,
        totals.kept_bytes,
        totals.cut_from,
        totals.cut_to,
        totals.loose_from,
        totals.loose_chunks,
        totals.loose_bytes
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// A stored chunk, which holds the entries from `first_entry` up to but not including `end_entry`.
pub struct Chunk {
    pub first_entry: i64,
    pub end_entry: i64,
    pub attempt: i32,
    pub earliest: i64,
    /// The data is left out if the chunk lies outside the wanted times.
    data: Option<Vec<u8>>,
}

pub struct NumberedEntry {
    pub number: i64,
    pub entry: Entry,
}

impl Chunk {
    /// Returns where the data is, if it has moved and has to be fetched before it is read.
    pub fn address(&self) -> Result<Option<Address>> {
        Address::in_data(self.data.as_deref().unwrap_or_default())
    }

    pub fn set_fetched_data(&mut self, data: Vec<u8>) {
        self.data = Some(data);
    }

    /// Decompresses the entries. There are none if the data was left out.
    pub fn entries(&self) -> Result<Vec<NumberedEntry>> {
        let Some(data) = &self.data else {
            return Ok(Vec::new());
        };
        let entries = codec::decode(data).map_err(|error| Error::Decode(error.into()))?;
        let numbered = (self.first_entry..)
            .zip(entries)
            .map(|(number, entry)| NumberedEntry { number, entry });
        Ok(numbered.collect())
    }
}

/// Reads the first chunks that hold any of `entries`. The last of them may reach further, if it has
/// just been merged.
pub async fn first(
    connection: &mut Connection,
    job: &str,
    entries: Range<i64>,
    times: &Range<i64>,
    limit: i64,
) -> Result<Vec<Chunk>> {
    sqlx::query_as!(
        Chunk,
        "SELECT first_entry, end_entry, attempt, earliest,
                CASE WHEN latest >= $4 AND earliest < $5 THEN data END AS data
         FROM log_chunks
         WHERE job_id = $1 AND end_entry > $2 AND first_entry < $3
           AND end_entry <= coalesce(
               (SELECT min(end_entry) FROM log_chunks WHERE job_id = $1 AND end_entry >= $3), $3)
         ORDER BY end_entry
         LIMIT $6",
        job,
        entries.start,
        entries.end,
        times.start,
        times.end,
        limit
    )
    .fetch_all(connection)
    .await
}

/// Reads chunks as [`first`] does, but from the end backwards.
pub async fn last(
    connection: &mut Connection,
    job: &str,
    entries: Range<i64>,
    times: &Range<i64>,
    limit: i64,
) -> Result<Vec<Chunk>> {
    sqlx::query_as!(
        Chunk,
        "SELECT first_entry, end_entry, attempt, earliest,
                CASE WHEN latest >= $4 AND earliest < $5 THEN data END AS data
         FROM log_chunks
         WHERE job_id = $1 AND end_entry > $2 AND first_entry < $3
           AND end_entry <= coalesce(
               (SELECT min(end_entry) FROM log_chunks WHERE job_id = $1 AND end_entry >= $3), $3)
         ORDER BY end_entry DESC
         LIMIT $6",
        job,
        entries.start,
        entries.end,
        times.start,
        times.end,
        limit
    )
    .fetch_all(connection)
    .await
}
