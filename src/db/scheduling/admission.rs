//! What the scheduler reads of jobs and runs.
//!
//! A queue's line is those of its queued jobs that have no shut gate and are not parked, by
//! priority and then by age. The use of a quota is always summed from live runs, so there is no
//! counter to leak.

use regatta_model::DateTime;
use regatta_model::job::demand::Demand;
use regatta_model::protocol::Domain;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::resources::Resources;
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction};

/// What the scheduler needs to know of a job.
pub struct JobRow {
    pub id: String,
    pub queue: String,
    pub owner: String,
    pub priority: i32,
    pub created_at: DateTime,
    pub requests: Resources,
    pub demand: Demand,
    pub longest_seconds: Option<i64>,
    pub preemptible: bool,
    pub reason: Reason,
    /// Numbers rise in the order of submission.
    pub number: i64,
    /// Jobs have the same shape if, to the scheduler, they differ only in their place in line.
    pub shape: i64,
}

/// A run that has not ended, with its job.
pub struct RunRow {
    pub job: JobRow,
    pub attempt: i32,
    pub cluster: String,
    pub pool: String,
    pub domains: Vec<Domain>,
    pub admitted_at: DateTime,
    pub started_at: Option<DateTime>,
    pub is_stopping: bool,
    pub is_held: bool,
}

/// [`heads`] looks for no more than this many shapes in one queue.
pub const MAX_SHAPES: usize = 500;

/// Reads the front of each queue's line: the first `limit` jobs, and if there may be more, the
/// first `limit_per_shape` of each shape. So a long row of jobs that must wait hides none that
/// could pass them. The jobs come in no order, and some come twice.
pub async fn heads(
    connection: &mut Connection,
    queues: &[&str],
    limit: i64,
    limit_per_shape: i64,
) -> Result<Vec<JobRow>> {
    sqlx::query_as!(
        JobRow,
        r#"WITH RECURSIVE line AS NOT MATERIALIZED (
               SELECT id, queue, owner, priority, created_at, requests, demand, longest_seconds,
                      preemptible, reason, number, shape, not_before
               FROM jobs
               WHERE state = 'queued' AND gates = 0 AND parked_as IS NULL
           ), first AS (
               SELECT head.*
               FROM unnest($1::text[]) AS name, LATERAL (
                   SELECT * FROM line
                   WHERE queue = name AND coalesce(not_before <= now(), true)
                   ORDER BY priority DESC, number
                   LIMIT $2) head
           ), shapes (name, own, nth) AS (
               SELECT queue,
                      (SELECT shape FROM line WHERE queue = first.queue ORDER BY shape LIMIT 1),
                      1
               FROM first
               GROUP BY queue
               HAVING count(*) = $2
               UNION ALL
               SELECT name,
                      (SELECT shape FROM line
                       WHERE queue = name AND shape > own
                       ORDER BY shape
                       LIMIT 1),
                      nth + 1
               FROM shapes
               WHERE own IS NOT NULL AND nth < $4
           )
           SELECT id AS "id!", queue AS "queue!", owner AS "owner!", priority AS "priority!",
                  created_at AS "created_at!", requests AS "requests!: _", demand AS "demand!: _",
                  longest_seconds, preemptible AS "preemptible!", reason AS "reason!: _",
                  number AS "number!", shape AS "shape!"
           FROM (
               SELECT * FROM first
               UNION ALL
               SELECT head.* FROM shapes, LATERAL (
                   -- BETWEEN keeps the shape in the sort order, so that only its own index serves.
                   SELECT * FROM line
                   WHERE queue = name AND shape BETWEEN own AND own
                     AND coalesce(not_before <= now(), true)
                   ORDER BY shape, priority DESC, number
                   LIMIT $3) head) heads"#,
        queues as _,
        limit,
        limit_per_shape,
        MAX_SHAPES as i32
    )
    .fetch_all(connection)
    .await
}

/// Says whether any of these queues has a job in line.
pub async fn any_in_line(connection: &mut Connection, queues: &[&str]) -> Result<bool> {
    sqlx::query_scalar!(
        r#"SELECT EXISTS (
               SELECT FROM unnest($1::text[]) AS wanted, LATERAL (
                   SELECT FROM jobs
                   WHERE queue = wanted AND state = 'queued' AND gates = 0 AND parked_as IS NULL
                   ORDER BY priority DESC, number
                   LIMIT 1) first) AS "any!""#,
        queues as _
    )
    .fetch_one(connection)
    .await
}

/// Returns the job if it is queued, has no shut gate and has not been put off. It may be parked.
pub async fn eligible(connection: &mut Connection, id: &str) -> Result<Option<JobRow>> {
    sqlx::query_as!(
        JobRow,
        r#"SELECT id, queue, owner, priority, created_at, requests AS "requests: _",
                  demand AS "demand: _", longest_seconds, preemptible, reason AS "reason: _",
                  number, shape
           FROM jobs
           WHERE id = $1 AND state = 'queued' AND gates = 0
             AND coalesce(not_before <= now(), true)"#,
        id
    )
    .fetch_optional(connection)
    .await
}

/// Returns the job's place in its line, counted from 1, unless it is further back than `limit`.
pub async fn position(
    connection: &mut Connection,
    job: &JobRow,
    limit: i64,
) -> Result<Option<i64>> {
    let position = sqlx::query_scalar!(
        r#"WITH line AS NOT MATERIALIZED (
               SELECT priority, number FROM jobs
               WHERE queue = $1 AND state = 'queued' AND gates = 0 AND parked_as IS NULL
                 AND coalesce(not_before <= now(), true)
           )
           SELECT count(*) + 1 AS "position!"
           FROM (
               (SELECT FROM line WHERE priority > $2 ORDER BY priority DESC, number LIMIT $4)
               UNION ALL
               (SELECT FROM line WHERE priority = $2 AND number < $3 ORDER BY number LIMIT $4)
               LIMIT $4) ahead"#,
        job.queue,
        job.priority,
        job.number,
        limit
    )
    .fetch_one(connection)
    .await?;
    Ok((position <= limit).then_some(position))
}

/// Returns the live runs of these queues, in the order of admission.
pub async fn live_runs(connection: &mut Connection, queues: &[&str]) -> Result<Vec<RunRow>> {
    sqlx::query!(
        r#"SELECT j.id, j.queue, j.owner, j.priority, j.created_at,
                  j.requests AS "requests: Resources", j.demand AS "demand: Demand",
                  j.longest_seconds, j.preemptible, j.number, j.shape,
                  r.attempt, r.cluster, r.pool, r.domains AS "domains: Json<Vec<Domain>>",
                  r.created_at AS admitted_at, r.started_at, r.state = 'stopping' AS "is_stopping!",
                  r.hold IS NOT NULL AS "is_held!"
           FROM runs r, LATERAL (SELECT * FROM jobs WHERE id = r.job_id LIMIT 1) j
           WHERE r.finished_at IS NULL AND r.queue = ANY($1)
           ORDER BY r.created_at, j.number"#,
        queues as _
    )
    .map(|row| {
        let job = JobRow {
            id: row.id,
            queue: row.queue,
            owner: row.owner,
            priority: row.priority,
            created_at: row.created_at,
            requests: row.requests,
            demand: row.demand,
            longest_seconds: row.longest_seconds,
            preemptible: row.preemptible,
            reason: Reason::new(ReasonCode::Admitted, ""),
            number: row.number,
            shape: row.shape,
        };
        RunRow {
            job,
            attempt: row.attempt,
            cluster: row.cluster,
            pool: row.pool,
            domains: row.domains.0,
            admitted_at: row.admitted_at,
            started_at: row.started_at,
            is_stopping: row.is_stopping,
            is_held: row.is_held,
        }
    })
    .fetch_all(connection)
    .await
}

/// Locks those of the jobs that still wait in `queue` and that nobody else is changing.
pub async fn lock_waiting(tx: &mut Transaction, ids: &[&str], queue: &str) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT id FROM jobs
         WHERE id = ANY($1) AND state = 'queued' AND queue = $2
         FOR NO KEY UPDATE SKIP LOCKED",
        ids as _,
        queue
    )
    .fetch_all(&mut **tx)
    .await
}

/// Takes jobs that could run nowhere out of their queue's line. Jobs with the same needs get the
/// same `parked_as`, and so make up a group that is checked and unparked as one.
pub async fn park(tx: &mut Transaction, ids: &[String]) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET parked_as = md5(concat(queue, requests, demand, preemptible))::uuid
         WHERE id = ANY($1)",
        ids
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Returns one job of each group of parked jobs.
pub async fn parked(connection: &mut Connection) -> Result<Vec<JobRow>> {
    sqlx::query_as!(
        JobRow,
        r#"WITH RECURSIVE kinds AS (
               (SELECT id, parked_as FROM jobs
                WHERE state = 'queued' AND parked_as IS NOT NULL
                ORDER BY parked_as
                LIMIT 1)
               UNION ALL
               SELECT next.* FROM kinds, LATERAL (
                   SELECT id, parked_as FROM jobs
                   WHERE state = 'queued' AND parked_as > kinds.parked_as
                   ORDER BY parked_as
                   LIMIT 1) next
           )
           SELECT id AS "id!", queue, owner, priority, created_at, requests AS "requests: _",
                  demand AS "demand: _", longest_seconds, preemptible, reason AS "reason: _",
                  number, shape
           FROM jobs
           WHERE id = ANY(ARRAY(SELECT id FROM kinds))"#
    )
    .fetch_all(connection)
    .await
}

/// Puts these jobs, and the rest of their groups, back in line.
pub async fn unpark(tx: &mut Transaction, ids: &[String]) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET parked_as = NULL
         WHERE id IN (
             SELECT id FROM jobs
             WHERE state = 'queued'
               AND parked_as IN (SELECT parked_as FROM jobs WHERE id = ANY($1))
             FOR NO KEY UPDATE SKIP LOCKED)",
        ids
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Counts the queued jobs of each queue, up to `limit`, in the order of `queues`.
pub async fn count_waiting(
    connection: &mut Connection,
    queues: &[String],
    limit: i64,
) -> Result<Vec<i64>> {
    sqlx::query_scalar!(
        r#"SELECT (SELECT count(*)
                   FROM (SELECT FROM jobs
                         WHERE queue = wanted.name AND state = 'queued'
                         LIMIT $2) few) AS "count!"
           FROM unnest($1::text[]) WITH ORDINALITY AS wanted (name, place)
           ORDER BY place"#,
        queues,
        limit
    )
    .fetch_all(connection)
    .await
}

/// What a live run holds of its queue's quota.
pub struct Charge {
    pub queue: String,
    pub pool: String,
    pub requests: Resources,
}

/// Returns the charge of each live run of these queues.
pub async fn charges(connection: &mut Connection, queues: &[String]) -> Result<Vec<Charge>> {
    sqlx::query!(
        r#"SELECT j.queue, r.pool, j.requests AS "requests: Resources"
           FROM runs r JOIN jobs j ON j.id = r.job_id
           WHERE r.finished_at IS NULL AND r.queue = ANY($1)"#,
        queues
    )
    .map(|row| Charge {
        queue: row.queue,
        pool: row.pool,
        requests: row.requests,
    })
    .fetch_all(connection)
    .await
}

/// Returns the first `limit` jobs of a queue's line, or only those of one owner.
pub async fn first_in_line(
    connection: &mut Connection,
    queue: &str,
    owner: Option<&str>,
    limit: i64,
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT id FROM jobs
         WHERE queue = $1 AND state = 'queued' AND gates = 0 AND parked_as IS NULL
           AND owner = coalesce($2, owner)
         ORDER BY priority DESC, number
         LIMIT $3",
        queue,
        owner,
        limit
    )
    .fetch_all(connection)
    .await
}
