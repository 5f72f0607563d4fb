//! What executors are told of their runs.

use regatta_model::job::completion::Completion;
use regatta_model::job::demand::Demand;
use regatta_model::job::run::{Hold, ObjectRef, Outcome, RunId};
use regatta_model::job::spec::JobSpec;
use regatta_model::protocol::{Domain, Lease, RunSettings};
use regatta_model::units::resources::Resources;
use sqlx::types::Json;

use crate::db::{Connection, Result};

pub struct RunRevision {
    pub run: RunId,
    pub revision: i32,
    /// The outcome that the run is to end with, if it has to stop.
    pub outcome: Option<Outcome>,
}

/// Returns a cluster's runs that have not ended, oldest first.
pub async fn revisions(connection: &mut Connection, cluster: &str) -> Result<Vec<RunRevision>> {
    sqlx::query!(
        r#"SELECT job_id, attempt, revision, outcome AS "outcome: Outcome"
           FROM runs
           WHERE cluster = $1 AND finished_at IS NULL
           ORDER BY created_at"#,
        cluster
    )
    .map(|row| {
        let run = RunId {
            job: row.job_id,
            attempt: row.attempt,
        };
        RunRevision {
            run,
            revision: row.revision,
            outcome: row.outcome,
        }
    })
    .fetch_all(connection)
    .await
}

pub struct RunStanding {
    pub run: RunRevision,
    pub has_ended: bool,
}

/// Returns the cluster's runs of these jobs, and of the jobs whose runs have changed since the
/// cursor in a way that the executor has to hear of. The oldest come first.
pub async fn revisions_since(
    connection: &mut Connection,
    cluster: &str,
    cursor: &str,
    jobs: &[&str],
) -> Result<Vec<RunStanding>> {
    sqlx::query!(
        r#"SELECT job_id, attempt, revision, outcome AS "outcome: Outcome",
                  finished_at IS NOT NULL AS "has_ended!"
           FROM runs
           WHERE job_id = ANY($3::text[] || ARRAY(
                     SELECT unnest(keys) FROM changes_since($2) WHERE kind = 'run' AND cluster = $1))
             -- IS TRUE keeps the planner from the index of the cluster's live runs.
             AND (cluster = $1) IS TRUE
           ORDER BY created_at, job_id"#,
        cluster,
        cursor,
        jobs as _
    )
    .map(|row| RunStanding {
        run: RunRevision {
            run: RunId {
                job: row.job_id,
                attempt: row.attempt,
            },
            revision: row.revision,
            outcome: row.outcome,
        },
        has_ended: row.has_ended,
    })
    .fetch_all(connection)
    .await
}

/// Returns a number that changes whenever the answer of [`revisions`] does.
pub async fn digest(connection: &mut Connection, cluster: &str) -> Result<Option<i64>> {
    sqlx::query_scalar!(
        "SELECT sum(hashtextextended(job_id, attempt::bigint << 32 | revision) >> 24)::bigint
         FROM runs
         WHERE cluster = $1 AND finished_at IS NULL",
        cluster
    )
    .fetch_one(connection)
    .await
}

/// Counts how many of these jobs, from the first, it takes for their specs to reach `bytes`. No
/// later spec is read.
pub async fn count_filling(
    connection: &mut Connection,
    jobs: &[&str],
    bytes: i64,
) -> Result<usize> {
    let count = sqlx::query_scalar!(
        r#"WITH RECURSIVE taken (jobs, bytes) AS (
               SELECT 0, 0::bigint
               UNION ALL
               SELECT jobs + 1,
                      bytes + coalesce((SELECT octet_length(spec::text) FROM job_specs
                                        WHERE job_id = ($1::text[])[jobs + 1]), 0)
               FROM taken
               WHERE jobs < cardinality($1::text[]) AND bytes < $2
           )
           SELECT max(jobs) AS "count!" FROM taken"#,
        jobs as _,
        bytes
    )
    .fetch_one(connection)
    .await?;
    Ok(count as usize)
}

/// A lease with only what the rows of its job and its run hold. It still lacks its secrets, tasks,
/// log streams and the settings that come from the catalogue.
pub struct PartialLease {
    pub lease: Lease,
    pub pool: String,
}

/// Reads the leases of those jobs that have a live run on the cluster.
pub async fn of_jobs(
    connection: &mut Connection,
    jobs: &[&str],
    cluster: &str,
) -> Result<Vec<PartialLease>> {
    sqlx::query!(
        r#"SELECT r.job_id, r.attempt, r.revision, r.pool, r.namespace,
                  r.domains AS "domains: Json<Vec<Domain>>", r.excludes_bad_nodes,
                  r.objects AS "objects: Json<Vec<ObjectRef>>", r.released, r.started_at,
                  r.completion AS "completion: Json<Completion>", r.hold AS "hold: Hold", r.outcome AS "outcome: Outcome",
                  j.owner, j.requests AS "requests: Resources", j.demand AS "demand: Demand",
                  j.memory_factor,
                  (SELECT spec FROM job_specs WHERE job_id = wanted.id) AS "spec!: JobSpec",
                  (SELECT groups FROM users WHERE name = j.owner COLLATE "default") AS "groups!"
           FROM unnest($1::text[]) AS wanted (id),
                LATERAL (SELECT * FROM jobs WHERE id = wanted.id LIMIT 1) j,
                LATERAL (SELECT * FROM runs
                         WHERE job_id = wanted.id AND attempt = j.attempts
                         LIMIT 1) r
           WHERE r.cluster = $2 AND r.finished_at IS NULL"#,
        jobs as _,
        cluster
    )
    .map(|row| {
        let lease = Lease {
            run: RunId {
                job: row.job_id,
                attempt: row.attempt,
            },
            revision: row.revision,
            owner: row.owner,
            groups: row.groups,
            namespace: row.namespace,
            requests: row.requests,
            run_settings: RunSettings {
                domains: row.domains.0,
                bad_nodes: row.demand.bad_nodes,
                excludes_bad_nodes: row.excludes_bad_nodes,
                ..RunSettings::default()
            },
            spec: row.spec.with_memory_times(row.memory_factor),
            secret_values: Vec::new(),
            objects: row.objects.0,
            completion: row.completion.map(|completion| completion.0),
            released: row.released,
            started_at: row.started_at,
            outcome: row.outcome, hold: row.hold, tasks: Vec::new(),
            streams: Vec::new(),
            log_batches: 0,
        };
        PartialLease {
            lease,
            pool: row.pool,
        }
    })
    .fetch_all(connection)
    .await
}
