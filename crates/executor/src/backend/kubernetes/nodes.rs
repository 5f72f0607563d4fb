//! The cluster's nodes, and what pods of any namespace take of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regatta_model::DateTime;
use regatta_model::cluster::node::{Capacity, Node, NodeState, PODS, Taint, Tenant};
use regatta_model::job::run::RunId;
use regatta_model::protocol::Inventory;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;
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
const PAUSE: Duration = Duration::from_secs(2);
const PAUSE_IF_REFUSED: Duration = Duration::from_secs(30);

/// What a bound pod takes.
#[derive(PartialEq)]
struct Load {
    node: String,
    requests: Resources,
    /// The installation and run that it belongs to, if it is some Regatta's.
    run: Option<(String, RunId)>,
}

#[derive(Default, PartialEq)]
enum Known<T> {
    #[default]
    NotYet,
    Refused,
    ByUid(HashMap<String, T>),
}

fn lock<T>(known: &Mutex<Known<T>>) -> MutexGuard<'_, Known<T>> {
    known.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Nodes {
    /// Each with when its readiness last changed.
    nodes: Mutex<Known<(Node, Option<DateTime>)>>,
    loads: Mutex<Known<Load>>,
    revision: AtomicU64,
}

impl Nodes {
    pub fn revision(&self) -> u64 {
        self.revision.load(Ordering::SeqCst)
    }

    fn note_change(&self) {
        self.revision.fetch_add(1, Ordering::SeqCst);
    }

    pub fn inventory(&self, installation: &str) -> Option<Inventory> {
        let (nodes, loads) = (lock(&self.nodes), lock(&self.loads));
        let (nodes, loads) = match (&*nodes, &*loads) {
            (Known::ByUid(nodes), Known::ByUid(loads)) => (nodes, loads),
            (Known::Refused, _) | (_, Known::Refused) => return Some(Inventory::default()),
            _ => return None,
        };
        let mut nodes: BTreeMap<_, _> = nodes
            .values()
            .map(|(node, _)| (&node.name, node.clone()))
            .collect();
        for load in loads.values() {
            let Some(node) = nodes.get_mut(&load.node) else {
                continue;
            };
            match load.run.as_ref().filter(|(owner, _)| owner == installation) {
                Some((_, run)) => node.tenants.push(Tenant {
                    run: run.clone(),
                    pods: 1,
                    requests: load.requests.clone(),
                }),
                None => node.room.subtract(&load.requests),
            }
        }
        let nodes = Vec::from_iter(nodes.into_values());
        Some(Inventory {
            capacity: Some(Capacity::of(&nodes)),
            nodes: Some(nodes),
        })
    }

    /// When no node reports at all, the fault is likelier the control plane's, and the pods are probably still running.
    pub fn unreachable_since(&self, name: &str) -> Option<DateTime> {
        let Known::ByUid(nodes) = &*lock(&self.nodes) else {
            return None;
        };
        let (_, since) = nodes
            .values()
            .find(|(node, _)| node.state == NodeState::Unreachable && node.name == name)?;
        since.filter(|_| {
            nodes
                .values()
                .any(|(node, _)| node.state != NodeState::Unreachable)
        })
    }
}

fn node(object: &Value) -> Option<(Node, Option<DateTime>)> {
    let ready = object
        .at("/status/conditions")
        .items()
        .iter()
        .find(|entry| entry["type"] == "Ready")
        .unwrap_or(&Value::Null);
    let taints = object
        .at("/spec/taints")
        .items()
        .iter()
        .filter_map(|taint| Taint::deserialize(taint).ok());
    let capacity = request::amounts(object.at("/status/allocatable"));
    let node = Node {
        name: object.at("/metadata/name").text().to_owned(),
        state: match ready["status"].text() {
            "True" if object.at("/spec/unschedulable") == true => NodeState::Cordoned,
            "True" => NodeState::Ready,
            "Unknown" => NodeState::Unreachable,
            _ => NodeState::NotReady,
        },
        labels: Deserialize::deserialize(object.at("/metadata/labels")).unwrap_or_default(),
        taints: taints
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .collect(),
        room: capacity.clone(),
        capacity,
        tenants: Vec::new(),
    };
    Some((node, ready["lastTransitionTime"].time()))
}

fn load(pod: &Value) -> Option<Load> {
    let mut requests = Resources::default();
    if !matches!(pod.at("/status/phase").text(), "Succeeded" | "Failed") {
        requests = request::of_pod(&pod["spec"])
            .iter()
            .chain([(PODS, Quantity::from_units(1))])
            .collect();
    }
    let run = metadata::run_of(pod).map(|run| {
        (
            pod["metadata"]["labels"][metadata::INSTALLATION_LABEL]
                .text()
                .to_owned(),
            run,
        )
    });
    Some(Load {
        node: pod.at("/spec/nodeName").as_str()?.to_owned(),
        requests,
        run,
    })
}

impl Kubernetes {
    /// Runs until it is dropped.
    pub(super) async fn take_inventory(&self) {
        tokio::join!(
            self.keep_up(NODE, &self.nodes.nodes, node),
            self.keep_up(POD, &self.nodes.loads, load)
        );
    }

    async fn keep_up<T: PartialEq>(
        &self,
        kind: Kind,
        known: &Mutex<Known<T>>,
        read: fn(&Value) -> Option<T>,
    ) {
        let mut mirror = None;
        loop {
            let (entry, mut listed) = (
                |object: &Value| Some((uid_of(object).to_owned(), read(object)?)),
                HashMap::new(),
            );
            let mut sink = |change: Change<'_>| match (change, &mut *lock(known)) {
                (Change::Listed(object), _) => listed.extend(entry(object)),
                (Change::ListEnded, known) => {
                    let before =
                        std::mem::replace(known, Known::ByUid(std::mem::take(&mut listed)));
                    if before != *known {
                        self.nodes.note_change();
                    }
                }
                (Change::Put(object), Known::ByUid(all)) => {
                    if let Some((uid, now)) =
                        entry(object).filter(|(uid, now)| all.get(uid) != Some(now))
                    {
                        all.insert(uid, now);
                        self.nodes.note_change();
                    }
                }
                (Change::Removed(object), Known::ByUid(all))
                    if all.contains_key(uid_of(object)) =>
                {
                    all.remove(uid_of(object));
                    self.nodes.note_change();
                }
                _ => {}
            };
            match mirror
                .get_or_insert_with(|| ListWatch::new(self, "", kind, ""))
                .follow(&mut sink)
                .await
            {
                Ok(()) => {}
                Err(Error::Forbidden(error)) => {
                    mirror = None;
                    if !matches!(
                        std::mem::replace(&mut *lock(known), Known::Refused),
                        Known::Refused
                    ) {
                        self.nodes.note_change();
                        tracing::warn!(
                            error,
                            "without the right to list {}, jobs are admitted by quota alone",
                            kind.plural
                        );
                    }
                    tokio::time::sleep(PAUSE_IF_REFUSED).await;
                }
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }
}
