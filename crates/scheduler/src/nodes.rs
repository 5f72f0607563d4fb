//! Whether a gang's pods fit a cluster's nodes, all at once.
//!
//! This is a proof that they can fit. Kubernetes' scheduler still chooses the nodes, within the chosen zone or rack.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;

use regatta_model::cluster::node::{Node, PODS};
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::job::spec::Topology;
use regatta_model::protocol::Domain;
use regatta_model::queue::Pool;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

#[derive(Clone, Debug, Default)]
pub struct NodeFit {
    /// What is taken on which node.
    pub seats: Vec<(usize, Resources)>,
    pub domains: Vec<Domain>,
}

/// Whether the pods' own selectors and affinity leave any node of the pool.
pub fn suits_pool(demand: &Demand, pool: &Pool) -> bool {
    let agrees = |set: &PodDemand| {
        let term_agrees = |term: &Vec<_>| {
            term.iter()
                .all(|wanted: &regatta_model::job::demand::Requirement| {
                    pool.node_selector
                        .get(&wanted.key)
                        .is_none_or(|value| wanted.is_met_by(Some(value)))
                })
        };
        set.node_selector
            .iter()
            .all(|(key, value)| pool.node_selector.get(key).is_none_or(|own| own == value))
            && (set.affinity.is_empty() || set.affinity.iter().any(term_agrees))
    };
    demand.pod_sets.iter().all(agrees)
}

pub fn accepts(node: &Node, set: &PodDemand, pool: &Pool) -> bool {
    let value_of = |key: &str| {
        if key == "metadata.name" {
            Some(&node.name)
        } else {
            node.labels.get(key)
        }
    };
    // A pod is given a toleration for each device that it asks for.
    let asks_for = |key: &str| {
        key.contains('/')
            && set
                .requests
                .to_kubernetes()
                .get(key)
                .is_some_and(|amount| *amount > Quantity::ZERO)
    };
    set.node_selector
        .iter()
        .chain(&pool.node_selector)
        .all(|(key, value)| node.labels.get(key) == Some(value))
        && (set.affinity.is_empty()
            || set.affinity.iter().any(|term| {
                term.iter()
                    .all(|wanted| wanted.is_met_by(value_of(&wanted.key)))
            }))
        && node.taints.iter().all(|taint| {
            set.tolerations
                .iter()
                .chain(&pool.tolerations)
                .any(|own| own.tolerates(taint))
                || (taint.effect == "NoSchedule" && asks_for(&taint.key))
        })
}

/// What one pod takes, its place in the node's count of pods included.
fn footprint(set: &PodDemand) -> Resources {
    set.requests
        .iter()
        .chain([(PODS, Quantity::from_units(1))])
        .collect()
}

pub fn capacity(free: &Resources, set: &PodDemand) -> u32 {
    let needs = set.requests.iter().chain([(PODS, Quantity::from_units(1))]);
    needs
        .map(|(name, each)| free.get(name).unwrap_or_default().holds(each))
        .min()
        .unwrap_or(0)
}

/// Where the nodes are not known, a required topology is left to the pods.
pub fn unchecked(demand: &Demand) -> NodeFit {
    let of_sets = demand
        .pod_sets
        .iter()
        .map(|set| (Some(set.role.clone()), &set.topology));
    let required = of_sets
        .chain([(None, &demand.topology)])
        .filter_map(|(role, topology)| Some((role, topology.as_ref()?.required.clone()?)));
    NodeFit {
        seats: Vec::new(),
        domains: required
            .map(|(role, label)| Domain {
                role,
                label,
                value: None,
            })
            .collect(),
    }
}

/// Fills the tightest nodes first, and leaves in `rooms` what is still free.
fn fill(rooms: &mut BinaryHeap<Reverse<Room>>, set: &PodDemand) -> Option<NodeFit> {
    let mut seating = NodeFit::default();
    let mut left = set.count;
    while left > 0 {
        let Reverse(room) = rooms.pop()?;
        let pods = room.pods.min(left);
        seating.seats.push((room.node, footprint(set).times(pods)));
        left -= pods;
        if pods < room.pods {
            rooms.push(Reverse(Room {
                pods: room.pods - pods,
                ..room
            }));
        }
    }
    Some(seating)
}

pub struct Seater<'a> {
    pub nodes: &'a [Node],
    pub pool: &'a Pool,
    /// The names of the nodes that are left out.
    pub without: &'a [String],
    /// By world and node. A pod must fit in all of the worlds.
    pub used: Vec<&'a [Rc<Resources>]>,
}

/// How many pods of one set a node has room for. The tightest node comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    pods: u32,
    node: usize,
}

impl Seater<'_> {
    fn free(&self, node: usize, resource: &str) -> Quantity {
        let mut most_used = Quantity::ZERO;
        for world in &self.used {
            most_used = most_used.max(world[node].get(resource).unwrap_or_default());
        }
        self.nodes[node]
            .room
            .get(resource)
            .unwrap_or_default()
            .minus(most_used)
    }

    /// How many pods with this footprint fit the node, beside what has been `taken` there.
    fn holds(&self, node: usize, footprint: &Resources, taken: Option<&Resources>) -> u32 {
        if self.without.contains(&self.nodes[node].name) {
            return 0;
        }
        let mut pods = u32::MAX;
        for (resource, each) in footprint.iter() {
            let taken = taken
                .and_then(|taken| taken.get(resource))
                .unwrap_or_default();
            pods = pods.min(self.free(node, resource).minus(taken).holds(each));
            if pods == 0 {
                break;
            }
        }
        pods
    }

    /// Seats `count` equal gangs as one after the other would be, if they are of one set of pods and all fit.
    pub fn seat_copies(&self, demand: &Demand, count: usize) -> Option<Vec<NodeFit>> {
        let [set] = demand.pod_sets.as_slice() else {
            return None;
        };
        let all = Vec::from_iter(0..self.nodes.len());
        let mut rooms = self.rooms(set, &all, &NodeFit::default());
        (0..count).map(|_| fill(&mut rooms, set)).collect()
    }

    pub fn seat(&self, demand: &Demand) -> Option<NodeFit> {
        let mut sets: Vec<_> = demand.pod_sets.iter().collect();
        // Devices first, then the largest pods, which have the fewest places to go.
        sets.sort_by_cached_key(|set| {
            Reverse((
                set.requests.iter().count(),
                set.requests.iter().map(|(_, amount)| amount).max(),
            ))
        });
        let all: Vec<_> = (0..self.nodes.len()).collect();
        self.within_domain(demand.topology.as_ref(), None, &all, |among| {
            sets.iter()
                .try_fold(NodeFit::default(), |mut seating, set| {
                    let own = self.within_domain(
                        set.topology.as_ref(),
                        Some(&set.role),
                        among,
                        |among| self.seat_set(set, among, &seating),
                    )?;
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
        seat: impl Fn(&[usize]) -> Option<NodeFit>,
    ) -> Option<NodeFit> {
        let Some(topology) = topology else {
            return seat(among);
        };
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

    fn seat_set(&self, set: &PodDemand, among: &[usize], earlier: &NodeFit) -> Option<NodeFit> {
        fill(&mut self.rooms(set, among, earlier), set)
    }

    /// Of the nodes that can take at least one of the pods.
    fn rooms(
        &self,
        set: &PodDemand,
        among: &[usize],
        earlier: &NodeFit,
    ) -> BinaryHeap<Reverse<Room>> {
        let mut taken = BTreeMap::<usize, Resources>::new();
        for (node, amounts) in &earlier.seats {
            taken.entry(*node).or_default().add(amounts);
        }
        let footprint = footprint(set);
        let suitable = among
            .iter()
            .copied()
            .filter(|node| accepts(&self.nodes[*node], set, self.pool));
        let rooms = suitable.map(|node| Room {
            pods: self.holds(node, &footprint, taken.get(&node)),
            node,
        });
        rooms.filter(|room| room.pods > 0).map(Reverse).collect()
    }

    /// As many of the pods on each node as it could hold if it were empty.
    pub fn everywhere(&self, demand: &Demand) -> NodeFit {
        let seats = demand.pod_sets.iter().flat_map(|set| {
            let suitable = self
                .nodes
                .iter()
                .enumerate()
                .filter(|(_, node)| accepts(node, set, self.pool));
            suitable.map(|(index, node)| {
                (
                    index,
                    footprint(set).times(capacity(&node.room, set).min(set.count)),
                )
            })
        });
        NodeFit {
            seats: seats.collect(),
            domains: Vec::new(),
        }
    }

    /// Why a gang does not fit, in terms of its first set of pods that does not.
    pub fn explain(&self, demand: &Demand) -> String {
        for set in &demand.pod_sets {
            let suitable = Vec::from_iter(
                (0..self.nodes.len()).filter(|node| accepts(&self.nodes[*node], set, self.pool)),
            );
            let footprint = footprint(set);
            let holds = suitable
                .iter()
                .map(|node| self.holds(*node, &footprint, None))
                .fold(0, u32::saturating_add);
            let included = || {
                suitable
                    .iter()
                    .filter(|node| !self.without.contains(&self.nodes[**node].name))
            };
            let most_free = |(name, _)| {
                (
                    name,
                    included()
                        .map(|node| self.free(*node, name))
                        .max()
                        .unwrap_or_default(),
                )
            };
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
