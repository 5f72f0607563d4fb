//! Whether a job's pods fit a cluster's nodes, all at once.
//!
//! A fit only proves that there is a way. Kubernetes' scheduler still chooses the nodes, within the
//! zone or rack that is chosen here.
//!
//! The loops over nodes are the hottest code of a pass, so they allocate nothing for each node.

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

use crate::selectors::suits_node;

/// One way to put a job's pods on nodes.
#[derive(Clone, Debug, Default)]
pub struct NodeFit {
    /// What the pods take on which node. A node may appear more than once.
    pub nodes: Vec<NodeUsage>,
    /// The zones or racks that the pods stay within.
    pub domains: Vec<Domain>,
}

#[derive(Clone, Debug)]
pub struct NodeUsage {
    /// The node's index in its cluster.
    pub node: usize,
    pub resources: Resources,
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
    pub nodes: &'a [Node],
    pub pool: &'a Pool,
    /// The names of the nodes that the pods must stay off.
    pub excluded_nodes: &'a [String],
    /// For each state, what our runs hold on each node.
    pub held_in_states: Vec<&'a [Rc<Resources>]>,
}

/// How many pods of one set a node has room for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Vacancy {
    pods: u32,
    node: usize,
}

/// A heap that gives the node with the least room first.
type Vacancies = BinaryHeap<Reverse<Vacancy>>;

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

        let all_nodes = self.all_nodes();
        self.within_domain(demand.topology.as_ref(), None, &all_nodes, |nodes| {
            self.fit_sets(&sets, nodes)
        })
    }

    /// Fits `count` equal jobs, with the same result as fitting one after the other. Returns `None`
    /// unless they have a single set of pods and all of them fit. Topology is not considered.
    pub fn fit_copies(&self, demand: &Demand, count: usize) -> Option<Vec<NodeFit>> {
        let [set] = demand.pod_sets.as_slice() else {
            return None;
        };
        let mut vacancies = self.vacancies(set, &self.all_nodes(), &NodeFit::default());
        (0..count).map(|_| fill(&mut vacancies, set)).collect()
    }

    /// Takes room on every suitable node, for as many of the pods as it could hold if it were free
    /// of our runs. This is for reservations that cannot know which nodes will be free first.
    pub fn claim_every_node(&self, demand: &Demand) -> NodeFit {
        let mut node_fit = NodeFit::default();
        for set in &demand.pod_sets {
            let footprint = footprint(set);
            for (index, node) in self.nodes.iter().enumerate() {
                if !suits_node(set, self.pool, node) {
                    continue;
                }
                let pods = capacity(node, set).min(set.count);
                node_fit.nodes.push(NodeUsage {
                    node: index,
                    resources: footprint.times(pods),
                });
            }
        }
        node_fit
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
        let suitable: Vec<usize> = (0..self.nodes.len())
            .filter(|node| suits_node(set, self.pool, &self.nodes[*node]))
            .collect();
        if suitable.is_empty() {
            return Some(format!(
                "none of the {} ready nodes has the labels and tolerated taints that its {} pods \
                 need",
                self.nodes.len(),
                set.role
            ));
        }

        let footprint = footprint(set);
        let mut room: u32 = 0;
        for &node in &suitable {
            room = room.saturating_add(self.room_for(&footprint, node, None));
        }
        if room >= set.count {
            return None;
        }

        let most_free: Resources = set
            .requests
            .iter()
            .map(|(resource, _)| (resource, self.most_free(&suitable, resource)))
            .collect();
        Some(format!(
            "the nodes have room for {room} of its {} {} pods, which need {} each; the most free \
             on a node is {most_free}",
            set.count, set.role, set.requests
        ))
    }

    /// Fits the sets in order, each in the room that the earlier ones leave on these nodes.
    fn fit_sets(&self, sets: &[&PodDemand], nodes: &[usize]) -> Option<NodeFit> {
        let mut so_far = NodeFit::default();
        for set in sets {
            let fit_set = |nodes: &[usize]| {
                let mut vacancies = self.vacancies(set, nodes, &so_far);
                fill(&mut vacancies, set)
            };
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
        nodes: &[usize],
        fit: impl Fn(&[usize]) -> Option<NodeFit>,
    ) -> Option<NodeFit> {
        let Some(topology) = topology else {
            return fit(nodes);
        };

        let mut nodes_by_value: BTreeMap<&String, Vec<usize>> = BTreeMap::new();
        for &node in nodes {
            if let Some(value) = self.nodes[node].labels.get(topology.label()) {
                nodes_by_value.entry(value).or_default().push(node);
            }
        }
        // Small domains are tried first, so that large ones stay whole for large gangs.
        let mut domains: Vec<_> = nodes_by_value.into_iter().collect();
        domains.sort_by_key(|(_, members)| members.len());

        for (value, members) in domains {
            if let Some(mut node_fit) = fit(&members) {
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

    /// Those of the nodes that can take a pod of the set, beside the job's `earlier` pods.
    fn vacancies(&self, set: &PodDemand, nodes: &[usize], earlier: &NodeFit) -> Vacancies {
        let mut taken: BTreeMap<usize, Resources> = BTreeMap::new();
        for usage in &earlier.nodes {
            taken.entry(usage.node).or_default().add(&usage.resources);
        }

        let footprint = footprint(set);
        let mut vacancies = Vec::new();
        for &node in nodes {
            if !suits_node(set, self.pool, &self.nodes[node]) {
                continue;
            }
            let pods = self.room_for(&footprint, node, taken.get(&node));
            if pods > 0 {
                vacancies.push(Reverse(Vacancy { pods, node }));
            }
        }
        BinaryHeap::from(vacancies)
    }

    /// How many pods with this footprint fit the node, beside what the job has `taken` there.
    fn room_for(&self, footprint: &Resources, node: usize, taken: Option<&Resources>) -> u32 {
        if self.is_excluded(node) {
            return 0;
        }
        let mut pods = u32::MAX;
        for (resource, per_pod) in footprint.iter() {
            let taken = taken.and_then(|taken| taken.get(resource));
            let free = self.free(node, resource).minus(taken.unwrap_or_default());
            pods = pods.min(free.holds(per_pod));
            if pods == 0 {
                break;
            }
        }
        pods
    }

    /// How much of the resource is free on the node in every one of the states.
    fn free(&self, node: usize, resource: &str) -> Quantity {
        let mut most_held = Quantity::ZERO;
        for held in &self.held_in_states {
            most_held = most_held.max(held[node].get(resource).unwrap_or_default());
        }
        let room = self.nodes[node].room.get(resource).unwrap_or_default();
        room.minus(most_held)
    }

    /// The most of the resource that is free on any one of these nodes.
    fn most_free(&self, nodes: &[usize], resource: &str) -> Quantity {
        nodes
            .iter()
            .filter(|node| !self.is_excluded(**node))
            .map(|node| self.free(*node, resource))
            .max()
            .unwrap_or_default()
    }

    fn is_excluded(&self, node: usize) -> bool {
        self.excluded_nodes.contains(&self.nodes[node].name)
    }

    fn all_nodes(&self) -> Vec<usize> {
        (0..self.nodes.len()).collect()
    }
}

/// Puts the set's pods on the fullest nodes first, and leaves in `vacancies` what is still free.
fn fill(vacancies: &mut Vacancies, set: &PodDemand) -> Option<NodeFit> {
    let mut node_fit = NodeFit::default();
    let mut pods_left = set.count;
    while pods_left > 0 {
        let Reverse(vacancy) = vacancies.pop()?;
        let pods = vacancy.pods.min(pods_left);
        node_fit.nodes.push(NodeUsage {
            node: vacancy.node,
            resources: footprint(set).times(pods),
        });
        pods_left -= pods;
        if pods < vacancy.pods {
            vacancies.push(Reverse(Vacancy {
                pods: vacancy.pods - pods,
                node: vacancy.node,
            }));
        }
    }
    Some(node_fit)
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
