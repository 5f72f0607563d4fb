//! Nodes, as executors report them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::job::run::RunId;
use crate::units::resources::{Resources, as_reported};
use crate::{DateTime, StringMap, word_enum};

/// The resource that counts a node's pods.
pub const PODS: &str = "pods";

word_enum!(
    /// Only a `ready` node takes pods. An `unreachable` one has stopped reporting.
    #[derive(Default)]
    NodeState {
        #[default]
        Ready = "ready",
        Cordoned = "cordoned",
        NotReady = "notReady",
        Unreachable = "unreachable",
    }
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub state: NodeState,
    pub labels: StringMap,
    /// Only the taints that keep pods away are listed.
    pub taints: Vec<Taint>,
    /// What the node can hold in all.
    #[serde(deserialize_with = "as_reported")]
    pub capacity: Resources,
    /// The capacity, less what pods other than Regatta's have taken.
    #[serde(deserialize_with = "as_reported")]
    pub room: Resources,
    /// Regatta's own pods are listed by run, so that the scheduler knows what stopping a run would
    /// free.
    pub tenants: Vec<Tenant>,
}

impl Node {
    /// Returns what no pod has requested.
    pub fn free(&self) -> Resources {
        let mut free = self.room.clone();
        for tenant in &self.tenants {
            free.subtract(&tenant.requests);
        }
        free
    }
}

/// A node, as the API shows it.
#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: String,
    pub state: NodeState,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: StringMap,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    /// What no pod has requested.
    pub free: Resources,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<SetAside>,
}

/// No job is sent to the node, since it has failed the runs of several users.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct SetAside {
    pub until: DateTime,
    pub reason: String,
}

impl From<Node> for NodeStatus {
    fn from(node: Node) -> Self {
        let free = node.free();
        Self {
            name: node.name,
            state: node.state,
            labels: node.labels,
            taints: node.taints,
            capacity: node.capacity,
            free,
            set_aside: None,
        }
    }
}

/// A cluster's nodes in sum. The amounts are those of the ready ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub nodes: u32,
    pub ready_nodes: u32,
    #[serde(deserialize_with = "as_reported")]
    pub total: Resources,
    #[serde(deserialize_with = "as_reported")]
    pub free: Resources,
}

impl Capacity {
    pub fn of(nodes: &[Node]) -> Self {
        let mut capacity = Self {
            nodes: nodes.len() as u32,
            ..Self::default()
        };
        for node in nodes.iter().filter(|node| node.state == NodeState::Ready) {
            capacity.ready_nodes += 1;
            capacity.total.add(&node.capacity);
            capacity.free.add(&node.free());
        }
        capacity
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// The pods that one of our runs has on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub run: RunId,
    /// The count includes pods that have ended.
    pub pods: u32,
    #[serde(deserialize_with = "as_reported")]
    pub requests: Resources,
}
