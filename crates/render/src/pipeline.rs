//! The steps that turn a job into the objects of one run, in their order.

use std::sync::Arc;

use regatta_model::job::completion::AgentWork;
use regatta_model::job::spec::{JobSpec, Outputs};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::Size;
use serde_json::Value;

use crate::context::{Context, Purpose};
use crate::json::Json;
use crate::kinds::{self, Runtime};
use crate::pod::{agent, defaults, request};
use crate::workload::{PodSet, Rendered, RenderedPodSet};
use crate::{companions, frameworks, handover, limits, manifest, metadata, placement, ports};

/// Renders the objects of one run. Its workloads come back held back, so they start no pods yet.
pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Rendered, ValidationErrors> {
    limits::check_job(spec)?;
    render_within_limits(spec, context, Purpose::Running)
}

/// Renders a job that has passed [`limits::check_job`].
pub fn render_within_limits(
    spec: &JobSpec,
    context: &Context<'_>,
    purpose: Purpose,
) -> Result<Rendered, ValidationErrors> {
    let mut rendered = match &spec.manifest {
        Some(manifest) => manifest::render(manifest, spec, context)?,
        None => frameworks::render(spec, context, purpose)?,
    };
    rendered.field_needing_agent = spec.field_needing_agent().or(rendered.field_needing_agent);
    let mut errors = ValidationErrors::default();
    prepare_workloads(&mut rendered, spec, context, &mut errors)?;
    let completion = &rendered.completion;
    if spec.hold_on_failure.is_some() && (!completion.gang || completion.outlives_failures) {
        let message =
            "needs a job that fails with its first task, and this one goes on or replaces the task";
        errors.add("holdOnFailure", message);
    }
    if spec.is_attended() {
        rendered.completion.agent = Some(AgentWork {
            outputs: spec.outputs != Outputs::None,
            checkpoints: spec.stores_checkpoints(),
            hold: agent::hold(spec, context.run_settings),
        });
    }
    errors.take("", handover::apply(&mut rendered, context));
    ports::render(&mut rendered, spec, context);
    for object in &mut rendered.workloads {
        finish_and_hold_back(object, &mut errors);
    }

    let files_and_secrets = companions::render(spec, context)?;
    rendered.companions.extend(files_and_secrets);
    for companion in &mut rendered.companions {
        metadata::mark_companion(companion, context);
    }
    errors.into_result()?;
    Ok(rendered)
}

/// Gives each workload the cluster's defaults, the run's labels and its placement, and records its
/// pod sets. An error that ends rendering is returned, and the others are added to `errors`.
fn prepare_workloads(
    rendered: &mut Rendered,
    spec: &JobSpec,
    context: &Context<'_>,
    errors: &mut ValidationErrors,
) -> Result<(), ValidationErrors> {
    let is_split = rendered.workloads.len() > 1;
    for object in &mut rendered.workloads {
        let Some(runtime) = kinds::of(object) else {
            let message = "makes a kind that has no runtime";
            return Err(ValidationErrors::of("framework", message));
        };
        let sets = runtime.pod_sets(object);
        check_room_for_defaults(object, &sets, spec, context)?;
        apply_defaults(runtime, object, &sets, context);
        let needed_by = rendered.field_needing_agent;
        errors.take(
            "",
            agent::apply(runtime, object, &sets, spec, needed_by, context),
        );
        metadata::mark_workload(object, &sets, spec, context);
        errors.nest("", placement::apply(runtime, object, &sets, spec, context));

        for set in sets {
            // A role may be split over thousands of Jobs, so they share one copy of its template.
            let template = match rendered.pod_sets.last() {
                Some(earlier) if is_split && earlier.set.role == set.role => {
                    Arc::clone(&earlier.template)
                }
                _ => Arc::new(object.at(&set.template).clone()),
            };
            rendered.pod_sets.push(RenderedPodSet { set, template });
        }
    }
    Ok(())
}

/// Refuses a workload that would be too large once each container has the cluster's defaults.
fn check_room_for_defaults(
    object: &Value,
    sets: &[PodSet],
    spec: &JobSpec,
    context: &Context<'_>,
) -> Result<(), ValidationErrors> {
    let pod_defaults = &context.info.preferences.pod_defaults;
    let mut added = Size::default();
    for set in sets {
        let template = object.at(&set.template);
        added = added.plus(defaults::size_to_add(template, pod_defaults));
    }
    limits::check_estimate(spec, added.bytes)?;
    limits::check_maps_and_values(spec, added)
}

fn apply_defaults(
    runtime: &dyn Runtime,
    object: &mut Value,
    sets: &[PodSet],
    context: &Context<'_>,
) {
    let pod_defaults = &context.info.preferences.pod_defaults;
    for set in sets {
        let template = object.make(&set.template);
        if set.requests.is_none() {
            request::pin(template);
        }
        defaults::apply(template, pod_defaults, |field| runtime.can_set(field));
    }
}

fn finish_and_hold_back(object: &mut Value, errors: &mut ValidationErrors) {
    let Some(runtime) = kinds::of(object) else {
        return;
    };
    runtime.finish(object, errors);
    if let Some(patch) = runtime.suspension(true) {
        object.merge(&patch);
    }
}
