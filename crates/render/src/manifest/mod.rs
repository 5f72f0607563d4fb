//! Turns a job that is given as a Kubernetes object into a run's workload.
//!
//! The manifest's fields keep their meaning, except those that Regatta must own. The user gets a
//! warning for each of those that the manifest had set.

mod config_maps;
mod containers;
mod finished;
mod hosts;
mod renaming;
mod services;
mod unsupported;
mod words;

use regatta_model::is_default;
use regatta_model::job::completion::Completion;
use regatta_model::job::demand::Demand;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::{Size, json_bytes};
use serde_json::{Value, json};

use crate::context::Context;
use crate::json::Json;
use crate::kinds::{self, Overrides, Runtime, job};
use crate::pod::{additions, overlay, request};
use crate::policy::{checks, kueue, shape};
use crate::workload::Rendered;
use crate::{limits, metadata};

/// The fields that every manifest has, beside its `spec`.
const OUTER_SHAPE: &str = "apiVersion kind metadata:metadata status:any";

/// Says which kind a cluster must serve to run the manifest.
pub fn demand(manifest: &Value) -> Result<Demand, ValidationErrors> {
    let runtime = runtime_of(manifest)?;
    let Some(operator) = runtime.operator() else {
        return Ok(Demand::default());
    };
    Ok(Demand {
        kinds: vec![runtime.kind().id()],
        operator: operator.to_owned(),
        ..Demand::default()
    })
}

pub fn render(
    manifest: &Value,
    spec: &JobSpec,
    context: &Context<'_>,
) -> Result<Rendered, ValidationErrors> {
    let runtime = runtime_of(manifest)?;
    let mut errors = refuse_other_fields(spec);
    let mut overrides = Overrides::default();

    let mut of_manifest = ValidationErrors::default();
    let mut object = if is_pod(manifest) {
        overrides.warn(
            "The Pod runs as a Job of one pod, so that it can be held back and stopped like any \
             other.",
        );
        job_from_pod(read_pod(manifest, &mut of_manifest))
    } else {
        read_workload(runtime, manifest, &mut of_manifest)
    };
    errors.nest("manifest", of_manifest);
    let additions = errors
        .take("", additions::render(spec, context))
        .unwrap_or_default();
    let copies = config_maps::copy(&mut object, spec, context, &mut overrides);
    let mut companions = errors.take("", copies).unwrap_or_default();
    let services = errors.take("", services::read(spec)).unwrap_or_default();
    errors.into_result()?;

    let added = size_to_add(runtime, &object, spec, &additions);
    limits::check_estimate(spec, added.bytes)?;
    limits::check_maps_and_values(spec, added.plus(Size::of(&object["spec"])))?;

    let tolerates_failures = runtime.tolerates_failures(&object);
    let mut renamer = hosts::Renamer::new(runtime, &object, context);
    containers::make_helpers_sidecars(runtime, &mut object, spec)?;
    take_over_shared_fields(&mut object, context, &mut overrides);
    runtime.take_over(&mut object, &mut overrides);
    complete_templates(runtime, &mut object, spec, &additions, &mut overrides);
    let copies = services::copy(
        services,
        runtime,
        &object,
        &mut renamer,
        context,
        &mut overrides,
    );
    renaming::apply(renamer, &mut object, &mut companions, spec, &mut overrides);
    companions.extend(copies);

    let mut completion = runtime.completion(&object);
    if tolerates_failures {
        completion = outliving_failures(completion, &object);
    }
    let initial_status = finished::skip(&mut object, &completion, &context.run_settings.finished);
    Ok(Rendered {
        completion,
        initial_status,
        workloads: vec![object],
        companions,
        warnings: overrides.warnings,
        ..Default::default()
    })
}

/// Such pods do not need one another, and a later run has only those that have not finished.
fn outliving_failures(completion: Completion, object: &Value) -> Completion {
    let is_job = object["kind"] == job::KIND.name;
    Completion {
        pods: None,
        completions: completion
            .completions
            .or(completion.pods)
            .filter(|_| is_job),
        leaders: None,
        outlives_failures: true,
        ..completion
    }
}

fn is_pod(manifest: &Value) -> bool {
    manifest["apiVersion"] == "v1" && manifest["kind"] == "Pod"
}

fn runtime_of(manifest: &Value) -> Result<&'static dyn Runtime, ValidationErrors> {
    if is_pod(manifest) {
        return Ok(&job::Job);
    }
    kinds::of(manifest).ok_or_else(|| unsupported::explain(manifest))
}

/// Refuses the job's fields that a manifest says itself. A second opinion would have to be ignored
/// or fought with.
fn refuse_other_fields(spec: &JobSpec) -> ValidationErrors {
    let fields = [
        ("framework", spec.framework.is_some()),
        ("operator", spec.operator.is_some()),
        ("replicas", spec.replicas.is_some()),
        ("roles", !spec.roles.is_empty()),
        ("processesPerPod", spec.processes_per_pod.is_some()),
        ("elastic", spec.elastic.is_some()),
        ("options", !spec.options.is_empty()),
        ("image", spec.image.is_some()),
        ("imagePullPolicy", spec.image_pull_policy.is_some()),
        ("command", spec.command.is_some()),
        ("setup", spec.setup.is_some()),
        ("limits", !is_default(&spec.limits)),
        ("initContainers", !spec.init_containers.is_empty()),
        ("sidecars", !spec.sidecars.is_empty()),
        ("podTemplate", spec.pod_template.is_some()),
    ];
    let mut errors = ValidationErrors::default();
    for (field, is_given) in fields {
        if is_given {
            errors.add(field, "cannot be given beside `manifest`; set it there");
        }
    }
    errors
}

fn read_workload(runtime: &dyn Runtime, manifest: &Value, errors: &mut ValidationErrors) -> Value {
    let fields = format!("{OUTER_SHAPE} spec!{{{}}}", runtime.shape());
    let object = shape::conform(manifest, &fields, errors);
    runtime.validate(&object, errors);
    object
}

fn read_pod(manifest: &Value, errors: &mut ValidationErrors) -> Value {
    let pod = shape::conform(manifest, &format!("{OUTER_SHAPE} spec!:podSpec"), errors);
    errors.nest("", checks::pod(&pod));
    pod
}

fn job_from_pod(mut pod: Value) -> Value {
    let metadata = pod["metadata"].take();
    let mut template = json!({"spec": pod["spec"].take()});
    template.merge(&json!({"metadata": {
        "labels": metadata["labels"],
        "annotations": metadata["annotations"],
    }}));
    json!({
        "apiVersion": job::KIND.api_version,
        "kind": job::KIND.name,
        "metadata": metadata,
        "spec": {"template": template},
    })
}

/// Estimates how much the job's own fields add to the manifest, where each template gets a copy.
fn size_to_add(runtime: &dyn Runtime, object: &Value, spec: &JobSpec, additions: &Value) -> Size {
    let mut each_template = metadata::size_of_marks(spec);
    let mut each_container = Size {
        bytes: json_bytes(&spec.resources),
        ..Size::default()
    };
    for (field, value) in additions["spec"].entries() {
        if field == "containers" {
            each_container = each_container.plus(Size::of(value));
        } else {
            each_template = each_template.plus(Size::of(value));
        }
    }
    let in_containers = each_container.times(runtime.main_container_count(object));
    let in_templates = each_template.times(runtime.pod_sets(object).len());
    in_containers.plus(in_templates)
}

/// Takes over what Regatta owns in every kind: the object's identity, and when and where it starts.
fn take_over_shared_fields(object: &mut Value, context: &Context<'_>, overrides: &mut Overrides) {
    let name = context.run.object_name();
    let old = object["metadata"].take();
    object.remove("/status");
    object.merge(&json!({"metadata": {
        "name": name,
        "labels": old["labels"],
        "annotations": old["annotations"],
    }}));
    warn_of_dropped_metadata(&old, overrides);

    let kueue_label = format!("/metadata/labels/{}", kueue::QUEUE_LABEL.replace('/', "~1"));
    let why = "the queue decides whether Kueue admits its jobs";
    overrides.remove(object, &kueue_label, why);
    for pointer in ["/spec/suspend", "/spec/runPolicy/suspend"] {
        let why = "Regatta starts the job when its queue admits it";
        overrides.remove(object, pointer, why);
    }
    for pointer in ["/spec/managedBy", "/spec/runPolicy/managedBy"] {
        overrides.remove(object, pointer, "Regatta chooses the cluster");
    }
}

fn warn_of_dropped_metadata(old: &Value, overrides: &mut Overrides) {
    let naming_field = ["name", "generateName"]
        .into_iter()
        .find(|field| old[field].is_string());
    if let Some(field) = naming_field {
        overrides.warn(format!(
            "metadata.{field} names the job; each run's object is named after the job's id."
        ));
    }
    if old["namespace"].is_string() {
        overrides.warn("metadata.namespace is left out: the queue sets the namespace.");
    }
    for field in ["ownerReferences", "finalizers"] {
        if !old[field].is_null() {
            let why = Overrides::CLEAN_UP;
            overrides.warn(format!("metadata.{field} is left out: {why}."));
        }
    }
}

/// Gives each pod template the job's additions, and the job's resources where it asks for none.
fn complete_templates(
    runtime: &dyn Runtime,
    object: &mut Value,
    spec: &JobSpec,
    additions: &Value,
    overrides: &mut Overrides,
) {
    // A workflow's stand-in asks for nothing, whatever its steps do, so a warning would mislead.
    let is_workflow = runtime.kind() == kinds::workflow::KIND;
    for set in runtime.pod_sets(object) {
        let template = object.make(&set.template);
        overlay::merge(template, additions, &set.main_container);
        containers::take_over(template, &set, overrides);
        if set.requests.is_some() {
            continue;
        }
        let warning = request::fill_in(template, &set, &spec.resources);
        if let Some(warning) = warning
            && !is_workflow
        {
            overrides.warn(warning);
        }
    }
}
