//! Gates, which keep a waiting job out of its queue's line.
//!
//! A job has one gate for each job that it depends on, and one more while its array's limit holds
//! it back. The column `gates` counts those that are still shut. A job whose end may open a gate is
//! `watched`, and stays so until the scheduler has passed its end on.

use regatta_model::job::JobState;
use regatta_model::job::explanation::Awaited;
use regatta_model::job::spec::Condition;
use regatta_model::reason::{Reason, ReasonCode};

use super::waiting_in_queue;
use crate::db::{Connection, Result, Transaction};

/// A dependency: `job` waits until `awaited` meets the condition.
pub struct Edge {
    pub job: String,
    pub awaited: String,
    pub when: Condition,
}

/// Stores dependencies. It fails with a broken reference if an awaited job has been deleted.
pub async fn insert_edges(tx: &mut Transaction, edges: &[Edge]) -> Result<()> {
    let jobs: Vec<_> = edges.iter().map(|edge| edge.job.as_str()).collect();
    let awaited: Vec<_> = edges.iter().map(|edge| edge.awaited.as_str()).collect();
    let conditions: Vec<_> = edges.iter().map(|edge| edge.when.as_str()).collect();
    // The flag is written even where it is set already, because the row's lock keeps an ending from
    // being passed on without these edges.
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

/// Says whether the job's end is yet to be passed on.
pub async fn is_watched(connection: &mut Connection, job: &str) -> Result<bool> {
    let watched = sqlx::query_scalar!("SELECT watched FROM jobs WHERE id = $1", job)
        .fetch_optional(connection)
        .await?;
    Ok(watched == Some(true))
}

/// Says whether any watched job has ended.
pub async fn has_endings(connection: &mut Connection) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT EXISTS (SELECT FROM jobs WHERE watched AND finished_at IS NOT NULL) AS "exists!""#
    )
    .fetch_one(connection)
    .await
}

/// A watched job that has ended.
pub struct Ending {
    pub id: String,
    pub state: JobState,
    /// This is set only if the job is in an array that limits how many run at a time.
    pub array_id: Option<String>,
}

/// Stops watching up to `limit` jobs that have ended, or only the given one, and returns them.
pub async fn take_endings(
    tx: &mut Transaction,
    only: Option<&str>,
    limit: i64,
) -> Result<Vec<Ending>> {
    sqlx::query_as!(
        Ending,
        r#"UPDATE jobs SET watched = false
           WHERE id IN (
               SELECT id FROM jobs
               WHERE watched AND finished_at IS NOT NULL AND ($1::text IS NULL OR id = $1)
               LIMIT $2
               FOR NO KEY UPDATE SKIP LOCKED)
           RETURNING id, state AS "state: _", array_id"#,
        only,
        limit
    )
    .fetch_all(&mut **tx)
    .await
}

/// Removes the dependencies on a job that has ended, and opens a gate of each job whose condition
/// is met. Returns the other jobs, which can now never start.
pub async fn remove_edges_to(tx: &mut Transaction, ending: &Ending) -> Result<Vec<String>> {
    let has_succeeded = ending.state == JobState::Succeeded;
    let in_queue = waiting_in_queue();
    let in_array = Reason::new(ReasonCode::ArrayLimit, "Waiting its turn in its array.");
    sqlx::query_scalar!(
        r#"WITH removed AS (
               DELETE FROM dependencies
               WHERE awaited = $1
               RETURNING job_id, $2 OR condition = 'ended' AS is_met
           ), opened AS (
               UPDATE jobs
               SET gates = gates - 1,
                   reason = CASE WHEN state <> 'queued' THEN reason
                                 WHEN gates = 1 THEN $3
                                 WHEN gates = 2 AND array_held THEN $4
                                 ELSE reason END
               FROM removed
               WHERE id = job_id AND is_met
           )
           SELECT job_id AS "id!" FROM removed WHERE NOT is_met"#,
        ending.id,
        has_succeeded,
        &in_queue as _,
        &in_array as _
    )
    .fetch_all(&mut **tx)
    .await
}

/// Lets in as many of an array's next jobs as its limit now has room for.
pub async fn open_next_of_array(tx: &mut Transaction, array: &str) -> Result<()> {
    let in_queue = waiting_in_queue();
    sqlx::query!(
        "UPDATE jobs
         SET gates = gates - 1, array_held = false,
             reason = CASE WHEN gates = 1 AND state = 'queued' THEN $2 ELSE reason END
         WHERE id IN (
             SELECT id
             FROM (SELECT id, array_held FROM jobs
                   WHERE array_id = $1 AND finished_at IS NULL
                   ORDER BY number
                   LIMIT (SELECT (array_place ->> 'parallelism')::int
                          FROM job_specs
                          WHERE job_id = (SELECT id FROM jobs
                                          WHERE array_id = $1 AND finished_at IS NULL
                                          LIMIT 1))) first
             WHERE array_held)",
        array,
        &in_queue as _
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Returns the oldest of the jobs that a job still waits for.
pub async fn awaited_by(connection: &mut Connection, job: &str) -> Result<Vec<Awaited>> {
    sqlx::query_as!(
        Awaited,
        r#"SELECT awaited AS job, state AS "state: _", condition AS "when: _"
           FROM dependencies JOIN jobs ON id = awaited
           WHERE job_id = $1
           ORDER BY number
           LIMIT 20"#,
        job
    )
    .fetch_all(connection)
    .await
}
