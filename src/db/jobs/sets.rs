//! Job sets. A set has no row of its own: it is all of one owner's jobs that carry its name.

use std::collections::BTreeMap;

use regatta_model::job::JobState;
use regatta_model::job::set::JobSet;
use regatta_model::reason::Reason;
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction};

/// Lists an owner's sets by name, from `first` on. Only jobs in `queues` count, unless that is
/// `None`.
pub async fn list(
    connection: &mut Connection,
    owner: &str,
    queues: Option<&[String]>,
    first: &str,
    limit: i64,
) -> Result<Vec<JobSet>> {
    sqlx::query!(
        r#"SELECT job_set AS "name!", sum(jobs)::bigint AS "total!",
                  min(created_at) AS "created_at!",
                  jsonb_object_agg(state, jobs) AS "counts!: Json<BTreeMap<String, i64>>",
                  CASE WHEN bool_and(finished_at IS NOT NULL) THEN max(finished_at) END
                      AS finished_at
           FROM (
               SELECT job_set, state, count(*) AS jobs, min(created_at) AS created_at,
                      max(finished_at) AS finished_at
               FROM jobs
               WHERE owner = $1
                 AND ($2::text[] IS NULL
                      OR (queue = ANY($2) AND is_of_present_queue(queue, finished_at)))
                 AND job_set IN (
                     SELECT DISTINCT job_set FROM jobs
                     WHERE owner = $1 AND job_set >= $3
                       AND ($2::text[] IS NULL
                            OR (queue = ANY($2) AND is_of_present_queue(queue, finished_at)))
                     ORDER BY 1
                     LIMIT $4)
               GROUP BY 1, 2) by_state
           GROUP BY 1
           ORDER BY 1"#,
        owner,
        queues,
        first,
        limit
    )
    .map(|row| JobSet {
        name: row.name,
        owner: owner.to_owned(),
        total: row.total,
        counts: row.counts.0,
        created_at: row.created_at,
        finished_at: row.finished_at,
    })
    .fetch_all(connection)
    .await
}

pub struct Membership {
    pub job_set: String,
    pub id: String,
}

/// Returns up to `limit` jobs of all these sets together.
pub async fn members(
    connection: &mut Connection,
    owner: &str,
    names: &[&str],
    limit: i64,
) -> Result<Vec<Membership>> {
    sqlx::query_as!(
        Membership,
        r#"SELECT job_set AS "job_set!", id FROM jobs
           WHERE owner = $1 AND job_set = ANY($2)
           LIMIT $3"#,
        owner,
        names as _,
        limit
    )
    .fetch_all(connection)
    .await
}

/// Returns the queues of the jobs that [`lock_live`] would lock.
pub async fn live_queues(
    connection: &mut Connection,
    owner: &str,
    name: &str,
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT DISTINCT queue FROM jobs
         WHERE owner = $1 AND job_set = $2 AND finished_at IS NULL AND cancellation IS NULL",
        owner,
        name
    )
    .fetch_all(connection)
    .await
}

pub struct Member {
    pub id: String,
    pub queue: String,
    pub state: JobState,
}

/// Locks the set's jobs that have not ended and are not being cancelled. The caller holds the
/// scheduler's lock, since a pass locks jobs in another order.
pub async fn lock_live(tx: &mut Transaction, owner: &str, name: &str) -> Result<Vec<Member>> {
    sqlx::query_as!(
        Member,
        r#"SELECT id, queue, state AS "state: _" FROM jobs
           WHERE owner = $1 AND job_set = $2 AND finished_at IS NULL AND cancellation IS NULL
           ORDER BY id
           FOR NO KEY UPDATE"#,
        owner,
        name
    )
    .fetch_all(&mut **tx)
    .await
}

/// Sets the priority of the jobs, and writes an `updated` event for each that had another.
pub async fn set_priority(
    connection: &mut Connection,
    ids: &[String],
    priority: i32,
    event_reason: &Reason,
) -> Result<()> {
    sqlx::query!(
        "WITH changed AS (
             UPDATE jobs SET priority = $2, events = events + 1
             WHERE id = ANY($1) AND priority <> $2
             RETURNING id, events, state, attempts
         ), specs AS (
             UPDATE job_specs SET spec = jsonb_set(spec, '{priority}', to_jsonb($2::int))
             FROM changed
             WHERE job_id = id
         )
         INSERT INTO events (job_id, sequence, type, state, attempt, reason)
         SELECT id, events, 'updated', state, attempts, $3 FROM changed",
        ids,
        priority,
        event_reason as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns the set's failed jobs that no job of the set is a rerun of, oldest first.
pub async fn failed_without_rerun(
    connection: &mut Connection,
    owner: &str,
    name: &str,
    limit: i64,
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT id FROM jobs
         WHERE owner = $1 AND job_set = $2 AND state = 'failed'
           AND id NOT IN (
               SELECT rerun_of FROM jobs JOIN job_specs ON job_id = id
               WHERE owner = $1 AND job_set = $2 AND rerun_of IS NOT NULL)
         ORDER BY number
         LIMIT $3",
        owner,
        name,
        limit
    )
    .fetch_all(connection)
    .await
}
