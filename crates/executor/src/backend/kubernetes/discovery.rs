//! Finds out which of the operators' kinds a cluster serves.
//!
//! The cluster is asked again at every probe, so a CRD can come or go at any time.

use std::collections::{BTreeMap, HashSet};

use parking_lot::Mutex;
use regatta_model::cluster::ClusterInfo;
use regatta_model::text::clean;
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind};
use serde_json::Value;
use tokio::sync::watch;

use super::Kubernetes;
use super::list_watch::WatchKey;
use crate::backend::{Error, Result};

/// What is known of the kinds that need an operator.
#[derive(Default)]
pub struct Discovery {
    served: watch::Sender<HashSet<Kind>>,
    /// The watches that the executor may not make, each with the API server's reason.
    forbidden: Mutex<BTreeMap<WatchKey, String>>,
}

impl Discovery {
    pub fn is_served(&self, kind: Kind) -> bool {
        !needs_operator(kind) || self.served.borrow().contains(&kind)
    }

    pub async fn wait_until_served(&self, kind: Kind) {
        if needs_operator(kind) {
            let mut served = self.served.subscribe();
            let _ = served.wait_for(|served| served.contains(&kind)).await;
        }
    }

    pub fn mark_forbidden(&self, namespace: &str, kind: Kind, reason: &str) {
        let key = WatchKey::new(kind, namespace);
        self.forbidden.lock().insert(key, clean(reason));
    }

    pub fn clear_forbidden(&self, namespace: &str, kind: Kind) {
        let key = WatchKey::new(kind, namespace);
        self.forbidden.lock().remove(&key);
    }

    /// Sorts the served kinds into those that can be used and those that may not be watched.
    fn cluster_info(&self) -> ClusterInfo {
        let mut kinds: Vec<String> = self.served.borrow().iter().map(|kind| kind.id()).collect();
        let forbidden = self.forbidden.lock();
        let mut broken_kinds = BTreeMap::new();
        for (key, reason) in forbidden.iter() {
            // A namespace that is closed altogether says nothing about any one kind.
            let is_namespace_closed = forbidden.contains_key(&WatchKey::new(POD, &key.namespace));
            if kinds.contains(&key.kind_id) && !is_namespace_closed {
                broken_kinds.insert(key.kind_id.clone(), reason.clone());
            }
        }
        kinds.retain(|id| !broken_kinds.contains_key(id));
        kinds.sort();
        ClusterInfo {
            kinds,
            broken_kinds,
            ..ClusterInfo::default()
        }
    }
}

impl Kubernetes {
    /// Asks the cluster what it serves. If that fails, the last known kinds come with the error.
    pub(super) async fn discover(&self) -> ClusterInfo {
        let trouble = loop {
            match self.served_kinds().await {
                Ok(served) => {
                    self.discovery.served.send_replace(served);
                    break None;
                }
                // A busy cluster is not a broken one. The pacer holds the next try back.
                Err(Error::Throttled(_)) => {}
                Err(error) => break Some(clean(&error.to_string())),
            }
        };
        ClusterInfo {
            trouble,
            agent: Some(self.agent_info()),
            claim_templates: self.claim_templates.all(),
            ..self.discovery.cluster_info()
        }
    }

    async fn served_kinds(&self) -> Result<HashSet<Kind>> {
        let groups = self.read("/apis").await?;
        let mut served = HashSet::new();
        for version in group_versions(&groups) {
            let candidates = operator_kinds_in(version);
            if candidates.is_empty() {
                continue;
            }
            let resources = match self.read(&format!("/apis/{version}")).await {
                Ok(resources) => resources,
                Err(Error::NotFound(_)) => continue,
                Err(error) => return Err(error),
            };
            for kind in candidates {
                if has_resource(&resources, kind) {
                    served.insert(kind);
                }
            }
        }
        Ok(served)
    }
}

fn needs_operator(kind: Kind) -> bool {
    kinds::find(kind.api_version, kind.name).is_some_and(|runtime| runtime.operator().is_some())
}

fn operator_kinds_in(api_version: &str) -> Vec<Kind> {
    kinds::ALL
        .iter()
        .map(|runtime| runtime.kind())
        .filter(|kind| kind.api_version == api_version && needs_operator(*kind))
        .collect()
}

/// Returns each `group/version` in an `APIGroupList`.
fn group_versions(list: &Value) -> Vec<&str> {
    list["groups"]
        .items()
        .iter()
        .flat_map(|group| group["versions"].items())
        .map(|version| version["groupVersion"].text())
        .collect()
}

/// Returns whether an `APIResourceList` names a kind.
fn has_resource(list: &Value, kind: Kind) -> bool {
    list["resources"]
        .items()
        .iter()
        .any(|resource| resource["name"] == kind.plural)
}
