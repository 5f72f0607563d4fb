//! Keeps track of the cluster's nodes, and of what the pods of all namespaces take of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use regatta_model::DateTime;
use regatta_model::cluster::node::{Capacity, Node, NodeState, PODS, Taint, Tenant};
use regatta_model::job::run::RunId;
use regatta_model::protocol::Inventory;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;
use regatta_render::agent::{ARCHITECTURE_LABEL, SYSTEM_LABEL};
use regatta_render::kinds::POD;
use regatta_render::{Json, Kind, metadata, request};
use serde::Deserialize;
use serde_json::Value;

use super::Kubernetes;
use super::list_watch::{Change, ListWatch};
use crate::backend::Error;
use crate::cache::uid_of;

const NODE: Kind = Kind {
    api_version: "v1",
    name: "Node",
    plural: "nodes",
};
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
const PAUSE_IF_FORBIDDEN: Duration = Duration::from_secs(30);

/// The little that the inventory keeps of one kind of object.
trait Summary: PartialEq + Sized {
    const KIND: Kind;

    /// Summarises an object, unless it does not count in the inventory.
    fn of(object: &Value) -> Option<Self>;
}

#[derive(PartialEq)]
struct NodeSummary {
    /// The node as it would be without any pods.
    node: Node,
    readiness_changed_at: Option<DateTime>,
}

impl NodeSummary {
    fn is_unreachable(&self) -> bool {
        self.node.state == NodeState::Unreachable
    }
}

impl Summary for NodeSummary {
    const KIND: Kind = NODE;

    fn of(object: &Value) -> Option<Self> {
        let conditions = object.at("/status/conditions").items();
        let ready = conditions
            .iter()
            .find(|condition| condition["type"] == "Ready")
            .unwrap_or(&Value::Null);
        let state = match ready["status"].text() {
            "True" if object.at("/spec/unschedulable") == true => NodeState::Cordoned,
            "True" => NodeState::Ready,
            "Unknown" => NodeState::Unreachable,
            _ => NodeState::NotReady,
        };
        let taints = object
            .at("/spec/taints")
            .items()
            .iter()
            .filter_map(|taint| Taint::deserialize(taint).ok())
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .collect();
        let capacity = request::amounts(object.at("/status/allocatable"));
        let node = Node {
            name: object.at("/metadata/name").text().to_owned(),
            state,
            labels: Deserialize::deserialize(object.at("/metadata/labels")).unwrap_or_default(),
            taints,
            room: capacity.clone(),
            capacity,
            tenants: Vec::new(),
        };
        Some(Self {
            node,
            readiness_changed_at: ready["lastTransitionTime"].time(),
        })
    }
}

/// What a pod takes of the node that it is bound to.
#[derive(PartialEq)]
struct PodSummary {
    node: String,
    requests: Resources,
    /// A pod has an owner if some installation of Regatta made it.
    owner: Option<Owner>,
}

#[derive(PartialEq)]
struct Owner {
    installation: String,
    run: RunId,
}

impl Summary for PodSummary {
    const KIND: Kind = POD;

    fn of(pod: &Value) -> Option<Self> {
        let node = pod.at("/spec/nodeName").as_str()?.to_owned();
        let has_ended = matches!(pod.at("/status/phase").text(), "Succeeded" | "Failed");
        let requests = if has_ended {
            Resources::default()
        } else {
            let pod_slot = (PODS, Quantity::from_units(1));
            let requested = request::of_pod(&pod["spec"]);
            requested.iter().chain([pod_slot]).collect()
        };
        let installation = pod["metadata"]["labels"][metadata::INSTALLATION_LABEL].text();
        let owner = metadata::run_of(pod).map(|run| Owner {
            installation: installation.to_owned(),
            run,
        });
        Some(Self {
            node,
            requests,
            owner,
        })
    }
}

/// What is known of all objects of one kind.
#[derive(Default, PartialEq)]
enum Known<T> {
    /// The first list has not ended.
    #[default]
    NotYet,
    /// The executor may not list the kind.
    Forbidden,
    ByUid(HashMap<String, T>),
}

/// Each of these methods returns whether it has changed anything.
impl<T: Summary> Known<T> {
    fn set(&mut self, new: Self) -> bool {
        let has_changed = *self != new;
        *self = new;
        has_changed
    }

    fn put(&mut self, object: &Value) -> bool {
        let Self::ByUid(summaries) = self else {
            return false;
        };
        let Some(summary) = T::of(object) else {
            return false;
        };
        let uid = uid_of(object);
        if summaries.get(uid) == Some(&summary) {
            return false;
        }
        summaries.insert(uid.to_owned(), summary);
        true
    }

    fn remove(&mut self, uid: &str) -> bool {
        match self {
            Self::ByUid(summaries) => summaries.remove(uid).is_some(),
            Self::NotYet | Self::Forbidden => false,
        }
    }
}

#[derive(Default)]
pub struct Nodes {
    nodes: Mutex<Known<NodeSummary>>,
    pods: Mutex<Known<PodSummary>>,
    /// This number grows with every change to the nodes or the pods.
    revision: AtomicU64,
}

impl Nodes {
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    fn note_change(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    /// Returns `None` until nodes and pods have been listed, and an empty inventory if either list
    /// is forbidden.
    pub fn inventory(&self, installation: &str) -> Option<Inventory> {
        let nodes = self.nodes.lock();
        let pods = self.pods.lock();
        match (&*nodes, &*pods) {
            (Known::ByUid(nodes), Known::ByUid(pods)) => {
                Some(build_inventory(nodes, pods, installation))
            }
            (Known::Forbidden, _) | (_, Known::Forbidden) => Some(Inventory::default()),
            _ => None,
        }
    }

    /// Tells whether there are nodes, and all of them run Linux on this architecture.
    pub fn are_all_linux_on(&self, architecture: &str) -> bool {
        let Known::ByUid(nodes) = &*self.nodes.lock() else {
            return false;
        };
        let fits = |summary: &NodeSummary| {
            let label = |key: &str| summary.node.labels.get(key).map(String::as_str);
            label(SYSTEM_LABEL) == Some("linux") && label(ARCHITECTURE_LABEL) == Some(architecture)
        };
        !nodes.is_empty() && nodes.values().all(fits)
    }

    /// Returns when a node stopped reporting, if it has.
    pub fn unreachable_since(&self, name: &str) -> Option<DateTime> {
        let known = self.nodes.lock();
        let Known::ByUid(nodes) = &*known else {
            return None;
        };
        let unreachable = nodes
            .values()
            .find(|summary| summary.is_unreachable() && summary.node.name == name)?;
        // When no node reports at all, the fault is more likely the control plane's, and the pods
        // are probably still running.
        if nodes.values().all(NodeSummary::is_unreachable) {
            return None;
        }
        unreachable.readiness_changed_at
    }
}

/// Lists the installation's own pods as their nodes' tenants, and subtracts all other pods from
/// their nodes' room.
fn build_inventory(
    nodes: &HashMap<String, NodeSummary>,
    pods: &HashMap<String, PodSummary>,
    installation: &str,
) -> Inventory {
    let mut by_name: BTreeMap<&str, Node> = nodes
        .values()
        .map(|summary| (summary.node.name.as_str(), summary.node.clone()))
        .collect();
    for pod in pods.values() {
        let Some(node) = by_name.get_mut(pod.node.as_str()) else {
            continue;
        };
        match &pod.owner {
            Some(owner) if owner.installation == installation => node.tenants.push(Tenant {
                run: owner.run.clone(),
                pods: 1,
                requests: pod.requests.clone(),
            }),
            _ => node.room.subtract(&pod.requests),
        }
    }
    let mut nodes: Vec<Node> = by_name.into_values().collect();
    // A node whose pods have not changed must compare as equal to its last report.
    for node in &mut nodes {
        node.tenants.sort_by(|one, other| one.run.cmp(&other.run));
    }
    Inventory {
        capacity: Some(Capacity::of(&nodes)),
        nodes: Some(nodes),
    }
}

impl Kubernetes {
    /// Keeps the inventory up to date, until the future is dropped.
    pub(super) async fn track_inventory(&self) {
        tokio::join!(self.track(&self.nodes.nodes), self.track(&self.nodes.pods));
    }

    /// Lists and watches one kind in all namespaces, again and again.
    async fn track<T: Summary>(&self, known: &Mutex<Known<T>>) {
        let mut list_watch = None;
        loop {
            let active = list_watch.get_or_insert_with(|| ListWatch::new(self, "", T::KIND, ""));
            match self.track_once(active, known).await {
                Ok(()) => {}
                Err(Error::Forbidden(error)) => {
                    // A kind that may not be listed does not count as a stale watch.
                    list_watch = None;
                    let is_news = known.lock().set(Known::Forbidden);
                    if is_news {
                        self.nodes.note_change();
                        tracing::warn!(
                            error,
                            "without the right to list {}, jobs are admitted by quota alone",
                            T::KIND.plural
                        );
                    }
                    tokio::time::sleep(PAUSE_IF_FORBIDDEN).await;
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }

    /// Applies one list and the changes after it. What was known stays until the list is complete.
    async fn track_once<T: Summary>(
        &self,
        list_watch: &ListWatch<'_>,
        known: &Mutex<Known<T>>,
    ) -> Result<(), Error> {
        let mut listed = HashMap::new();
        let mut apply = |change: Change<'_>| {
            let has_changed = match change {
                Change::Listed(object) => {
                    if let Some(summary) = T::of(object) {
                        listed.insert(uid_of(object).to_owned(), summary);
                    }
                    false
                }
                Change::ListEnded => known.lock().set(Known::ByUid(std::mem::take(&mut listed))),
                Change::Put(object) => known.lock().put(object),
                Change::Removed(object) => known.lock().remove(uid_of(object)),
            };
            if has_changed {
                self.nodes.note_change();
            }
        };
        list_watch.follow(&mut apply).await
    }
}
