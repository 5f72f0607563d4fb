//! What keeps a waiting job out of its queue's line: the jobs that it depends on, and its array's limit.
//!
//! A job's `gates` count these. One that others wait for is `watched`, and stays so until its end has been passed on.

use regatta_model::job::JobState;
use regatta_model::job::explanation::Awaited;
use regatta_model::job::spec::Condition;

use crate::db::{Connection, Result, Transaction};

pub struct Edge {
    pub job: String,
    pub awaited: String,
    pub when: Condition,
}

/// Fails with a broken reference if an awaited job has been deleted.
pub async fn insert_edges(tx: &mut Transaction, edges: &[Edge]) -> Result<()> {
    let jobs: Vec<_> = edges.iter().map(|edge| edge.job.as_str()).collect();
    let awaited: Vec<_> = edges.iter().map(|edge| edge.awaited.as_str()).collect();
    let conditions: Vec<_> = edges.iter().map(|edge| edge.when.as_str()).collect();
    // Written even where it is set already: the row's lock keeps an ending from being passed on without these edges.
    sqlx::query!(
        "UPDATE jobs SET watched = true WHERE id = ANY($1)",
        &awaited as _
    )
    .execute(&mut **tx)
    .await?;
    sqlx::query!(
        "INSERT INTO dependencies SELECT * FROM unnest($1::text[], $2::text[], $3::text[])",
        &jobs as _,
        &awaited as _,
        &conditions as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Whether the job's end is yet to be passed on.
pub async fn is_watched(connection: &mut Connection, job: &str) -> Result<bool> {
    let watched = sqlx::query_scalar!("SELECT watched FROM jobs WHERE id = $1", job)
        .fetch_optional(connection)
        .await?;
    Ok(watched == Some(true))
}

pub struct Ending {
    pub id: String,
    pub state: JobState,
    pub array_id: Option<String>,
}

pub async fn take_endings(
    tx: &mut Transaction,
    only: Option<&str>,
    most: i64,
) -> Result<Vec<Ending>> {
    sqlx::query_as!(
        Ending,
        r#"UPDATE jobs SET watched = false
           WHERE id IN (SELECT id FROM jobs WHERE watched AND finished_at IS NOT NULL AND ($1::text IS NULL OR id = $1)
                        LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED)
           RETURNING id, state AS "state: _", array_id"#,
        only,
        most
    )
    .fetch_all(&mut **tx)
    .await
}

/// Opens a gate of each job whose condition is met, and returns the others.
pub async fn remove_edges_to(
    tx: &mut Transaction,
    awaited: &str,
    has_succeeded: bool,
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        r#"WITH removed AS (
               DELETE FROM dependencies WHERE awaited = $1 RETURNING job_id, $2 OR condition = 'ended' AS is_met
           ), opened AS (
               UPDATE jobs SET gates = gates - 1, reason = CASE
                   WHEN state <> 'queued' THEN reason
                   WHEN gates = 1 THEN '{"code": "queued", "message": "Waiting in its queue."}'
                   WHEN gates = 2 AND array_held THEN '{"code": "array_limit", "message": "Waiting its turn in its array."}'
                   ELSE reason END
               FROM removed WHERE id = job_id AND is_met
           )
           SELECT job_id AS "id!" FROM removed WHERE NOT is_met"#,
        awaited,
        has_succeeded
    )
    .fetch_all(&mut **tx)
    .await
}

/// Lets in as many of an array's next jobs as its limit now has room for.
pub async fn open_next_of_array(tx: &mut Transaction, array: &str) -> Result<()> {
    sqlx::query!(
        r#"UPDATE jobs SET gates = gates - 1, array_held = false, reason = CASE
             WHEN gates = 1 AND state = 'queued' THEN '{"code": "queued", "message": "Waiting in its queue."}' ELSE reason END
         WHERE id IN (
             SELECT id FROM (SELECT id, array_held FROM jobs WHERE array_id = $1 AND finished_at IS NULL ORDER BY number
                             LIMIT (SELECT (array_place ->> 'parallelism')::int FROM job_specs WHERE job_id =
                                       (SELECT id FROM jobs WHERE array_id = $1 AND finished_at IS NULL LIMIT 1))) first
             WHERE array_held)"#,
        array
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Some of the jobs that a job still waits for.
pub async fn awaited_by(connection: &mut Connection, job: &str) -> Result<Vec<Awaited>> {
    sqlx::query_as!(
        Awaited,
        r#"SELECT awaited AS job, state AS "state: _", condition AS "when: _"
           FROM dependencies JOIN jobs ON id = awaited WHERE job_id = $1 ORDER BY number LIMIT 20"#,
        job
    )
    .fetch_all(connection)
    .await
}
