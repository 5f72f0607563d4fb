//! What Kubernetes really sets aside for a pod, which is what a job is charged for.

use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use serde_json::{Value, json};

use crate::json::Json;
use crate::workload::PodSet;

/// Returns what the pod with this `spec` requests.
///
/// That is the greater of what its containers need side by side and what its largest init step
/// needs, plus overhead. Amounts that are given for the pod as a whole can raise it.
pub fn of_pod(spec: &Value) -> Resources {
    let mut sidecars = Resources::default();
    let mut largest_init_step = Resources::default();
    for container in spec["initContainers"].items() {
        let mut step = requested(&container["resources"]);
        if container["restartPolicy"] == "Always" {
            sidecars.add(&step);
        } else {
            // An init container runs beside the sidecars that were started before it.
            step.add(&sidecars);
            largest_init_step.raise_to(&step);
        }
    }
    let mut total = sidecars;
    for container in spec["containers"].items() {
        total.add(&requested(&container["resources"]));
    }
    total.raise_to(&largest_init_step);
    total.raise_to(&requested(&spec["resources"]));
    total.add(&amounts(&spec["overhead"]));
    total
}

/// Returns what a `resources` field requests. A limit with no request becomes the request.
pub fn requested(resources: &Value) -> Resources {
    let mut requests = amounts(&resources["requests"]);
    requests.fill_from(&amounts(&resources["limits"]));
    requests
}

/// Writes a request of zero where a container has none. A namespace's LimitRange would otherwise
/// add its own default after the job has been charged.
pub fn pin(template: &mut Value) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in template.items_at_mut(list) {
            let asked = requested(&container["resources"]);
            for name in [CPU, MEMORY] {
                if asked.get(name).is_none() {
                    *container.make(&format!("/resources/requests/{name}")) = "0".into();
                }
            }
        }
    }
}

/// Gives a pod's main container the defaults that the pod does not ask for at all, so that nothing
/// runs uncharged. Returns a warning for the user if it added any.
pub fn fill_in(template: &mut Value, set: &PodSet, defaults: &Resources) -> Option<String> {
    let missing = missing_defaults(&of_pod(&template["spec"]), defaults);
    if missing.is_empty() {
        return None;
    }
    let main = template
        .items_at_mut("/spec/containers")
        .iter_mut()
        .find(|container| container["name"] == set.main_container)?;
    fill_resources(main.make("/resources"), &missing);

    let names: Vec<&str> = missing.iter().map(|(name, _)| name).collect();
    Some(format!(
        "Role {} asks for no {}, so it requests {missing}.",
        set.role,
        names.join(" or ")
    ))
}

/// Adds to a `resources` field the defaults that it does not ask for.
///
/// CPU and memory get no limit, since a manifest that names no amount does not expect one.
pub fn fill_resources(resources: &mut Value, defaults: &Resources) {
    let missing = missing_defaults(&requested(resources), defaults);
    for (name, amount) in missing.to_kubernetes() {
        resources.merge(&json!({"requests": {name: amount}}));
        if !is_cpu_or_memory(name) {
            resources.merge(&json!({"limits": {name: amount}}));
        } else if !resources["limits"][name].is_null() {
            resources.merge(&json!({"limits": {name: null}}));
        }
    }
}

fn missing_defaults(asked: &Resources, defaults: &Resources) -> Resources {
    defaults
        .iter()
        .filter(|(name, _)| asked.get(name).unwrap_or_default() == Quantity::ZERO)
        .collect()
}

pub(crate) fn is_cpu_or_memory(name: &str) -> bool {
    name == CPU || name == MEMORY
}

/// Returns the amounts without devices and storage.
pub(crate) fn only_cpu_and_memory(all: &Resources) -> Resources {
    all.iter()
        .filter(|(name, _)| is_cpu_or_memory(name))
        .collect()
}

/// Reads a map of resource names to amounts, and skips the amounts that cannot be read.
pub fn amounts(list: &Value) -> Resources {
    list.entries()
        .filter_map(|(name, amount)| Some((name.as_str(), quantity(amount).ok()?)))
        .collect()
}

/// Reads an amount that is written as text or as a number.
pub fn quantity(amount: &Value) -> Result<Quantity, String> {
    match amount.as_str() {
        Some(text) => text.parse(),
        None => amount.to_string().parse(),
    }
}
