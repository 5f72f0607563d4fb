//! Whether selectors, affinity and taints allow a pod in a pool or on a node, however full that is.

use regatta_model::cluster::node::{Node, Taint};
use regatta_model::job::demand::{Demand, PodDemand, Requirement, Toleration};
use regatta_model::queue::Pool;
use regatta_model::units::quantity::Quantity;

/// The key by which an affinity names a node itself, and not one of its labels.
const NODE_NAME_KEY: &str = "metadata.name";

/// Whether the job allows the pool, and its pods' own selectors and affinity leave any node of it.
pub fn suits_pool(demand: &Demand, pool: &Pool) -> bool {
    demand.pool.as_ref().is_none_or(|name| *name == pool.name)
        && demand.pod_sets.iter().all(|set| set_suits_pool(set, pool))
}

/// Only the labels that the pool selects on can rule it out. Its nodes may have any others.
fn set_suits_pool(set: &PodDemand, pool: &Pool) -> bool {
    for (key, wanted) in &set.node_selector {
        if let Some(value) = pool.node_selector.get(key)
            && value != wanted
        {
            return false;
        }
    }
    meets_affinity(set, |requirement| {
        let value = pool.node_selector.get(&requirement.key).map(String::as_str);
        value.is_none() || requirement.is_met_by(value)
    })
}

/// Whether Kubernetes would allow these pods on the node, when they run in this pool. Every pod of
/// the cluster gets the tolerations `of_cluster`.
pub fn suits_node(set: &PodDemand, pool: &Pool, of_cluster: &[Toleration], node: &Node) -> bool {
    for (key, wanted) in set.node_selector.iter().chain(&pool.node_selector) {
        if node.labels.get(key) != Some(wanted) {
            return false;
        }
    }
    let node_meets = |requirement: &Requirement| {
        let value = if requirement.key == NODE_NAME_KEY {
            Some(node.name.as_str())
        } else {
            node.labels.get(&requirement.key).map(String::as_str)
        };
        requirement.is_met_by(value)
    };
    let is_tolerated = |taint: &Taint| {
        tolerates(set, pool, taint) || of_cluster.iter().any(|each| each.tolerates(taint))
    };
    meets_affinity(set, node_meets) && node.taints.iter().all(is_tolerated)
}

/// An affinity is met if all requirements of any one of its terms are.
fn meets_affinity(set: &PodDemand, is_met: impl Fn(&Requirement) -> bool) -> bool {
    set.affinity.is_empty() || set.affinity.iter().any(|term| term.iter().all(&is_met))
}

fn tolerates(set: &PodDemand, pool: &Pool, taint: &Taint) -> bool {
    let mut tolerations = set.tolerations.iter().chain(&pool.tolerations);
    if tolerations.any(|toleration| toleration.tolerates(taint)) {
        return true;
    }
    // A pod is given a toleration for each device that it requests.
    taint.effect == "NoSchedule" && requests_device(set, &taint.key)
}

fn requests_device(set: &PodDemand, name: &str) -> bool {
    // Devices have names like `nvidia.com/gpu`.
    if !name.contains('/') {
        return false;
    }
    let requests = set.requests.to_kubernetes();
    requests
        .get(name)
        .is_some_and(|amount| *amount > Quantity::ZERO)
}
