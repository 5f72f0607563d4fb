//! From the jobs of a request to the rows that are stored: arrays become their members, and dependencies edges.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_model::job::MAX_BATCH;
use regatta_model::job::spec::{Array, ArrayPlace, Condition, JobSpec};
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::text::shorten;
use regatta_model::units::size::{Size, json_bytes};
use regatta_model::{StringMap, names};

use super::SubmitContext;
use super::dependencies::{Known, MAX_EDGES, too_many_edges};
use crate::db::jobs::gates::Edge;
use crate::db::jobs::submissions::{Family, NewJob};

const MAX_STORED_BYTES: usize = 64 << 20;
/// What a job takes beside its spec: its row, its plan, its variables if it is in an array, and its place in the answer.
const MEMORY_OF_JOB: usize = 2 << 10;
const MEMORY_OF_EDGE: usize = 200;

#[derive(Default)]
pub struct Expanded {
    pub jobs: Vec<NewJob>,
    pub edges: Vec<Edge>,
    stored_bytes: usize,
}

/// About how much memory it takes to expand, store and answer a submission.
pub fn memory_needed(submission: &Submission) -> usize {
    let mut jobs = 0;
    let mut edges = 0_usize;
    let mut stored_bytes = 0_usize;
    let mut answered_bytes = 0;
    let mut largest_plan = 0;
    for spec in &submission.jobs {
        let size = Size::estimate(spec);
        let members = spec
            .array
            .as_ref()
            .map_or(1, Array::member_count)
            .min(MAX_BATCH);
        let awaits_set = spec
            .depends_on
            .iter()
            .any(|dependency| dependency.job_set.is_some());
        jobs += members;
        edges += members
            * if awaits_set {
                MAX_EDGES
            } else {
                spec.depends_on.len()
            };
        stored_bytes += members * (size.bytes - spec.array.as_ref().map_or(0, json_bytes));
        answered_bytes += size.bytes;
        largest_plan = largest_plan.max(regatta_render::planning_memory(spec, size));
    }
    jobs.min(MAX_BATCH) * MEMORY_OF_JOB
        + edges.min(MAX_EDGES) * MEMORY_OF_EDGE
        + stored_bytes.min(MAX_STORED_BYTES)
        + 2 * answered_bytes
        + largest_plan
}

pub fn expand(
    mut submission: Submission,
    terms: &SubmitContext,
    mut known: Known,
) -> Result<Expanded, ValidationErrors> {
    let mut expanded = Expanded::default();
    let mut faults = ValidationErrors::default();
    for (index, spec) in std::mem::take(&mut submission.jobs).into_iter().enumerate() {
        let name = spec.name.clone();
        let first = expanded.jobs.len();
        if let Err(found) = expanded.add(spec, terms, &known) {
            faults.nest("", submission.locate(index, found));
        }
        let added = &expanded.jobs[first..];
        let mut ids = Vec::from_iter(added.iter().map(|job| job.id.clone()));
        if ids.is_empty() {
            // A job that is refused still has its name, so that those after it are not blamed for naming it.
            ids.push(String::new());
        }
        known.add(
            name,
            added
                .first()
                .and_then(|job| job.family.first.job_set.as_deref()),
            &ids,
        );
        if faults.is_full() {
            break;
        }
    }
    faults.into_result().map(|()| expanded)
}

fn too_large() -> ValidationErrors {
    ValidationErrors::of(
        "array",
        format!("one request makes at most {MAX_BATCH} jobs and 64 MiB of them; send it in parts"),
    )
}

impl Expanded {
    fn add(
        &mut self,
        mut spec: JobSpec,
        terms: &SubmitContext,
        known: &Known,
    ) -> Result<(), ValidationErrors> {
        let mut faults = ValidationErrors::default();
        let array = spec.array.take();
        // The dependencies of a job with an unknown queue have not been looked up.
        let dependencies = if terms.queue(spec.queue()).is_some() {
            spec.depends_on.as_slice()
        } else {
            &[]
        };
        let awaited = known.resolve(dependencies, &mut faults);
        let variables = faults
            .take("", array.as_ref().map(Array::variables).transpose())
            .flatten();
        let plan = faults.take("", terms.settle(&mut spec));
        let Some(plan) = plan.filter(|_| faults.is_empty()) else {
            return Err(faults);
        };

        let size = variables.as_ref().map_or(1, Vec::len);
        let copied_bytes = if size > 1 {
            size * json_bytes(&spec)
        } else {
            0
        };
        if self.jobs.len() + size > MAX_BATCH || self.stored_bytes + copied_bytes > MAX_STORED_BYTES
        {
            return Err(too_large());
        }
        if self.edges.len() + size * awaited.len() > MAX_EDGES {
            return Err(too_many_edges());
        }
        let Some(variables) = variables else {
            let family = self.add_family(spec, plan)?;
            return self.push(
                NewJob::new(names::new_job_id(), &family, &family.first),
                &awaited,
            );
        };
        let parallelism = array
            .and_then(|array| array.parallelism)
            .filter(|most| (*most as usize) < size);
        self.add_array(spec, plan, variables, parallelism, &awaited)
    }

    fn add_family(
        &mut self,
        first: JobSpec,
        plan: regatta_render::Plan,
    ) -> Result<Arc<Family>, ValidationErrors> {
        let family = Family::new(first, plan.requests, plan.demand, plan.warnings);
        self.count(family.planned_bytes)?;
        Ok(Arc::new(family))
    }

    fn add_array(
        &mut self,
        mut spec: JobSpec,
        plan: regatta_render::Plan,
        variables: Vec<StringMap>,
        parallelism: Option<u32>,
        awaited: &BTreeMap<String, Condition>,
    ) -> Result<(), ValidationErrors> {
        let first_id = names::new_job_id();
        let job_set = spec
            .job_set
            .get_or_insert_with(|| format!("array-{first_id}"))
            .clone();
        let size = variables.len() as u32;
        let family = self.add_family(member_of(&spec, 0, variables[0].clone()), plan)?;
        let mut faults = ValidationErrors::default();
        for (index, own_variables) in (0..size).zip(variables) {
            let member = member_of(&spec, index, own_variables);
            faults.nest(
                &format!("array.parameters[{index}]"),
                member.validate().unnest("env"),
            );
            let id = if index == 0 {
                first_id.clone()
            } else {
                names::new_job_id()
            };
            let mut job = NewJob::new(id, &family, &member);
            job.array = Some(ArrayPlace {
                id: first_id.clone(),
                index,
                size,
                job_set: job_set.clone(),
                parallelism,
            });
            if let Some(most) = parallelism.filter(|most| index >= *most) {
                job.is_held = true;
                job.reason = Reason::new(
                    ReasonCode::ArrayLimit,
                    format!("Waiting its turn in an array that runs {most} at a time."),
                );
            }
            self.push(job, awaited)?;
        }
        faults.into_result()
    }

    fn push(
        &mut self,
        mut job: NewJob,
        awaited: &BTreeMap<String, Condition>,
    ) -> Result<(), ValidationErrors> {
        self.count(job.spec.get().len())?;
        if !awaited.is_empty() {
            job.dependencies = awaited.len();
            job.reason = Reason::new(
                ReasonCode::Dependency,
                "Waiting for the jobs that it depends on.",
            );
        }
        let edges = awaited.iter().map(|(id, when)| Edge {
            job: job.id.clone(),
            awaited: id.clone(),
            when: *when,
        });
        self.edges.extend(edges);
        self.jobs.push(job);
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> Result<(), ValidationErrors> {
        self.stored_bytes += bytes;
        // The margin is for the variables and names that an array adds to the 64 MiB of copies that it may make.
        if self.stored_bytes > MAX_STORED_BYTES + (4 << 20) {
            Err(too_large())
        } else {
            Ok(())
        }
    }
}

fn member_of(array: &JobSpec, index: u32, variables: StringMap) -> JobSpec {
    let mut member = array.clone();
    member.env.extend(variables);
    member.name = member
        .name
        .map(|name| format!("{}-{index}", shorten(&name, 240)));
    member
}
