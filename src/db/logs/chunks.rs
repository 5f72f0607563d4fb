//! A job's log: its running totals, and its entries in compressed chunks.

use std::ops::Range;

use regatta_model::job::log::Entry;
use regatta_model::job::run::RunId;

use super::codec;
use crate::db::{Connection, Error, Result, Transaction};

/// Large enough to compress well, and small enough that a tail reads little.
const CHUNK_BYTES: usize = 256 << 10;
/// A program that prints slowly gets a row for each line. Those are merged this many at a time, up to this size.
const MOST_LOOSE_CHUNKS: i32 = 32;
const MOST_LOOSE_BYTES: i64 = 64 << 10;

#[derive(Debug, Default)]
pub struct Totals {
    pub attempt: i32,
    pub batches: i64,
    pub entries: i64,
    kept_bytes: i64,
    cut_from: Option<i64>,
    cut_to: Option<i64>,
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

    fn seal(&mut self) {
        (self.loose_from, self.loose_chunks, self.loose_bytes) = (self.entries, 0, 0);
    }

    /// The entries that the size cap has removed.
    pub fn cut(&self) -> Range<i64> {
        self.cut_from
            .zip(self.cut_to)
            .map_or(0..0, |(from, to)| from..to)
    }
}

pub async fn totals(connection: &mut Connection, job: &str) -> Result<Totals> {
    let totals = sqlx::query_as!(
        Totals,
        "SELECT attempt, batches, entries, kept_bytes, cut_from, cut_to, loose_from, loose_chunks, loose_bytes
         FROM job_logs WHERE job_id = $1",
        job
    );
    Ok(totals.fetch_optional(connection).await?.unwrap_or_default())
}

/// For each job, its events and log entries counted together, unless it is gone.
pub async fn progress(connection: &mut Connection, jobs: &[String]) -> Result<Vec<Option<i64>>> {
    sqlx::query_scalar!(
        "SELECT (SELECT events FROM jobs WHERE id = wanted) + coalesce((SELECT entries FROM job_logs WHERE job_id = wanted), 0)
         FROM unnest($1::text[]) AS wanted",
        jobs
    )
    .fetch_all(connection)
    .await
}

pub async fn lock_totals(tx: &mut Transaction, job: &str) -> Result<Totals> {
    sqlx::query_as!(
        Totals,
        "INSERT INTO job_logs AS old (job_id) VALUES ($1) ON CONFLICT (job_id) DO UPDATE SET batches = old.batches
         RETURNING attempt, batches, entries, kept_bytes, cut_from, cut_to, loose_from, loose_chunks, loose_bytes",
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

/// Compresses entries into chunks that are small beside the cap, so that cutting whole ones keeps to it.
pub fn pack(mut entries: &[Entry], cap: u64) -> Result<Vec<Packed>> {
    let target = CHUNK_BYTES.min(usize::try_from(cap / 8).unwrap_or(usize::MAX));
    let mut chunks = Vec::new();
    while !entries.is_empty() {
        let mut text_bytes = 0;
        let full = entries.iter().position(|entry| {
            text_bytes += entry.bytes.len();
            text_bytes >= target
        });
        let (chunk, rest) = entries.split_at(full.map_or(entries.len(), |last| last + 1));
        let times = || chunk.iter().map(|entry| entry.time);
        chunks.push(Packed {
            entries: chunk.len() as i64,
            earliest: times().min().unwrap_or_default(),
            latest: times().max().unwrap_or_default(),
            text_bytes: i32::try_from(text_bytes).unwrap_or(i32::MAX),
            data: codec::encode(chunk).map_err(|error| Error::Encode(error.into()))?,
        });
        entries = rest;
    }
    Ok(chunks)
}

async fn insert(tx: &mut Transaction, run: &RunId, first_entry: i64, chunk: &Packed) -> Result<()> {
    sqlx::query!(
        "INSERT INTO log_chunks (job_id, first_entry, end_entry, attempt, earliest, latest, text_bytes, data)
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

async fn merge_loose(tx: &mut Transaction, run: &RunId, totals: &mut Totals) -> Result<()> {
    let loose = sqlx::query_as!(
        Chunk,
        r#"WITH loose AS (DELETE FROM log_chunks WHERE job_id = $1 AND end_entry > $2 RETURNING *)
           SELECT first_entry, end_entry, attempt, earliest, data AS "data?" FROM loose ORDER BY end_entry"#,
        run.job,
        totals.loose_from
    );
    let mut entries = Vec::new();
    for chunk in loose.fetch_all(&mut **tx).await? {
        entries.extend(chunk.entries()?.into_iter().map(|(_, entry)| entry));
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

/// Adds a run's next batch. Past `cap`, the log's first half stays and its oldest later chunks go.
pub async fn append(
    tx: &mut Transaction,
    run: &RunId,
    number: i64,
    mut totals: Totals,
    chunks: &[Packed],
    closes: bool,
    cap: u64,
) -> Result<()> {
    let cap = i64::try_from(cap).unwrap_or(i64::MAX);
    let most_loose = MOST_LOOSE_BYTES.min(cap / 16);
    if totals.attempt != run.attempt {
        totals.seal();
    }
    for chunk in chunks {
        insert(tx, run, totals.entries, chunk).await?;
        let bytes = i64::from(chunk.text_bytes);
        (totals.entries, totals.kept_bytes) =
            (totals.entries + chunk.entries, totals.kept_bytes + bytes);
        (totals.loose_chunks, totals.loose_bytes) =
            (totals.loose_chunks + 1, totals.loose_bytes + bytes);
        let starts_cut = totals.cut_from.is_none() && totals.kept_bytes >= cap / 2;
        let is_full = starts_cut || totals.loose_bytes >= most_loose;
        if totals.loose_chunks > 1
            && bytes < most_loose
            && (is_full || totals.loose_chunks >= MOST_LOOSE_CHUNKS)
        {
            merge_loose(tx, run, &mut totals).await?;
        }
        if starts_cut {
            totals.cut_from = Some(totals.entries);
        }
        if is_full {
            totals.seal();
        }
    }
    if closes && totals.loose_chunks > 1 {
        merge_loose(tx, run, &mut totals).await?;
    }
    while totals.kept_bytes > cap {
        let oldest = sqlx::query!(
            "DELETE FROM log_chunks WHERE job_id = $1 AND end_entry = (
                 SELECT min(end_entry) FROM log_chunks WHERE job_id = $1 AND end_entry > $2 AND end_entry < $3)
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
    sqlx::query!(
        "UPDATE job_logs SET attempt = $2, batches = $3, entries = $4, kept_bytes = $5, cut_from = $6, cut_to = $7,
                             loose_from = $8, loose_chunks = $9, loose_bytes = $10
         WHERE job_id = $1",
        run.job,
        run.attempt,
        number,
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

pub struct Chunk {
    pub first_entry: i64,
    pub end_entry: i64,
    pub attempt: i32,
    pub earliest: i64,
    /// Left out where the chunk lies outside the wanted times.
    data: Option<Vec<u8>>,
}

impl Chunk {
    /// The entries with their numbers.
    pub fn entries(&self) -> Result<Vec<(i64, Entry)>> {
        let entries = self.data.as_deref().map(codec::decode).transpose();
        Ok((self.first_entry..)
            .zip(
                entries
                    .map_err(|error| Error::Decode(error.into()))?
                    .unwrap_or_default(),
            )
            .collect())
    }
}

/// The first chunks that hold any of `entries`. The last may reach further, if it has just been merged.
pub async fn first(
    connection: &mut Connection,
    job: &str,
    entries: Range<i64>,
    times: &Range<i64>,
    limit: i64,
) -> Result<Vec<Chunk>> {
    sqlx::query_as!(
        Chunk,
        "SELECT first_entry, end_entry, attempt, earliest, CASE WHEN latest >= $4 AND earliest < $5 THEN data END AS data
         FROM log_chunks WHERE job_id = $1 AND end_entry > $2 AND first_entry < $3
           AND end_entry <= coalesce((SELECT min(end_entry) FROM log_chunks WHERE job_id = $1 AND end_entry >= $3), $3)
         ORDER BY end_entry LIMIT $6",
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

/// Like [`first`], from the end backwards.
pub async fn last(
    connection: &mut Connection,
    job: &str,
    entries: Range<i64>,
    times: &Range<i64>,
    limit: i64,
) -> Result<Vec<Chunk>> {
    sqlx::query_as!(
        Chunk,
        "SELECT first_entry, end_entry, attempt, earliest, CASE WHEN latest >= $4 AND earliest < $5 THEN data END AS data
         FROM log_chunks WHERE job_id = $1 AND end_entry > $2 AND first_entry < $3
           AND end_entry <= coalesce((SELECT min(end_entry) FROM log_chunks WHERE job_id = $1 AND end_entry >= $3), $3)
         ORDER BY end_entry DESC LIMIT $6",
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
