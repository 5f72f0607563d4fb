//! From what a job says that it depends on to the ids of the jobs that it waits for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use regatta_model::auth::Caller;
use regatta_model::job::spec::{Condition, Dependency, JobSpec};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;

use crate::app::Result;
use crate::app::auth::authorize::visible_jobs;
use crate::db::Connection;
use crate::db::jobs::{search, sets};

pub const MAX_EDGES: usize = 100_000;

pub fn too_many_edges() -> ValidationErrors {
    let message = format!(
        "one request has at most {MAX_EDGES} dependencies; let one job wait for the many, and the rest for it"
    );
    ValidationErrors::of("dependsOn", message)
}

/// The jobs that a request's dependencies can name: stored ones that the caller may see, and the request's own so far.
#[derive(Default)]
pub struct Known {
    by_name: HashMap<String, Vec<String>>,
    by_set: HashMap<String, Vec<String>>,
}

impl Known {
    pub async fn load(
        connection: &mut Connection,
        caller: &Caller,
        specs: &[&JobSpec],
    ) -> Result<Self> {
        let own_names: HashSet<&str> = specs
            .iter()
            .filter_map(|spec| spec.name.as_deref())
            .collect();
        let dependencies = || {
            specs
                .iter()
                .flat_map(|spec| &spec.depends_on)
                .take(MAX_EDGES)
        };
        let named_jobs = dependencies().filter_map(|dependency| dependency.job.as_deref());
        let ids: BTreeSet<&str> = named_jobs.filter(|id| !own_names.contains(id)).collect();
        let sets: BTreeSet<&str> = dependencies()
            .filter_map(|dependency| dependency.job_set.as_deref())
            .collect();

        let mut known = Self::default();
        if !ids.is_empty() {
            let visible =
                search::visible_among(connection, &Vec::from_iter(ids), &visible_jobs(caller))
                    .await?;
            known.by_name = visible
                .into_iter()
                .map(|id| (id.clone(), vec![id]))
                .collect();
        }
        if !sets.is_empty() {
            known.by_set = sets
                .iter()
                .map(|name| ((*name).to_owned(), Vec::new()))
                .collect();
            let members = sets::members(
                connection,
                &caller.name,
                &Vec::from_iter(sets),
                MAX_EDGES as i64 + 1,
            )
            .await?;
            if members.len() > MAX_EDGES {
                return Err(too_many_edges().into());
            }
            for member in members {
                known
                    .by_set
                    .entry(member.job_set)
                    .or_default()
                    .push(member.id);
            }
        }
        Ok(known)
    }

    /// Lets later jobs of the request name these.
    pub fn add(&mut self, name: Option<String>, job_set: Option<&str>, ids: &[String]) {
        if let Some(members) = job_set.and_then(|set| self.by_set.get_mut(set)) {
            members.extend_from_slice(ids);
        }
        if let Some(name) = name {
            self.by_name.entry(name).or_default().extend_from_slice(ids);
        }
    }

    /// Each awaited job once, with the stricter of its conditions. It stops once there are more than [`MAX_EDGES`].
    pub fn resolve(
        &self,
        dependencies: &[Dependency],
        faults: &mut ValidationErrors,
    ) -> BTreeMap<String, Condition> {
        let mut awaited = BTreeMap::new();
        let mut seen = HashSet::new();
        for (index, dependency) in dependencies.iter().enumerate() {
            let when = dependency.when.unwrap_or(Condition::Succeeded);
            let ids = match self.jobs_of(dependency) {
                Ok(ids) => ids,
                Err(message) => {
                    faults.add(format!("dependsOn[{index}]"), message);
                    continue;
                }
            };
            // A large set that is named many times is gone through once.
            if !seen.insert((&dependency.job, &dependency.job_set, when.as_str())) {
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

    fn jobs_of(&self, dependency: &Dependency) -> std::result::Result<&Vec<String>, String> {
        match (&dependency.job, &dependency.job_set) {
            (Some(name), None) => self.by_name.get(name).ok_or_else(|| {
                format!(
                    "{} is neither a job's id nor the name of an earlier job in this request",
                    quoted(name)
                )
            }),
            (None, Some(name)) => {
                let members = self.by_set.get(name).filter(|ids| !ids.is_empty());
                members.ok_or_else(|| format!("you have no job in the set {}", quoted(name)))
            }
            _ => Err("name either a `job` or a `jobSet`".to_owned()),
        }
    }
}
