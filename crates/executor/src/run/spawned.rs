//! Finds the pods that a workload has spawned without our labels, by their owner references, and labels them.

use regatta_render::Json;
use regatta_render::kinds::{self, POD};
use regatta_render::metadata::{self, JOB_LABEL};
use serde_json::Value;

use super::Driver;
use crate::backend::Result;
use crate::cache::{reference, uid_of};

/// A pod, its Job, a JobSet and a TrainJob, under a Workflow.
const DEEPEST: usize = 5;

impl Driver {
    /// A failure is made good at the next call.
    pub(super) async fn adopt_spawned(&mut self) {
        if let Err(error) = self.try_adopt().await {
            tracing::warn!(%error, "could not look for spawned pods");
        }
    }

    async fn try_adopt(&mut self) -> Result<()> {
        let Some(own) = &self.completion.spawned else {
            return Ok(());
        };
        let (backend, selector) = (self.shared.backend.clone(), format!("!{JOB_LABEL},{own}"));
        let candidates = backend
            .list(&self.namespace, POD, selector.trim_end_matches(','))
            .await?;
        self.strangers
            .retain(|uid| candidates.iter().any(|pod| uid_of(pod) == uid));
        for pod in &candidates {
            if self.strangers.contains(uid_of(pod)) {
                continue;
            }
            match self.workload_above(pod).await? {
                Some(workload) => {
                    let pod = reference(POD, pod.at("/metadata/name").text(), uid_of(pod));
                    backend
                        .patch(&self.namespace, &pod, &metadata::adoption(&workload))
                        .await?;
                }
                None => drop(self.strangers.insert(uid_of(pod).to_owned())),
            }
        }
        Ok(())
    }

    /// Names repeat, so each step is checked by UID.
    async fn workload_above(&self, pod: &Value) -> Result<Option<Value>> {
        let mut owners = pod.at("/metadata/ownerReferences").items().to_vec();
        for _ in 0..DEEPEST {
            for owner in std::mem::take(&mut owners) {
                let Some(kind) = kinds::known(owner["apiVersion"].text(), owner["kind"].text())
                else {
                    continue;
                };
                let found = self
                    .shared
                    .backend
                    .get(&self.namespace, kind, owner["name"].text())
                    .await?;
                let Some(found) = found.filter(|found| owner["uid"] == uid_of(found)) else {
                    continue;
                };
                if self
                    .workloads
                    .iter()
                    .any(|workload| workload.uid == uid_of(&found))
                {
                    return Ok(Some(found));
                }
                owners.extend_from_slice(found.at("/metadata/ownerReferences").items());
            }
        }
        Ok(None)
    }
}
