//! The checks that a cluster would make late, or not at all.

mod choices;
pub mod policy;
pub mod shape;

use std::collections::HashSet;

pub use choices::Choices;
use regatta_model::job::spec::MAX_REPLICAS;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::{quoted, unknown};
use regatta_model::{StringMap, names};
use serde_json::Value;

use crate::contract::field_of;
use crate::pod::request;
use crate::{Json, PodSet};

pub const KUEUE_LABELS: [&str; 3] = [
    "kueue.x-k8s.io/priority-class",
    "kueue.x-k8s.io/prebuilt-workload-name",
    "kueue.x-k8s.io/max-exec-time-seconds",
];
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
const UNCONSTRAINED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-unconstrained-topology";

/// Whether the field `key`, in an object that is the field `parent`, holds the name of a ConfigMap.
pub fn names_config_map(parent: &str, key: &str) -> bool {
    let is = |text: &str, options: &[&str]| {
        options
            .iter()
            .any(|option| option.eq_ignore_ascii_case(text))
    };
    is(key, &["sparkConfigMap", "hadoopConfigMap"])
        || (is(key, &["name"])
            && is(
                parent,
                &["configMap", "configMapRef", "configMapKeyRef", "configMaps"],
            ))
}

pub fn kueue_labels(labels: &StringMap) -> ValidationErrors {
    let [class, workload, time] = KUEUE_LABELS;
    let mut faults = ValidationErrors::default();
    for label in [class, workload] {
        faults.check(
            format!("labels.{label}"),
            labels
                .get(label)
                .map_or(Ok(()), |name| names::dns_subdomain(name)),
        );
    }
    if labels
        .get(time)
        .is_some_and(|seconds| !seconds.parse::<i32>().is_ok_and(|seconds| seconds > 0))
    {
        faults.add(format!("labels.{time}"), "must be a whole number above 0");
    }
    faults
}

pub fn topology(annotations: &Value) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    let given: Vec<_> = [
        REQUIRED_TOPOLOGY,
        PREFERRED_TOPOLOGY,
        UNCONSTRAINED_TOPOLOGY,
    ]
    .into_iter()
    .filter(|key| !annotations[key].is_null())
    .collect();
    if let [first, second, ..] = given[..] {
        faults.add(second, format!("cannot be given beside {first}; keep one"));
    }
    for key in given
        .into_iter()
        .filter(|key| *key != UNCONSTRAINED_TOPOLOGY)
    {
        faults.check(key, names::qualified(annotations[key].text()));
    }
    faults
}

/// Checks each set's count and template. Faults are by the object's fields.
pub fn pod_sets(object: &Value, sets: &[PodSet], faults: &mut ValidationErrors) {
    for set in sets {
        if faults.is_full() {
            return;
        }
        faults.nest(&field_of(&set.template), pod(object.at(&set.template)));
    }
}

/// Checks a number of pods, if it is given.
pub fn count(object: &Value, pointer: &str, least: u32, faults: &mut ValidationErrors) {
    let value = object.at(pointer);
    if !value.is_null()
        && value
            .count()
            .is_none_or(|count| !(least..=MAX_REPLICAS).contains(&count))
    {
        faults.add(
            field_of(pointer),
            format!("must be from {least} to {MAX_REPLICAS}"),
        );
    }
}

/// Checks a word, if it is given.
pub fn one_of(object: &Value, pointer: &str, known: &[&str], faults: &mut ValidationErrors) {
    if let Some(given) = object
        .at(pointer)
        .as_str()
        .filter(|given| !known.contains(given))
    {
        faults.add(field_of(pointer), unknown("value", given, known));
    }
}

/// Checks a pod or a pod template. An operator makes pods later, and one that is refused then says little.
pub fn pod(template: &Value) -> ValidationErrors {
    pod_with_volumes(template, &Choices::default())
}

/// Like [`pod`], for a template to which a controller will add the volumes in `added`.
pub fn pod_with_volumes(template: &Value, added: &Choices<'_>) -> ValidationErrors {
    let (mut faults, spec) = (ValidationErrors::default(), &template["spec"]);
    faults.nest(
        "metadata.annotations",
        topology(template.at("/metadata/annotations")),
    );
    for (key, value) in template
        .at("/metadata/labels")
        .as_object()
        .into_iter()
        .flatten()
    {
        faults.check(
            format!("metadata.labels.{key}"),
            names::qualified(key).and_then(|()| names::label_value(value.text())),
        );
    }
    if spec["containers"].items().is_empty() {
        faults.add("spec.containers", "needs at least one container");
    }
    let volumes: Choices<'_> = spec["volumes"]
        .items()
        .iter()
        .map(|volume| volume["name"].text())
        .collect();
    let mut names = HashSet::new();
    for list in ["initContainers", "containers"] {
        for (index, given) in spec[list].items().iter().enumerate() {
            if faults.is_full() {
                return faults;
            }
            let mut own = container(given);
            own.check("name", names::dns_label(given["name"].text()));
            if !names.insert(given["name"].text()) {
                own.add("name", "another container has this name");
            }
            for (index, mount) in given["volumeMounts"].items().iter().enumerate() {
                let name = mount["name"].text();
                if !volumes.contains(name) && !added.contains(name) && !own.is_full() {
                    let known = [volumes.as_written(), added.as_written()].concat();
                    own.add(
                        format!("volumeMounts[{index}].name"),
                        unknown("volume", name, &known),
                    );
                }
            }
            faults.nest(&format!("spec.{list}[{index}]"), own);
        }
    }
    faults
}

pub fn container(container: &Value) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    if container["image"].text().trim().is_empty() {
        faults.add("image", "is required");
    }
    faults.nest("resources", resources(&container["resources"]));
    faults
}

/// An amount that cannot be read could not be charged.
pub fn resources(resources: &Value) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    for list in ["requests", "limits"] {
        for (name, amount) in resources[list].as_object().into_iter().flatten() {
            let (field, limit) = (
                format!("{list}.{name}"),
                request::quantity(&resources["limits"][name]),
            );
            let is_standard = matches!(name.as_str(), "cpu" | "memory" | "ephemeral-storage")
                || name.starts_with("hugepages-");
            match request::quantity(amount) {
                Err(message) => faults.add(field, message),
                Ok(_) if !is_standard && !name.contains('/') => faults.add(
                    field,
                    unknown("resource", name, &["cpu", "memory", "nvidia.com/gpu"]),
                ),
                Ok(amount) if !is_standard && !amount.is_whole() => faults.add(
                    field,
                    format!("{} is a fraction of a device", quoted(&amount.to_string())),
                ),
                Ok(amount) if limit.is_ok_and(|limit| limit < amount) => {
                    faults.add(field, "is above its limit")
                }
                Ok(_) => {}
            }
        }
    }
    faults
}
