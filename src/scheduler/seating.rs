//! Whether a gang's pods fit a cluster's nodes, all at once.
//!
//! This is a proof that they can fit. Kubernetes' scheduler still chooses the nodes, within the chosen zone or rack.

use std::collections::BTreeMap;

use crate::model::demand::{Demand, PodDemand};
use crate::model::node::{Node, PODS};
use crate::model::protocol::Domain;
use crate::model::quantity::Quantity;
use crate::model::queue::Pool;
use crate::model::resources::Resources;
use crate::model::spec::Topology;

#[derive(Clone, Debug, Default)]
pub struct Seating {
    /// What is taken on which node.
    pub seats: Vec<(usize, Resources)>,
    pub domains: Vec<Domain>,
}

/// Whether the pods' own selectors and affinity leave any node of the pool.
pub fn suits_pool(demand: &Demand, pool: &Pool) -> bool {
    let agrees = |set: &PodDemand| {
        let term_agrees = |term: &Vec<_>| {
            term.iter().all(|wanted: &crate::model::demand::Requirement| {
                pool.node_selector.get(&wanted.key).is_none_or(|value| wanted.is_met_by(Some(value)))
            })
        };
        set.node_selector.iter().all(|(key, value)| pool.node_selector.get(key).is_none_or(|own| own == value))
            && (set.affinity.is_empty() || set.affinity.iter().any(term_agrees))
    };
    demand.pod_sets.iter().all(agrees)
}

pub fn accepts(node: &Node, set: &PodDemand, pool: &Pool) -> bool {
    let value_of = |key: &str| if key == "metadata.name" { Some(&node.name) } else { node.labels.get(key) };
    // A pod is given a toleration for each device that it asks for.
    let asks_for = |key: &str| {
        key.contains('/') && set.requests.to_kubernetes().get(key).is_some_and(|amount| *amount > Quantity::ZERO)
    };
    set.node_selector.iter().chain(&pool.node_selector).all(|(key, value)| node.labels.get(key) == Some(value))
        && (set.affinity.is_empty()
            || set.affinity.iter().any(|term| term.iter().all(|wanted| wanted.is_met_by(value_of(&wanted.key)))))
        && node.taints.iter().all(|taint| {
            set.tolerations.iter().chain(&pool.tolerations).any(|own| own.tolerates(taint))
                || (taint.effect == "NoSchedule" && asks_for(&taint.key))
        })
}

/// What one pod takes, its place in the node's count of pods included.
fn footprint(set: &PodDemand) -> Resources {
    set.requests.iter().chain([(PODS, Quantity::from_units(1))]).collect()
}

pub fn capacity(free: &Resources, set: &PodDemand) -> u32 {
    let needs = set.requests.iter().chain([(PODS, Quantity::from_units(1))]);
    needs.map(|(name, each)| free.get(name).unwrap_or_default().holds(each)).min().unwrap_or(0)
}

/// Where the nodes are not known, a required topology is left to the pods.
pub fn unchecked(demand: &Demand) -> Seating {
    let of_sets = demand.pod_sets.iter().map(|set| (Some(set.role.clone()), &set.topology));
    let required = of_sets
        .chain([(None, &demand.topology)])
        .filter_map(|(role, topology)| Some((role, topology.as_ref()?.required.clone()?)));
    Seating { seats: Vec::new(), domains: required.map(|(role, label)| Domain { role, label, value: None }).collect() }
}

pub struct Seater<'a> {
    pub nodes: &'a [Node],
    pub pool: &'a Pool,
    /// By node.
    pub free: Vec<Resources>,
}

impl Seater<'_> {
    pub fn seat(&self, demand: &Demand) -> Option<Seating> {
        let mut sets: Vec<_> = demand.pod_sets.iter().collect();
        // Devices first, then the largest pods, which have the fewest places to go.
        sets.sort_by_cached_key(|set| {
            std::cmp::Reverse((set.requests.iter().count(), set.requests.iter().map(|(_, amount)| amount).max()))
        });
        let all: Vec<_> = (0..self.nodes.len()).collect();
        self.within_domain(demand.topology.as_ref(), None, &all, |among| {
            sets.iter().try_fold(Seating::default(), |mut seating, set| {
                let own = self.within_domain(set.topology.as_ref(), Some(&set.role), among, |among| {
                    self.seat_set(set, among, &seating)
                })?;
                seating.seats.extend(own.seats);
                seating.domains.extend(own.domains);
                Some(seating)
            })
        })
    }

    /// Tries the label's values, the one with the fewest nodes first, so that large domains stay whole for large gangs.
    fn within_domain(
        &self,
        topology: Option<&Topology>,
        role: Option<&String>,
        among: &[usize],
        seat: impl Fn(&[usize]) -> Option<Seating>,
    ) -> Option<Seating> {
        let Some(topology) = topology else { return seat(among) };
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for &index in among {
            self.nodes[index]
                .labels
                .get(topology.label())
                .into_iter()
                .for_each(|value| by_value.entry(value).or_default().push(index));
        }
        let mut domains = Vec::from_iter(by_value);
        domains.sort_by_key(|(_, nodes)| nodes.len());
        let found = domains.into_iter().find_map(|(value, nodes)| {
            let mut seating = seat(&nodes)?;
            seating.domains.push(Domain {
                role: role.cloned(),
                label: topology.label().to_owned(),
                value: Some(value.clone()),
            });
            Some(seating)
        });
        found.or_else(|| topology.required.is_none().then(|| seat(among))?)
    }

    /// Fills the tightest nodes first.
    fn seat_set(&self, set: &PodDemand, among: &[usize], earlier: &Seating) -> Option<Seating> {
        let room = |index: usize| {
            let mut free = std::borrow::Cow::Borrowed(&self.free[index]);
            earlier
                .seats
                .iter()
                .filter(|(node, _)| *node == index)
                .for_each(|(_, taken)| free.to_mut().subtract(taken));
            (capacity(&free, set), index)
        };
        let mut nodes: Vec<_> =
            among.iter().copied().filter(|index| accepts(&self.nodes[*index], set, self.pool)).map(room).collect();
        nodes.sort_unstable();
        let (mut left, mut seating) = (set.count, Seating::default());
        for (holds, index) in nodes.into_iter().filter(|(holds, _)| *holds > 0) {
            if left > 0 {
                seating.seats.push((index, footprint(set).times(holds.min(left))));
                left -= holds.min(left);
            }
        }
        (left == 0).then_some(seating)
    }

    /// As many of the pods on each node as it could hold if it were empty.
    pub fn everywhere(&self, demand: &Demand) -> Seating {
        let seats = demand.pod_sets.iter().flat_map(|set| {
            let suitable = self.nodes.iter().enumerate().filter(|(_, node)| accepts(node, set, self.pool));
            suitable.map(|(index, node)| (index, footprint(set).times(capacity(&node.room, set).min(set.count))))
        });
        Seating { seats: seats.collect(), domains: Vec::new() }
    }

    /// Why a gang does not fit, in terms of its first set of pods that does not.
    pub fn explain(&self, demand: &Demand) -> String {
        for set in &demand.pod_sets {
            let suitable: Vec<_> = self
                .nodes
                .iter()
                .zip(&self.free)
                .filter(|(node, _)| accepts(node, set, self.pool))
                .map(|(_, free)| free)
                .collect();
            let holds = suitable.iter().fold(0_u32, |all, free| all.saturating_add(capacity(free, set)));
            let most_free =
                |(name, _)| (name, suitable.iter().filter_map(|free| free.get(name)).max().unwrap_or_default());
            if suitable.is_empty() {
                return format!(
                    "none of the {} ready nodes has the labels and tolerated taints that its {} pods need",
                    self.nodes.len(),
                    set.role
                );
            } else if holds < set.count {
                let most: Resources = set.requests.iter().map(most_free).collect();
                return format!(
                    "the nodes have room for {holds} of its {} {} pods, which need {} each; the most free on a node is {most}",
                    set.count, set.role, set.requests
                );
            }
        }
        match demand
            .pod_sets
            .iter()
            .map(|set| &set.topology)
            .chain([&demand.topology])
            .flatten()
            .find_map(|topology| topology.required.as_ref())
        {
            Some(label) => format!("no one value of the node label {label} has room for its pods"),
            None => "the nodes have room for each of its roles, but not for all at once".to_owned(),
        }
    }
}
