//! What Kubernetes really sets aside for a pod.

use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use serde_json::Value;

use crate::{Json, PodSet};

/// The greater of what runs side by side and the largest init step, plus overhead. Pod-level amounts can raise it.
pub fn of_pod(spec: &Value) -> Resources {
    let (mut sidecars, mut starting) = (Resources::default(), Resources::default());
    for container in spec["initContainers"].items() {
        let mut step = requested(&container["resources"]);
        if container["restartPolicy"] == "Always" {
            sidecars.add(&step);
        } else {
            step.add(&sidecars);
            starting.raise_to(&step);
        }
    }
    let mut total = sidecars;
    for container in spec["containers"].items() {
        total.add(&requested(&container["resources"]));
    }
    total.raise_to(&starting);
    total.raise_to(&requested(&spec["resources"]));
    total.add(&amounts(&spec["overhead"]));
    total
}

/// A limit with no request becomes the request.
pub fn requested(resources: &Value) -> Resources {
    let mut requests = amounts(&resources["requests"]);
    requests.fill_from(&amounts(&resources["limits"]));
    requests
}

/// Writes a request of zero where a container has none. A namespace's LimitRange would otherwise add its own default
/// after the job has been charged.
pub fn pin(template: &mut Value) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        for container in template
            .pointer_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            let asked = requested(&container["resources"]);
            [CPU, MEMORY]
                .into_iter()
                .filter(|name| asked.get(name).is_none())
                .for_each(|name| {
                    *container.make(&format!("/resources/requests/{name}")) = "0".into()
                });
        }
    }
}

/// Gives a pod's main container what the pod does not ask for at all, so that nothing runs uncharged.
pub fn fill_in(template: &mut Value, set: &PodSet, defaults: &Resources) -> Option<String> {
    let asked = of_pod(&template["spec"]);
    let missing: Resources = defaults
        .iter()
        .filter(|(name, _)| asked.get(name).unwrap_or_default() == Quantity::ZERO)
        .collect();
    let containers = template.pointer_mut("/spec/containers")?.as_array_mut()?;
    let main = containers
        .iter_mut()
        .find(|container| container["name"] == set.main_container)
        .filter(|_| !missing.is_empty())?;
    fill_resources(main.make("/resources"), &missing);
    Some(format!(
        "Role {} asks for no {}, so it requests {missing}.",
        set.role,
        Vec::from_iter(missing.iter().map(|(name, _)| name)).join(" or ")
    ))
}

/// Adds requests without limiting memory, which a manifest that names no amount does not expect.
pub fn fill_resources(resources: &mut Value, defaults: &Resources) {
    let asked = requested(resources);
    let missing: Resources = defaults
        .iter()
        .filter(|(name, _)| asked.get(name).unwrap_or_default() == Quantity::ZERO)
        .collect();
    for (name, amount) in missing.to_kubernetes() {
        let limit = (![CPU, MEMORY].contains(&name)).then_some(amount);
        resources.merge(&serde_json::json!({"requests": {name: amount}}));
        if limit.is_some() || !resources["limits"][name].is_null() {
            resources.merge(&serde_json::json!({"limits": {name: limit}}));
        }
    }
}

pub fn amounts(list: &Value) -> Resources {
    let entries = list.as_object().into_iter().flatten();
    entries
        .filter_map(|(name, amount)| Some((name.as_str(), quantity(amount).ok()?)))
        .collect()
}

pub fn quantity(amount: &Value) -> Result<Quantity, String> {
    amount
        .as_str()
        .map_or_else(|| amount.to_string().parse(), str::parse)
}
