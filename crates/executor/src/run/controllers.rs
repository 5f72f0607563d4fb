//! The first step of stopping a run: making sure that no controller can make a new pod.
//!
//! KubeRay replaces a pod that has ended, a Job goes on to its next index, and Kueue admits again
//! what it has suspended. Only deleting the workload ends all of these, but that would also take the
//! pods, and their logs with them. So each pod is first made its own owner: the garbage collector
//! spares an object while any of its owners exists.

use std::time::Duration;

use futures::future::join_all;
use regatta_model::job::run::ObjectRef;
use regatta_render::kinds::{self, POD, job};
use regatta_render::{Json, PodView};
use serde_json::json;
use tokio::time::Instant;

use super::driver::Driver;
use crate::backend::{self, Propagation};
use crate::cache::{Objects, pod_ref};
use crate::retry::persist;

/// The pods are stopped after this long even if the garbage collector has not removed their owners.
const LONGEST_REMOVAL: Duration = Duration::from_secs(10);

/// Says how to delete an object of a run that has to stop. One that is deleted in the foreground
/// outlasts the controllers below it, so its removal shows that they are gone.
pub(super) fn propagation_for(object: &ObjectRef) -> Propagation {
    match kinds::find(&object.api_version, &object.kind) {
        Some(runtime) if runtime.heeds_deletion() => Propagation::Foreground,
        _ => Propagation::Background,
    }
}

impl Driver {
    /// Whether the run has all the pods that it will ever have, unless it is suspended and resumed.
    pub(super) fn has_final_pods(&self, objects: &Objects) -> bool {
        let completion = &self.completion;
        let is_whole_gang =
            completion.gang && completion.pods == u32::try_from(objects.pods.len()).ok();
        let is_taken_back = objects
            .workloads()
            .any(|workload| workload.is_suspended || workload.was_taken_back);
        // A Job with no retries fails when it loses a pod, but an operator makes that pod again.
        let has_operator = self
            .workloads
            .iter()
            .any(|object| object.kind != job::KIND.name);
        is_whole_gang && !is_taken_back && !(has_operator && objects.has_lost_pods())
    }

    fn may_get_more_pods(&self, objects: &Objects) -> bool {
        if !self.context.backend.replaces_pods() || !self.has_workloads() {
            return false;
        }
        // Kueue can suspend and resume a run at any time, even while its pods are stopping.
        if self.kueue_queue(objects).is_some() {
            return true;
        }
        let mut runtimes = self
            .workloads
            .iter()
            .filter_map(|object| kinds::find(&object.api_version, &object.kind));
        runtimes.any(|runtime| runtime.makes_more_pods()) && !self.has_final_pods(objects)
    }

    /// Deletes the run's workloads and keeps its pods, if a controller could make another pod. What
    /// fails here is tried again when the objects are removed.
    pub(super) async fn stop_controllers(&mut self, objects: &Objects) {
        if !self.may_get_more_pods(objects) {
            return;
        }
        // A pod that the watch has missed would go with its workload.
        self.read_directly().await;
        let objects = &self.refresh().await;
        if !self.may_get_more_pods(objects) {
            return;
        }
        let being_read = self.shipper.pods_being_read();
        let has_log_to_keep = |pod: &&PodView| {
            let is_going = pod.removed || pod.deleting;
            !is_going && (pod.is_live() || being_read.contains(pod.task.uid.as_str()))
        };
        let keeping = objects.pods().filter(has_log_to_keep);
        for result in join_all(keeping.map(|pod| persist(|| self.keep_pod(pod)))).await {
            if let Err(error) = result {
                tracing::warn!(%error, "could not keep a pod for its log");
            }
        }
        for workload in self.present_workloads(objects) {
            let deletion = persist(|| self.delete(&workload, propagation_for(&workload)));
            if deletion.await.is_err() {
                return;
            }
        }

        let deadline = Instant::now() + LONGEST_REMOVAL;
        loop {
            let objects = self.refresh().await;
            let has_pods_to_stop = objects.pods().any(|pod| pod.is_live() && !pod.deleting);
            // A pod that is being deleted holds up its owner's removal until it has stopped.
            let is_held_up = objects.pods().any(|pod| pod.deleting && pod.is_live());
            // The garbage collector takes a controller that is gone off the list of a pod's owners.
            let are_gone = objects.workloads().all(|workload| workload.removed)
                && objects.pods().all(|pod| pod.is_orphan || !pod.is_live());
            let time_left = deadline.saturating_duration_since(Instant::now());
            if are_gone || !has_pods_to_stop || is_held_up || time_left.is_zero() {
                return;
            }
            self.wait_for_news(time_left).await;
        }
    }

    /// Returns the workloads that still exist. The run's main one comes first, since it would make
    /// the Jobs that it owns again.
    pub(super) fn present_workloads(&self, objects: &Objects) -> Vec<ObjectRef> {
        let mut present = objects.present();
        present.retain(|object| object.kind != POD.name);
        present.sort_by_cached_key(|object| self.workloads.first() != Some(object));
        present
    }

    async fn keep_pod(&self, pod: &PodView) -> backend::Result<()> {
        let backend = &self.context.backend;
        let itself = pod_ref(&pod.task);
        let Some(found) = backend.get(&self.namespace, POD, &itself.name).await? else {
            return Ok(());
        };
        // A merge patch replaces a list, so the other owners are sent again.
        let mut owners = found.at("/metadata/ownerReferences").items().to_vec();
        owners.retain(|owner| owner["uid"] != itself.uid);
        owners.push(json!(itself));
        let patch = json!({"metadata": {"ownerReferences": owners}});
        backend.patch(&self.namespace, &itself, &patch).await
    }
}
