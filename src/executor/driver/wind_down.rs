//! Ending a run: stop its pods, store their logs, and only then remove anything.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Driver, Halt};
use crate::executor::backend::Propagation;
use crate::executor::cache::{Objects, pod_ref};
use crate::model::protocol::Progress;
use crate::model::run::{ContainerState, ObjectRef, Outcome, Verdict};
use crate::runtime::kinds::POD;
use crate::runtime::{Phase, PodView};

const TICK: Duration = Duration::from_secs(1);
/// What a kubelet gets beyond the grace period before its pods are deleted under it.
const SLACK: Duration = Duration::from_secs(15);

/// What the other ranks get to finish in once the leader has, before they are stopped.
const PEERS: Duration = Duration::from_secs(10);

fn is_running(pod: &PodView) -> bool {
    pod.is_live() && pod.task.containers.iter().any(|container| container.state == ContainerState::Running)
}

impl Driver {
    pub(super) async fn wind_down(&mut self, outcome: Outcome) {
        // The only error is that the run is obsolete, and then the sweep takes over.
        let _ = self.try_wind_down(outcome).await;
    }

    async fn try_wind_down(&mut self, mut outcome: Outcome) -> Result<(), Halt> {
        if outcome.verdict == Verdict::Succeeded && self.completion.peers_finish {
            let deadline = Instant::now() + PEERS;
            while self.refresh().await.pods.values().any(is_running) && Instant::now() < deadline {
                self.pause(TICK).await;
            }
            if let Some(late) = self.view.objects().pods.values().find(|pod| pod.failed_container().is_some()) {
                outcome.reason.message +=
                    &format!(" Task {} failed, but not before the leader had finished.", late.task.name);
            }
        }
        let ended_by_itself = self.lease.borrow().outcome.is_none() && self.is_settled(&self.view.objects());
        if !ended_by_itself {
            self.stop_pods(&outcome).await?;
            self.shipper.drain().await;
            self.remove_objects(&outcome).await?;
        }
        let objects = self.refresh().await;
        self.shipper.drain().await;
        if let [pod] = Vec::from_iter(objects.pods.values()).as_slice() {
            outcome.exit_code = outcome.exit_code.or(pod.task.exit_code);
        }
        let logs_complete = self.shipper.is_complete();
        self.report(Progress::Ended { outcome, logs_complete }, &objects).await?;
        for workload in objects.present().iter().filter(|object| object.kind != POD.name) {
            self.delete(workload, Propagation::Background).await;
        }
        Ok(())
    }

    /// Whether all pods have ended and no more can come, so that there is nothing to stop.
    fn is_settled(&self, objects: &Objects) -> bool {
        let finished = |workload: &ObjectRef| {
            objects.workloads.get(&workload.uid).is_some_and(|view| {
                !view.status.active && matches!(view.status.phase, Phase::Succeeded | Phase::Failed(_))
            })
        };
        // A pod's phase follows the end of its last container by a moment.
        let exited = |pod: &PodView| {
            pod.ended
                || (!pod.restarts_in_place
                    && pod.task.containers.iter().all(|container| container.state == ContainerState::Terminated))
        };
        let is_whole = self.completion.gang && self.completion.pods == u32::try_from(objects.pods.len()).ok();
        !self.workloads.is_empty()
            && objects.pods.values().all(exited)
            && (is_whole || self.workloads.iter().all(finished))
    }

    /// A deadline in the past has the kubelet end a pod with SIGTERM and its grace period. Unlike deleting the pod, it
    /// leaves the logs to be read.
    async fn stop_pods(&mut self, outcome: &Outcome) -> Result<(), Halt> {
        let grace = self.view.objects().pods.values().map(|pod| pod.grace_seconds.min(86_400)).max().unwrap_or(0);
        let (deadline, mut told) = (Instant::now() + Duration::from_secs(grace) + SLACK, HashSet::new());
        loop {
            let objects = self.report_stopping(outcome).await?;
            for pod in objects.pods.values().filter(|pod| pod.is_live() && !pod.deleting) {
                if told.contains(&pod.task.uid) {
                    continue;
                }
                match self
                    .shared
                    .backend
                    .patch(&self.namespace, &pod_ref(&pod.task), &json!({"spec": {"activeDeadlineSeconds": 1}}))
                    .await
                {
                    Ok(()) => drop(told.insert(pod.task.uid.clone())),
                    Err(error) => tracing::warn!(%error, "could not stop pod {}", pod.task.pod),
                }
            }
            if !objects.pods.values().any(is_running) || Instant::now() >= deadline {
                return Ok(());
            }
            self.pause(TICK).await;
        }
    }

    /// Returns once a direct read finds nothing left.
    async fn remove_objects(&mut self, outcome: &Outcome) -> Result<(), Halt> {
        let (mut deleted, mut confirmed) = (HashSet::new(), self.workloads.is_empty());
        loop {
            let present = self.report_stopping(outcome).await?.present();
            if present.is_empty() && confirmed {
                return Ok(());
            }
            confirmed = present.is_empty();
            if confirmed {
                self.look().await;
                continue;
            }
            // Pods go with their owners. Those that have been orphaned are deleted once no owner could replace them.
            let has_owners = present.iter().any(|object| object.kind != POD.name);
            for object in present.iter().filter(|object| has_owners != (object.kind == POD.name)) {
                if !deleted.contains(&object.uid) && self.delete(object, Propagation::Foreground).await {
                    deleted.insert(object.uid.clone());
                }
            }
            if tokio::time::timeout(5 * TICK, self.view.changed()).await.is_err() {
                self.look().await;
            }
        }
    }

    async fn report_stopping(&mut self, outcome: &Outcome) -> Result<Objects, Halt> {
        let objects = self.refresh().await;
        match self.report(Progress::Stopping(outcome.clone()), &objects).await {
            Ok(()) | Err(Halt::Stop(_)) => Ok(objects),
            Err(obsolete) => Err(obsolete),
        }
    }

    async fn delete(&self, object: &ObjectRef, propagation: Propagation) -> bool {
        let deleted = self.shared.backend.delete(&self.namespace, object, propagation).await;
        deleted.inspect_err(|error| tracing::warn!(%error, "could not remove {} {}", object.kind, object.name)).is_ok()
    }
}
