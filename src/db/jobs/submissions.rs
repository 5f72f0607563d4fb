//! Storing new jobs, and finding them again when their request is repeated.

use std::sync::Arc;

use chrono::Utc;
use regatta_model::DateTime;
use regatta_model::job::Provenance;
use regatta_model::job::demand::Demand;
use regatta_model::job::spec::{ArrayPlace, JobSpec};
use regatta_model::reason::Reason;
use regatta_model::units::amounts::Amounts;
use regatta_model::units::resources::Resources;
use regatta_model::units::size::json_bytes;
use serde_json::value::{RawValue, to_raw_value};
use sqlx::types::Json;

use crate::db::{Connection, Result, Transaction, jobs};

/// A statement is built in memory, and the driver copies it twice on its way out.
const BYTES_PER_STATEMENT: usize = 4 << 20;

/// What the jobs of an array have in common. A job that is in no array is a family of one.
#[derive(Clone)]
pub struct Family {
    /// The spec of the first job. The others differ from it only in their names and variables.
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
    /// The spec is kept as text, which takes far less memory than values do in a large array.
    pub spec: Box<RawValue>,
    pub reason: Reason,
    pub array: Option<ArrayPlace>,
    pub dependency_count: usize,
    pub is_held_by_array: bool,
    pub rerun_of: Option<String>,
    pub provenance: Provenance,
}

impl NewJob {
    /// Makes a job that waits for nothing but its turn in its queue.
    pub fn new(id: String, family: &Arc<Family>, spec: &JobSpec) -> Self {
        Self {
            id,
            family: family.clone(),
            name: spec.name.clone(),
            spec: to_raw_value(spec).expect("a spec is JSON"),
            reason: spec
                .not_before
                .filter(|time| *time > Utc::now())
                .map_or_else(jobs::waiting_in_queue, jobs::waiting_for_time),
            array: None,
            dependency_count: 0,
            is_held_by_array: false,
            rerun_of: None,
            provenance: Provenance::default(),
        }
    }

    /// Says whether this is the job that stands for its array in the answer to a request.
    pub fn is_first_of_family(&self) -> bool {
        self.array.as_ref().is_none_or(|place| place.index == 0)
    }

    pub fn stored_bytes(&self) -> usize {
        self.spec.get().len() + self.family.planned_bytes
    }

    fn gates(&self) -> i32 {
        self.dependency_count as i32 + i32::from(self.is_held_by_array)
    }

    /// Returns the id of the job's array, if the array limits how many of its jobs run at a time.
    fn limited_array_id(&self) -> Option<&str> {
        let place = self.array.as_ref()?;
        place.parallelism.is_some().then_some(place.id.as_str())
    }

    /// Returns `None` if there are no warnings, which spares the database parsing an empty list.
    fn warnings(&self) -> Option<&[String]> {
        let warnings = self.family.warnings.as_slice();
        (!warnings.is_empty()).then_some(warnings)
    }
}

/// What makes a submission safe to repeat.
#[derive(Clone)]
pub struct Idempotency {
    /// A hash of the user's name and the `Idempotency-Key` header.
    pub key: Vec<u8>,
    /// A hash of what was sent, which tells a repeat from another request with the same key.
    pub digest: Vec<u8>,
}

/// The jobs of one request.
pub struct Accepted {
    pub owner: String,
    pub jobs: Vec<NewJob>,
    pub idempotency: Option<Idempotency>,
}

impl Accepted {
    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        (1..).zip(&self.jobs).map(|(index, job)| Row {
            request: self,
            index,
            job,
        })
    }
}

/// One job on its way into a statement.
struct Row<'a> {
    request: &'a Accepted,
    /// The job's place in its request, from 1.
    index: i32,
    job: &'a NewJob,
}

impl Row<'_> {
    fn key(&self) -> Option<&[u8]> {
        let idempotency = self.request.idempotency.as_ref()?;
        Some(idempotency.key.as_slice())
    }

    fn digest(&self) -> Option<&[u8]> {
        let idempotency = self.request.idempotency.as_ref()?;
        Some(idempotency.digest.as_slice())
    }
}

/// What one statement has stored.
struct Stored {
    time: DateTime,
    /// The id of the first job of each request that had not been stored before.
    firsts: Vec<String>,
}

impl Stored {
    /// Returns `None` if the statement skipped the request as a repeat.
    fn time_of(&self, accepted: &Accepted) -> Option<DateTime> {
        match accepted.jobs.first() {
            Some(first) if !self.firsts.contains(&first.id) => None,
            _ => Some(self.time),
        }
    }
}

/// Stores a request's jobs in order, with their first events.
///
/// Returns the time, or `None` if the request has been stored before. It fails as a duplicate if
/// the same request is being stored at the same moment.
pub async fn insert(tx: &mut Transaction, accepted: &Accepted) -> Result<Option<DateTime>> {
    let rows: Vec<_> = accepted.rows().collect();
    let (first, mut rest) = rows.split_at(rows_in_next_statement(&rows));
    let Some(time) = insert_rows(tx, first).await?.time_of(accepted) else {
        return Ok(None);
    };
    while !rest.is_empty() {
        let (next, later) = rest.split_at(rows_in_next_statement(rest));
        insert_rows(tx, next).await?;
        rest = later;
    }
    Ok(Some(time))
}

/// Counts the rows, from the first, that it takes to fill one statement.
fn rows_in_next_statement(rows: &[Row<'_>]) -> usize {
    let mut bytes = 0;
    for (index, row) in rows.iter().enumerate() {
        bytes += row.job.stored_bytes();
        if bytes >= BYTES_PER_STATEMENT {
            return index + 1;
        }
    }
    rows.len()
}

/// Does what [`insert`] does for each of several small requests, in one statement.
pub async fn insert_together(
    connection: &mut Connection,
    requests: &[Accepted],
) -> Result<Vec<Option<DateTime>>> {
    let rows: Vec<_> = requests.iter().flat_map(Accepted::rows).collect();
    let stored = insert_rows(connection, &rows).await?;
    let times = requests.iter().map(|accepted| stored.time_of(accepted));
    Ok(times.collect())
}

async fn insert_rows(connection: &mut Connection, rows: &[Row<'_>]) -> Result<Stored> {
    let mut cpus = Vec::new();
    let mut memory = Vec::new();
    let mut gpus = Vec::new();
    for row in rows {
        let amounts = Amounts::of(&row.job.family.requests);
        cpus.push(amounts.cpus);
        memory.push(amounts.memory_gib);
        gpus.push(amounts.gpus);
    }
    let continues_request = rows.first().is_some_and(|row| row.index > 1);

    // Each column is sent as one array, so the statement is the same for any number of rows.
    macro_rules! column {
        ($row:ident => $value:expr) => {
            &rows.iter().map(|$row| $value).collect::<Vec<_>>()
        };
    }
    sqlx::query_as!(
        Stored,
        r#"WITH new AS MATERIALIZED (
               SELECT *, nextval('job_numbers') AS number
               FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[],
                           $6::int[], $7::boolean[], $8::bigint[], $9::int[], $10::text[],
                           $11::boolean[], $12::jsonb[], $13::jsonb[], $14::jsonb[], $15::jsonb[],
                           $16::jsonb[], $17::jsonb[], $18::text[], $19::text[], $20::jsonb[],
                           $21::jsonb[], $22::bytea[], $23::bytea[], $24::int[],
                           $25::float8[], $26::float8[], $27::float8[], $29::bigint[])
                 AS given (id, name, owner, queue, job_set,
                           priority, preemptible, longest_seconds, gates, array_id,
                           array_held, reason, labels, requests, demand,
                           spec, warnings, rerun_of, alias, origin,
                           array_place, key, digest, index,
                           cpus, memory, gpus, grace_seconds)
               -- Only a request's first statement can find the key stored by another. With an
               -- order, the planner takes the index however small it believes the table to be.
               WHERE key IS NULL OR $28
                  OR (SELECT true FROM job_specs
                      WHERE request_key = key
                      ORDER BY request_index
                      LIMIT 1) IS NULL
           ), jobs AS (
               INSERT INTO jobs (id, number, name, owner, queue, job_set, state, reason,
                                 priority, preemptible, longest_seconds, gates,
                                 array_id, array_held, watched,
                                 labels, requests, amounts, demand, grace_seconds)
               SELECT id, number, coalesce(name, id), owner, queue, job_set, 'queued', reason,
                      priority, preemptible, longest_seconds, gates,
                      array_id, array_held, array_id IS NOT NULL,
                      labels, requests, ARRAY[cpus, memory, gpus], demand, grace_seconds
               FROM new
           ), specs AS (
               INSERT INTO job_specs (job_id, spec, warnings, rerun_of, alias, origin, array_place,
                                      request_key, request_digest, request_index)
               SELECT id, spec,
                      CASE WHEN warnings IS NULL THEN '{}'
                           ELSE ARRAY(SELECT jsonb_array_elements_text(warnings)) END,
                      rerun_of, alias, origin, array_place, key, digest, index
               FROM new
           ), events AS (
               INSERT INTO events (job_id, sequence, type, state, attempt, reason, time)
               SELECT id, 1, 'submitted', 'queued', 0, reason, now() FROM new
           )
           SELECT now() AS "time!", ARRAY(SELECT id FROM new WHERE index = 1) AS "firsts!""#,
        column!(row => row.job.id.as_str()) as _,
        column!(row => row.job.name.as_deref()) as _,
        column!(row => row.request.owner.as_str()) as _,
        column!(row => row.job.family.first.queue()) as _,
        column!(row => row.job.family.first.job_set.as_deref()) as _,
        column!(row => row.job.family.first.priority.0),
        column!(row => row.job.family.first.is_preemptible()),
        column!(row => jobs::longest_seconds(&row.job.family.first)) as _,
        column!(row => row.job.gates()),
        column!(row => row.job.limited_array_id()) as _,
        column!(row => row.job.is_held_by_array),
        column!(row => &row.job.reason) as _,
        column!(row => Json(&row.job.family.first.labels)) as _,
        column!(row => &row.job.family.requests) as _,
        column!(row => &row.job.family.demand) as _,
        column!(row => Json(&row.job.spec)) as _,
        column!(row => row.job.warnings().map(Json)) as _,
        column!(row => row.job.rerun_of.as_deref()) as _,
        column!(row => row.job.provenance.alias.as_deref()) as _,
        column!(row => row.job.provenance.origin.as_ref()) as _,
        column!(row => row.job.array.as_ref()) as _,
        column!(row => row.key()) as _,
        column!(row => row.digest()) as _,
        column!(row => row.index),
        &cpus,
        &memory,
        &gpus,
        continues_request,
        column!(row => jobs::grace_seconds(&row.job.family.first)) as _,
    )
    .fetch_one(connection)
    .await
}

/// A job that an earlier request made.
pub struct EarlierJob {
    pub id: String,
    /// The digest of that request.
    pub digest: Vec<u8>,
}

/// Returns the jobs that the request with this key made, in order. Of an array, it returns only the
/// first job.
pub async fn with_key(connection: &mut Connection, key: &[u8]) -> Result<Vec<EarlierJob>> {
    sqlx::query_as!(
        EarlierJob,
        r#"SELECT job_id AS id, request_digest AS "digest!"
           FROM job_specs
           WHERE request_key = $1 AND coalesce(array_place -> 'index' = '0', true)
           ORDER BY request_index"#,
        key
    )
    .fetch_all(connection)
    .await
}
