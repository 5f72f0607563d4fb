//! Whether a job's pods fit a cluster's nodes, all at once.
//!
//! A fit only proves that there is a way. Kubernetes' scheduler still chooses the nodes, within the
//! zone or rack that is chosen here.
//!
//! The loops over nodes are the hottest code of a pass, so they allocate nothing for each node.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_model::cluster::node::{Node, PODS};
use regatta_model::job::demand::{Demand, PodDemand};
use regatta_model::job::spec::Topology;
use regatta_model::protocol::Domain;
use regatta_model::queue::Pool;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};

use crate::selectors::suits_node;
use crate::world::clusters::{Cluster, Column, Columns};

/// A search ends once it has found enough room, on at least this many nodes to choose from.
const NODES_TO_CHOOSE_FROM: usize = 64;

/// What a reservation leaves of some nodes, by their indexes. Other nodes, and the resources that
/// are not listed, are not limited.
pub type SpareRoom = BTreeMap<usize, Resources>;

/// One way to put a job's pods on nodes.
#[derive(Clone, Debug, Default)]
pub struct NodeFit {
    /// What the pods take on which node. A node may appear more than once.
    pub nodes: Vec<NodeUsage>,
    /// The zones or racks that the pods stay within.
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeUsage {
    /// The node's index in its cluster.
    pub node: usize,
    pub resources: Arc<Resources>,
}

impl NodeFit {
    /// A fit for nodes that are not known or do not exist yet. It takes no room. Each required
    /// topology becomes a domain without a value, which leaves it to the pods to stay together.
    pub fn unchecked(demand: &Demand) -> Self {
        let mut domains = Vec::new();
        for set in &demand.pod_sets {
            if let Some(label) = required_label(set.topology.as_ref()) {
                domains.push(Domain {
                    role: Some(set.role.clone()),
                    label: label.to_owned(),
                    value: None,
                });
            }
        }
        if let Some(label) = required_label(demand.topology.as_ref()) {
            domains.push(Domain {
                role: None,
                label: label.to_owned(),
                value: None,
            });
        }
        Self {
            nodes: Vec::new(),
            domains,
        }
    }
}

/// Fits pods into the room that a pool's nodes have free in several states at once.
pub struct NodeFitter<'a> {
    pub cluster: &'a Cluster,
    pub pool: &'a Pool,
    /// The names of the nodes that the pods must stay off.
    pub excluded_nodes: &'a [String],
    /// For each state, what our runs hold on each node.
    pub held_in_states: Vec<&'a Columns>,
    pub limits: &'a [&'a SpareRoom],
}

/// One resource that a pod needs, and the columns that tell how much of it each node has free.
struct Need<'a> {
    resource: &'a str,
    per_pod: Quantity,
    room: Column<'a>,
    held_in_states: Vec<Column<'a>>,
}

impl Need<'_> {
    /// How much is free on the node in every one of the states.
    #[inline]
    fn free(&self, node: usize) -> Quantity {
        let mut most_held = Quantity::ZERO;
        for held in &self.held_in_states {
            most_held = most_held.max(held.at(node));
        }
        self.room.at(node).minus(most_held)
    }
}

/// The nodes to look among.
#[derive(Clone, Copy)]
enum Among<'a> {
    All,
    These(&'a [usize]),
}

/// How many pods of one set a node has room for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Vacancy {
    pods: u32,
    node: usize,
}

/// How hard it is to find a node for a pod. A device adds a kind of resource, and so counts most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Difficulty {
    resource_kinds: usize,
    largest_request: Option<Quantity>,
}

impl Difficulty {
    fn of(set: &PodDemand) -> Self {
        Self {
            resource_kinds: set.requests.iter().count(),
            largest_request: set.requests.iter().map(|(_, amount)| amount).max(),
        }
    }
}

impl NodeFitter<'_> {
    /// Finds nodes for all of the pods, or returns `None`.
    pub fn fit(&self, demand: &Demand) -> Option<NodeFit> {
        // The pods that have the fewest places to go choose first.
        let mut sets: Vec<&PodDemand> = demand.pod_sets.iter().collect();
        sets.sort_by_cached_key(|set| Reverse(Difficulty::of(set)));

        // Sorting the nodes into domains is slow, and no use if there is too little room in all.
        let has_topology = sets.iter().any(|set| set.topology.is_some());
        if has_topology || demand.topology.is_some() {
            for set in &sets {
                self.fit_set(set, Among::All, &NodeFit::default())?;
            }
        }
        self.within_domain(demand.topology.as_ref(), None, Among::All, |nodes| {
            self.fit_sets(&sets, nodes)
        })
    }

    /// Takes room on every suitable node, for as many of the pods as it could hold if it were free
    /// of our runs. This is for reservations that cannot know which nodes will be free first.
    pub fn claim_every_node(&self, demand: &Demand) -> Vec<NodeUsage> {
        let mut claims = Vec::new();
        for set in &demand.pod_sets {
            let footprint = footprint(set);
            for (index, node) in self.cluster.usable_nodes() {
                if self.suits(set, node) {
                    let pods = capacity(node, set).min(set.count);
                    claims.push(NodeUsage {
                        node: index,
                        resources: Arc::new(footprint.times(pods)),
                    });
                }
            }
        }
        claims
    }

    /// What is left of the nodes that these pods take, once they have.
    pub fn spare_beside(&self, pods: &[NodeUsage]) -> SpareRoom {
        let mut spare = SpareRoom::new();
        for usage in pods {
            let free: Resources = self
                .needs(&usage.resources)
                .iter()
                .map(|need| (need.resource, need.free(usage.node)))
                .collect();
            let left = spare.entry(usage.node).or_default();
            left.fill_from(&free);
            left.subtract(&usage.resources);
        }
        spare
    }

    /// Says why the pods do not fit, as a clause for a reason's message.
    pub fn explain(&self, demand: &Demand) -> String {
        for set in &demand.pod_sets {
            if let Some(explanation) = self.explain_set(set) {
                return explanation;
            }
        }
        // Each set fits by itself, so the trouble lies in their topology or in their sum.
        let required = demand
            .pod_sets
            .iter()
            .find_map(|set| required_label(set.topology.as_ref()))
            .or(required_label(demand.topology.as_ref()));
        match required {
            Some(label) => format!("no one value of the node label {label} has room for its pods"),
            None => "the nodes have room for each of its roles, but not for all at once".to_owned(),
        }
    }

    /// Says why one set of pods does not fit even by itself, or returns `None` if it does.
    fn explain_set(&self, set: &PodDemand) -> Option<String> {
        let suitable: Vec<usize> = self
            .cluster
            .usable_nodes()
            .filter_map(|(index, node)| self.suits(set, node).then_some(index))
            .collect();
        if suitable.is_empty() {
            return Some(format!(
                "none of the {} ready nodes has the labels and tolerated taints that its {} pods \
                 need",
                self.cluster.usable_nodes().count(),
                set.role
            ));
        }

        let footprint = footprint(set);
        let needs = self.needs(&footprint);
        let mut room: u32 = 0;
        for &node in &suitable {
            room = room.saturating_add(self.room_for(&needs, node, None));
        }
        if room >= set.count {
            return None;
        }

        let most_free: Resources = self
            .needs(&set.requests)
            .iter()
            .map(|need| (need.resource, self.most_free(&suitable, need)))
            .collect();
        Some(format!(
            "the nodes have room for {room} of its {} {} pods, which need {} each; the most free \
             on a node is {most_free}",
            set.count, set.role, set.requests
        ))
    }

    /// Fits the sets in order, each in the room that the earlier ones leave on these nodes.
    fn fit_sets(&self, sets: &[&PodDemand], nodes: Among<'_>) -> Option<NodeFit> {
        let mut so_far = NodeFit::default();
        for set in sets {
            let fit_set = |nodes: Among<'_>| self.fit_set(set, nodes, &so_far);
            let role = Some(set.role.as_str());
            let set_fit = self.within_domain(set.topology.as_ref(), role, nodes, fit_set)?;
            so_far.nodes.extend(set_fit.nodes);
            so_far.domains.extend(set_fit.domains);
        }
        Some(so_far)
    }

    /// Calls `fit` on the nodes of one domain after another, until it succeeds. A domain is the
    /// nodes that have the same value for the topology's label, such as one zone. `role` names the
    /// set of pods that the topology is for, and is `None` for the whole job.
    fn within_domain(
        &self,
        topology: Option<&Topology>,
        role: Option<&str>,
        nodes: Among<'_>,
        fit: impl Fn(Among<'_>) -> Option<NodeFit>,
    ) -> Option<NodeFit> {
        let Some(topology) = topology else {
            return fit(nodes);
        };

        let mut nodes_by_value: BTreeMap<&String, Vec<usize>> = BTreeMap::new();
        for index in self.indexes(nodes) {
            if let Some(node) = self.node(index)
                && let Some(value) = node.labels.get(topology.label())
            {
                nodes_by_value.entry(value).or_default().push(index);
            }
        }
        // Small domains are tried first, so that large ones stay whole for large gangs.
        let mut domains: Vec<_> = nodes_by_value.into_iter().collect();
        domains.sort_by_key(|(_, members)| members.len());

        for (value, members) in domains {
            if let Some(mut node_fit) = fit(Among::These(&members)) {
                node_fit.domains.push(Domain {
                    role: role.map(str::to_owned),
                    label: topology.label().to_owned(),
                    value: Some(value.clone()),
                });
                return Some(node_fit);
            }
        }
        if topology.required.is_some() {
            return None;
        }
        // The topology is only preferred, so the pods may spread out.
        fit(nodes)
    }

    /// Puts the set's pods on the fullest nodes first, beside the job's `earlier` pods.
    fn fit_set(&self, set: &PodDemand, nodes: Among<'_>, earlier: &NodeFit) -> Option<NodeFit> {
        let footprint = footprint(set);
        let mut vacancies = self.vacancies(set, &footprint, nodes, earlier);
        vacancies.sort_unstable();

        let mut vacancies = vacancies.into_iter();
        let mut node_fit = NodeFit::default();
        let mut pods_left = set.count;
        while pods_left > 0 {
            let vacancy = vacancies.next()?;
            let pods = vacancy.pods.min(pods_left);
            node_fit.nodes.push(NodeUsage {
                node: vacancy.node,
                resources: Arc::new(footprint.times(pods)),
            });
            pods_left -= pods;
        }
        Some(node_fit)
    }

    /// Nodes that can take a pod of the set. They are all there are, or more than enough.
    fn vacancies(
        &self,
        set: &PodDemand,
        footprint: &Resources,
        nodes: Among<'_>,
        earlier: &NodeFit,
    ) -> Vec<Vacancy> {
        let mut taken: BTreeMap<usize, Resources> = BTreeMap::new();
        for usage in &earlier.nodes {
            taken.entry(usage.node).or_default().add(&usage.resources);
        }

        let mut needs = self.needs(footprint);
        // Devices run out first, so they are checked first.
        needs.sort_by_key(|need| [CPU, MEMORY, PODS].contains(&need.resource));
        let mut vacancies = Vec::new();
        let mut room: u32 = 0;
        for node in self.indexes(nodes) {
            // Most nodes of a busy cluster are full, which is the cheapest thing to find out.
            if needs.iter().any(|need| need.free(node) < need.per_pod)
                || !self.node(node).is_some_and(|node| self.suits(set, node))
            {
                continue;
            }
            let pods = self.room_for(&needs, node, taken.get(&node));
            if pods > 0 {
                vacancies.push(Vacancy { pods, node });
                room = room.saturating_add(pods);
            }
            if room >= set.count && vacancies.len() >= NODES_TO_CHOOSE_FROM {
                break;
            }
        }
        vacancies
    }

    fn needs<'n>(&'n self, amounts: &'n Resources) -> Vec<Need<'n>> {
        let need = |(resource, per_pod)| Need {
            resource,
            per_pod,
            room: self.cluster.node_room.of(resource),
            held_in_states: self
                .held_in_states
                .iter()
                .map(|held| held.of(resource))
                .collect(),
        };
        amounts.iter().map(need).collect()
    }

    /// How many pods with these needs fit the node, beside what the job has `taken` there.
    fn room_for(&self, needs: &[Need<'_>], node: usize, taken: Option<&Resources>) -> u32 {
        if self.is_excluded(node) {
            return 0;
        }
        let pods_in = |need: &Need<'_>, free: Quantity| {
            let taken = taken.and_then(|taken| taken.get(need.resource));
            free.minus(taken.unwrap_or_default()).holds(need.per_pod)
        };
        let mut pods = u32::MAX;
        for need in needs {
            pods = pods.min(pods_in(need, need.free(node)));
        }
        for spare in self.limits.iter().filter_map(|limit| limit.get(&node)) {
            if pods == 0 {
                break;
            }
            for need in needs {
                if let Some(left) = spare.get(need.resource) {
                    pods = pods.min(pods_in(need, left));
                }
            }
        }
        pods
    }

    /// The most of the resource that is free on any one of these nodes.
    fn most_free(&self, nodes: &[usize], need: &Need<'_>) -> Quantity {
        nodes
            .iter()
            .filter(|node| !self.is_excluded(**node))
            .map(|node| need.free(*node))
            .max()
            .unwrap_or_default()
    }

    fn suits(&self, set: &PodDemand, node: &Node) -> bool {
        let defaults = &self.cluster.room.info.preferences.pod_defaults;
        suits_node(set, self.pool, &defaults.tolerations, node)
    }

    /// Returns the node if it is usable.
    fn node(&self, index: usize) -> Option<&Node> {
        let slot = &self.cluster.slots[index];
        slot.node.as_deref().filter(|_| slot.is_usable)
    }

    fn is_excluded(&self, index: usize) -> bool {
        !self.excluded_nodes.is_empty()
            && self
                .node(index)
                .is_none_or(|node| self.excluded_nodes.contains(&node.name))
    }

    fn indexes<'n>(&self, nodes: Among<'n>) -> impl Iterator<Item = usize> + use<'n> {
        let count = match nodes {
            Among::All => self.cluster.slots.len(),
            Among::These(indexes) => indexes.len(),
        };
        (0..count).map(move |nth| match nodes {
            Among::All => nth,
            Among::These(indexes) => indexes[nth],
        })
    }
}

/// What one pod takes of a node: its requests, and one of the node's limited number of pods.
fn footprint(set: &PodDemand) -> Resources {
    set.requests
        .iter()
        .chain([(PODS, Quantity::from_units(1))])
        .collect()
}

/// How many pods of the set the node could hold if none of our runs were on it.
fn capacity(node: &Node, set: &PodDemand) -> u32 {
    let mut pods = node
        .room
        .get(PODS)
        .unwrap_or_default()
        .holds(Quantity::from_units(1));
    for (resource, per_pod) in set.requests.iter() {
        let room = node.room.get(resource).unwrap_or_default();
        pods = pods.min(room.holds(per_pod));
    }
    pods
}

/// The node label that the pods must share a value of, if the topology requires one.
fn required_label(topology: Option<&Topology>) -> Option<&str> {
    topology?.required.as_deref()
}
