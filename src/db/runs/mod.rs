//! Runs, which are the attempts at a job. A run is live until it has ended.
//!
//! Where a live run is wanted by its key, `num_nulls(finished_at) = 1` stands for `finished_at IS
//! NULL`, which would let the planner scan the index of all live runs.

pub mod finished_pods;
pub mod leases;
pub mod preemptions;
pub mod samples;
pub mod tasks;

use std::collections::HashMap;
use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::job::category;
use regatta_model::job::completion::Completion;
use regatta_model::job::lifecycle::Setbacks;
use regatta_model::job::run::{Endpoint, Hold, ObjectRef, Outcome, Run, RunId, RunState, Verdict};
use regatta_model::page::Window;
use regatta_model::reason::ReasonCode;
use regatta_scheduler::Admission;
use sqlx::types::Json;

use super::{Connection, Result, Transaction};

/// Makes a run for the current attempt of each job.
///
/// A run is not dated from its transaction, which may have begun before the run that made room ended.
pub async fn insert(
    connection: &mut Connection,
    jobs: &[String],
    admission: &Admission,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO runs (job_id, attempt, queue, cluster, namespace, pool, excludes_bad_nodes,
                           domains, is_over_budget, state, created_at)
         SELECT id, attempts, queue, $2, $3, $4, $5, $6, $7, 'leased', statement_timestamp()
         FROM jobs WHERE id = ANY($1)",
        jobs,
        admission.cluster,
        admission.namespace,
        admission.pool,
        admission.excludes_bad_nodes,
        Json(&admission.domains) as _,
        admission.is_over_budget
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns one page of a job's runs, oldest first.
pub async fn of_job(
    connection: &mut Connection,
    job: &str,
    window: &Window<i32>,
) -> Result<Vec<Run>> {
    sqlx::query!(
        r#"SELECT attempt, cluster, namespace, pool, state AS "state: RunState",
                  outcome AS "outcome: Outcome", objects AS "objects: Json<Vec<ObjectRef>>",
                  logs_complete, created_at, started_at, finished_at
           FROM runs
           WHERE job_id = $1 AND attempt > $2
           ORDER BY attempt
           LIMIT $3"#,
        job,
        window.after.unwrap_or(0),
        window.fetch_limit()
    )
    .map(|row| Run {
        attempt: row.attempt,
        cluster: row.cluster,
        namespace: row.namespace,
        pool: row.pool,
        state: row.state,
        outcome: row.outcome,
        objects: row.objects.0,
        logs_complete: row.logs_complete,
        created_at: row.created_at,
        started_at: row.started_at,
        finished_at: row.finished_at,
    })
    .fetch_all(connection)
    .await
}

/// The part of a live run that reports can change.
#[derive(Clone, PartialEq)]
pub struct LiveRun {
    pub state: RunState,
    pub objects: Json<Vec<ObjectRef>>,
    pub released: bool,
    /// This is set once the run is stopping.
    pub outcome: Option<Outcome>,
    pub started_at: Option<DateTime>,
    pub hold: Option<Hold>,
}

/// Returns the run if it has not ended and is on this cluster.
pub async fn live(
    connection: &mut Connection,
    run: &RunId,
    cluster: &str,
) -> Result<Option<LiveRun>> {
    sqlx::query_as!(
        LiveRun,
        r#"SELECT state AS "state: _", objects AS "objects: _", released, outcome AS "outcome: _",
                  started_at, hold AS "hold: _"
           FROM runs
           WHERE job_id = $1 AND attempt = $2 AND cluster = $3 AND num_nulls(finished_at) = 1"#,
        run.job,
        run.attempt,
        cluster
    )
    .fetch_optional(connection)
    .await
}

/// Returns the live runs that these jobs have on this cluster.
pub async fn live_of_jobs(
    connection: &mut Connection,
    jobs: &[&str],
    cluster: &str,
) -> Result<HashMap<RunId, LiveRun>> {
    let rows = sqlx::query!(
        r#"SELECT job_id, attempt, state AS "state: RunState",
                  objects AS "objects: Json<Vec<ObjectRef>>", released,
                  outcome AS "outcome: Outcome", started_at, hold AS "hold: Hold"
           FROM runs
           WHERE job_id = ANY($1) AND cluster = $2 AND num_nulls(finished_at) = 1"#,
        jobs as _,
        cluster
    )
    .fetch_all(connection)
    .await?;

    let mut runs = HashMap::new();
    for row in rows {
        let id = RunId {
            job: row.job_id,
            attempt: row.attempt,
        };
        let run = LiveRun {
            state: row.state,
            objects: row.objects,
            released: row.released,
            outcome: row.outcome,
            started_at: row.started_at,
            hold: row.hold,
        };
        runs.insert(id, run);
    }
    Ok(runs)
}

pub struct Place {
    pub cluster: String,
    pub namespace: String,
    pub hold: Option<Hold>,
}

/// Returns where a run is, unless it has ended.
pub async fn place_of_live(connection: &mut Connection, run: &RunId) -> Result<Option<Place>> {
    sqlx::query_as!(
        Place,
        r#"SELECT cluster, namespace, hold AS "hold: _" FROM runs
           WHERE job_id = $1 AND attempt = $2 AND num_nulls(finished_at) = 1"#,
        run.job,
        run.attempt
    )
    .fetch_optional(connection)
    .await
}

/// Counts the live runs of each cluster.
pub async fn count_live(connection: &mut Connection) -> Result<HashMap<String, i64>> {
    let rows = sqlx::query!(
        r#"SELECT cluster, count(*) AS "count!"
           FROM runs
           WHERE finished_at IS NULL
           GROUP BY cluster"#
    )
    .fetch_all(connection)
    .await?;
    let counts = rows.into_iter().map(|row| (row.cluster, row.count));
    Ok(counts.collect())
}

/// Makes the transaction fail, with an error that counts as transient, if it has to wait this long
/// for any lock.
pub async fn limit_lock_waits(tx: &mut Transaction, longest: Duration) -> Result<()> {
    // PostgreSQL takes 0 for no limit.
    let milliseconds = longest.as_millis().max(1).to_string();
    sqlx::query!(
        "SELECT FROM set_config('lock_timeout', $1, true)",
        milliseconds
    )
    .execute(&mut **tx)
    .await?;
    Ok(())
}

/// Writes a live run back. The first completion rule that is given stays. The caller holds the
/// job's lock.
pub async fn update(
    connection: &mut Connection,
    id: &RunId,
    run: &LiveRun,
    completion: Option<&Completion>,
) -> Result<()> {
    sqlx::query!(
        "UPDATE runs
         SET state = $3, objects = $4, released = $5, outcome = $6, started_at = $7,
             completion = coalesce(completion, $8), hold = $9
         WHERE job_id = $1 AND attempt = $2 AND num_nulls(finished_at) = 1",
        id.job,
        id.attempt,
        run.state.as_str(),
        &run.objects as _,
        run.released,
        run.outcome.as_ref() as _,
        run.started_at,
        completion.map(Json) as _,
        run.hold.as_ref() as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn set_endpoints(
    connection: &mut Connection,
    run: &RunId,
    endpoints: &[Endpoint],
) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET endpoints = $3 WHERE job_id = $1 AND attempt = $2",
        run.job,
        run.attempt,
        Json(endpoints) as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn end(
    connection: &mut Connection,
    run: &RunId,
    outcome: &Outcome,
    logs_complete: bool,
) -> Result<()> {
    sqlx::query!(
        "UPDATE runs
         SET state = $5, outcome = $3, logs_complete = $4, finished_at = clock_timestamp()
         WHERE job_id = $1 AND attempt = $2 AND num_nulls(finished_at) = 1",
        run.job,
        run.attempt,
        outcome as _,
        logs_complete,
        category::final_state(outcome).as_str()
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Asks the executors to stop the jobs' live runs, unless those are stopping already.
///
/// A run that is held has failed already, and keeps that outcome unless its job is cancelled.
pub async fn request_stop(
    connection: &mut Connection,
    jobs: &[impl AsRef<str>],
    outcome: &Outcome,
) -> Result<()> {
    let jobs: Vec<_> = jobs.iter().map(AsRef::as_ref).collect();
    sqlx::query!(
        "UPDATE runs SET state = 'stopping', revision = revision + 1,
             outcome = CASE WHEN hold IS NULL OR $3 THEN $2 ELSE hold -> 'outcome' END
         WHERE job_id = ANY($1) AND outcome IS NULL",
        &jobs as _,
        outcome as _,
        outcome.verdict == Verdict::Cancelled
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Raises the revision of the job's live run, so that its executor is sent the lease again.
pub async fn revise(connection: &mut Connection, job: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE runs SET revision = revision + 1 WHERE job_id = $1 AND finished_at IS NULL",
        job
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Counts the job's runs that have ended badly, by the budget that each is charged to.
pub async fn setbacks(connection: &mut Connection, job: &str) -> Result<Setbacks> {
    let not_ready = ReasonCode::NotReady;
    sqlx::query_as!(
        Setbacks,
        r#"SELECT count(*) FILTER (WHERE outcome ->> 'verdict' = $2) AS "failures!",
                  count(*) FILTER (WHERE outcome ->> 'verdict' = $3) AS "interruptions!",
                  count(*) FILTER (WHERE outcome -> 'reason' ->> 'code' = $4) AS "withdrawals!",
                  count(*) FILTER (WHERE outcome ->> 'verdict' = $5) AS "returns!"
           FROM runs
           WHERE job_id = $1"#,
        job,
        Verdict::Failed.as_str(),
        Verdict::Interrupted.as_str(),
        not_ready.as_str(),
        Verdict::Returned.as_str()
    )
    .fetch_one(connection)
    .await
}

/// Returns the outcome of a run, if the run has ended.
pub async fn final_outcome(
    connection: &mut Connection,
    job: &str,
    attempt: i32,
) -> Result<Option<Outcome>> {
    sqlx::query_scalar!(
        r#"SELECT outcome AS "outcome!: Outcome" FROM runs
           WHERE job_id = $1 AND attempt = $2 AND finished_at IS NOT NULL"#,
        job,
        attempt
    )
    .fetch_optional(connection)
    .await
}

pub async fn count_timeouts(connection: &mut Connection, job: &str) -> Result<i64> {
    let timeout = ReasonCode::Timeout;
    sqlx::query_scalar!(
        r#"SELECT count(*) AS "count!" FROM runs
           WHERE job_id = $1 AND num_nulls(finished_at) = 0 AND outcome -> 'reason' ->> 'code' = $2"#,
        job,
        timeout.as_str()
    )
    .fetch_one(connection)
    .await
}
