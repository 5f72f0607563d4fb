//! Turning what a job says that it depends on into the ids of the jobs that it waits for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use regatta_model::auth::Caller;
use regatta_model::job::spec::{Condition, Dependency, Input, JobSpec};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;

use crate::app::Result;
use crate::app::auth::authorize::visible_jobs;
use crate::db::Connection;
use crate::db::jobs::{search, sets};

pub const MAX_EDGES: usize = 100_000;
/// Each array takes a query of its own.
const MAX_ARRAYS: usize = 100;

/// The ids of the jobs that one job waits for, each with its condition.
pub type AwaitedJobs = BTreeMap<String, Condition>;

pub fn too_many_edges() -> ValidationErrors {
    let message = format!(
        "one request has at most {MAX_EDGES} dependencies; \
         let one job wait for the many, and the rest for it"
    );
    ValidationErrors::of("dependsOn", message)
}

/// The jobs that a request's dependencies can name. These are the stored jobs that the caller may
/// see, and the request's own jobs so far.
#[derive(Default)]
pub struct KnownJobs {
    /// A stored job is named by its id. The name of an array stands for all of its jobs.
    ids_by_name: HashMap<String, Vec<String>>,
    /// Only the sets that some dependency names have an entry.
    ids_by_set: HashMap<String, Vec<String>>,
    /// An array is here under the id by which a dependency names it.
    ids_by_array: HashMap<String, Vec<String>>,
    /// These stored jobs are each the first of an array.
    array_ids: HashSet<String>,
}

/// The stored jobs and the sets that a request's dependencies name, each once.
struct References<'a> {
    ids: Vec<&'a str>,
    sets: Vec<&'a str>,
    arrays: Vec<&'a str>,
}

impl<'a> References<'a> {
    fn of(specs: &[&'a JobSpec]) -> Self {
        let own_names: HashSet<&str> = specs
            .iter()
            .filter_map(|spec| spec.name.as_deref())
            .collect();
        let mut ids = BTreeSet::new();
        let mut sets = BTreeSet::new();
        let mut arrays = BTreeSet::new();
        let dependencies = specs.iter().copied().flat_map(|spec| &spec.depends_on);
        for dependency in dependencies.take(MAX_EDGES) {
            if let Some(job) = dependency.job.as_deref()
                && !own_names.contains(job)
            {
                ids.insert(job);
            }
            if let Some(set) = dependency.job_set.as_deref() {
                sets.insert(set);
            }
            arrays.extend(dependency.array.as_deref());
        }
        let inputs = specs
            .iter()
            .flat_map(|spec| &spec.inputs)
            .map(|input| input.job.as_str());
        ids.extend(
            inputs
                .filter(|job| !own_names.contains(job))
                .take(MAX_EDGES),
        );
        Self {
            ids: ids.into_iter().collect(),
            sets: sets.into_iter().collect(),
            arrays: arrays.into_iter().collect(),
        }
    }
}

impl KnownJobs {
    /// Looks up the stored jobs and the sets that these specs depend on.
    pub async fn load(
        connection: &mut Connection,
        caller: &Caller,
        specs: &[&JobSpec],
    ) -> Result<Self> {
        let references = References::of(specs);
        let mut known = Self::default();
        if !references.ids.is_empty() {
            let visible = visible_jobs(caller);
            let ids = search::visible_among(connection, &references.ids, &visible).await?;
            known
                .array_ids
                .extend(sets::array_ids_among(connection, &ids).await?);
            for id in ids {
                known.ids_by_name.insert(id.clone(), vec![id]);
            }
        }
        known
            .load_arrays(connection, caller, &references.arrays)
            .await?;
        if !references.sets.is_empty() {
            known
                .load_sets(connection, &caller.name, &references.sets)
                .await?;
        }
        Ok(known)
    }

    async fn load_arrays(
        &mut self,
        connection: &mut Connection,
        caller: &Caller,
        ids: &[&str],
    ) -> Result<()> {
        if ids.len() > MAX_ARRAYS {
            let message =
                format!("one request names at most {MAX_ARRAYS} arrays; put them in one set");
            return Err(ValidationErrors::of("dependsOn", message).into());
        }
        let mut total = 0;
        for id in ids {
            let members = sets::array_of(connection, id).await?;
            total += members.len();
            if total > MAX_EDGES {
                return Err(too_many_edges().into());
            }
            let members: Vec<&str> = members.iter().map(String::as_str).collect();
            let visible =
                search::visible_among(connection, &members, &visible_jobs(caller)).await?;
            // Waiting for only a part of the array would start the job too soon.
            if !visible.is_empty() && visible.len() == members.len() {
                self.ids_by_array.insert((*id).to_owned(), visible);
            }
        }
        Ok(())
    }

    /// An array's id means its first job, which is rarely what its user wants to wait for.
    pub fn warning_of_array(&self, dependencies: &[Dependency]) -> Option<String> {
        let mut named = dependencies
            .iter()
            .filter_map(|dependency| dependency.job.as_ref());
        let id = named.find(|id| self.array_ids.contains(*id))?;
        Some(format!(
            "dependsOn: {id} is only the first job of its array; to wait for all of them, use \
             `--after-array {id}`, or `array: {id}`"
        ))
    }

    async fn load_sets(
        &mut self,
        connection: &mut Connection,
        owner: &str,
        names: &[&str],
    ) -> Result<()> {
        let members = sets::members(connection, owner, names, MAX_EDGES as i64 + 1).await?;
        if members.len() > MAX_EDGES {
            return Err(too_many_edges().into());
        }
        // A set with no stored jobs gets an entry too, since the request's own jobs may join it.
        for &name in names {
            self.ids_by_set.insert(name.to_owned(), Vec::new());
        }
        for member in members {
            let ids = self.ids_by_set.entry(member.job_set).or_default();
            ids.push(member.id);
        }
        Ok(())
    }

    /// Lets later jobs of the request depend on these, by their name or their set.
    pub fn add(&mut self, name: Option<String>, job_set: Option<&str>, ids: &[String]) {
        if let Some(job_set) = job_set
            && let Some(members) = self.ids_by_set.get_mut(job_set)
        {
            members.extend_from_slice(ids);
        }
        if let Some(name) = name {
            let named = self.ids_by_name.entry(name).or_default();
            named.extend_from_slice(ids);
        }
    }

    /// Returns each awaited job once, with the stricter of its conditions. It stops early once it
    /// has found more than [`MAX_EDGES`].
    pub fn resolve(
        &self,
        dependencies: &[Dependency],
        errors: &mut ValidationErrors,
    ) -> AwaitedJobs {
        let mut awaited = AwaitedJobs::new();
        let mut seen = HashSet::new();
        for (index, dependency) in dependencies.iter().enumerate() {
            let when = dependency.when.unwrap_or(Condition::Succeeded);
            let ids = match self.ids_of(dependency) {
                Ok(ids) => ids,
                Err(message) => {
                    errors.add(format!("dependsOn[{index}]"), message);
                    continue;
                }
            };
            // A large set that is named many times is gone through only once.
            let is_new = seen.insert((
                &dependency.job,
                &dependency.array,
                &dependency.job_set,
                when.as_str(),
            ));
            if !is_new {
                continue;
            }
            for id in ids {
                if awaited.len() > MAX_EDGES {
                    return awaited;
                }
                if when == Condition::Succeeded || !awaited.contains_key(id) {
                    awaited.insert(id.clone(), when);
                }
            }
        }
        awaited
    }

    /// Writes the ids of a job's inputs into its spec, and has it wait for those jobs to succeed.
    pub fn resolve_inputs(
        &self,
        inputs: &mut [Input],
        awaited: &mut AwaitedJobs,
        errors: &mut ValidationErrors,
    ) {
        for (index, input) in inputs.iter_mut().enumerate() {
            let dependency = Dependency {
                job: Some(input.job.clone()),
                ..Dependency::default()
            };
            let field = format!("inputs[{index}].job");
            match self.ids_of(&dependency) {
                Ok([id]) => {
                    input.job.clone_from(id);
                    // The job's own `dependsOn` may ask for the outputs of one that has failed.
                    awaited.entry(id.clone()).or_insert(Condition::Succeeded);
                }
                Ok(_) => errors.add(field, "names several jobs; give the id of one"),
                Err(message) => errors.add(field, message),
            }
        }
    }

    fn ids_of(&self, dependency: &Dependency) -> std::result::Result<&[String], String> {
        match (&dependency.job, &dependency.array, &dependency.job_set) {
            (None, Some(id), None) => match self.ids_by_array.get(id) {
                Some(ids) => Ok(ids.as_slice()),
                None => Err(format!("{} is not the id of a job in an array", quoted(id))),
            },
            (Some(name), None, None) => match self.ids_by_name.get(name) {
                Some(ids) => Ok(ids.as_slice()),
                None => Err(format!(
                    "{} is neither a job's id nor the name of an earlier job in this request",
                    quoted(name)
                )),
            },
            (None, None, Some(name)) => match self.ids_by_set.get(name) {
                Some(ids) if !ids.is_empty() => Ok(ids.as_slice()),
                _ => Err(format!("you have no job in the set {}", quoted(name))),
            },
            _ => Err("name either a `job`, an `array` or a `jobSet`".to_owned()),
        }
    }
}
