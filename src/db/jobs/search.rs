//! Reading jobs, and finding them by filter.
//!
//! The SQL for a filter is built at run time, so that each filter gets its own plan. Filters
//! combine into more statements than are worth keeping, so none of them is cached.

use std::collections::{BTreeSet, HashSet};

use regatta_model::DateTime;
use regatta_model::job::progress::JobProgress;
use regatta_model::job::run::{Endpoint, Hold, Outcome};
use regatta_model::job::spec::{ArrayPlace, JobSpec};
use regatta_model::job::{Job, JobFilter, JobState};
use regatta_model::page::Window;
use regatta_model::reason::Reason;
use regatta_model::units::resources::Resources;
use sqlx::types::Json;
use sqlx::{Postgres, QueryBuilder};

use crate::db::{Connection, Result};

/// The jobs that someone may see: their own, and all in some queues (`None` for every queue).
pub struct Visible {
    pub owner: String,
    pub queues: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Whole,
    /// The spec's files, manifest and ConfigMaps are left out.
    Brief,
}

/// A job that a search has found.
pub struct Match {
    pub number: i64,
    pub id: String,
}

/// A job that has been measured, and not loaded yet.
pub struct Measured {
    pub number: i64,
    pub id: String,
    /// The memory that its spec, origin and warnings take once they are parsed.
    document_bytes: i64,
}

impl Measured {
    /// Estimates how much memory the job takes once it is loaded.
    pub fn footprint(&self) -> usize {
        size_of::<Job>() + self.document_bytes as usize
    }
}

/// Finds out how large the jobs are without loading them. They come in the order of `ids`.
pub async fn measure(
    connection: &mut Connection,
    ids: &[String],
    detail: Detail,
) -> Result<Vec<Measured>> {
    sqlx::query_as!(
        Measured,
        r#"SELECT j.number, j.id,
                  footprint((CASE WHEN $2 THEN s.spec - '{files,manifest,configMaps}'::text[]
                                  ELSE s.spec END)::text)
                  + footprint(concat(s.origin, s.warnings)) AS "document_bytes!"
           FROM unnest($1::text[]) WITH ORDINALITY AS wanted (id, place)
           JOIN jobs j ON j.id = wanted.id
           JOIN job_specs s ON s.job_id = j.id
           ORDER BY wanted.place"#,
        ids,
        detail == Detail::Brief
    )
    .fetch_all(connection)
    .await
}

/// Loads jobs, in the order of `ids`.
pub async fn get(connection: &mut Connection, ids: &[String], detail: Detail) -> Result<Vec<Job>> {
    sqlx::query!(
        r#"SELECT j.id, j.name, j.queue, j.owner, j.state AS "state: JobState",
                  j.reason AS "reason: Reason", j.requests AS "requests: Resources", j.attempts,
                  j.created_at, j.started_at, j.finished_at,
                  CASE WHEN $2 THEN s.spec - '{files,manifest,configMaps}'::text[] ELSE s.spec END
                      AS "spec!: JobSpec",
                  s.warnings, s.rerun_of, s.alias, s.origin,
                  s.array_place AS "array_place: ArrayPlace",
                  CASE WHEN j.finished_at IS NOT NULL THEN r.outcome END AS "outcome?: Outcome",
                  CASE WHEN j.state = 'running' THEN r.hold END AS "hold?: Hold",
                  (SELECT detail FROM run_progress WHERE job_id = j.id AND attempt = j.attempts)
                      AS "progress?: JobProgress",
                  (SELECT floor(extract(epoch FROM sum(greatest(finished_at - started_at, '0'))))::bigint
                   FROM runs WHERE job_id = j.id AND finished_at IS NOT NULL AND started_at IS NOT NULL)
                      AS ran_seconds,
                  CASE WHEN r.finished_at IS NULL THEN r.started_at END AS running_since,
                  CASE WHEN r.finished_at IS NULL THEN r.endpoints END
                      AS "endpoints?: Json<Vec<Endpoint>>",
                  (SELECT healthy_at FROM clusters
                   WHERE name = r.cluster AND r.finished_at IS NULL
                     AND (coalesce(held_until <= now(), true) OR info ->> 'trouble' IS NOT NULL))
                      AS stale_since
           FROM unnest($1::text[]) WITH ORDINALITY AS wanted (id, place)
           JOIN jobs j ON j.id = wanted.id
           JOIN job_specs s ON s.job_id = j.id
           LEFT JOIN runs r ON (r.job_id, r.attempt) = (j.id, j.attempts)
           ORDER BY wanted.place"#,
        ids,
        detail == Detail::Brief
    )
    .map(|row| Job {
        id: row.id,
        name: row.name,
        queue: row.queue,
        owner: row.owner,
        job_set: row.spec.job_set.clone(),
        state: row.state,
        reason: row.reason,
        priority: row.spec.priority,
        labels: row.spec.labels.clone(),
        annotations: row.spec.annotations.clone(),
        requests: row.requests,
        attempts: row.attempts,
        held_until: row.hold.as_ref().map(|hold| hold.until),
        progress: row.progress,
        exit_code: match &row.hold {
            Some(hold) => hold.outcome.exit_code,
            None => row.outcome.as_ref().and_then(|outcome| outcome.exit_code),
        },
        failure: match row.outcome {
            Some(outcome) if row.state == JobState::Failed => outcome.failure,
            _ => row.hold.and_then(|hold| hold.outcome.failure),
        },
        endpoints: row
            .endpoints
            .map(|endpoints| endpoints.0)
            .unwrap_or_default(),
        stale_since: row.stale_since,
        array: row.array_place,
        parameters: row.spec.parameter_values(),
        rerun_of: row.rerun_of,
        alias: row.alias,
        origin: row.origin,
        created_at: row.created_at,
        started_at: row.started_at,
        finished_at: row.finished_at,
        ran_seconds: row.ran_seconds,
        running_since: row.running_since,
        spec: row.spec,
        warnings: row.warnings,
    })
    .fetch_all(connection)
    .await
}

/// Finds one page of the visible jobs that match, newest first.
pub async fn find(
    connection: &mut Connection,
    visible: &Visible,
    filter: &JobFilter,
    window: &Window<i64>,
) -> Result<Vec<Match>> {
    let mut query = QueryBuilder::new("SELECT j.number, j.id FROM jobs j WHERE j.number < ");
    query.push_bind(window.after.unwrap_or(i64::MAX));
    push_visibility(&mut query, visible);
    push_filter(&mut query, filter);
    query
        .push(" ORDER BY j.number DESC LIMIT ")
        .push_bind(window.fetch_limit());
    let query = query.build_query_as().persistent(false);
    let rows: Vec<(i64, String)> = query.fetch_all(connection).await?;
    Ok(rows
        .into_iter()
        .map(|(number, id)| Match { number, id })
        .collect())
}

/// The names that occur among the latest jobs.
pub struct RecentNames {
    pub owners: BTreeSet<String>,
    pub job_sets: BTreeSet<String>,
}

pub async fn recent_names(connection: &mut Connection, visible: &Visible) -> Result<RecentNames> {
    let mut query = QueryBuilder::new(
        "SELECT DISTINCT * FROM (SELECT j.owner, j.job_set FROM jobs j WHERE true",
    );
    push_visibility(&mut query, visible);
    query.push(" ORDER BY j.number DESC LIMIT 5000) latest");
    let query = query.build_query_as().persistent(false);
    let rows: Vec<(String, Option<String>)> = query.fetch_all(connection).await?;
    Ok(RecentNames {
        owners: rows.iter().map(|(owner, _)| owner.clone()).collect(),
        job_sets: rows.into_iter().filter_map(|(_, set)| set).collect(),
    })
}

/// Returns those of the jobs that match the filter.
pub async fn matching(
    connection: &mut Connection,
    ids: &[&str],
    filter: &JobFilter,
) -> Result<HashSet<String>> {
    let mut query = QueryBuilder::new("SELECT j.id FROM jobs j WHERE j.id = ANY(");
    query.push_bind(ids).push(")");
    push_filter(&mut query, filter);
    let found: Vec<String> = query
        .build_query_scalar()
        .persistent(false)
        .fetch_all(connection)
        .await?;
    Ok(found.into_iter().collect())
}

/// Returns those of the jobs that exist and may be seen.
pub async fn visible_among(
    connection: &mut Connection,
    ids: &[&str],
    visible: &Visible,
) -> Result<Vec<String>> {
    let mut query = QueryBuilder::new("SELECT j.id FROM jobs j WHERE j.id = ANY(");
    query.push_bind(ids).push(")");
    push_visibility(&mut query, visible);
    query
        .build_query_scalar()
        .persistent(false)
        .fetch_all(connection)
        .await
}

fn push_visibility(query: &mut QueryBuilder<Postgres>, visible: &Visible) {
    if let Some(queues) = &visible.queues {
        query.push(" AND (j.owner = ").push_bind(&visible.owner);
        query
            .push(" OR (j.queue = ANY(")
            .push_bind(queues)
            .push(") AND is_of_present_queue(j.queue, j.finished_at)))");
    }
}

fn push_filter(query: &mut QueryBuilder<Postgres>, filter: &JobFilter) {
    if !filter.state.is_empty() {
        // The words are our own, and as literals they let the planner use the partial indexes.
        let states: Vec<_> = JobState::ALL
            .iter()
            .filter(|state| filter.state.contains(state))
            .map(|state| format!("'{state}'"))
            .collect();
        query.push(format!(" AND j.state IN ({})", states.join(", ")));
    }
    push_equality(query, "queue", filter.queue.as_deref());
    push_equality(query, "owner", filter.owner.as_deref());
    push_equality(query, "job_set", filter.job_set.as_deref());
    for label in &filter.label {
        query.push(" AND j.labels <> '{}' AND j.labels ");
        match label.split_once('=') {
            Some((key, value)) => query.push("@> ").push_bind(serde_json::json!({key: value})),
            None => query.push("? ").push_bind(label),
        };
    }
    // An exact name is searched for as a part too, since that is what the index can do.
    for part in filter.name.iter().chain(&filter.exact_name) {
        let literal = part
            .replace('\\', r"\\")
            .replace('%', r"\%")
            .replace('_', r"\_");
        query
            .push(" AND lower(j.name) LIKE lower(")
            .push_bind(format!("%{literal}%"))
            .push(")");
    }
    push_equality(query, "name", filter.exact_name.as_deref());
    if let Some(prefix) = &filter.id_prefix {
        // Ids are ordered by their bytes, and hold none above `z`.
        query.push(" AND j.id >= ").push_bind(prefix);
        query.push(" AND j.id < ").push_bind(format!("{prefix}~"));
    }
    if let Some(alias) = &filter.alias {
        query
            .push(" AND j.id = (SELECT job_id FROM job_specs WHERE alias = ")
            .push_bind(alias)
            .push(")");
    }
    push_time_bound(query, "j.created_at >=", filter.created_after);
    push_time_bound(query, "j.created_at <", filter.created_before);
    push_time_bound(query, "j.started_at >=", filter.started_after);
    push_time_bound(query, "j.finished_at >=", filter.finished_after);
    push_time_bound(query, "j.finished_at <", filter.finished_before);
    push_time_bound(
        query,
        "(SELECT time FROM events WHERE job_id = j.id AND sequence = j.events) >=",
        filter.updated_after,
    );
}

fn push_equality(query: &mut QueryBuilder<Postgres>, column: &str, value: Option<&str>) {
    if let Some(value) = value {
        query.push(format!(" AND j.{column} = ")).push_bind(value);
    }
}

fn push_time_bound(query: &mut QueryBuilder<Postgres>, comparison: &str, time: Option<DateTime>) {
    if let Some(time) = time {
        // RFC 3339 has years that PostgreSQL lacks.
        let latest = DateTime::from_timestamp_nanos(i64::MAX);
        let time = time.clamp(DateTime::UNIX_EPOCH, latest);
        query.push(format!(" AND {comparison} ")).push_bind(time);
    }
}
