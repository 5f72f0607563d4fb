//! The cluster's nodes, and what pods of any namespace take of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Kubernetes;
use crate::model::node::{Node, PODS, Taint, Tenant};
use crate::model::quantity::Quantity;
use crate::model::resources::Resources;
use crate::model::run::RunId;
use crate::runtime::{Json, metadata, request};

const PAUSE: Duration = Duration::from_secs(5);

/// What a bound pod takes.
struct Load {
    node: String,
    requests: Resources,
    /// The installation and run that it belongs to, if it is some Regatta's.
    run: Option<(String, RunId)>,
}

/// By UID. `None` until the first list, and for as long as we may not read them.
type Known<T> = Mutex<Option<HashMap<String, T>>>;

#[derive(Default)]
pub struct Inventory {
    nodes: Known<Node>,
    loads: Known<Load>,
    has_failed: AtomicBool,
}

impl Inventory {
    pub fn is_settled(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
            || (self.nodes.lock().is_ok_and(|nodes| nodes.is_some())
                && self.loads.lock().is_ok_and(|loads| loads.is_some()))
    }

    pub fn nodes(&self, installation: &str) -> Option<Vec<Node>> {
        let known = self.nodes.lock().unwrap_or_else(PoisonError::into_inner);
        let mut nodes: BTreeMap<_, _> =
            known.as_ref()?.values().map(|node| (node.name.clone(), node.clone())).collect();
        for load in self.loads.lock().unwrap_or_else(PoisonError::into_inner).as_ref()?.values() {
            let Some(node) = nodes.get_mut(&load.node) else { continue };
            match load.run.as_ref().filter(|(owner, _)| owner == installation) {
                Some((_, run)) => {
                    node.tenants.push(Tenant { run: run.clone(), pods: 1, requests: load.requests.clone() })
                }
                None => node.room.subtract(&load.requests),
            }
        }
        // In a fixed order, so that a report with no news is the same as the last.
        nodes.values_mut().for_each(|node| {
            node.tenants.sort_by_cached_key(|tenant| (tenant.run.clone(), tenant.requests.to_string()))
        });
        Some(nodes.into_values().collect())
    }
}

fn node(object: &Value) -> Option<Node> {
    object.condition("Ready").filter(|_| object.at("/spec/unschedulable") != true)?;
    let taints = object.at("/spec/taints").items().iter().filter_map(|taint| Taint::deserialize(taint).ok());
    Some(Node {
        name: object.at("/metadata/name").text().to_owned(),
        labels: Deserialize::deserialize(object.at("/metadata/labels")).unwrap_or_default(),
        taints: taints.filter(|taint| taint.effect != "PreferNoSchedule").collect(),
        room: request::amounts(object.at("/status/allocatable")),
        tenants: Vec::new(),
    })
}

fn load(pod: &Value) -> Option<Load> {
    let mut requests = Resources::default();
    if !matches!(pod.at("/status/phase").text(), "Succeeded" | "Failed") {
        requests = request::of_pod(&pod["spec"]).iter().chain([(PODS, Quantity::from_units(1))]).collect();
    }
    let run = metadata::run_of(pod)
        .map(|run| (pod["metadata"]["labels"][metadata::INSTALLATION_LABEL].text().to_owned(), run));
    Some(Load { node: pod.at("/spec/nodeName").as_str()?.to_owned(), requests, run })
}

impl Kubernetes {
    /// Runs until it is dropped.
    pub(super) async fn take_inventory(&self) {
        tokio::join!(
            self.mirror("Node", "nodes", &self.inventory.nodes, node),
            self.mirror("Pod", "pods", &self.inventory.loads, load)
        );
    }

    async fn mirror<T>(&self, kind: &str, plural: &str, known: &Known<T>, read: fn(&Value) -> Option<T>) {
        let api = Api::<DynamicObject>::all_with(
            self.client.clone(),
            &ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("", "v1", kind), plural),
        );
        let (mut events, mut listed, mut has_warned) =
            (watcher::watcher(api, watcher::Config::default().timeout(50)).boxed(), HashMap::new(), false);
        let uid = |object: &DynamicObject| object.metadata.uid.clone().unwrap_or_default();
        while let Some(event) = events.next().await {
            let Ok(event) = event.inspect_err(|error| {
                self.inventory.has_failed.store(true, Ordering::Relaxed);
                if error.to_string().contains("orbidden") {
                    *known.lock().unwrap_or_else(PoisonError::into_inner) = None;
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "without the right to list {plural}, jobs are admitted by quota alone");
                    }
                }
            }) else {
                tokio::time::sleep(PAUSE).await;
                continue;
            };
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            match (event, known.as_mut()) {
                (Event::Init, _) => listed.clear(),
                (Event::InitApply(object), _) => listed.extend(read(&json!(object)).map(|read| (uid(&object), read))),
                (Event::InitDone, _) => *known = Some(std::mem::take(&mut listed)),
                (Event::Apply(object), Some(all)) => {
                    all.remove(&uid(&object));
                    all.extend(read(&json!(object)).map(|read| (uid(&object), read)));
                }
                (Event::Delete(object), Some(all)) => drop(all.remove(&uid(&object))),
                (_, None) => {}
            }
        }
    }
}
