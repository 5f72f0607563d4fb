//! Changing jobs. Every change of state goes through [`change`], which also writes its event.

pub mod gates;
pub mod search;
pub mod sets;
pub mod submissions;

use std::collections::HashMap;
use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::job::JobState;
use regatta_model::job::demand::Demand;
use regatta_model::job::spec::JobSpec;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::amounts::Amounts;
use regatta_model::units::duration::Period;
use regatta_model::units::resources::Resources;

use super::{Connection, Result, Transaction};

/// This is Kubernetes' grace period for a pod that sets none.
const DEFAULT_GRACE_SECONDS: i64 = 30;

fn grace_seconds(spec: &JobSpec) -> Option<i64> {
    Some(spec.grace_period?.as_delta().num_seconds())
}

/// Returns the longest that a run can hold its room once it has started, if the job has a timeout.
pub fn longest_seconds(spec: &JobSpec) -> Option<i64> {
    let timeout = spec.timeout?.as_delta().num_seconds();
    Some(timeout + grace_seconds(spec).unwrap_or(DEFAULT_GRACE_SECONDS) + 1)
}

/// Gets a job's timeout back from its columns.
pub fn timeout_within(longest_seconds: i64, grace_seconds: Option<i64>) -> Period {
    let timeout = longest_seconds - grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS) - 1;
    Period::seconds(timeout.max(0).unsigned_abs())
}

/// Returns the reason of a job that waits for nothing but its turn.
fn waiting_in_queue() -> Reason {
    Reason::new(ReasonCode::Queued, "Waiting in its queue.")
}

/// Returns the id of the job that has this alias.
pub async fn with_alias(connection: &mut Connection, alias: &str) -> Result<Option<String>> {
    sqlx::query_scalar!("SELECT job_id FROM job_specs WHERE alias = $1", alias)
        .fetch_optional(connection)
        .await
}

/// The part of a job that decides who may touch it and what may happen to it.
pub struct JobStatus {
    pub owner: String,
    pub queue: String,
    /// This is false once the job's queue has been deleted, even if another has taken its name.
    pub is_of_present_queue: bool,
    pub state: JobState,
    pub reason: Reason,
    /// This is set once someone has asked to cancel the job, which may still be stopping.
    pub cancellation: Option<Reason>,
    /// This is set from a request to suspend the job until the job is resumed.
    pub suspension: Option<Reason>,
    pub attempts: i32,
}

impl JobStatus {
    /// Says whether the job has neither a live run nor a final state.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, JobState::Queued | JobState::Suspended)
    }
}

pub async fn status(connection: &mut Connection, id: &str) -> Result<Option<JobStatus>> {
    sqlx::query_as!(
        JobStatus,
        r#"SELECT owner, queue, state AS "state: _", reason AS "reason: _",
                  cancellation AS "cancellation: _", suspension AS "suspension: _", attempts,
                  (finished_at IS NULL OR is_of_present_queue(queue, finished_at))
                      AS "is_of_present_queue!"
           FROM jobs
           WHERE id = $1"#,
        id
    )
    .fetch_optional(connection)
    .await
}

/// Locks a job. Whoever changes a job or its runs takes this lock first.
pub async fn lock(tx: &mut Transaction, id: &str) -> Result<Option<JobStatus>> {
    sqlx::query_as!(
        JobStatus,
        r#"SELECT owner, queue, state AS "state: _", reason AS "reason: _",
                  cancellation AS "cancellation: _", suspension AS "suspension: _", attempts,
                  (finished_at IS NULL OR is_of_present_queue(queue, finished_at))
                      AS "is_of_present_queue!"
           FROM jobs
           WHERE id = $1
           FOR NO KEY UPDATE"#,
        id
    )
    .fetch_optional(&mut **tx)
    .await
}

/// Locks those of the jobs that nobody else has locked, and returns them by id. It never waits.
pub async fn lock_available(
    tx: &mut Transaction,
    ids: &[&str],
) -> Result<HashMap<String, JobStatus>> {
    let rows = sqlx::query!(
        r#"SELECT id, owner, queue, state AS "state: JobState", reason AS "reason: Reason",
                  cancellation AS "cancellation: Reason", suspension AS "suspension: Reason",
                  attempts,
                  (finished_at IS NULL OR is_of_present_queue(queue, finished_at))
                      AS "is_of_present_queue!"
           FROM jobs
           WHERE id = ANY($1)
           FOR NO KEY UPDATE SKIP LOCKED"#,
        ids as _
    )
    .fetch_all(&mut **tx)
    .await?;

    let mut jobs = HashMap::new();
    for row in rows {
        let status = JobStatus {
            owner: row.owner,
            queue: row.queue,
            is_of_present_queue: row.is_of_present_queue,
            state: row.state,
            reason: row.reason,
            cancellation: row.cancellation,
            suspension: row.suspension,
            attempts: row.attempts,
        };
        jobs.insert(row.id, status);
    }
    Ok(jobs)
}

pub async fn spec(connection: &mut Connection, id: &str) -> Result<JobSpec> {
    sqlx::query_scalar!(
        r#"SELECT spec AS "spec: JobSpec" FROM job_specs WHERE job_id = $1"#,
        id
    )
    .fetch_one(connection)
    .await
}

/// The needs of a job's next or current run, which earlier runs may have changed.
pub struct Sizing {
    pub requests: Resources,
    pub demand: Demand,
    pub memory_factor: f64,
}

pub async fn sizing(connection: &mut Connection, id: &str) -> Result<Sizing> {
    sqlx::query_as!(
        Sizing,
        r#"SELECT requests AS "requests: _", demand AS "demand: _", memory_factor
           FROM jobs
           WHERE id = $1"#,
        id
    )
    .fetch_one(connection)
    .await
}

pub async fn resize(connection: &mut Connection, id: &str, sizing: &Sizing) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET requests = $2, amounts = $3, demand = $4, memory_factor = $5
         WHERE id = $1",
        id,
        &sizing.requests as _,
        &Amounts::of(&sizing.requests).to_column(),
        &sizing.demand as _,
        sizing.memory_factor
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// A change of state. It applies only to jobs that are still in the state `from`.
pub struct Change<'a> {
    pub from: JobState,
    pub to: JobState,
    pub reason: &'a Reason,
}

impl Change<'_> {
    /// Most events are named for the state that they lead to.
    fn event_type(&self) -> &'static str {
        match (self.from, self.to) {
            (JobState::Queued, JobState::Starting) => "admitted",
            (JobState::Suspended, JobState::Queued) => "resumed",
            (_, JobState::Queued) => "requeued",
            (_, state) => state.as_str(),
        }
    }
}

/// Moves those of the jobs that are in the expected state, and returns their ids. An admission
/// counts as an attempt.
pub async fn change(
    connection: &mut Connection,
    ids: &[impl AsRef<str>],
    change: Change<'_>,
) -> Result<Vec<String>> {
    let ids: Vec<_> = ids.iter().map(AsRef::as_ref).collect();
    let is_admission = change.from == JobState::Queued && change.to == JobState::Starting;
    sqlx::query_scalar!(
        "WITH changed AS (
             UPDATE jobs
             SET state = $3, reason = $4, events = events + 1, attempts = attempts + $6,
                 parked_as = NULL, finished_at = CASE WHEN $7 THEN clock_timestamp() END
             WHERE id = ANY($1) AND state = $2 AND finished_at IS NULL
             RETURNING id, events, attempts
         )
         INSERT INTO events (job_id, sequence, type, state, attempt, reason)
         SELECT id, events, $5, $3, attempts, $4 FROM changed
         RETURNING job_id",
        &ids as _,
        change.from.as_str(),
        change.to.as_str(),
        change.reason as _,
        change.event_type(),
        i32::from(is_admission),
        change.to.is_final()
    )
    .fetch_all(connection)
    .await
}

/// Updates the reason of those jobs that are in `state`, skipping any that someone else has locked.
/// A new code gets an event, but new wording under the same code does not.
pub async fn set_reason(
    connection: &mut Connection,
    ids: &[&str],
    state: JobState,
    reason: &Reason,
) -> Result<()> {
    sqlx::query!(
        "WITH stale AS (
             SELECT id, reason -> 'code' <> $3::jsonb -> 'code' AS is_news
             FROM jobs
             WHERE id = ANY($1) AND state = $2 AND reason <> $3
             FOR NO KEY UPDATE SKIP LOCKED
         ), changed AS (
             UPDATE jobs SET reason = $3, events = events + is_news::int
             FROM stale
             WHERE jobs.id = stale.id
             RETURNING jobs.id, events, attempts, is_news
         )
         INSERT INTO events (job_id, sequence, type, state, attempt, reason)
         SELECT id, events, CASE WHEN $2 = 'running' THEN 'note' ELSE 'waiting' END,
                $2, attempts, $3
         FROM changed
         WHERE is_news",
        ids as _,
        state.as_str(),
        reason as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Replaces the spec and the columns that are copied from it, and writes an `updated` event.
pub async fn update_spec(
    connection: &mut Connection,
    id: &str,
    spec: &JobSpec,
    event_reason: &Reason,
) -> Result<()> {
    sqlx::query!(
        "WITH changed AS (
             UPDATE jobs
             SET queue = $2::jsonb ->> 'queue', priority = ($2 ->> 'priority')::int,
                 labels = coalesce($2 -> 'labels', '{}'), longest_seconds = $4, parked_as = NULL,
                 events = events + 1
             WHERE id = $1
             RETURNING events, state, attempts
         ), specs AS (
             UPDATE job_specs SET spec = $2 WHERE job_id = $1
         )
         INSERT INTO events (job_id, sequence, type, state, attempt, reason)
         SELECT $1, events, 'updated', state, attempts, $3 FROM changed",
        id,
        spec as _,
        event_reason as _,
        longest_seconds(spec)
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Stores the request to cancel these jobs, without changing their state.
pub async fn note_cancellation(
    connection: &mut Connection,
    ids: &[String],
    reason: &Reason,
) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET cancellation = $2 WHERE id = ANY($1)",
        ids,
        reason as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Stores the request to suspend a job, or withdraws it if `reason` is `None`.
pub async fn note_suspension(
    connection: &mut Connection,
    id: &str,
    reason: Option<&Reason>,
) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET suspension = $2 WHERE id = $1",
        id,
        reason as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Keeps the job out of its queue's line for a while.
pub async fn put_off(connection: &mut Connection, id: &str, wait: Duration) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET not_before = clock_timestamp() + make_interval(secs => $2) WHERE id = $1",
        id,
        wait.as_secs_f64()
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns a few of a queue's jobs that have not ended.
pub async fn live_in_queue(connection: &mut Connection, queue: &str) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT id FROM jobs WHERE queue = $1 AND finished_at IS NULL LIMIT 5",
        queue
    )
    .fetch_all(connection)
    .await
}

/// Records when a job first started. A cluster's clock may lag or count whole seconds, so the start
/// is kept between the submission and now.
pub async fn note_first_start(connection: &mut Connection, id: &str, time: DateTime) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET started_at = least(greatest($2, created_at), now())
         WHERE id = $1 AND started_at IS NULL",
        id,
        time
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete_ended(connection: &mut Connection, id: &str) -> Result<()> {
    sqlx::query!(
        "DELETE FROM jobs WHERE id = $1 AND finished_at IS NOT NULL",
        id
    )
    .execute(&mut *connection)
    .await?;
    sqlx::query!("DELETE FROM log_chunks WHERE job_id = $1", id)
        .execute(connection)
        .await?;
    Ok(())
}

/// Deletes up to `limit` jobs that ended before a time, with all that is kept of them. Returns how
/// many it deleted.
pub async fn delete_ended_before(
    connection: &mut Connection,
    before: DateTime,
    limit: i64,
) -> Result<i64> {
    sqlx::query_scalar!(
        r#"WITH gone AS (
               DELETE FROM jobs
               WHERE id = ANY(ARRAY(
                   SELECT id FROM jobs
                   WHERE finished_at < $1 AND NOT watched
                   LIMIT $2
                   FOR UPDATE SKIP LOCKED))
               RETURNING id
           ), logs AS (
               DELETE FROM log_chunks WHERE job_id IN (SELECT id FROM gone)
           )
           SELECT count(*) AS "count!" FROM gone"#,
        before,
        limit
    )
    .fetch_one(connection)
    .await
}

pub struct StateCount {
    pub state: JobState,
    pub count: i64,
}

/// Replaces the rows that tally the waiting jobs with their sum, once there are many.
pub async fn sum_up_tally(connection: &mut Connection) -> Result<()> {
    sqlx::query!(
        "WITH gone AS (
             DELETE FROM waiting_tally WHERE EXISTS (SELECT FROM waiting_tally OFFSET 100)
             RETURNING change
         )
         INSERT INTO waiting_tally SELECT sum(change) FROM gone HAVING count(*) > 0"
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Counts the jobs in each state that is not final.
pub async fn count_live(connection: &mut Connection) -> Result<Vec<StateCount>> {
    sqlx::query!(
        r#"SELECT 'queued' AS "state!: JobState", coalesce(sum(change), 0)::bigint AS "count!"
           FROM waiting_tally
           UNION ALL
           SELECT state, count(*)
           FROM jobs
           WHERE state IN ('starting', 'running', 'stopping', 'suspended')
           GROUP BY state"#
    )
    .map(|row| StateCount {
        state: row.state,
        count: row.count,
    })
    .fetch_all(connection)
    .await
}

/// Keeps jobs out of their queue's line until a time.
pub async fn hold_until(connection: &mut Connection, ids: &[&str], time: DateTime) -> Result<()> {
    sqlx::query!(
        "UPDATE jobs SET not_before = $2 WHERE id = ANY($1)",
        ids as _,
        time
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns the job's `notBefore`, if that is still to come.
pub async fn awaited_time(connection: &mut Connection, id: &str) -> Result<Option<DateTime>> {
    sqlx::query_scalar!(
        r#"SELECT not_before AS "time!" FROM jobs WHERE id = $1 AND attempts = 0 AND not_before > now()"#,
        id
    )
    .fetch_optional(connection)
    .await
}

pub fn waiting_for_time(time: DateTime) -> Reason {
    Reason::new(
        ReasonCode::NotBefore,
        format!("It may not start before {}.", time.format("%F %T UTC")),
    )
}

/// Counts an owner's jobs in a queue that have not ended, up to `most`. Others who count that owner's
/// jobs wait for this transaction.
pub async fn lock_and_count_live(
    tx: &mut Transaction,
    owner: &str,
    queue: &str,
    most: i64,
) -> Result<i64> {
    // The one key keeps this lock apart from the others, which have two.
    sqlx::query!(
        "SELECT FROM pg_advisory_xact_lock(hashtextextended($1, 0))",
        owner
    )
    .execute(&mut **tx)
    .await?;
    sqlx::query_scalar!(
        r#"SELECT count(*) AS "count!"
           FROM (SELECT FROM jobs WHERE owner = $1 AND queue = $2 AND finished_at IS NULL LIMIT $3) live"#,
        owner,
        queue,
        most
    )
    .fetch_one(&mut **tx)
    .await
}
