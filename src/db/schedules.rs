//! Schedules, and the record of their ticks.

use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::page::Window;
use regatta_model::schedule::{ScheduleSpec, Tick};
use sqlx::types::Json;
use uuid::Uuid;

use super::{Connection, Result};

const KEPT_TICKS: i64 = 100;

pub struct StoredSchedule {
    pub id: Uuid,
    pub owner: String,
    pub spec: Json<ScheduleSpec>,
    pub next_at: Option<DateTime>,
    pub created_at: DateTime,
}

/// Says whether the name was free.
pub async fn insert(
    connection: &mut Connection,
    owner: &str,
    spec: &ScheduleSpec,
    next_at: Option<DateTime>,
) -> Result<bool> {
    let insert = sqlx::query!(
        "INSERT INTO schedules (id, name, owner, definition, next_at) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
        Uuid::new_v4(),
        spec.name,
        owner,
        Json(spec) as _,
        next_at
    );
    Ok(insert.execute(connection).await?.rows_affected() > 0)
}

pub async fn count_of(connection: &mut Connection, owner: &str) -> Result<i64> {
    sqlx::query_scalar!(
        r#"SELECT count(*) AS "count!" FROM schedules WHERE owner = $1"#,
        owner
    )
    .fetch_one(connection)
    .await
}

/// `None` stands for every owner, or every name.
pub async fn find(
    connection: &mut Connection,
    owner: Option<&str>,
    name: Option<&str>,
    window: &Window<String>,
) -> Result<Vec<StoredSchedule>> {
    sqlx::query_as!(
        StoredSchedule,
        r#"SELECT id, owner, next_at, created_at,
                  CASE WHEN $2::text IS NULL THEN definition #- '{job,files}' #- '{job,manifest}' #- '{job,configMaps}'
                       ELSE definition END AS "spec!: _"
           FROM schedules
           WHERE ($1::text IS NULL OR owner = $1) AND ($2 IS NULL OR name = $2) AND name > coalesce($3, '')
           ORDER BY name LIMIT $4"#,
        owner,
        name,
        window.after,
        window.fetch_limit()
    )
    .fetch_all(connection)
    .await
}

/// Replaces a definition, unless it is no longer `old`. The next tick changes only with `restart`.
pub async fn update(
    connection: &mut Connection,
    old: &StoredSchedule,
    spec: &ScheduleSpec,
    restart: Option<Option<DateTime>>,
) -> Result<bool> {
    let update = sqlx::query!(
        "UPDATE schedules SET definition = $3, next_at = CASE WHEN $4 THEN $5 ELSE next_at END
         WHERE id = $1 AND definition = $2",
        old.id,
        &old.spec as _,
        Json(spec) as _,
        restart.is_some(),
        restart.flatten()
    );
    Ok(update.execute(connection).await?.rows_affected() > 0)
}

pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<()> {
    sqlx::query!("DELETE FROM schedules WHERE id = $1", id)
        .execute(connection)
        .await?;
    Ok(())
}

/// Claims a schedule that is due, and that no other replica is dealing with. They take turns, so
/// that one with many ticks to make up for holds up no other.
pub async fn claim_due(
    connection: &mut Connection,
    lasts: Duration,
) -> Result<Option<StoredSchedule>> {
    sqlx::query_as!(
        StoredSchedule,
        r#"UPDATE schedules SET claimed_until = now() + make_interval(secs => $1)
           WHERE id = (SELECT id FROM schedules WHERE next_at <= now() AND claimed_until < now()
                       ORDER BY claimed_until LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
           RETURNING id, owner, next_at, created_at, definition AS "spec: _""#,
        lasts.as_secs_f64()
    )
    .fetch_optional(connection)
    .await
}

/// Records a tick and gives the claim up. A schedule that has been changed meanwhile keeps its new time.
pub async fn record_tick(
    connection: &mut Connection,
    claimed: &StoredSchedule,
    tick: &Tick,
    next_at: Option<DateTime>,
) -> Result<()> {
    sqlx::query!(
        "WITH moved AS (
             UPDATE schedules
             SET next_at = CASE WHEN next_at = $2 THEN $3 ELSE next_at END, claimed_until = now()
             WHERE id = $1 RETURNING id
         ), forgotten AS (
             DELETE FROM schedule_ticks WHERE schedule = $1 AND time <= (
                 SELECT time FROM schedule_ticks WHERE schedule = $1 ORDER BY time DESC OFFSET $7 LIMIT 1)
         )
         INSERT INTO schedule_ticks SELECT id, $4, $5, $6 FROM moved ON CONFLICT DO NOTHING",
        claimed.id,
        claimed.next_at,
        next_at,
        tick.time,
        tick.job,
        tick.skipped,
        KEPT_TICKS - 1
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Returns the latest ticks, newest first.
pub async fn ticks(connection: &mut Connection, id: Uuid, most: i64) -> Result<Vec<Tick>> {
    sqlx::query_as!(
        Tick,
        "SELECT time, job_id AS job, skipped FROM schedule_ticks WHERE schedule = $1 ORDER BY time DESC LIMIT $2",
        id,
        most
    )
    .fetch_all(connection)
    .await
}

/// Returns up to `most` jobs of a set that have not ended, newest first.
pub async fn live_jobs(
    connection: &mut Connection,
    owner: &str,
    job_set: &str,
    most: i64,
) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT id FROM jobs WHERE owner = $1 AND job_set = $2 AND finished_at IS NULL ORDER BY number DESC LIMIT $3",
        owner,
        job_set,
        most
    )
    .fetch_all(connection)
    .await
}

/// Returns the jobs of this one's set that are older than it, and have not ended or been cancelled.
pub async fn live_jobs_before(connection: &mut Connection, id: &str) -> Result<Vec<String>> {
    sqlx::query_scalar!(
        "SELECT old.id FROM jobs new JOIN jobs old USING (owner, job_set)
         WHERE new.id = $1 AND old.number < new.number AND old.finished_at IS NULL AND old.cancellation IS NULL
         ORDER BY old.number DESC",
        id
    )
    .fetch_all(connection)
    .await
}
