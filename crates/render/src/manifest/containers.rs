//! What Regatta changes in the containers of a manifest's pods.

use std::collections::HashSet;

use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::{list, quoted, unknown};
use serde_json::Value;

use crate::json::{Json, field_of};
use crate::kinds::{Overrides, Runtime};
use crate::workload::PodSet;

/// Applies the job's `mainContainer`. The other containers of each pod that has it become
/// Kubernetes' native sidecars, so that the pod ends with it under any controller.
pub fn make_helpers_sidecars(
    runtime: &dyn Runtime,
    object: &mut Value,
    spec: &JobSpec,
) -> Result<(), ValidationErrors> {
    let Some(main) = &spec.main_container else {
        return Ok(());
    };
    let mut seen = Vec::new();
    for set in runtime.pod_sets(object) {
        let containers = object.at(&set.template).at("/spec/containers").items();
        let names: Vec<String> = containers
            .iter()
            .map(|container| container["name"].text().to_owned())
            .collect();
        if names.contains(main) {
            keep_only(main, object.make(&format!("{}/spec", set.template)));
        }
        seen.extend(names);
    }
    if !seen.contains(main) {
        let message = unknown("container", main, &seen);
        return Err(ValidationErrors::of("mainContainer", message));
    }
    // An operator may insist on a main container of a certain name.
    let mut errors = ValidationErrors::default();
    runtime.validate(object, &mut errors);
    if !errors.is_empty() {
        let message = format!("leaves a manifest that cannot run: {errors}");
        return Err(ValidationErrors::of("mainContainer", message));
    }
    Ok(())
}

fn keep_only(main: &str, pod: &mut Value) {
    let Value::Array(containers) = pod["containers"].take() else {
        return;
    };
    for mut container in containers {
        if container["name"] == main {
            pod["containers"].push(container);
        } else {
            container["restartPolicy"] = "Always".into();
            pod["initContainers"].push(container);
        }
    }
}

/// Turns off the restarts of single containers, and warns of containers that can outlast the main.
pub fn take_over(template: &mut Value, set: &PodSet, overrides: &mut Overrides) {
    let mut helpers = Vec::new();
    let containers = template.items_at_mut("/spec/containers");
    for (index, container) in containers.iter_mut().enumerate() {
        let field = format!("{}.spec.containers[{index}]", field_of(&set.template));
        for key in ["restartPolicy", "restartPolicyRules"] {
            if container.remove(&format!("/{key}")).is_some() {
                overrides.warn(format!(
                    "{field}.{key} is left out: {}.",
                    Overrides::RETRIES
                ));
            }
        }
        let repeated = drop_repeated_variables(container);
        if !repeated.is_empty() {
            let names = list(repeated.iter().map(String::as_str));
            overrides.warn(format!("{field}.env keeps only the last value of {names}."));
        }
        if container["name"] != set.main_container {
            helpers.push(quoted(container["name"].text()));
        }
    }
    // A Ray cluster's pods are stopped when the job ends, whatever runs in them.
    if !helpers.is_empty() && !set.template.contains("rayClusterSpec") {
        let main = &set.main_container;
        overrides.warn(format!(
            "A pod of role {} ends only when {} has ended too. To end it with `{main}`, put \
             `mainContainer: {main}` beside `manifest`.",
            set.role,
            list(helpers.iter().map(String::as_str))
        ));
    }
}

/// Keeps only the last of the variables that share a name, and returns those names. A pod would do
/// the same, but a CRD's schema refuses them. An earlier value matters where variables refer to one
/// another, so then all stay.
fn drop_repeated_variables(container: &mut Value) -> Vec<String> {
    let mut repeated = Vec::new();
    let Some(Value::Array(env)) = container.get_mut("env") else {
        return repeated;
    };
    if env
        .iter()
        .any(|variable| variable["value"].text().contains("$("))
    {
        return repeated;
    }
    let mut seen = HashSet::new();
    env.reverse();
    env.retain(|variable| {
        let name = variable["name"].text().to_owned();
        let is_last = seen.insert(name.clone());
        if !is_last {
            repeated.push(name);
        }
        is_last
    });
    env.reverse();
    repeated
}
