//! The record of what each run has used, which outlives its job, and the reports that sum it up.

use std::ops::Range;

use regatta_model::DateTime;
use regatta_model::job::run::RunId;
use regatta_model::queue::usage::{GpuUse, UsageQuery, UsageRow};

use super::jobs::search::Visible;
use super::{Connection, Result};

/// Records a run that has ended.
pub async fn record(connection: &mut Connection, run: &RunId) -> Result<()> {
    sqlx::query!(
        "INSERT INTO usage
         SELECT r.job_id, r.attempt, j.queue, j.owner, j.labels, j.amounts, r.created_at, r.finished_at,
                used_by(r.job_id, r.attempt), r.outcome ->> 'verdict'
         FROM runs r JOIN jobs j ON j.id = r.job_id
         WHERE r.job_id = $1 AND r.attempt = $2",
        run.job,
        run.attempt
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// What a report has separate rows for.
#[derive(Default)]
pub struct Grouping<'a> {
    pub by_queue: bool,
    pub by_user: bool,
    pub by_day: bool,
    pub by_label: Option<&'a str>,
}

/// Sums up what runs used within `times`. Runs that have not ended count up to now. What the agent
/// has measured of a run is taken to be spread evenly over it.
///
/// A name can be used again after its user or queue has been deleted. The new owner of the name is
/// not shown what ended before that.
pub async fn report(
    connection: &mut Connection,
    visible: &Visible,
    query: &UsageQuery,
    times: Range<DateTime>,
    grouping: Grouping<'_>,
) -> Result<Vec<UsageRow>> {
    sqlx::query_as!(
        UsageRow,
        r#"SELECT CASE WHEN $7 THEN queue END AS queue,
                  CASE WHEN $8 THEN owner END AS user,
                  labels ->> $9::text AS label,
                  (midnight AT TIME ZONE 'UTC')::date AS day,
                  count(*) AS "runs!",
                  sum(amounts[1] * hours) AS "cpu_hours!",
                  sum(amounts[2] * hours) AS "memory_gib_hours!",
                  sum(amounts[3] * hours) AS "gpu_hours!",
                  sum(used[1] * share) AS used_cpu_hours, sum(used[2] * share) AS used_memory_gib_hours,
                  sum(used[3] * share) AS used_gpu_hours,
                  sum(used[1] * share) / nullif(sum(amounts[1] * hours) FILTER (WHERE used[1] IS NOT NULL), 0)
                      AS cpu_efficiency,
                  sum(used[2] * share) / nullif(sum(amounts[2] * hours) FILTER (WHERE used[2] IS NOT NULL), 0)
                      AS memory_efficiency,
                  sum(used[3] * share) / nullif(sum(amounts[3] * hours) FILTER (WHERE used[3] IS NOT NULL), 0)
                      AS gpu_efficiency
           FROM (SELECT queue, owner, labels, amounts, admitted_at, ended_at, used FROM usage
                 UNION ALL
                 SELECT j.queue, j.owner, j.labels, j.amounts, r.created_at, now(), used_by(r.job_id, r.attempt)
                 FROM runs r JOIN jobs j ON j.id = r.job_id
                 WHERE r.finished_at IS NULL) runs
                LEFT JOIN deleted_names gone
                  ON gone.kind = 'queues' AND gone.name = queue COLLATE "default",
                LATERAL (
                    SELECT generate_series(date_trunc('day', greatest(admitted_at, $1), 'UTC'),
                                           least(ended_at, $2) - interval '1 microsecond',
                                           interval '24 hours') AS midnight
                    WHERE $10
                    UNION ALL
                    SELECT NULL WHERE NOT $10) days,
                LATERAL (
                    SELECT extract(epoch FROM least(ended_at, $2, midnight + interval '24 hours')
                                              - greatest(admitted_at, $1, midnight))
                           ::float8 / 3600 AS hours) span,
                LATERAL (
                    SELECT hours * 3600 / nullif(extract(epoch FROM ended_at - admitted_at)::float8, 0)
                        AS share) part
           WHERE ended_at > $1 AND admitted_at < $2
             AND ($3::text[] IS NULL
                  OR (owner = $4 AND ended_at > ALL (
                         SELECT deleted_at FROM deleted_names WHERE kind = 'users' AND name = $4))
                  OR (queue = ANY($3) AND coalesce(ended_at > gone.deleted_at, true)))
             AND ($5::text IS NULL OR queue = $5)
             AND ($6::text IS NULL OR owner = $6)
           GROUP BY 1, 2, 3, 4
           ORDER BY 4, 1, 2, 3"#,
        times.start,
        times.end,
        visible.queues.as_deref(),
        visible.owner,
        query.queue,
        query.user,
        grouping.by_queue,
        grouping.by_user,
        grouping.by_label,
        grouping.by_day
    )
    .fetch_all(connection)
    .await
}

/// Gives a row for each job in `queues` that held GPUs within `times`, up to `most` of them.
pub async fn gpu_use(
    connection: &mut Connection,
    visible: &Visible,
    queues: &[String],
    times: Range<DateTime>,
    most: i64,
) -> Result<Vec<GpuUse>> {
    sqlx::query_as!(
        GpuUse,
        r#"SELECT coalesce((SELECT alias FROM job_specs WHERE job_id = runs.job_id), job_id)
                      AS "job!",
                  queue AS "queue!",
                  owner AS "owner!",
                  max(amounts[3]) AS "gpus!",
                  min(admitted_at) AS "admitted_at!",
                  sum(amounts[3] * extract(
                      epoch FROM least(coalesce(ended_at, now()), $2) - greatest(admitted_at, $1)
                  )::float8 / 3600) AS "gpu_hours!",
                  coalesce((SELECT created_at FROM jobs WHERE id = job_id), min(admitted_at))
                      AS "created_at!",
                  CASE WHEN bool_and(ended_at IS NOT NULL) THEN max(ended_at) END AS ended_at
           FROM (SELECT job_id, queue, owner, amounts, admitted_at, ended_at
                 FROM usage
                 WHERE ended_at > $1
                 UNION ALL
                 SELECT j.id, j.queue, j.owner, j.amounts, r.created_at, NULL
                 FROM runs r JOIN jobs j ON j.id = r.job_id
                 WHERE r.finished_at IS NULL AND now() > $1) runs
           WHERE admitted_at < $2 AND amounts[3] > 0 AND queue = ANY($3)
             AND ($4::text[] IS NULL
                  OR (owner = $5 AND coalesce(ended_at, now()) > ALL (
                         SELECT deleted_at FROM deleted_names WHERE kind = 'users' AND name = $5))
                  OR (queue = ANY($4) AND is_of_present_queue(queue, ended_at)))
           GROUP BY job_id, queue, owner
           ORDER BY queue, owner, min(admitted_at)
           LIMIT $6"#,
        times.start,
        times.end,
        queues,
        visible.queues.as_deref(),
        visible.owner,
        most
    )
    .fetch_all(connection)
    .await
}
