//! What is read from a job's log: its metrics and its progress.

use std::collections::BTreeMap;

use regatta_model::StringMap;
use regatta_model::job::JobState;
use regatta_model::job::metrics::{JobResult, MetricBook};
use regatta_model::job::progress::JobProgress;
use regatta_model::job::run::RunId;
use sqlx::types::Json;

use crate::db::packed::{pack, unpack};
use crate::db::{Connection, Result};

pub async fn metric_names(connection: &mut Connection, job: &str) -> Result<Vec<String>> {
    let names = sqlx::query_scalar!(
        r#"SELECT spec -> 'metrics' AS "names: Json<Vec<String>>" FROM job_specs WHERE job_id = $1"#,
        job
    );
    let names = names.fetch_optional(connection).await?.flatten();
    Ok(names.map(|names| names.0).unwrap_or_default())
}

pub async fn book(connection: &mut Connection, job: &str) -> Result<MetricBook> {
    let packed = sqlx::query_scalar!("SELECT book FROM job_metrics WHERE job_id = $1", job);
    let packed = packed.fetch_optional(connection).await?;
    packed.map_or_else(|| Ok(MetricBook::default()), |bytes| unpack(&bytes))
}

pub async fn put_book(connection: &mut Connection, job: &str, book: &MetricBook) -> Result<()> {
    sqlx::query!(
        "INSERT INTO job_metrics VALUES ($1, $2, $3) ON CONFLICT (job_id) DO UPDATE SET latest = $2, book = $3",
        job,
        Json(book.latest()) as _,
        pack(book)?
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn progress(connection: &mut Connection, run: &RunId) -> Result<Option<JobProgress>> {
    sqlx::query_scalar!(
        r#"SELECT detail AS "detail: JobProgress" FROM run_progress WHERE job_id = $1 AND attempt = $2"#,
        run.job,
        run.attempt
    )
    .fetch_optional(connection)
    .await
}

pub async fn put_progress(
    connection: &mut Connection,
    run: &RunId,
    progress: &JobProgress,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO run_progress VALUES ($1, $2, $3) ON CONFLICT (job_id, attempt) DO UPDATE SET detail = $3",
        run.job,
        run.attempt,
        progress as _
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Chooses and orders the jobs of a set.
pub struct SetChoice<'a> {
    pub owner: &'a str,
    pub name: &'a str,
    /// `None` stands for all queues.
    pub queues: Option<&'a [String]>,
    pub sort: Option<&'a str>,
    pub is_descending: bool,
    pub most: i64,
}

/// Returns jobs with their latest metrics, and with up to 20 of the variables in which they differ.
pub async fn of_set(connection: &mut Connection, choice: SetChoice<'_>) -> Result<Vec<JobResult>> {
    sqlx::query!(
        r#"WITH chosen AS MATERIALIZED (
               SELECT j.id, j.name, j.state, m.latest, row_number() OVER (
                   ORDER BY (m.latest ->> $4::text)::float8 * CASE WHEN $5 THEN -1 ELSE 1 END, j.number) AS place
               FROM jobs j LEFT JOIN job_metrics m ON m.job_id = j.id
               WHERE j.owner = $1 AND j.job_set = $2 AND NOT is_superseded(j.id, j.state, j.owner, j.job_set)
                 AND ($3::text[] IS NULL OR (j.queue = ANY($3) AND is_of_present_queue(j.queue, j.finished_at)))
               ORDER BY place LIMIT $6
           ), given AS MATERIALIZED (
               SELECT id, key, left(value, 1000) AS value, hashtext(value) AS hash
               FROM chosen JOIN job_specs ON job_id = id, jsonb_each_text(
                   coalesce(spec -> 'env', '{}') || jsonb_strip_nulls(jsonb_build_object('command',
                       CASE jsonb_typeof(spec -> 'command')
                           WHEN 'array' THEN (SELECT string_agg(word, ' ')
                                              FROM jsonb_array_elements_text(spec -> 'command') word)
                           ELSE spec ->> 'command' END)))
               -- An index says nothing beside the parameters that it stands for.
               WHERE key <> 'REGATTA_ARRAY_INDEX' OR NOT spec ? 'parameters'
           ), differing AS (
               SELECT key FROM given GROUP BY key
               HAVING min(hash) <> max(hash) OR count(*) < (SELECT count(*) FROM chosen)
               ORDER BY key LIMIT 20
           ), parameters AS (
               SELECT id, jsonb_object_agg(key, value) AS pairs FROM given JOIN differing USING (key) GROUP BY id
           )
           SELECT id AS "id!", name AS "name!", state AS "state!: JobState",
                  coalesce(latest, '{}') AS "metrics!: Json<BTreeMap<String, Option<f64>>>",
                  coalesce(pairs, '{}') AS "parameters!: Json<StringMap>"
           FROM chosen LEFT JOIN parameters USING (id) ORDER BY place"#,
        choice.owner,
        choice.name,
        choice.queues,
        choice.sort,
        choice.is_descending,
        choice.most
    )
    .map(|row| JobResult {
        job: row.id,
        name: row.name,
        state: row.state,
        parameters: row.parameters.0,
        metrics: row.metrics.0,
    })
    .fetch_all(connection)
    .await
}
