//! Clusters, their nodes, and which of our pods are bound where.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use regatta_model::cluster::ClusterInfo;
use regatta_model::cluster::node::{Node, NodeState, Tenant};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use crate::nodes::NodeUsage;

/// A cluster, as far as admission needs to know it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterRoom {
    pub name: String,
    /// The namespace for the runs of queues that name none.
    pub namespace: String,
    /// Why the cluster is out of reach, if it is.
    pub trouble: Option<String>,
    /// Its executor is connected, but the end of a run may not get through. It still gets new runs.
    pub has_failing_reports: bool,
    /// A cordoned cluster keeps its runs, but gets no new ones.
    pub is_cordoned: bool,
    /// How many runs the cluster may hold at once.
    pub max_runs: u32,
    pub info: ClusterInfo,
    /// If the nodes are not known, quota alone decides.
    pub knows_nodes: bool,
    /// The nodes that get no new pods, since they have failed several users' runs.
    pub set_aside: BTreeSet<String>,
}

impl ClusterRoom {
    /// If a cluster cannot be reached, nothing can be learnt of its runs, and they cannot be stopped.
    pub(crate) fn is_reachable(&self) -> bool {
        self.trouble.is_none() && !self.has_failing_reports
    }
}

/// An amount of each resource for each node. A search for room reads one resource of many nodes, so
/// those lie side by side. Clones share the resources that they have not changed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Columns(BTreeMap<String, Arc<Vec<Quantity>>>);

/// One resource's amounts, by the nodes' indexes.
#[derive(Clone, Copy)]
pub(crate) struct Column<'a>(&'a [Quantity]);

impl Column<'_> {
    #[inline]
    pub fn at(self, node: usize) -> Quantity {
        self.0.get(node).copied().unwrap_or_default()
    }
}

impl Columns {
    pub fn of(&self, resource: &str) -> Column<'_> {
        Column(self.0.get(resource).map_or(&[], |amounts| amounts))
    }

    pub fn change(
        &mut self,
        node: usize,
        amounts: &Resources,
        apply: fn(Quantity, Quantity) -> Quantity,
    ) {
        for (resource, amount) in amounts.iter() {
            let column = match self.0.get_mut(resource) {
                Some(column) => column,
                None => self.0.entry(resource.to_owned()).or_default(),
            };
            let column = Arc::make_mut(column);
            if column.len() <= node {
                column.resize(node + 1, Quantity::ZERO);
            }
            column[node] = apply(column[node], amount);
        }
    }
}

/// A node keeps its index for as long as the world lasts, even after it has been removed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    /// The node without its tenants. It is `None` once the node has been removed.
    pub node: Option<Arc<Node>>,
    /// The node is ready, and is not set aside.
    pub is_usable: bool,
    /// The jobs that have pods on it.
    jobs: Vec<String>,
}

/// The pods that one run has on one node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BoundPods {
    pub attempt: i32,
    pub count: u32,
    pub usage: NodeUsage,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Cluster {
    pub room: ClusterRoom,
    pub slots: Vec<Slot>,
    /// What each usable node has for our pods. Any other node has nothing.
    pub node_room: Columns,
    indexes: HashMap<String, usize>,
    /// The pods on nodes, by their job's id.
    pub bound: HashMap<String, Vec<BoundPods>>,
}

/// What a report on a node has changed.
#[derive(Default)]
pub(crate) struct NodeNews {
    /// Something other than our own pods has changed.
    pub has_changed_itself: bool,
    /// The jobs whose pods on the node have changed.
    pub jobs: Vec<String>,
}

impl Cluster {
    pub fn set_room(&mut self, room: ClusterRoom) {
        let former = std::mem::replace(&mut self.room, room);
        let changed = former.set_aside.symmetric_difference(&self.room.set_aside);
        let indexes: Vec<usize> = changed
            .filter_map(|name| self.indexes.get(name).copied())
            .collect();
        for index in indexes {
            self.set_node(index, self.slots[index].node.clone());
        }
    }

    pub fn put_node(&mut self, mut node: Node) -> NodeNews {
        let next_index = self.slots.len();
        let index = *self.indexes.entry(node.name.clone()).or_insert(next_index);
        if index == next_index {
            self.slots.push(Slot::default());
        }
        let jobs = self.set_tenants(index, std::mem::take(&mut node.tenants));
        let has_changed_itself = self.slots[index].node.as_deref() != Some(&node);
        if has_changed_itself {
            self.set_node(index, Some(Arc::new(node)));
        }
        NodeNews {
            has_changed_itself,
            jobs,
        }
    }

    pub fn remove_node(&mut self, name: &str) -> NodeNews {
        let Some(&index) = self.indexes.get(name) else {
            return NodeNews::default();
        };
        self.set_node(index, None);
        NodeNews {
            has_changed_itself: true,
            jobs: self.set_tenants(index, Vec::new()),
        }
    }

    fn set_node(&mut self, index: usize, node: Option<Arc<Node>>) {
        let slot = &mut self.slots[index];
        if let Some(former) = slot.node.as_ref().filter(|_| slot.is_usable) {
            self.node_room.change(index, &former.room, Quantity::minus);
        }
        let usable = node.as_ref().filter(|node| {
            node.state == NodeState::Ready && !self.room.set_aside.contains(&node.name)
        });
        if let Some(node) = usable {
            self.node_room.change(index, &node.room, Quantity::plus);
        }
        slot.is_usable = usable.is_some();
        slot.node = node;
    }

    /// Returns the jobs whose pods on the node are not as they were.
    fn set_tenants(&mut self, index: usize, tenants: Vec<Tenant>) -> Vec<String> {
        let mut present: BTreeMap<String, Vec<BoundPods>> = BTreeMap::new();
        for tenant in tenants {
            present.entry(tenant.run.job).or_default().push(BoundPods {
                attempt: tenant.run.attempt,
                count: tenant.pods,
                usage: NodeUsage {
                    node: index,
                    resources: Arc::new(tenant.requests),
                },
            });
        }
        let jobs = present.keys().cloned().collect();
        for job in std::mem::replace(&mut self.slots[index].jobs, jobs) {
            present.entry(job).or_default();
        }

        let mut changed = Vec::new();
        for (job, pods) in present {
            let all = self.bound.entry(job.clone()).or_default();
            if all.iter().filter(|old| old.usage.node == index).eq(&pods) {
                continue;
            }
            all.retain(|old| old.usage.node != index);
            all.reserve_exact(pods.len());
            all.extend(pods);
            if all.is_empty() {
                self.bound.remove(&job);
            }
            changed.push(job);
        }
        changed
    }

    pub fn usable_nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        let usable = self.slots.iter().enumerate();
        usable.filter_map(|(index, slot)| {
            Some((index, slot.node.as_deref().filter(|_| slot.is_usable)?))
        })
    }
}
