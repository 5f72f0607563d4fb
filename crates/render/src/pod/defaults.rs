//! A cluster's defaults for pods. What the job says comes first.

use std::collections::HashSet;

use regatta_model::StringMap;
use regatta_model::cluster::PodDefaults;
use regatta_model::units::size::{Size, json_bytes};
use serde_json::{Map, Value, json};

use super::overlay;
use crate::{Json, Runtime};

pub fn apply(template: &mut Value, defaults: &PodDefaults, runtime: &dyn Runtime) {
    for (field, entries) in [
        ("labels", &defaults.labels),
        ("annotations", &defaults.annotations),
    ] {
        fill(
            template,
            &format!("/metadata/{field}"),
            &entries
                .iter()
                .map(|(key, value)| (key.clone(), json!(value)))
                .collect(),
        );
    }
    let pod = template.make("/spec");
    for (field, name) in [
        ("/schedulerName", &defaults.scheduler_name),
        ("/runtimeClassName", &defaults.runtime_class_name),
    ] {
        name.iter()
            .filter(|_| runtime.can_set(&field[1..]))
            .for_each(|name| pod.set_default(field, name.as_str()));
    }
    if runtime.can_set("securityContext") {
        fill(pod, "/securityContext", &defaults.security_context);
    }
    let tolerations: Vec<_> = defaults
        .tolerations
        .iter()
        .map(|toleration| json!(toleration))
        .collect();
    overlay::add_missing(pod, "tolerations", &tolerations);
    let secrets: Vec<_> = defaults
        .image_pull_secrets
        .iter()
        .map(|name| json!({"name": name}))
        .collect();
    overlay::add_missing(pod, "imagePullSecrets", &secrets);
    for list in ["initContainers", "containers"] {
        for container in pod
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            fill(
                container,
                "/securityContext",
                &defaults.container_security_context,
            );
            for variable in missing_variables(container, &defaults.env) {
                container.make("/env").push(variable);
            }
        }
    }
}

/// About how much [`apply`] adds to the containers of a template.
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
        .map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}))
        .collect()
}

fn fill(object: &mut Value, pointer: &str, entries: &Map<String, Value>) {
    for (key, value) in entries {
        if object.at(pointer)[key].is_null() {
            object.make(pointer).merge(&json!({key: value}));
        }
    }
}
