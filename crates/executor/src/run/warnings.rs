//! Reads the warning events of a run that waits, since some causes of a wait show nowhere else.

use regatta_model::job::run::TaskState;
use regatta_render::PodView;

use super::driver::Driver;
use crate::backend::Warning;
use crate::cache::Objects;

/// The events of at most this many workloads of one run are read.
const MAX_WORKLOADS_READ: usize = 8;

impl Driver {
    /// Returns the warnings about a pending pod, or if there is none, about the workloads that fail
    /// to make pods. Kueue's reason for holding the run back comes last.
    pub(super) async fn read_warnings(&self, objects: &Objects) -> Vec<Warning> {
        let pending_pod = objects
            .pods()
            .find(|pod| pod.task.state == TaskState::Pending);
        let mut warnings = Vec::new();
        if let Some(pod) = pending_pod {
            warnings = self.warnings_about(&pod.task.uid).await;
            warnings.retain(|warning| still_applies(warning, pod));
        } else {
            for workload in self.workloads.iter().take(MAX_WORKLOADS_READ) {
                warnings.extend(self.warnings_about(&workload.uid).await);
            }
        }
        if let Some(warning) = self.kueues_reason(objects).await {
            warnings.push(warning);
        }
        warnings
    }

    async fn warnings_about(&self, uid: &str) -> Vec<Warning> {
        match self.context.backend.warnings(&self.namespace, uid).await {
            Ok(warnings) => warnings,
            Err(error) => {
                tracing::debug!(%error, "could not read events");
                Vec::new()
            }
        }
    }
}

/// Events outlast what they tell of, so a warning about a step that the pod has passed is stale.
fn still_applies(warning: &Warning, pod: &PodView) -> bool {
    match warning.reason.as_str() {
        "FailedScheduling" => pod.task.node.is_none(),
        "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" => !pod.has_sandbox,
        _ => true,
    }
}
