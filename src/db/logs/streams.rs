//! The containers that a job's log comes from, and how far each has been read.

use regatta_model::job::log::Stream;
use regatta_model::job::run::RunId;

use crate::db::{Connection, Result};

pub struct StoredStream {
    pub attempt: i32,
    pub first_entry: i64,
    pub has_gap: bool,
    pub stream: Stream,
}

/// Adds or updates streams. New ones begin at `first_entry`, and `with_gaps` holds the numbers of
/// those that have just got a gap.
pub async fn put(
    connection: &mut Connection,
    run: &RunId,
    streams: &[Stream],
    first_entry: i64,
    with_gaps: &[i32],
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO log_streams AS old (job_id, attempt, number, first_entry, has_gap, detail)
         SELECT $1, $2, (detail ->> 'number')::int, $4, (detail ->> 'number')::int = ANY($5), detail
         FROM unnest($3::jsonb[]) AS detail
         ON CONFLICT (job_id, attempt, number) DO UPDATE
         SET detail = excluded.detail, has_gap = old.has_gap OR excluded.has_gap",
        run.job,
        run.attempt,
        streams as _,
        first_entry,
        with_gaps
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Reads the streams of one of a job's runs, or of all its runs for `None`.
pub async fn of_job(
    connection: &mut Connection,
    job: &str,
    attempt: Option<i32>,
) -> Result<Vec<StoredStream>> {
    sqlx::query_as!(
        StoredStream,
        r#"SELECT attempt, first_entry, has_gap, detail AS "stream: _" FROM log_streams
           WHERE job_id = $1 AND ($2::int IS NULL OR attempt = $2) ORDER BY attempt, number"#,
        job,
        attempt
    )
    .fetch_all(connection)
    .await
}
