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
pub mod layout;
mod limits;
mod manifest;
pub mod metadata;
mod placement;
mod plan;
mod pod;
mod ports;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use checks::policy::check_new_annotations;
pub use contract::{Completion, Kind, Leaders, Overrides, Phase, PodSet, Runtime, Status};
pub use json::Json;
pub use limits::{MAX_ESTIMATED_BYTES, planning_memory, rendering_memory};
pub use plan::{Plan, check_update, likeness, plan, plans_alike};
pub use pod::{PodView, WORK_FOLDER, request};
use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::{Endpoint, RunId};
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::units::size::Size;
use serde_json::Value;

/// All that rendering needs beside the job.
pub struct Context<'a> {
    pub run: &'a RunId,
    pub owner: &'a str,
    pub installation: &'a str,
    pub cluster: &'a str,
    pub info: &'a ClusterInfo,
    pub namespace: &'a str,
    pub run_settings: &'a RunSettings,
    /// By position in the job's `secrets`. `None` renders the run's Secret without values.
    pub secret_values: Option<&'a [Option<SecretString>]>,
}

#[derive(Default)]
pub struct Rendered {
    /// The objects that make pods, held back.
    pub workloads: Vec<Value>,
    /// What the pods need beside them. The first workload is to own these.
    pub companions: Vec<Value>,
    pub completion: Completion,
    /// Of all workloads, each with its template. Where a role is split over many Jobs, which differ only in their
    /// ranks, all have the template of the first.
    pub pod_sets: Vec<(PodSet, Arc<Value>)>,
    pub endpoints: Vec<Endpoint>,
    pub warnings: Vec<String>,
}

/// What a job is rendered for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The objects are created, or shown as they would be.
    Running,
    /// The objects are only checked and charged for, so one Job may stand for many that are alike.
    Planning,
}

pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Rendered, ValidationErrors> {
    limits::check_job(spec)?;
    render_within_limits(spec, context, Purpose::Running)
}

/// For a job that has passed [`limits::check_job`].
fn render_within_limits(
    spec: &JobSpec,
    context: &Context<'_>,
    purpose: Purpose,
) -> Result<Rendered, ValidationErrors> {
    let mut rendered = match &spec.manifest {
        Some(manifest) => manifest::render(manifest, spec, context)?,
        None => frameworks::render(spec, context, purpose)?,
    };
    let mut faults = ValidationErrors::default();
    let is_split = rendered.workloads.len() > 1;
    for object in &mut rendered.workloads {
        let runtime = kinds::of(object)
            .ok_or_else(|| ValidationErrors::of("framework", "makes a kind that has no runtime"))?;
        let sets = runtime.pod_sets(object);
        check_room_for_defaults(object, &sets, spec, context)?;
        sets.iter()
            .filter(|set| set.requests.is_none())
            .for_each(|set| request::pin(object.make(&set.template)));
        sets.iter().for_each(|set| {
            pod::defaults::apply(
                object.make(&set.template),
                &context.info.preferences.pod_defaults,
                runtime,
            )
        });
        metadata::mark_workload(object, &sets, spec, context);
        faults.nest("", placement::apply(runtime, object, &sets, spec, context));
        for set in sets {
            let template = match rendered.pod_sets.last() {
                Some((earlier, template)) if is_split && earlier.role == set.role => {
                    Arc::clone(template)
                }
                _ => Arc::new(object.at(&set.template).clone()),
            };
            rendered.pod_sets.push((set, template));
        }
    }
    faults.take("", handover::apply(&mut rendered, context));
    ports::render(&mut rendered, spec, context);
    for object in &mut rendered.workloads {
        if let Some(runtime) = kinds::of(object) {
            runtime.finish(object, &mut faults);
            runtime
                .suspension(true)
                .inspect(|patch| object.merge(patch));
        }
    }
    rendered
        .companions
        .extend(companions::render(spec, context)?);
    rendered
        .companions
        .iter_mut()
        .for_each(|companion| metadata::mark_companion(companion, context));
    faults.into_result().map(|()| rendered)
}

/// Each container gets a copy of the cluster's defaults.
fn check_room_for_defaults(
    object: &Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) -> Result<(), ValidationErrors> {
    let defaults = &context.info.preferences.pod_defaults;
    let of_sets = sets
        .iter()
        .map(|set| pod::defaults::size_to_add(object.at(&set.template), defaults));
    let added = of_sets.fold(Size::default(), Size::plus);
    limits::check_estimate(spec, added.bytes)?;
    limits::check_maps_and_values(spec, added)
}
