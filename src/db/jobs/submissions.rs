//! Storing new jobs.

use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::job::Provenance;
use regatta_model::job::demand::Demand;
use regatta_model::job::spec::{ArrayPlace, JobSpec};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::resources::Resources;
use regatta_model::units::size::json_bytes;
use serde_json::value::{RawValue, to_raw_value};
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction, jobs, usage};

/// A statement is built in memory, and the driver copies it twice on its way out.
const BYTES_PER_STATEMENT: usize = 4 << 20;

/// What the jobs of an array have in common. A job that is in no array is a family of one.
#[derive(Clone)]
pub struct Family {
    /// The others differ from the first only in their names and variables.
    pub first: JobSpec,
    pub requests: Resources,
    pub demand: Demand,
    pub warnings: Vec<String>,
    /// The length of the demand and the warnings as they are stored.
    pub planned_bytes: usize,
}

impl Family {
    pub fn new(first: JobSpec, requests: Resources, demand: Demand, warnings: Vec<String>) -> Self {
        let planned_bytes = json_bytes(&demand) + warnings.iter().map(String::len).sum::<usize>();
        Self {
            first,
            requests,
            demand,
            warnings,
            planned_bytes,
        }
    }
}

pub struct NewJob {
    pub id: String,
    pub family: Arc<Family>,
    pub name: Option<String>,
    /// As text, the specs of a large array take a small part of the memory that they would as values.
    pub spec: Box<RawValue>,
    pub reason: Reason,
    pub array: Option<ArrayPlace>,
    /// How many jobs it waits for.
    pub dependencies: usize,
    /// Whether it waits for its turn in an array.
    pub is_held: bool,
    pub rerun_of: Option<String>,
    pub provenance: Provenance,
}

impl NewJob {
    /// A job that waits for nothing but its turn in its queue.
    pub fn new(id: String, family: &Arc<Family>, spec: &JobSpec) -> Self {
        Self {
            id,
            family: family.clone(),
            name: spec.name.clone(),
            spec: to_raw_value(spec).expect("a spec is JSON"),
            reason: Reason::new(ReasonCode::Queued, "Waiting in its queue."),
            array: None,
            dependencies: 0,
            is_held: false,
            rerun_of: None,
            provenance: Provenance::default(),
        }
    }

    pub fn is_first_of_family(&self) -> bool {
        self.array.as_ref().is_none_or(|place| place.index == 0)
    }

    pub fn stored_bytes(&self) -> usize {
        self.spec.get().len() + self.family.planned_bytes
    }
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

struct Row<'a> {
    from: &'a Accepted,
    /// The job's place in its request, from 1.
    index: i32,
    job: &'a NewJob,
}

impl Accepted {
    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (1..).zip(&self.jobs).map(|(index, job)| Row {
            from: self,
            index,
            job,
        })
    }
}

struct Stored {
    time: DateTime,
    /// The first job of each request that had not been stored before.
    firsts: Vec<String>,
}

impl Stored {
    fn time_of(&self, accepted: &Accepted) -> Option<DateTime> {
        accepted
            .jobs
            .first()
            .is_none_or(|first| self.firsts.contains(&first.id))
            .then_some(self.time)
    }
}

/// Stores a request's jobs in order, with their first events. It gives the time, or nothing if the request has been
/// stored before. It fails as a duplicate if that happens at the same moment.
pub async fn insert(tx: &mut Transaction, accepted: &Accepted) -> Result<Option<DateTime>> {
    let mut rows = accepted.rows().peekable();
    let mut next_slice = || {
        let mut slice = Vec::new();
        let mut bytes = 0;
        while let Some(row) = rows.next_if(|_| bytes < BYTES_PER_STATEMENT) {
            bytes += row.job.stored_bytes();
            slice.push(row);
        }
        slice
    };
    let Some(time) = insert_rows(tx, &next_slice()).await?.time_of(accepted) else {
        return Ok(None);
    };
    loop {
        let slice = next_slice();
        if slice.is_empty() {
            return Ok(Some(time));
        }
        insert_rows(tx, &slice).await?;
    }
}

/// The same for several small requests, in one statement.
pub async fn insert_together(
    connection: &mut Connection,
    all: &[Accepted],
) -> Result<Vec<Option<DateTime>>> {
    let rows = Vec::from_iter(all.iter().flat_map(Accepted::rows));
    let stored = insert_rows(connection, &rows).await?;
    Ok(all
        .iter()
        .map(|accepted| stored.time_of(accepted))
        .collect())
}

async fn insert_rows(connection: &mut Connection, rows: &[Row<'_>]) -> Result<Stored> {
    let amounts = Vec::from_iter(
        rows.iter()
            .map(|row| usage::amounts(&row.job.family.requests)),
    );
    macro_rules! column {
        ($row:ident => $value:expr) => {
            &Vec::from_iter(rows.iter().map(|$row| $value))
        };
    }
    sqlx::query_as!(
        Stored,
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
               -- Only a request's first slice can find the key stored by another. With an order, the planner takes the
               -- index however small it believes the table to be.
               WHERE key IS NULL OR $28
                  OR (SELECT true FROM job_specs WHERE request_key = key ORDER BY request_index LIMIT 1) IS NULL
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
        column!(row => row.job.id.as_str()) as _,
        column!(row => row.job.name.as_deref()) as _,
        column!(row => row.from.owner.as_str()) as _,
        column!(row => row.job.family.first.queue()) as _,
        column!(row => row.job.family.first.job_set.as_deref()) as _,
        column!(row => row.job.family.first.priority.0),
        column!(row => row.job.family.first.is_preemptible()),
        column!(row => jobs::longest_seconds(&row.job.family.first)) as _,
        column!(row => row.job.dependencies as i32 + i32::from(row.job.is_held)),
        column!(row => row.job.array.as_ref().filter(|place| place.parallelism.is_some()).map(|place| &place.id)) as _,
        column!(row => row.job.is_held),
        column!(row => &row.job.reason) as _,
        column!(row => Json(&row.job.family.first.labels)) as _,
        column!(row => &row.job.family.requests) as _,
        column!(row => &row.job.family.demand) as _,
        column!(row => Json(&row.job.spec)) as _,
        column!(row => Some(&row.job.family.warnings).filter(|warnings| !warnings.is_empty()).map(Json)) as _,
        column!(row => row.job.rerun_of.as_deref()) as _,
        column!(row => row.job.provenance.alias.as_deref()) as _,
        column!(row => row.job.provenance.origin.as_ref()) as _,
        column!(row => row.job.array.as_ref()) as _,
        column!(row => row.from.request.as_ref().map(|request| request.key.as_slice())) as _,
        column!(row => row.from.request.as_ref().map(|request| request.digest.as_slice())) as _,
        column!(row => row.index),
        &Vec::from_iter(amounts.iter().map(|each| each[0])),
        &Vec::from_iter(amounts.iter().map(|each| each[1])),
        &Vec::from_iter(amounts.iter().map(|each| each[2])),
        rows.first().is_some_and(|row| row.index > 1),
    )
    .fetch_one(connection)
    .await
}

/// The jobs that a request made, in order and of an array the first, each with the digest of what was sent.
pub async fn of_request(connection: &mut Connection, key: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    sqlx::query!(
        r#"SELECT job_id, request_digest AS "digest!" FROM job_specs
           WHERE request_key = $1 AND coalesce(array_place -> 'index' = '0', true) ORDER BY request_index"#,
        key
    )
    .map(|row| (row.job_id, row.digest))
    .fetch_all(connection)
    .await
}
