//! The phase `TearDown`: stops a run's controllers and then its pods, stores the pods' logs, and
//! only then removes the pods.
//!
//! A run that has ended by itself has nothing to stop. Its end is reported first, and its objects
//! are then deleted or kept for inspection. Any other run is reported as ended only once its pods
//! are gone, so that its job's next run never overlaps it.

use std::collections::HashSet;
use std::time::Duration;

use regatta_model::job::run::{ContainerState, ObjectRef, Outcome, Verdict};
use regatta_model::protocol::Progress;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::PodView;

use regatta_render::metadata::STOPPED_ANNOTATION;
use serde_json::json;
use tokio::time::Instant;

use super::controllers::propagation_for;
use super::driver::{Basis, Driver, Halt};
use super::results::account_for_results;
use crate::backend::{self, Propagation};
use crate::cache::{LOCAL_UID, Objects, pod_ref};
use crate::retry::Refusals;

const TICK: Duration = Duration::from_secs(1);
/// A kubelet gets this long beyond a pod's grace period before the pod is deleted under it.
const KUBELET_SLACK: Duration = Duration::from_secs(15);
/// A pod's grace period counts for at most a day.
const MAX_GRACE_SECONDS: u64 = 86_400;
/// If the watch says nothing for this long during a removal, the objects are read directly.
const WATCH_PATIENCE: Duration = Duration::from_secs(5);
/// A kubelet needs this long to kill the containers of a pod that was deleted by force.
const KILL_TIME: Duration = Duration::from_secs(4);

const STACKS_DEADLINE: Duration = Duration::from_secs(60);

/// How removing a run's objects has ended.
enum Removal {
    Done,
    Refused(backend::Error),
}

impl Driver {
    /// Ends the run. It halts only if the server has no more use for its reports.
    pub(super) async fn tear_down(&mut self, mut outcome: Outcome) -> Result<(), Halt> {
        self.start_permit = None;
        self.is_tearing_down = true;
        if outcome.verdict == Verdict::Succeeded && self.completion.peers_finish {
            self.wait_for_peers(&mut outcome).await?;
        }
        let ended_by_itself = !self.is_ordered_to_stop() && self.is_settled(&self.view.objects());
        if !ended_by_itself {
            outcome = self.stop_and_remove(outcome).await?;
        }

        let objects = self.refresh().await;
        if self.has_unseen_output(&outcome, &objects) {
            self.shipper.mark_unseen().await;
        }
        self.shipper.drain().await;
        if outcome.exit_code.is_none() && objects.pods.len() == 1 {
            outcome.exit_code = objects.pods().next().and_then(|pod| pod.task.exit_code);
        }
        let outcome = account_for_results(outcome, &objects);
        let keeps_objects = self.keeps_objects(outcome.verdict);
        let ended = Progress::Ended {
            outcome,
            logs_complete: self.shipper.is_complete(),
        };
        self.report(ended, &objects).await?;

        if !keeps_objects {
            for workload in self.present_workloads(&objects) {
                // The sweeper removes whatever is left after a failure.
                let _ = self.delete(&workload, Propagation::Background).await;
            }
        }
        Ok(())
    }

    /// Stops the pods and removes the objects. Returns the run's outcome, which changes if pods may
    /// have been left running.
    async fn stop_and_remove(&mut self, mut outcome: Outcome) -> Result<Outcome, Halt> {
        // The server must know the outcome first, or a successor would blame the deletion.
        let objects = self.report_stopping(&outcome).await?;
        self.stop_controllers(&objects).await;
        if outcome.reason.code == ReasonCode::Stalled {
            let _ = tokio::time::timeout(STACKS_DEADLINE, self.attendants.dump_stacks()).await;
        }
        self.stop_pods(&outcome).await?;
        self.shipper.drain().await;
        let removal = self.remove_objects(&outcome).await?;
        if let Removal::Refused(error) = removal
            && self.may_have_live_pods()
        {
            outcome = left_running(outcome, &error);
        }
        let objects = self.view.objects();
        let is_any_unconfirmed = objects.pods().any(was_removed_while_live);
        if is_any_unconfirmed {
            tokio::time::sleep(KILL_TIME).await;
        }
        Ok(outcome)
    }

    fn may_have_live_pods(&self) -> bool {
        if !self.has_workloads() {
            return false;
        }
        self.lasting_read_refusal().is_some() || !self.is_settled(&self.view.objects())
    }

    /// Whether the run's objects stay for inspection. Those of a run with ports never do, since the
    /// next run's ports would have the same addresses.
    fn keeps_objects(&self, verdict: Verdict) -> bool {
        let keep_finished = self.context.settings().keep_finished;
        let period = keep_finished.period(verdict);
        !period.0.is_zero() && !self.orders.borrow().has_ports
    }

    /// Whether all pods have ended and no more can come, so that there is nothing to stop.
    fn is_settled(&self, objects: &Objects) -> bool {
        if !self.has_workloads() || !objects.pods().all(PodView::has_exited) {
            return false;
        }
        self.has_final_pods(objects)
            || self
                .workloads
                .iter()
                .all(|workload| has_finished(workload, objects))
    }

    /// Returns the UIDs of the silent pods whose nodes have had their time to report.
    fn lost_pods(&self, objects: &Objects) -> HashSet<String> {
        let now = self.context.clock.now();
        self.silences(objects)
            .iter()
            .filter(|silence| silence.is_overdue(now))
            .map(|silence| silence.pod.task.uid.clone())
            .collect()
    }

    /// Has the run's pods stopped, and waits until they have or until their grace period is over.
    async fn stop_pods(&mut self, outcome: &Outcome) -> Result<(), Halt> {
        let began = Instant::now();
        let mut signalled = HashSet::new();
        let mut basis = Basis::Watch;
        loop {
            let objects = self.report_stopping(outcome).await?;
            self.signal_pods(&objects, &mut signalled).await;
            let lost = self.lost_pods(&objects);
            let is_any_running = objects
                .pods()
                .any(|pod| is_running(pod) && !lost.contains(&pod.task.uid));
            if is_any_running && began.elapsed() < time_to_stop(&objects) {
                basis = Basis::Watch;
                self.wait_for_news(TICK).await;
            } else if self.is_settled(&objects) || self.confirm(&mut basis).await {
                return Ok(());
            }
        }
    }

    /// Gives each live pod a deadline in the past, unless its UID is in `signalled` already.
    ///
    /// The kubelet then ends the pod with SIGTERM and its grace period. Unlike deleting the pod,
    /// this leaves its logs to be read.
    async fn signal_pods(&self, objects: &Objects, signalled: &mut HashSet<String>) {
        let backend = &self.context.backend;
        let patch = json!({
            "metadata": {"annotations": {STOPPED_ANNOTATION: "true"}},
            "spec": {"activeDeadlineSeconds": 1},
        });
        for pod in objects.pods() {
            if !pod.is_live() || pod.deleting || signalled.contains(&pod.task.uid) {
                continue;
            }
            let object = pod_ref(&pod.task);
            match backend.patch(&self.namespace, &object, &patch).await {
                Ok(()) => {
                    signalled.insert(pod.task.uid.clone());
                }
                Err(error) => tracing::warn!(%error, "could not stop pod {}", pod.task.pod),
            }
        }
    }

    /// Deletes the run's objects, and waits until a direct read finds nothing left.
    ///
    /// It gives up once only somebody else's finalizers keep the objects, or once the cluster has
    /// kept refusing to delete or show them. The sweeper then goes on trying.
    async fn remove_objects(&mut self, outcome: &Outcome) -> Result<Removal, Halt> {
        let mut refused_deletions = Refusals::default();
        let mut deleted = HashSet::new();
        let mut basis = Basis::Watch;
        let mut only_finalizers_since: Option<Instant> = None;
        loop {
            let objects = self.report_stopping(outcome).await?;
            if objects.present().is_empty() {
                only_finalizers_since = None;
                if !self.confirm(&mut basis).await {
                    continue;
                }
                return Ok(match self.lasting_read_refusal() {
                    Some(error) => Removal::Refused(error),
                    None => Removal::Done,
                });
            }
            basis = Basis::Watch;

            let grace = self.context.settings().pod_issues.terminating_grace.0;
            if awaits_only_finalizers(&objects) {
                let since = only_finalizers_since.get_or_insert_with(Instant::now);
                if since.elapsed() >= grace {
                    return Ok(Removal::Done);
                }
            } else {
                only_finalizers_since = None;
            }

            let deletions = self.delete_what_is_left(&objects, &mut deleted).await;
            refused_deletions.note(&deletions);
            let lasting_refusal = refused_deletions
                .outlasting(grace)
                .or_else(|| self.lasting_read_refusal());
            if let Some(error) = lasting_refusal {
                return Ok(Removal::Refused(error));
            }

            let news = tokio::time::timeout(WATCH_PATIENCE, self.view.changed()).await;
            if news.is_err() {
                self.read_directly().await;
            }
        }
    }

    /// Deletes the objects whose UIDs are not in `deleted` yet, and lost pods by force. It tries
    /// them all, and returns the first error.
    async fn delete_what_is_left(
        &self,
        objects: &Objects,
        deleted: &mut HashSet<String>,
    ) -> backend::Result<()> {
        let mut result = Ok(());
        for object in objects_to_delete(self.present_workloads(objects), objects) {
            if deleted.contains(&object.uid) {
                continue;
            }
            let deletion = self.delete(&object, propagation_for(&object)).await;
            if deletion.is_ok() {
                deleted.insert(object.uid);
            }
            result = result.and(deletion);
        }
        if !objects.are_owners_going() {
            return result;
        }
        let lost = self.lost_pods(objects);
        for pod in objects.pods() {
            if lost.contains(&pod.task.uid) && !pod.is_written_off {
                let deletion = self.delete(&pod_ref(&pod.task), Propagation::Forced).await;
                result = result.and(deletion);
            }
        }
        result
    }

    /// Reports that the run is stopping, and returns its objects as now known.
    async fn report_stopping(&mut self, outcome: &Outcome) -> Result<Objects, Halt> {
        let objects = self.refresh().await;
        let stopping = Progress::Stopping(outcome.clone());
        match self.report(stopping, &objects).await {
            Ok(()) | Err(Halt::Stop(_)) => Ok(objects),
            Err(Halt::Obsolete) => Err(Halt::Obsolete),
        }
    }
}

fn is_running(pod: &PodView) -> bool {
    let mut containers = pod.task.containers.iter();
    pod.is_live() && containers.any(|container| container.state == ContainerState::Running)
}

/// Whether a pod has gone from the cluster while its containers may still be running on its node.
fn was_removed_while_live(pod: &PodView) -> bool {
    pod.removed
        && !pod.ended
        && pod.task.node.is_some()
        && !pod.has_exited()
        && !pod.task.uid.starts_with(LOCAL_UID)
}

fn has_finished(workload: &ObjectRef, objects: &Objects) -> bool {
    let Some(view) = objects.workloads.get(&workload.uid) else {
        return false;
    };
    view.status.phase.is_final() && !view.status.active
}

/// Returns how long the run's pods may take to stop.
fn time_to_stop(objects: &Objects) -> Duration {
    let longest_grace = objects.pods().map(|pod| pod.grace_seconds).max();
    let seconds = longest_grace.unwrap_or(0).min(MAX_GRACE_SECONDS);
    Duration::from_secs(seconds) + KUBELET_SLACK
}

/// Whether nothing runs any more and everything has been deleted, if not yet removed.
fn awaits_only_finalizers(objects: &Objects) -> bool {
    objects.are_owners_going()
        && objects
            .pods()
            .all(|pod| pod.removed || pod.is_written_off || (pod.ended && pod.deleting))
}

/// Returns the workloads, and the pods that will not go with them.
///
/// The garbage collector leaves the pods that were kept for their logs, and overlooks one that was
/// made just as its owner's deletion began. Such pods are deleted once no owner could replace them.
fn objects_to_delete(workloads: Vec<ObjectRef>, objects: &Objects) -> Vec<ObjectRef> {
    let mut to_delete = workloads;
    if !objects.are_owners_going() {
        return to_delete;
    }
    let are_owners_gone = to_delete.is_empty();
    for pod in objects.pods() {
        if !pod.removed && !pod.deleting && (are_owners_gone || !pod.ended) {
            to_delete.push(pod_ref(&pod.task));
        }
    }
    to_delete
}

/// Returns the outcome of a run whose pods may still be going. No other run follows such a run.
fn left_running(outcome: Outcome, error: &backend::Error) -> Outcome {
    let message = format!(
        "{} Its pods may still be running, so it is not run again. The cluster refuses to let \
         them be removed: {error}",
        outcome.reason.message
    );
    let verdict = match outcome.verdict {
        Verdict::Succeeded | Verdict::Cancelled => outcome.verdict,
        _ => Verdict::Aborted,
    };
    Outcome {
        verdict,
        reason: Reason::new(ReasonCode::LeftRunning, message),
        ..outcome
    }
}
