//! Storing new jobs.

use sqlx::types::Json;

use super::{Connection, Result, jobs, usage};
use crate::model::DateTime;
use crate::model::demand::Demand;
use crate::model::job::{Provenance, Reason};
use crate::model::resources::Resources;
use crate::model::spec::{ArrayPlace, JobSpec};

pub struct NewJob {
    pub id: String,
    pub spec: JobSpec,
    pub requests: Resources,
    pub demand: Demand,
    pub warnings: Vec<String>,
    pub reason: Reason,
    pub array: Option<ArrayPlace>,
    /// How many jobs it waits for.
    pub dependencies: usize,
    /// Whether it waits for its turn in an array.
    pub is_held: bool,
    pub rerun_of: Option<String>,
    pub provenance: Provenance,
}

/// What makes a submission safe to repeat.
#[derive(Clone)]
pub struct Request {
    pub key: Vec<u8>,
    pub digest: Vec<u8>,
}

/// The jobs of one request.
pub struct Accepted {
    pub owner: String,
    pub jobs: Vec<NewJob>,
    pub request: Option<Request>,
}

/// Stores jobs in order with their first events, in one statement. For each submission it gives the time, or nothing if
/// its request has been stored before. Fails as a duplicate if that happens at the same moment.
pub async fn insert(db: &mut Connection, all: &[Accepted]) -> Result<Vec<Option<DateTime>>> {
    let rows =
        Vec::from_iter(all.iter().flat_map(|from| (1..).zip(&from.jobs).map(move |(index, job)| (from, index, job))));
    let amounts = Vec::from_iter(rows.iter().map(|(.., job)| usage::amounts(&job.requests)));
    macro_rules! column {
        ($row:pat => $value:expr) => {
            &Vec::from_iter(rows.iter().map(|&$row| $value))
        };
    }
    let stored = sqlx::query!(
        r#"WITH new AS MATERIALIZED (
               SELECT *, nextval('job_numbers') AS number
               FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::int[], $7::boolean[], $8::bigint[],
                           $9::int[], $10::text[], $11::boolean[], $12::jsonb[], $13::jsonb[], $14::jsonb[], $15::jsonb[],
                           $16::jsonb[], $17::jsonb[], $18::text[], $19::text[], $20::jsonb[], $21::jsonb[], $22::bytea[],
                           $23::bytea[], $24::int[], $25::float8[], $26::float8[], $27::float8[])
                    AS given (id, name, owner, queue, job_set, priority, preemptible, longest_seconds,
                              gates, array_id, array_held, reason, labels, requests, demand,
                              spec, warnings, rerun_of, alias, origin, array_place, key,
                              digest, index, cpus, memory, gpus)
               WHERE key IS NULL OR (SELECT true FROM job_specs WHERE request_key = key LIMIT 1) IS NULL
           ), jobs AS (
               INSERT INTO jobs (id, number, name, owner, queue, job_set, state, reason, priority, preemptible,
                                 longest_seconds, gates, array_id, array_held, watched, labels, requests, amounts, demand)
               SELECT id, number, coalesce(name, id), owner, queue, job_set, 'queued', reason, priority, preemptible,
                      longest_seconds, gates, array_id, array_held, array_id IS NOT NULL, labels, requests,
                      ARRAY[cpus, memory, gpus], demand
               FROM new
           ), specs AS (
               INSERT INTO job_specs (job_id, spec, warnings, rerun_of, alias, origin, array_place, request_key,
                                      request_digest, request_index)
               SELECT id, spec, CASE WHEN warnings IS NULL THEN '{}' ELSE ARRAY(SELECT jsonb_array_elements_text(warnings)) END,
                      rerun_of, alias, origin, array_place, key, digest, index
               FROM new
           ), events AS (
               INSERT INTO events (job_id, sequence, type, state, attempt, reason, time)
               SELECT id, 1, 'submitted', 'queued', 0, reason, now() FROM new
           )
           SELECT now() AS "time!", ARRAY(SELECT id FROM new WHERE index = 1) AS "firsts!""#,
        column!((.., job) => job.id.as_str()) as _,
        column!((.., job) => job.spec.name.as_deref()) as _,
        column!((from, ..) => from.owner.as_str()) as _,
        column!((.., job) => job.spec.queue()) as _,
        column!((.., job) => job.spec.job_set.as_deref()) as _,
        column!((.., job) => job.spec.priority.0),
        column!((.., job) => job.spec.is_preemptible()),
        column!((.., job) => jobs::longest_seconds(&job.spec)) as _,
        column!((.., job) => job.dependencies as i32 + i32::from(job.is_held)),
        column!((.., job) => job.array.as_ref().filter(|place| place.parallelism.is_some()).map(|place| &place.id)) as _,
        column!((.., job) => job.is_held),
        column!((.., job) => &job.reason) as _,
        column!((.., job) => Json(&job.spec.labels)) as _,
        column!((.., job) => &job.requests) as _,
        column!((.., job) => &job.demand) as _,
        column!((.., job) => &job.spec) as _,
        column!((.., job) => (!job.warnings.is_empty()).then_some(Json(&job.warnings))) as _,
        column!((.., job) => job.rerun_of.as_deref()) as _,
        column!((.., job) => job.provenance.alias.as_deref()) as _,
        column!((.., job) => job.provenance.origin.as_ref()) as _,
        column!((.., job) => job.array.as_ref()) as _,
        column!((from, ..) => from.request.as_ref().map(|request| request.key.as_slice())) as _,
        column!((from, ..) => from.request.as_ref().map(|request| request.digest.as_slice())) as _,
        column!((_, index, _) => index),
        &Vec::from_iter(amounts.iter().map(|each| each[0])),
        &Vec::from_iter(amounts.iter().map(|each| each[1])),
        &Vec::from_iter(amounts.iter().map(|each| each[2])),
    )
    .fetch_one(db)
    .await?;
    let is_stored = |from: &Accepted| from.jobs.first().is_none_or(|first| stored.firsts.contains(&first.id));
    Ok(all.iter().map(|from| is_stored(from).then_some(stored.time)).collect())
}

/// The jobs that a request made, in order and of an array the first, each with the digest of what was sent.
pub async fn of_request(db: &mut Connection, key: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    sqlx::query!(
        r#"SELECT job_id, request_digest AS "digest!" FROM job_specs
           WHERE request_key = $1 AND coalesce(array_place -> 'index' = '0', true) ORDER BY request_index"#,
        key
    )
    .map(|row| (row.job_id, row.digest))
    .fetch_all(db)
    .await
}
