//! From the jobs of a request to the rows that are stored: arrays become their members, and dependencies edges.

use std::collections::{BTreeMap, HashMap};

use super::Terms;
use crate::model::access::Caller;
use crate::model::job::{MAX_BATCH, Reason};
use crate::model::names;
use crate::model::problem::Faults;
use crate::model::spec::{ArrayPlace, Condition, Dependency, JobSpec};
use crate::model::submission::Submission;
use crate::model::text::{quoted, shorten};
use crate::service::Result;
use crate::service::jobs::{Access, authorise};
use crate::store::gates::Edge;
use crate::store::submissions::NewJob;
use crate::store::{Connection, job_sets, jobs};

const MAX_EDGES: usize = 100_000;
const MAX_STORED_BYTES: usize = 64 << 20;

/// The stored jobs that a request's dependencies name, as far as the caller may see them.
#[derive(Default)]
pub struct Known {
    by_name: HashMap<String, Vec<String>>,
    by_set: HashMap<String, Vec<String>>,
}

impl Known {
    pub async fn load(db: &mut Connection, caller: &Caller, specs: &[JobSpec]) -> Result<Self> {
        let (mut known, named) = (
            Self::default(),
            std::collections::HashSet::<_>::from_iter(specs.iter().filter_map(|spec| spec.name.as_ref())),
        );
        for Dependency { job, job_set, .. } in specs.iter().flat_map(|spec| &spec.depends_on).take(MAX_EDGES) {
            if let Some(id) = job.as_ref().filter(|id| !named.contains(id) && !known.by_name.contains_key(*id)) {
                let is_visible = authorise(caller, id, jobs::standing(db, id).await?, Access::Read).is_ok();
                known.by_name.insert(id.clone(), Vec::from_iter(is_visible.then(|| id.clone())));
            }
            if let Some(name) = job_set.as_ref().filter(|name| !known.by_set.contains_key(*name)) {
                known
                    .by_set
                    .insert(name.clone(), job_sets::members(db, &caller.name, name, MAX_EDGES as i64 + 1).await?);
            }
        }
        Ok(known)
    }

    /// Each awaited job once, with the stricter of its conditions.
    fn resolve(&self, dependencies: &[Dependency], faults: &mut Faults) -> BTreeMap<String, Condition> {
        let mut awaited = BTreeMap::new();
        for (index, Dependency { job, job_set, when }) in dependencies.iter().enumerate() {
            let found = match (job, job_set) {
                (Some(name), None) => self.by_name.get(name).filter(|ids| !ids.is_empty()).ok_or_else(|| {
                    format!("{} is neither a job's id nor the name of an earlier job in this request", quoted(name))
                }),
                (None, Some(name)) => self
                    .by_set
                    .get(name)
                    .filter(|ids| !ids.is_empty())
                    .ok_or_else(|| format!("you have no job in the set {}", quoted(name))),
                _ => Err("name either a `job` or a `jobSet`".to_owned()),
            };
            let when = when.unwrap_or(Condition::Succeeded);
            for id in found.map_err(|message| faults.add(format!("dependsOn[{index}]"), message)).into_iter().flatten()
            {
                if awaited.len() > MAX_EDGES {
                    return awaited;
                } else if when == Condition::Succeeded || !awaited.contains_key(id) {
                    awaited.insert(id.clone(), when);
                }
            }
        }
        awaited
    }
}

#[derive(Default)]
pub struct Expanded {
    pub jobs: Vec<NewJob>,
    pub edges: Vec<Edge>,
    bytes: usize,
}

pub fn expand(mut submission: Submission, terms: &Terms, mut known: Known) -> std::result::Result<Expanded, Faults> {
    let (mut expanded, mut faults) = (Expanded::default(), Faults::default());
    for (index, spec) in std::mem::take(&mut submission.jobs).into_iter().enumerate() {
        let (name, first) = (spec.name.clone(), expanded.jobs.len());
        if let Err(found) = expanded.add(spec, terms, &known) {
            faults.nest("", submission.locate(index, found));
        }
        // A job that is refused still has its name, so that those after it are not blamed for naming it.
        let ids = Vec::from_iter(
            expanded.jobs[first..]
                .iter()
                .map(|job| job.id.clone())
                .chain((expanded.jobs.len() == first).then(String::new)),
        );
        if let Some(set) =
            expanded.jobs.get(first).and_then(|job| job.spec.job_set.as_ref()).and_then(|set| known.by_set.get_mut(set))
        {
            set.extend_from_slice(&ids);
        }
        name.into_iter().for_each(|name| known.by_name.entry(name).or_default().extend_from_slice(&ids));
        if faults.is_full() {
            break;
        }
    }
    faults.into_result().map(|()| expanded)
}

impl Expanded {
    fn add(&mut self, mut spec: JobSpec, terms: &Terms, known: &Known) -> std::result::Result<(), Faults> {
        let (mut faults, array) = (Faults::default(), spec.array.take());
        let awaited = known.resolve(&spec.depends_on, &mut faults);
        let variables = faults.take("", array.as_ref().map(|array| array.variables()).transpose()).flatten();
        let plan = faults.take("", terms.settle(&mut spec));
        let Some(plan) = plan.filter(|_| faults.is_empty()) else { return Err(faults) };

        let size = variables.as_ref().map_or(1, Vec::len);
        self.bytes += if size > 1 { size * serde_json::json!(spec).to_string().len() } else { 0 };
        if self.jobs.len() + size > MAX_BATCH || self.bytes > MAX_STORED_BYTES {
            return Err(Faults::of(
                "array",
                format!("one request makes at most {MAX_BATCH} jobs and 64 MiB of them; send it in parts"),
            ));
        }
        if self.edges.len() + size * awaited.len() > MAX_EDGES {
            return Err(Faults::of(
                "dependsOn",
                format!(
                    "one request has at most {MAX_EDGES} dependencies; let one job wait for the many, and the rest for it"
                ),
            ));
        }
        let (first_id, parallelism) =
            (names::new_job_id(), array.and_then(|array| array.parallelism).filter(|most| (*most as usize) < size));
        for index in 0..size {
            let (id, mut spec) = (if index == 0 { first_id.clone() } else { names::new_job_id() }, spec.clone());
            let place = variables.as_ref().map(|variables| {
                spec.env.extend(variables[index].clone());
                spec.name = spec.name.take().map(|name| format!("{}-{index}", shorten(&name, 240)));
                faults.nest(&format!("array.parameters[{index}]"), spec.validate().unnest("env"));
                let job_set = spec.job_set.get_or_insert_with(|| format!("array-{first_id}")).clone();
                ArrayPlace { id: first_id.clone(), index: index as u32, size: size as u32, job_set, parallelism }
            });
            let is_held = parallelism.is_some_and(|most| index >= most as usize);
            let reason = match parallelism.filter(|_| is_held) {
                _ if !awaited.is_empty() => Reason::new("dependency", "Waiting for the jobs that it depends on."),
                Some(most) => {
                    Reason::new("array_limit", format!("Waiting its turn in an array that runs {most} at a time."))
                }
                None => Reason::new("queued", "Waiting in its queue."),
            };
            self.edges.extend(awaited.iter().map(|(awaited, when)| Edge {
                job: id.clone(),
                awaited: awaited.clone(),
                when: *when,
            }));
            let (requests, demand, warnings) = (plan.requests.clone(), plan.demand.clone(), plan.warnings.clone());
            self.jobs.push(NewJob {
                id,
                spec,
                requests,
                demand,
                warnings,
                reason,
                array: place,
                dependencies: awaited.len(),
                is_held,
                rerun_of: None,
                provenance: Default::default(),
            });
        }
        faults.into_result()
    }
}
