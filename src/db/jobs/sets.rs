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
        r#"SELECT job_set AS "name!", min(created_at) AS "created_at!",
                  coalesce(sum(jobs) FILTER (WHERE NOT superseded), 0)::bigint AS "total!",
                  coalesce(sum(jobs) FILTER (WHERE superseded), 0)::bigint AS "superseded!",
                  coalesce(jsonb_object_agg(state, jobs) FILTER (WHERE NOT superseded), '{}')
                      AS "counts!: Json<BTreeMap<String, i64>>",
                  CASE WHEN bool_and(finished_at IS NOT NULL) THEN max(finished_at) END
                      AS finished_at
           FROM (
               SELECT job_set, state, is_superseded(id, state, owner, job_set) AS superseded,
                      count(*) AS jobs, min(created_at) AS created_at, max(finished_at) AS finished_at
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
               GROUP BY 1, 2, 3) by_state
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
        superseded: row.superseded,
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

/// Returns up to `limit` jobs of all these sets together, without those that are superseded.
pub async fn members(
    connection: &mut Connection,
    owner: &str,
    names: &[&str],
    limit: i64,
) -> Result<Vec<Membership>> {
    sqlx::query_as!(
        Membership,
        r#"SELECT job_set AS "job_set!", id FROM jobs
           WHERE owner = $1 AND job_set = ANY($2) AND NOT is_superseded(id, state, owner, job_set)
           LIMIT $3"#,
        owner,
        names as _,
        limit
    )
    .fetch_all(connection)
    .await
}

/// Returns the jobs of the array that a job is in, and their reruns in its set, without those that are
/// superseded. It returns none for a job that is in no array.
pub async fn array_of(connection: &mut Connection, job: &str) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        r#"WITH RECURSIVE members AS (
               SELECT j.id, j.state, j.owner, j.job_set
               FROM jobs given
               JOIN job_specs of_given ON of_given.job_id = given.id
               JOIN jobs j ON (j.owner, j.job_set) = (given.owner, given.job_set)
               JOIN job_specs s ON s.job_id = j.id
               WHERE given.id = $1 AND s.array_place -> 'id' = of_given.array_place -> 'id'
             UNION
               SELECT j.id, j.state, j.owner, j.job_set
               FROM members m
               JOIN job_specs s ON s.rerun_of = m.id COLLATE "default"
               JOIN jobs j ON (j.id, j.owner, j.job_set) = (s.job_id, m.owner, m.job_set))
           SELECT id AS "id!" FROM members WHERE NOT is_superseded(id, state, owner, job_set)"#,
        job
    )
    .fetch_all(connection)
    .await
}

/// Returns those of the jobs whose id is also that of an array of several jobs.
pub async fn array_ids_among(connection: &mut Connection, ids: &[String]) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT job_id FROM job_specs
         WHERE job_id = ANY($1) AND array_place -> 'index' = '0' AND array_place -> 'size' <> '1'",
        ids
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
           AND NOT has_rerun_in_set(id, owner, job_set)
         ORDER BY number
         LIMIT $3",
        owner,
        name,
        limit
    )
    .fetch_all(connection)
    .await
}
