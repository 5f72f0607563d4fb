//! Copies the Services that come with a manifest.
//!
//! Each run gets its own copies, which lead only to its own pods.

use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;
use serde_json::{Value, json};

use super::hosts::Renamer;
use super::renaming::NAME_LABELS;
use crate::context::Context;
use crate::json::Json;
use crate::kinds::{Overrides, Runtime};
use crate::metadata;
use crate::policy::shape;

const SHAPE: &str = "apiVersion kind metadata!:metadata spec!:serviceSpec status:any";
/// Controllers give their pods labels that begin like this, so no template shows them.
const CONTROLLERS_LABELS: [&str; 5] = [
    "batch.kubernetes.io/",
    "training.kubeflow.org/",
    "jobset.sigs.k8s.io/",
    "ray.io/",
    "spark-role",
];

/// Reads the job's Services, and refuses those that would reach beyond the cluster.
pub fn read(spec: &JobSpec) -> Result<Vec<Value>, ValidationErrors> {
    let mut errors = ValidationErrors::default();
    let mut services = Vec::new();
    for (index, given) in spec.services.iter().enumerate() {
        let mut of_service = ValidationErrors::default();
        let service = shape::conform(given, SHAPE, &mut of_service);
        let advice = "to reach a job from outside, give one of its `ports` an `ingress`";
        if !matches!(service.at("/spec/type").text(), "" | "ClusterIP") {
            of_service.add("spec.type", format!("must be ClusterIP; {advice}"));
        }
        if !service.at("/spec/externalIPs").items().is_empty() {
            of_service.add("spec.externalIPs", format!("is not supported; {advice}"));
        }
        errors.nest(&format!("services[{index}]"), of_service);
        services.push(service);
    }
    errors.into_result()?;
    Ok(services)
}

/// Returns copies of the Services that select the object's pods, and tells `renamer` their names.
pub fn copy(
    services: Vec<Value>,
    runtime: &dyn Runtime,
    object: &Value,
    renamer: &mut Renamer,
    context: &Context<'_>,
    overrides: &mut Overrides,
) -> Vec<Value> {
    let sets = runtime.pod_sets(object);
    let mut copies = Vec::new();
    for (index, mut service) in services.into_iter().enumerate() {
        let old_name = service.at("/metadata/name").text().to_owned();
        let shown = quoted(&old_name);
        let selector = service.at("/spec/selector");
        let selects_pods = sets
            .iter()
            .any(|set| selects(selector, object.at(&set.template), renamer.old_name()));
        if renamer.service(&old_name).is_some() {
            overrides.warn(format!(
                "The Service {shown} is left out, since the run has one for that name already."
            ));
        } else if selects_pods {
            let new_name = format!("{}-svc-{index}", context.run.object_name());
            overrides.warn(format!(
                "The Service {shown} is copied for each run, under a name of its own."
            ));
            copies.push(own_copy(service["spec"].take(), &new_name, context));
            renamer.add_service(old_name, new_name);
        } else {
            overrides.warn(format!(
                "The Service {shown} is left out, since it selects none of this job's pods."
            ));
        }
    }
    copies
}

/// Tells whether a selector would match the pods of a template, in an object with this name.
fn selects(selector: &Value, template: &Value, object_name: &str) -> bool {
    let matches = |(label, value): (&String, &Value)| {
        if NAME_LABELS.contains(&label.as_str()) {
            return value == object_name;
        }
        let is_controllers = CONTROLLERS_LABELS
            .iter()
            .any(|start| label.starts_with(start));
        is_controllers || template["metadata"]["labels"][label] == *value
    };
    selector.entries().next().is_some() && selector.entries().all(matches)
}

fn own_copy(mut spec: Value, name: &str, context: &Context<'_>) -> Value {
    // The run's own labels say what the object's name did.
    for label in NAME_LABELS {
        spec["selector"].merge(&json!({label: null}));
    }
    spec["selector"].merge(&metadata::run_labels(context.run));
    // Two copies cannot have one address.
    spec.remove("/clusterIPs");
    if spec["clusterIP"] != "None" {
        spec.remove("/clusterIP");
    }
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}
