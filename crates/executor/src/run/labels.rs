//! Carries a job's changed labels and annotations to its live objects.

use regatta_model::job::run::ObjectRef;
use regatta_render::metadata;
use serde_json::Value;

use super::driver::Driver;
use crate::backend::Error;
use crate::cache::{Objects, pod_ref};

struct Update {
    object: ObjectRef,
    patch: Value,
}

impl Driver {
    /// Patches the objects that are out of date. A failure is tried again at the next call, but a
    /// patch that the cluster calls invalid is tried only once the job has changed again.
    pub(super) async fn update_labels(&mut self, objects: &Objects) {
        let revision = self.orders.borrow().revision;
        if self.refused_metadata == Some(revision) {
            return;
        }
        let updates = self.due_updates(objects);
        for Update { object, patch } in updates {
            let backend = &self.context.backend;
            let Err(error) = backend.patch(&self.namespace, &object, &patch).await else {
                continue;
            };
            tracing::warn!(
                %error,
                "could not update the labels of {} {}", object.kind, object.name
            );
            if matches!(error, Error::Invalid(_)) {
                self.refused_metadata = Some(revision);
            }
        }
    }

    fn due_updates(&self, objects: &Objects) -> Vec<Update> {
        let wanted = self.orders.borrow().metadata();
        let mut updates = Vec::new();
        for workload in objects.workloads().filter(|workload| !workload.removed) {
            if let Some(patch) = metadata::update(&wanted, &workload.stamp) {
                let object = workload.object.clone();
                updates.push(Update { object, patch });
            }
        }
        for pod in objects.pods().filter(|pod| !pod.removed) {
            if let Some(patch) = metadata::update(&wanted, &pod.stamp) {
                let object = pod_ref(&pod.task);
                updates.push(Update { object, patch });
            }
        }
        updates
    }
}
