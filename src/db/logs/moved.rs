//! The chunks whose entries have moved to S3.
//!
//! Such a chunk keeps its row, so logs are searched by number and time as before. Its data is a
//! version byte of its own, followed by an [`Address`] as JSON.

use std::ops::Range;

use chrono::NaiveDate;
use regatta_model::DateTime;
use serde::{Deserialize, Serialize};

use crate::db::{Connection, Error, Result, Transaction};

const VERSION: u8 = 2;

#[derive(Serialize, Deserialize)]
pub struct Address {
    pub key: String,
    pub bytes: Range<u64>,
}

impl Address {
    /// Returns `None` for the data of a chunk that has not moved.
    pub(super) fn in_data(data: &[u8]) -> Result<Option<Self>> {
        let [VERSION, json @ ..] = data else {
            return Ok(None);
        };
        serde_json::from_slice(json).map_err(|error| Error::Decode(error.into()))
    }

    fn to_data(&self) -> Result<Vec<u8>> {
        let mut data = vec![VERSION];
        serde_json::to_writer(&mut data, self).map_err(|error| Error::Encode(error.into()))?;
        Ok(data)
    }
}

/// A job that has ended. It also marks a place in the list of those.
#[derive(Clone)]
pub struct EndedJob {
    pub finished_at: DateTime,
    pub id: String,
    pub has_unmoved_chunks: bool,
}

/// Lists the next jobs in the order in which they have ended.
pub async fn ended_after(
    connection: &mut Connection,
    after: &EndedJob,
    limit: i64,
) -> Result<Vec<EndedJob>> {
    sqlx::query_as!(
        EndedJob,
        r#"SELECT finished_at AS "finished_at!", id,
                  EXISTS (SELECT FROM log_chunks WHERE job_id = id AND substring(data FOR 1) <> $4)
                      AS "has_unmoved_chunks!"
           FROM jobs
           WHERE finished_at >= $1 AND (finished_at, id) > ($1, $2)
           ORDER BY finished_at, id
           LIMIT $3"#,
        after.finished_at,
        after.id,
        limit,
        &[VERSION]
    )
    .fetch_all(connection)
    .await
}

pub struct UnmovedChunk {
    pub day: NaiveDate,
    pub end_entry: i64,
    pub data: Vec<u8>,
}

/// Reads a job's first chunks that have not moved. They are all of one day, and all but the last
/// fit in `most_bytes`.
pub async fn unmoved(
    connection: &mut Connection,
    job: &str,
    most_bytes: i64,
) -> Result<Vec<UnmovedChunk>> {
    sqlx::query_as!(
        UnmovedChunk,
        r#"SELECT day AS "day!", end_entry AS "end_entry!", data AS "data!"
           FROM (SELECT day, end_entry, data, min(day) OVER () AS first_day,
                        sum(octet_length(data)) OVER (ORDER BY day, end_entry) - octet_length(data) AS before
                 FROM log_chunks
                 WHERE job_id = $1 AND substring(data FOR 1) <> $3) AS chunks
           WHERE day = first_day AND before < $2
           ORDER BY end_entry"#,
        job,
        most_bytes,
        &[VERSION]
    )
    .fetch_all(connection)
    .await
}

/// Records that an object holds the data of these chunks, end to end. If another replica has moved
/// some of them first, or the job is gone, this returns `false` and the transaction must be dropped.
pub async fn record(
    tx: &mut Transaction,
    job: &str,
    key: &str,
    chunks: &[UnmovedChunk],
) -> Result<bool> {
    let mut addresses = Vec::new();
    let mut start = 0;
    for chunk in chunks {
        let end = start + chunk.data.len() as u64;
        addresses.push(
            Address {
                key: key.to_owned(),
                bytes: start..end,
            }
            .to_data()?,
        );
        start = end;
    }
    let ends: Vec<i64> = chunks.iter().map(|chunk| chunk.end_entry).collect();
    let day = chunks.first().map(|chunk| chunk.day);
    // The job is locked before its chunks, as when it is deleted.
    let kept = sqlx::query!(
        "WITH claimed AS (DELETE FROM stray_objects WHERE key = $1 AND remove_after > now() RETURNING key)
         INSERT INTO log_objects
         SELECT key, id, $3 FROM claimed, jobs WHERE id = $2 FOR NO KEY UPDATE OF jobs",
        key,
        job,
        day
    )
    .execute(&mut **tx)
    .await?;
    let replaced = sqlx::query!(
        "UPDATE log_chunks SET data = address
         FROM unnest($3::bigint[], $4::bytea[]) AS moved (moved_end, address)
         WHERE job_id = $1 AND day = $2 AND end_entry = moved_end AND substring(data FOR 1) <> $5",
        job,
        day,
        &ends,
        &addresses,
        &[VERSION]
    )
    .execute(&mut **tx)
    .await?;
    Ok(kept.rows_affected() == 1 && replaced.rows_affected() == chunks.len() as u64)
}

/// Leaves the objects of deleted jobs, and of the days before `first_kept`, to the collector of strays.
pub async fn abandon_objects(connection: &mut Connection, first_kept: NaiveDate) -> Result<()> {
    sqlx::query!(
        "WITH abandoned AS (DELETE FROM log_objects WHERE job_id IS NULL OR day < $1 RETURNING key)
         INSERT INTO stray_objects SELECT key, now() FROM abandoned",
        first_kept
    )
    .execute(connection)
    .await?;
    Ok(())
}
