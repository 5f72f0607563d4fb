//! A cluster's defaults for pods. They fill in only what the job has not set.

use std::collections::HashSet;

use regatta_model::StringMap;
use regatta_model::cluster::PodDefaults;
use regatta_model::units::size::{Size, json_bytes};
use serde_json::{Map, Value, json};

use super::{overlay, shell};
use crate::json::Json;

/// Fills in a pod template. `can_set` tells whether the workload's kind has a place for a field of
/// the pod's spec.
pub fn apply(template: &mut Value, defaults: &PodDefaults, can_set: impl Fn(&str) -> bool) {
    fill_texts(template, "/metadata/labels", &defaults.labels);
    fill_texts(template, "/metadata/annotations", &defaults.annotations);

    let pod = template.make("/spec");
    if let Some(name) = &defaults.scheduler_name
        && can_set("schedulerName")
    {
        pod.set_default("/schedulerName", name.as_str());
    }
    if let Some(name) = &defaults.runtime_class_name
        && can_set("runtimeClassName")
    {
        pod.set_default("/runtimeClassName", name.as_str());
    }
    if can_set("securityContext") {
        fill(pod, "/securityContext", &defaults.security_context);
    }
    add_to_lists(pod, defaults);
    for list in ["/initContainers", "/containers"] {
        for container in pod.items_at_mut(list) {
            apply_to_container(container, defaults);
        }
    }
}

fn add_to_lists(pod: &mut Value, defaults: &PodDefaults) {
    let tolerations: Vec<Value> = defaults
        .tolerations
        .iter()
        .map(|toleration| json!(toleration))
        .collect();
    overlay::add_missing(pod, "tolerations", &tolerations);

    let secrets: Vec<Value> = defaults
        .image_pull_secrets
        .iter()
        .map(|name| json!({"name": name}))
        .collect();
    overlay::add_missing(pod, "imagePullSecrets", &secrets);
}

fn apply_to_container(container: &mut Value, defaults: &PodDefaults) {
    let security_context = &defaults.container_security_context;
    fill(container, "/securityContext", security_context);
    for variable in missing_variables(container, &defaults.env) {
        container.make("/env").push(variable);
    }
}

/// Estimates how much [`apply`] adds to the containers of a template.
pub fn size_to_add(template: &Value, defaults: &PodDefaults) -> Size {
    /// A container that asks for nothing gets requests of zero.
    const REQUESTS: Size = Size {
        maps: 2,
        values: 4,
        bytes: 50,
    };
    let count = defaults.env.len();
    let variables = Size {
        maps: count,
        values: 3 * count,
        bytes: json_bytes(&defaults.env),
    };
    let containers = template.at("/spec/initContainers").items().len()
        + template.at("/spec/containers").items().len();
    variables.plus(REQUESTS).times(containers)
}

fn missing_variables(container: &Value, defaults: &StringMap) -> Vec<Value> {
    if defaults.is_empty() {
        return Vec::new();
    }
    let own: HashSet<&str> = container["env"]
        .items()
        .iter()
        .filter_map(|variable| variable["name"].as_str())
        .collect();
    defaults
        .iter()
        .filter(|(name, _)| !own.contains(name.as_str()))
        .map(|(name, value)| json!({"name": name, "value": shell::literal(value)}))
        .collect()
}

fn fill_texts(object: &mut Value, pointer: &str, texts: &StringMap) {
    let entries: Map<String, Value> = texts
        .iter()
        .map(|(key, text)| (key.clone(), json!(text)))
        .collect();
    fill(object, pointer, &entries);
}

/// Adds to the map at `pointer` the entries that it has no value for.
fn fill(object: &mut Value, pointer: &str, entries: &Map<String, Value>) {
    for (key, value) in entries {
        if object.at(pointer)[key].is_null() {
            object.make(pointer).merge(&json!({key: value}));
        }
    }
}
