//! A cluster's defaults for pods. What the job says comes first.

use serde_json::{Map, Value, json};

use crate::model::cluster::PodDefaults;
use crate::runtime::{Json, Runtime};

pub fn apply(template: &mut Value, defaults: &PodDefaults, runtime: &dyn Runtime) {
    for (field, entries) in [("labels", &defaults.labels), ("annotations", &defaults.annotations)] {
        fill(
            template,
            &format!("/metadata/{field}"),
            &entries.iter().map(|(key, value)| (key.clone(), json!(value))).collect(),
        );
    }
    let pod = template.make("/spec");
    for (field, name) in
        [("/schedulerName", &defaults.scheduler_name), ("/runtimeClassName", &defaults.runtime_class_name)]
    {
        name.iter().filter(|_| runtime.can_set(&field[1..])).for_each(|name| pod.set_default(field, name.as_str()));
    }
    if runtime.can_set("securityContext") {
        fill(pod, "/securityContext", &defaults.security_context);
    }
    let tolerations = defaults.tolerations.iter().map(|toleration| ("tolerations", json!(toleration)));
    let secrets = defaults.image_pull_secrets.iter().map(|name| ("imagePullSecrets", json!({"name": name})));
    for (list, item) in tolerations.chain(secrets) {
        if !pod[list].items().contains(&item) {
            pod[list].push(item);
        }
    }
    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            fill(container, "/securityContext", &defaults.container_security_context);
            for (name, value) in &defaults.env {
                if !container.at("/env").items().iter().any(|own| own["name"] == *name) {
                    container.make("/env").push(json!({"name": name, "value": value.replace('$', "$$")}));
                }
            }
        }
    }
}

fn fill(object: &mut Value, pointer: &str, entries: &Map<String, Value>) {
    for (key, value) in entries {
        if object.at(pointer)[key].is_null() {
            object.make(pointer).merge(&json!({key: value}));
        }
    }
}
