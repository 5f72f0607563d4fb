//! Which of the operators' kinds a cluster serves. It is asked again and again, so a CRD can come or go at any time.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, PoisonError};

use regatta_model::cluster::ClusterInfo;
use regatta_model::text::clean;
use regatta_render::{Json, Kind, kinds};
use tokio::sync::watch;

use super::Kubernetes;
use crate::backend::{Error, Result};

#[derive(Default)]
pub struct Catalogue {
    served: watch::Sender<HashSet<Kind>>,
    /// By kind and namespace: why we may not watch it.
    refusals: Mutex<BTreeMap<(String, String), String>>,
}

fn needs_operator(kind: Kind) -> bool {
    kinds::find(kind.api_version, kind.name).is_some_and(|runtime| runtime.operator().is_some())
}

impl Catalogue {
    pub fn is_served(&self, kind: Kind) -> bool {
        !needs_operator(kind) || self.served.borrow().contains(&kind)
    }

    pub async fn until_served(&self, kind: Kind) {
        let _ = self
            .served
            .subscribe()
            .wait_for(|served| !needs_operator(kind) || served.contains(&kind))
            .await;
    }

    pub fn note_watch(&self, namespace: &str, kind: Kind, refusal: Option<&String>) {
        let (mut refusals, key) = (
            self.refusals.lock().unwrap_or_else(PoisonError::into_inner),
            (kind.id(), namespace.to_owned()),
        );
        match refusal {
            Some(why) => refusals.insert(key, clean(why)),
            None => refusals.remove(&key),
        };
    }
}

impl Kubernetes {
    pub(super) async fn discover(&self) -> ClusterInfo {
        // A busy cluster is not a broken one.
        let found = loop {
            match self.served_kinds().await {
                Err(Error::Throttled(_)) => {}
                found => break found.map(|served| self.catalogue.served.send_replace(served)),
            }
        };
        let served: Vec<_> = self
            .catalogue
            .served
            .borrow()
            .iter()
            .map(|kind| kind.id())
            .collect();
        let refusals = self
            .catalogue
            .refusals
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let broken_kinds: BTreeMap<_, _> = refusals
            .iter()
            // A namespace that is closed to us altogether says nothing of any one kind.
            .filter(|((id, namespace), _)| {
                served.contains(id) && !refusals.contains_key(&(kinds::POD.id(), namespace.clone()))
            })
            .map(|((id, _), why)| (id.clone(), why.clone()))
            .collect();
        let mut kinds: Vec<_> = served
            .into_iter()
            .filter(|id| !broken_kinds.contains_key(id))
            .collect();
        kinds.sort();
        ClusterInfo {
            trouble: found.err().map(|error| clean(&error.to_string())),
            kinds,
            broken_kinds,
            ..ClusterInfo::default()
        }
    }

    async fn served_kinds(&self) -> Result<HashSet<Kind>> {
        let (groups, mut served) = (self.read("/apis").await?, HashSet::new());
        let wanted: Vec<_> = kinds::ALL
            .iter()
            .map(|runtime| runtime.kind())
            .filter(|kind| needs_operator(*kind))
            .collect();
        let versions = groups["groups"]
            .items()
            .iter()
            .flat_map(|group| group["versions"].items())
            .map(|version| version["groupVersion"].text());
        for version in versions
            .filter(|version| wanted.iter().any(|kind| kind.api_version == *version))
            .collect::<Vec<_>>()
        {
            let resources = match self.read(&format!("/apis/{version}")).await {
                Err(Error::NotFound(_)) => continue,
                resources => resources?,
            };
            let is_listed = |kind: &&Kind| {
                kind.api_version == version
                    && resources["resources"]
                        .items()
                        .iter()
                        .any(|resource| resource["name"] == kind.plural)
            };
            served.extend(wanted.iter().filter(is_listed));
        }
        Ok(served)
    }
}
