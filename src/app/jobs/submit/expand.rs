//! Turning the jobs of a request into the rows that are stored.
//!
//! An array becomes its members, and each dependency becomes an edge between two jobs.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use regatta_model::job::MAX_BATCH;
use regatta_model::job::spec::{Array, ArrayPlace, JobSpec};
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::text::shorten;
use regatta_model::units::size::{Size, json_bytes};
use regatta_model::{StringMap, names};
use regatta_render::Plan;

use super::SubmitContext;
use super::dependencies::{AwaitedJobs, KnownJobs, MAX_EDGES, too_many_edges};
use crate::db::jobs::gates::Edge;
use crate::db::jobs::submissions::{Family, NewJob};

/// The scheduler keeps a note of a job's `notBefore` until then, even if the job is deleted.
const LONGEST_DEFERRAL: TimeDelta = TimeDelta::days(366);
const MAX_STORED_BYTES: usize = 64 << 20;
/// The variables and names that an array adds to its copies may exceed the limit by this much.
const STORED_BYTES_MARGIN: usize = 4 << 20;
/// Beside its spec, a job takes this much for its row, its plan, its variables if it is in an
/// array, and its place in the answer.
const MEMORY_PER_JOB: usize = 2 << 10;
const MEMORY_PER_EDGE: usize = 200;
/// An array's name is cut to this length, to leave room for the index of each member.
const MAX_NAME_PREFIX: usize = 240;

#[derive(Default)]
pub struct Expanded {
    pub jobs: Vec<NewJob>,
    pub edges: Vec<Edge>,
    stored_bytes: usize,
}

/// Estimates how much memory it takes to expand, store and answer a submission.
pub fn memory_needed(submission: &Submission) -> usize {
    let mut jobs = 0_usize;
    let mut edges = 0_usize;
    let mut stored_bytes = 0_usize;
    let mut answered_bytes = 0;
    let mut largest_plan = 0;
    for spec in &submission.jobs {
        let size = Size::estimate(spec);
        let array = spec.array.as_ref();
        let members = array.map_or(1, Array::member_count).min(MAX_BATCH);
        let member_bytes = size.bytes - array.map_or(0, json_bytes);

        jobs += members;
        edges += members * max_awaited(spec);
        stored_bytes += members * member_bytes;
        answered_bytes += size.bytes;
        largest_plan = largest_plan.max(regatta_render::planning_memory(spec, size));
    }
    jobs.min(MAX_BATCH) * MEMORY_PER_JOB
        + edges.min(MAX_EDGES) * MEMORY_PER_EDGE
        + stored_bytes.min(MAX_STORED_BYTES)
        + 2 * answered_bytes
        + largest_plan
}

/// Estimates how many jobs this one waits for. The size of a set or an array is not known yet, so a dependency
/// on one counts as the most that is allowed.
fn max_awaited(spec: &JobSpec) -> usize {
    let dependencies = &spec.depends_on;
    if dependencies.iter().any(|each| each.job.is_none()) {
        MAX_EDGES
    } else {
        dependencies.len() + spec.inputs.len()
    }
}

/// Expands every job of a submission, or returns the errors of all that are invalid.
pub fn expand(
    mut submission: Submission,
    context: &SubmitContext,
    mut known_jobs: KnownJobs,
) -> Result<Expanded, ValidationErrors> {
    let mut expanded = Expanded::default();
    let mut errors = ValidationErrors::default();
    let specs = std::mem::take(&mut submission.jobs);
    for (index, spec) in specs.into_iter().enumerate() {
        let name = spec.name.clone();
        let count_before = expanded.jobs.len();
        let warning = submission.take_warning(index);
        if let Err(of_job) = expanded.add(spec, warning, context, &known_jobs) {
            errors.nest("", submission.locate(index, of_job));
        }

        let added = &expanded.jobs[count_before..];
        if let Some(first) = added.first() {
            let ids: Vec<_> = added.iter().map(|job| job.id.clone()).collect();
            known_jobs.add(name, first.family.first.job_set.as_deref(), &ids);
        } else {
            // A refused job keeps its name, so that those after it are not blamed for naming it.
            known_jobs.add(name, None, &[String::new()]);
        }
        if errors.is_full() {
            break;
        }
    }
    errors.into_result()?;
    Ok(expanded)
}

impl Expanded {
    /// Checks one job of the request, and adds it or the members of its array.
    fn add(
        &mut self,
        mut spec: JobSpec,
        warning: Option<String>,
        context: &SubmitContext,
        known_jobs: &KnownJobs,
    ) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        let array = spec.array.take();
        if spec.not_before > Some(Utc::now() + LONGEST_DEFERRAL) {
            errors.add("notBefore", "is more than a year away");
        }
        if let Some(queue) = context.queue(spec.queue()) {
            queue.job_defaults.apply_to(&mut spec);
            spec.timeout = spec.timeout.or(queue.implied_timeout());
            // A job that resumes another looks for checkpoints where that one has kept them.
            if spec.checkpoints && spec.checkpoint_volume.is_none() && spec.resume_from.is_none() {
                spec.checkpoint_volume.clone_from(&queue.checkpoint_volume);
            }
        }
        // The dependencies of a job with an unknown queue have not been looked up.
        let awaited = match context.queue(spec.queue()) {
            Some(_) => {
                let mut awaited = known_jobs.resolve(&spec.depends_on, &mut errors);
                known_jobs.resolve_inputs(&mut spec.inputs, &mut awaited, &mut errors);
                awaited
            }
            None => AwaitedJobs::new(),
        };
        let variables = match &array {
            Some(array) => errors.take("", array.variables()),
            None => None,
        };
        let mut plan = match errors.take("", context.settle(&mut spec)) {
            Some(plan) if errors.is_empty() => plan,
            _ => return Err(errors),
        };
        plan.warnings.extend(warning);
        plan.warnings
            .extend(known_jobs.warning_of_array(&spec.depends_on));

        let size = variables.as_ref().map_or(1, Vec::len);
        self.check_room(&spec, size, &awaited)?;
        if let Some(variables) = variables {
            // A limit that lets the whole array run at once is no limit.
            let parallelism = array
                .and_then(|array| array.parallelism)
                .filter(|limit| (*limit as usize) < size);
            self.add_array(spec, plan, variables, parallelism, &awaited)
        } else {
            let family = self.add_family(spec, plan)?;
            let job = NewJob::new(names::new_job_id(), &family, &family.first);
            self.add_job(job, &awaited)
        }
    }

    /// Checks the request's limits before `size` copies of a spec are made.
    fn check_room(
        &self,
        spec: &JobSpec,
        size: usize,
        awaited: &AwaitedJobs,
    ) -> Result<(), ValidationErrors> {
        let copied_bytes = if size > 1 { size * json_bytes(spec) } else { 0 };
        let has_too_many_jobs = self.jobs.len() + size > MAX_BATCH;
        if has_too_many_jobs || self.stored_bytes + copied_bytes > MAX_STORED_BYTES {
            return Err(too_large());
        }
        if self.edges.len() + size * awaited.len() > MAX_EDGES {
            return Err(too_many_edges());
        }
        Ok(())
    }

    fn add_family(&mut self, first: JobSpec, plan: Plan) -> Result<Arc<Family>, ValidationErrors> {
        let family = Family::new(first, plan.requests, plan.demand, plan.warnings);
        self.count_bytes(family.planned_bytes)?;
        Ok(Arc::new(family))
    }

    /// Adds one job for each set of variables. The array takes the id of its first job.
    fn add_array(
        &mut self,
        mut spec: JobSpec,
        plan: Plan,
        variables: Vec<StringMap>,
        parallelism: Option<u32>,
        awaited: &AwaitedJobs,
    ) -> Result<(), ValidationErrors> {
        let array_id = names::new_job_id();
        let job_set = spec
            .job_set
            .get_or_insert_with(|| format!("array-{array_id}"))
            .clone();
        if spec.is_slurm() {
            let number = names::job_number(&array_id).to_string();
            spec.env.insert("SLURM_ARRAY_JOB_ID".to_owned(), number);
        }
        let size = variables.len() as u32;
        let first = member_of(&spec, 0, variables[0].clone());
        let family = self.add_family(first, plan)?;

        let mut errors = ValidationErrors::default();
        for (index, own_variables) in (0..size).zip(variables) {
            let member = member_of(&spec, index, own_variables);
            let of_member = member.validate().unnest("env");
            errors.nest(&format!("array.parameters[{index}]"), of_member);

            let id = if index == 0 {
                array_id.clone()
            } else {
                names::new_job_id()
            };
            let mut job = NewJob::new(id, &family, &member);
            job.array = Some(ArrayPlace {
                id: array_id.clone(),
                index,
                size,
                job_set: job_set.clone(),
                parallelism,
            });
            if let Some(limit) = parallelism
                && index >= limit
            {
                let message = format!("Waiting its turn in an array that runs {limit} at a time.");
                job.is_held_by_array = true;
                job.reason = Reason::new(ReasonCode::ArrayLimit, message);
            }
            self.add_job(job, awaited)?;
        }
        errors.into_result()
    }

    fn add_job(&mut self, mut job: NewJob, awaited: &AwaitedJobs) -> Result<(), ValidationErrors> {
        self.count_bytes(job.spec.get().len())?;
        if !awaited.is_empty() {
            let message = "Waiting for the jobs that it depends on.";
            job.dependency_count = awaited.len();
            job.reason = Reason::new(ReasonCode::Dependency, message);
        }
        for (id, when) in awaited {
            self.edges.push(Edge {
                job: job.id.clone(),
                awaited: id.clone(),
                when: *when,
            });
        }
        self.jobs.push(job);
        Ok(())
    }

    fn count_bytes(&mut self, bytes: usize) -> Result<(), ValidationErrors> {
        self.stored_bytes += bytes;
        if self.stored_bytes > MAX_STORED_BYTES + STORED_BYTES_MARGIN {
            return Err(too_large());
        }
        Ok(())
    }
}

fn member_of(array: &JobSpec, index: u32, variables: StringMap) -> JobSpec {
    let mut member = array.clone();
    member.take_variables_of_member(variables);
    if let Some(name) = &array.name {
        // Slurm's arrays need not count from 0, and their users know a job by its own number.
        let own_number = member
            .env
            .get("SLURM_ARRAY_TASK_ID")
            .filter(|_| member.is_slurm());
        let number = own_number
            .and_then(|text| text.parse().ok())
            .unwrap_or(index);
        member.name = Some(format!("{}-{number}", shorten(name, MAX_NAME_PREFIX)));
    }
    member
}

fn too_large() -> ValidationErrors {
    let message =
        format!("one request makes at most {MAX_BATCH} jobs and 64 MiB of them; send it in parts");
    ValidationErrors::of("array", message)
}
