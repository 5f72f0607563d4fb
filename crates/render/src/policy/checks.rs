//! Checks of values that a cluster would make late, or not at all.
//!
//! An operator makes its pods long after the job was accepted, and a pod that is refused then says
//! little. These checks find such errors at submission.

use std::collections::HashSet;

use regatta_model::job::spec::MAX_REPLICAS;
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::{quoted, unknown};
use serde_json::Value;

use super::choices::Choices;
use super::kueue;
use crate::json::{Json, field_of};
use crate::pod::request;
use crate::workload::PodSet;

/// Checks each set's template. The errors name fields of the whole object.
pub fn pod_sets(object: &Value, sets: &[PodSet], errors: &mut ValidationErrors) {
    for set in sets {
        if errors.is_full() {
            return;
        }
        errors.nest(&field_of(&set.template), pod(object.at(&set.template)));
    }
}

/// Checks the number of pods at `pointer`, if one is given.
pub fn count(object: &Value, pointer: &str, least: u32, errors: &mut ValidationErrors) {
    let value = object.at(pointer);
    if value.is_null() {
        return;
    }
    let allowed = least..=MAX_REPLICAS;
    if value.count().is_none_or(|count| !allowed.contains(&count)) {
        let message = format!("must be from {least} to {MAX_REPLICAS}");
        errors.add(field_of(pointer), message);
    }
}

/// Checks the word at `pointer`, if one is given.
pub fn one_of(object: &Value, pointer: &str, known: &[&str], errors: &mut ValidationErrors) {
    if let Some(given) = object.at(pointer).as_str()
        && !known.contains(&given)
    {
        errors.add(field_of(pointer), unknown("value", given, known));
    }
}

/// Checks a pod or a pod template.
pub fn pod(template: &Value) -> ValidationErrors {
    pod_with_volumes(template, &Choices::default())
}

/// Checks a template to which a controller will add the volumes in `added`.
pub fn pod_with_volumes(template: &Value, added: &Choices<'_>) -> ValidationErrors {
    let mut errors = pod_metadata(&template["metadata"]);
    let spec = &template["spec"];
    if spec["containers"].items().is_empty() {
        errors.add("spec.containers", "needs at least one container");
    }
    let volumes: Choices<'_> = spec["volumes"]
        .items()
        .iter()
        .map(|volume| volume["name"].text())
        .collect();
    let mut seen_names = HashSet::new();
    for list in ["initContainers", "containers"] {
        for (index, given) in spec[list].items().iter().enumerate() {
            if errors.is_full() {
                return errors;
            }
            let mut of_container = container(given);
            if !seen_names.insert(given["name"].text()) {
                of_container.add("name", "another container has this name");
            }
            mounts(given, &volumes, added, &mut of_container);
            errors.nest(&format!("spec.{list}[{index}]"), of_container);
        }
    }
    errors
}

fn pod_metadata(metadata: &Value) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    let of_topology = kueue::check_topology(&metadata["annotations"]);
    errors.nest("metadata.annotations", of_topology);
    for (key, value) in metadata["labels"].entries() {
        let verdict = names::qualified(key).and_then(|()| names::label_value(value.text()));
        errors.check(format!("metadata.labels.{key}"), verdict);
    }
    errors
}

fn container(container: &Value) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    if container["image"].text().trim().is_empty() {
        errors.add("image", "is required");
    }
    errors.nest("resources", resources(&container["resources"]));
    errors.check("name", names::dns_label(container["name"].text()));
    errors
}

/// Checks that each of a container's mounts names one of the pod's own or added volumes.
fn mounts(
    container: &Value,
    own: &Choices<'_>,
    added: &Choices<'_>,
    errors: &mut ValidationErrors,
) {
    for (index, mount) in container["volumeMounts"].items().iter().enumerate() {
        if errors.is_full() {
            return;
        }
        let name = mount["name"].text();
        if !own.contains(name) && !added.contains(name) {
            let known = [own.as_written(), added.as_written()].concat();
            let message = unknown("volume", name, &known);
            errors.add(format!("volumeMounts[{index}].name"), message);
        }
    }
}

/// Checks a `resources` field, since an amount that cannot be read could not be charged.
pub fn resources(resources: &Value) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    for list in ["requests", "limits"] {
        for (name, given) in resources[list].entries() {
            let limit = &resources["limits"][name];
            errors.check(format!("{list}.{name}"), amount(name, given, limit));
        }
    }
    errors
}

fn amount(name: &str, given: &Value, limit: &Value) -> Result<(), String> {
    let amount = request::quantity(given)?;
    let is_standard =
        matches!(name, "cpu" | "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    if !is_standard && !name.contains('/') {
        let examples = ["cpu", "memory", "nvidia.com/gpu"];
        return Err(unknown("resource", name, &examples));
    }
    if !is_standard && !amount.is_whole() {
        let written = quoted(&amount.to_string());
        return Err(format!("{written} is a fraction of a device"));
    }
    if request::quantity(limit).is_ok_and(|limit| limit < amount) {
        return Err("is above its limit".to_owned());
    }
    Ok(())
}
