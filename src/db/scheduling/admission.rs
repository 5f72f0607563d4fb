//! What the scheduler reads of jobs and runs.
//!
//! A queue's line is those of its queued jobs that have no shut gate and are not parked, by
//! priority and then by age. The use of a quota is always summed from live runs, so there is no
//! stored counter to leak.

use futures::TryStreamExt;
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
    pub grace_seconds: Option<i64>,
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
    pub is_over_budget: bool,
    pub finished_pods: i32,
    pub given_back: Resources,
}

/// [`heads`] looks for no more than this many shapes in one queue.
pub const MAX_SHAPES: usize = 500;

/// Reads the front of each queue's line: the first `limit` jobs, and if there may be more, the
/// first `limit_per_shape` of each shape, or its part of `limit_of_shapes` if that is more. So a long row of jobs that must wait hides none that
/// could pass them. The jobs come in no order, and some come twice.
pub async fn heads(
    connection: &mut Connection,
    queues: &[&str],
    limit: i64,
    limit_per_shape: i64,
    limit_of_shapes: i64,
) -> Result<Vec<JobRow>> {
    sqlx::query_as!(
        JobRow,
        r#"WITH RECURSIVE line AS NOT MATERIALIZED (
               SELECT id, queue, owner, priority, created_at, requests, demand, longest_seconds,
                      grace_seconds, preemptible, reason, number, shape, not_before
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
                  longest_seconds, grace_seconds, preemptible AS "preemptible!",
                  reason AS "reason!: _", number AS "number!", shape AS "shape!"
           FROM (
               SELECT * FROM first
               UNION ALL
               SELECT head.*
               FROM (SELECT name, own, count(own) OVER (PARTITION BY name) AS kinds FROM shapes) counted,
                    LATERAL (
                   -- BETWEEN keeps the shape in the sort order, so that only its own index serves.
                   SELECT * FROM line
                   WHERE queue = name AND shape BETWEEN own AND own
                     AND coalesce(not_before <= now(), true)
                   ORDER BY shape, priority DESC, number
                   LIMIT greatest($3, $5 / nullif(kinds, 0))) head) heads"#,
        queues as _,
        limit,
        limit_per_shape,
        MAX_SHAPES as i32,
        limit_of_shapes
    )
    .fetch_all(connection)
    .await
}

/// Returns the job if it is queued, has no shut gate and has not been put off. It may be parked.
pub async fn eligible(connection: &mut Connection, id: &str) -> Result<Option<JobRow>> {
    sqlx::query_as!(
        JobRow,
        r#"SELECT id, queue, owner, priority, created_at, requests AS "requests: _",
                  demand AS "demand: _", longest_seconds, grace_seconds, preemptible,
                  reason AS "reason: _", number, shape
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

/// Calls `each` for the live runs of these jobs, or of all jobs for `None`. A row takes far more
/// memory than what the scheduler keeps of it, so the rows are never all held at once.
pub async fn live_runs(
    connection: &mut Connection,
    jobs: Option<&[String]>,
    mut each: impl FnMut(RunRow),
) -> Result<()> {
    let mut rows = sqlx::query!(
        r#"SELECT j.id, j.queue, j.owner, j.priority, j.created_at,
                  j.requests AS "requests: Resources", j.demand AS "demand: Demand",
                  j.longest_seconds, j.grace_seconds, j.preemptible, j.number, j.shape,
                  r.attempt AS "attempt!", r.cluster AS "cluster!", r.pool AS "pool!",
                  r.domains AS "domains!: Json<Vec<Domain>>", r.created_at AS "admitted_at!",
                  r.started_at, r.state = 'stopping' AS "is_stopping!",
                  r.hold IS NOT NULL AS "is_held!", r.is_over_budget AS "is_over_budget!",
                  r.finished_pods AS "finished_pods!", r.given_back AS "given_back: Resources"
           FROM (SELECT * FROM runs WHERE $1::text[] IS NULL AND finished_at IS NULL
                 UNION ALL
                 SELECT * FROM runs WHERE job_id = ANY($1) AND num_nulls(finished_at) = 1) r,
                LATERAL (SELECT * FROM jobs WHERE id = r.job_id LIMIT 1) j"#,
        jobs
    )
    .fetch(connection);
    while let Some(row) = rows.try_next().await? {
        let job = JobRow {
            id: row.id,
            queue: row.queue,
            owner: row.owner,
            priority: row.priority,
            created_at: row.created_at,
            requests: row.requests,
            demand: row.demand,
            longest_seconds: row.longest_seconds,
            grace_seconds: row.grace_seconds,
            preemptible: row.preemptible,
            reason: Reason::new(ReasonCode::Admitted, ""),
            number: row.number,
            shape: row.shape,
        };
        each(RunRow {
            job,
            attempt: row.attempt,
            cluster: row.cluster,
            pool: row.pool,
            domains: row.domains.0,
            admitted_at: row.admitted_at,
            started_at: row.started_at,
            is_stopping: row.is_stopping,
            is_held: row.is_held,
            is_over_budget: row.is_over_budget,
            finished_pods: row.finished_pods,
            given_back: row.given_back.unwrap_or_default(),
        });
    }
    Ok(())
}

/// A job of a line, with the reason that it is to be given.
pub struct NewReasonRow<'a> {
    pub id: &'a str,
    pub reason: &'a Reason,
}

/// Gives queued jobs their reasons, and returns the ids of those that have got them. A new code gets
/// an event, and counts as a change to the job's line. New wording under the same code does neither.
pub async fn set_reasons(tx: &mut Transaction, rows: &[NewReasonRow<'_>]) -> Result<Vec<String>> {
    let ids: Vec<&str> = rows.iter().map(|row| row.id).collect();
    let reasons: Vec<&Reason> = rows.iter().map(|row| row.reason).collect();
    sqlx::query_scalar!(
        r#"WITH stale AS (
               SELECT given.id, given.reason, old.reason -> 'code' <> given.reason -> 'code' AS is_news
               FROM unnest($1::text[], $2::jsonb[]) AS given (id, reason),
                    LATERAL (SELECT reason, state FROM jobs WHERE id = given.id
                             FOR NO KEY UPDATE SKIP LOCKED) old
               WHERE old.state = 'queued'
           ), changed AS (
               UPDATE jobs SET reason = stale.reason, events = events + is_news::int
               FROM stale
               WHERE jobs.id = stale.id
               RETURNING jobs.id, queue, events, attempts, jobs.reason, is_news
           ), new_events AS (
               INSERT INTO events (job_id, sequence, type, state, attempt, reason)
               SELECT id, events, 'waiting', 'queued', attempts, reason FROM changed WHERE is_news
           ), noted AS (
               INSERT INTO changes (kind, keys)
               SELECT 'line', array_agg(DISTINCT queue) FROM changed WHERE is_news HAVING count(*) > 0
           )
           SELECT id AS "id!" FROM changed"#,
        &ids as _,
        &reasons as _
    )
    .fetch_all(&mut **tx)
    .await
}

/// Locks those of the jobs that nobody else is changing, and that still wait in the queue at the same
/// index of `queues`.
pub async fn lock_waiting(
    tx: &mut Transaction,
    ids: &[&str],
    queues: &[&str],
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        r#"SELECT job.id AS "id!"
           FROM unnest($1::text[], $2::text[]) AS given (id, queue),
                LATERAL (SELECT id, state, queue FROM jobs WHERE id = given.id
                         FOR NO KEY UPDATE SKIP LOCKED) job
           WHERE job.state = 'queued' AND job.queue = given.queue"#,
        ids as _,
        queues as _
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
                  demand AS "demand: _", longest_seconds, grace_seconds, preemptible,
                  reason AS "reason: _", number, shape
           FROM jobs
           WHERE id = ANY(ARRAY(SELECT id FROM kinds))"#
    )
    .fetch_all(connection)
    .await
}

/// Puts these jobs, and the rest of their groups, back in line. It skips those that are locked.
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

/// What some live runs hold of their queue's quota.
pub struct Charge {
    pub queue: String,
    pub pool: String,
    pub runs: u32,
    pub each: Resources,
}

/// Returns what the live runs of these queues hold, with equal runs counted together.
pub async fn charges(connection: &mut Connection, queues: &[String]) -> Result<Vec<Charge>> {
    sqlx::query!(
        r#"SELECT j.queue, r.pool, j.requests AS "requests: Resources",
                  r.given_back AS "given_back: Resources", count(*) AS "runs!"
           FROM runs r JOIN jobs j ON j.id = r.job_id
           WHERE r.finished_at IS NULL AND r.queue = ANY($1)
           GROUP BY 1, 2, 3, 4"#,
        queues
    )
    .map(|mut row| {
        row.requests.subtract(&row.given_back.unwrap_or_default());
        Charge {
            queue: row.queue,
            pool: row.pool,
            runs: row.runs as u32,
            each: row.requests,
        }
    })
    .fetch_all(connection)
    .await
}
