//! What Kubernetes really sets aside for a pod.

use serde_json::Value;

use super::Json;
use crate::model::quantity::Quantity;
use crate::model::resources::Resources;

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

pub fn amounts(list: &Value) -> Resources {
    let entries = list.as_object().into_iter().flatten();
    entries.filter_map(|(name, amount)| Some((name.as_str(), quantity(amount).ok()?))).collect()
}

pub fn quantity(amount: &Value) -> Result<Quantity, String> {
    amount.as_str().map_or_else(|| amount.to_string().parse(), str::parse)
}
