//! Finds the pods that a workload has spawned without Regatta's labels, and labels them.
//!
//! The watch sees only labelled pods. An unlabelled pod is the run's if a chain of owner references
//! leads from it to one of the run's workloads.

use regatta_render::Json;
use regatta_render::kinds::{self, POD};
use regatta_render::metadata::{self, JOB_LABEL};
use serde_json::Value;

use super::driver::Driver;
use crate::backend::Result;
use crate::cache::{reference, uid_of};

/// The longest chain leads from a pod through a Job, a JobSet and a TrainJob to a Workflow.
const MAX_OWNER_DEPTH: usize = 5;

impl Driver {
    /// Labels the run's spawned pods. A failure is made good by the next call.
    pub(super) async fn label_spawned_pods(&mut self) {
        if let Err(error) = self.try_to_label_spawned_pods().await {
            tracing::warn!(%error, "could not look for spawned pods");
        }
    }

    async fn try_to_label_spawned_pods(&mut self) -> Result<()> {
        let Some(operators_selector) = &self.completion.spawned else {
            return Ok(());
        };
        let selector = format!("!{JOB_LABEL},{operators_selector}");
        let selector = selector.trim_end_matches(',');
        let backend = self.context.backend.clone();
        let candidates = backend.list(&self.namespace, POD, selector).await?;
        self.foreign_pods
            .retain(|uid| candidates.iter().any(|pod| uid_of(pod) == uid));
        for pod in &candidates {
            let uid = uid_of(pod);
            if self.foreign_pods.contains(uid) {
                continue;
            }
            let Some(workload) = self.workload_above(pod).await? else {
                self.foreign_pods.insert(uid.to_owned());
                continue;
            };
            let pod = reference(POD, pod.at("/metadata/name").text(), uid);
            let patch = metadata::adoption(&workload);
            backend.patch(&self.namespace, &pod, &patch).await?;
        }
        Ok(())
    }

    /// Returns the run's workload that owns a pod, directly or through other objects.
    async fn workload_above(&self, pod: &Value) -> Result<Option<Value>> {
        let mut references = owner_references(pod).to_vec();
        for _ in 0..MAX_OWNER_DEPTH {
            let mut next_level = Vec::new();
            for owner_reference in &references {
                let Some(owner) = self.fetch_owner(owner_reference).await? else {
                    continue;
                };
                let uid = uid_of(&owner);
                if self.workloads.iter().any(|workload| workload.uid == uid) {
                    return Ok(Some(owner));
                }
                next_level.extend_from_slice(owner_references(&owner));
            }
            references = next_level;
        }
        Ok(None)
    }

    /// Fetches the object that an owner reference names. Names repeat, so the UID has to match too.
    async fn fetch_owner(&self, owner: &Value) -> Result<Option<Value>> {
        let Some(kind) = kinds::known(owner["apiVersion"].text(), owner["kind"].text()) else {
            return Ok(None);
        };
        let name = owner["name"].text();
        let found = self
            .context
            .backend
            .get(&self.namespace, kind, name)
            .await?;
        Ok(found.filter(|found| owner["uid"] == uid_of(found)))
    }
}

fn owner_references(object: &Value) -> &[Value] {
    object.at("/metadata/ownerReferences").items()
}
