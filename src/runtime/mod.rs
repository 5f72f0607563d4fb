//! Jobs to Kubernetes objects, and objects to status. No I/O.
//!
//! A job becomes objects in two steps. A *framework* lays its roles out as objects of some kind, or a manifest brings
//! its own. Then that kind's [`Runtime`] lets the shared code own, mark, place and hold back those objects.

mod checks;
mod companions;
mod contract;
mod frameworks;
pub mod handover;
mod json;
pub mod kinds;
mod manifest;
pub mod metadata;
mod placement;
mod plan;
mod pod;
mod ports;

#[cfg(test)]
mod tests;

pub use contract::{Completion, Kind, Leaders, Overrides, Phase, PodSet, Runtime, Status};
pub use json::Json;
pub use plan::{Plan, check_update, likeness, plan, plans_alike};
pub use pod::{PodView, WORK_FOLDER, request};
use serde_json::Value;

use crate::model::cluster::ClusterInfo;
use crate::model::problem::Faults;
use crate::model::protocol::Surroundings;
use crate::model::run::{Endpoint, RunId};
use crate::model::secret::Hidden;
use crate::model::spec::JobSpec;

/// All that rendering needs beside the job.
pub struct Context<'a> {
    pub run: &'a RunId,
    pub owner: &'a str,
    pub installation: &'a str,
    pub cluster: &'a str,
    pub info: &'a ClusterInfo,
    pub namespace: &'a str,
    pub surroundings: &'a Surroundings,
    /// By position in the job's `secrets`. `None` renders the run's Secret without values.
    pub secret_values: Option<&'a [Option<Hidden>]>,
}

#[derive(Default)]
pub struct Rendered {
    /// The objects that make pods, held back.
    pub workloads: Vec<Value>,
    /// What the pods need beside them. The first workload is to own these.
    pub companions: Vec<Value>,
    pub completion: Completion,
    /// Of all workloads, each with its template.
    pub pod_sets: Vec<(PodSet, Value)>,
    pub endpoints: Vec<Endpoint>,
    pub warnings: Vec<String>,
}

pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Rendered, Faults> {
    let mut rendered = match &spec.manifest {
        Some(manifest) => manifest::render(manifest, spec, context)?,
        None => frameworks::render(spec, context)?,
    };
    let mut faults = Faults::default();
    for object in &mut rendered.workloads {
        let runtime = kinds::of(object).ok_or_else(|| Faults::of("framework", "makes a kind that has no runtime"))?;
        let sets = runtime.pod_sets(object);
        sets.iter().filter(|set| set.requests.is_none()).for_each(|set| request::pin(object.make(&set.template)));
        sets.iter().for_each(|set| {
            pod::defaults::apply(object.make(&set.template), &context.info.preferences.pod_defaults, runtime)
        });
        metadata::mark_workload(object, &sets, spec, context);
        faults.nest("", placement::apply(runtime, object, &sets, spec, context));
        rendered.pod_sets.extend(sets.into_iter().map(|set| (set.clone(), object.at(&set.template).clone())));
    }
    faults.take("", handover::apply(&mut rendered, context));
    ports::render(&mut rendered, spec, context);
    for object in &mut rendered.workloads {
        if let Some(runtime) = kinds::of(object) {
            runtime.finish(object, &mut faults);
            runtime.suspension(true).inspect(|patch| object.merge(patch));
        }
    }
    rendered.companions.extend(companions::render(spec, context)?);
    rendered.companions.iter_mut().for_each(|companion| metadata::mark_companion(companion, context));
    faults.into_result().map(|()| rendered)
}
