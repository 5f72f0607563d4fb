//! Ending a run: stop its pods, store their logs, and only then remove anything.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use chrono::Utc;
use regatta_model::job::run::{ContainerState, ObjectRef, Outcome, Verdict};
use regatta_model::protocol::Progress;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::kinds::POD;
use regatta_render::{Phase, PodView};
use serde_json::json;

use super::{Driver, Halt};
use crate::backend::{self, Propagation};
use crate::cache::{LOCAL_UID, Objects, pod_ref};
use crate::retry::Refusals;

const TICK: Duration = Duration::from_secs(1);
/// What a kubelet gets beyond the grace period before its pods are deleted under it.
const SLACK: Duration = Duration::from_secs(15);

/// What the other ranks get to finish in once the leader has, before they are stopped.
const PEERS: Duration = Duration::from_secs(10);

/// What a kubelet needs to kill the containers of a pod that was deleted by force.
const AFTER_FORCE: Duration = Duration::from_secs(4);

fn has_vanished(pod: &PodView) -> bool {
    pod.removed
        && !pod.ended
        && pod.task.node.is_some()
        && !pod.has_exited()
        && !pod.task.uid.starts_with(LOCAL_UID)
}

fn is_running(pod: &PodView) -> bool {
    pod.is_live()
        && pod
            .task
            .containers
            .iter()
            .any(|container| container.state == ContainerState::Running)
}

/// How removing a run's objects has ended.
enum Removal {
    Done,
    /// With the cluster's words.
    Refused(String),
}

/// The outcome of a run whose pods may still be going. It is one that no other run follows.
fn left_running(outcome: Outcome, why: &str) -> Outcome {
    let message = format!(
        "{} Its pods may still be running, so it is not run again. The cluster refuses to let them be removed: {why}",
        outcome.reason.message
    );
    let is_final = matches!(outcome.verdict, Verdict::Succeeded | Verdict::Cancelled);
    let verdict = if is_final {
        outcome.verdict
    } else {
        Verdict::Aborted
    };
    Outcome {
        verdict,
        reason: Reason::new(ReasonCode::LeftRunning, message),
        ..outcome
    }
}

impl Driver {
    pub(super) async fn wind_down(&mut self, outcome: Outcome) {
        // The only error is that the run is obsolete, and then the sweep takes over.
        let _ = self.try_wind_down(outcome).await;
    }

    async fn try_wind_down(&mut self, mut outcome: Outcome) -> Result<(), Halt> {
        if outcome.verdict == Verdict::Succeeded && self.completion.peers_finish {
            let deadline = Instant::now() + PEERS;
            while self.refresh().await.pods().any(is_running) && Instant::now() < deadline {
                self.pause(TICK).await;
            }
            if let Some(late) = self
                .view
                .objects()
                .pods()
                .find(|pod| pod.failed_container().is_some())
            {
                outcome.reason.message += &format!(
                    " Task {} failed, but not before the leader had finished.",
                    late.task.name
                );
            }
        }
        let ended_by_itself =
            self.orders.borrow().outcome.is_none() && self.is_settled(&self.view.objects());
        if !ended_by_itself {
            self.stop_pods(&outcome).await?;
            self.shipper.drain().await;
            if let Removal::Refused(why) = self.remove_objects(&outcome).await? {
                // A run with nothing on record has released nothing.
                let is_harmless = self.workloads.is_empty()
                    || (self.blindness().is_none() && self.is_settled(&self.view.objects()));
                if !is_harmless {
                    outcome = left_running(outcome, &why);
                }
            }
            if self.view.objects().pods().any(has_vanished) {
                tokio::time::sleep(AFTER_FORCE).await;
            }
        }
        let objects = self.refresh().await;
        if self.has_unseen_output(&outcome, &objects) {
            self.shipper.mark_unseen().await;
        }
        self.shipper.drain().await;
        if let [pod] = Vec::from_iter(objects.pods()).as_slice() {
            outcome.exit_code = outcome.exit_code.or(pod.task.exit_code);
        }
        let logs_complete = self.shipper.is_complete();
        // The next run's ports would have the same addresses.
        let keep = self
            .shared
            .settings()
            .keep_finished
            .period(outcome.verdict == Verdict::Succeeded);
        let is_kept = !keep.0.is_zero() && !self.orders.borrow().has_ports;
        self.report(
            Progress::Ended {
                outcome,
                logs_complete,
            },
            &objects,
        )
        .await?;
        for workload in objects
            .present()
            .iter()
            .filter(|object| !is_kept && object.kind != POD.name)
        {
            let _ = self.delete(workload, Propagation::Background).await;
        }
        Ok(())
    }

    /// Whether a pod of a Job may have run and been removed between two looks.
    fn has_unseen_output(&self, outcome: &Outcome, objects: &Objects) -> bool {
        let seen = objects.pods().filter(|pod| {
            pod.task.started_at.is_some() || pod.ended || pod.deleting || !pod.removed
        });
        matches!(
            outcome.reason.code,
            ReasonCode::Succeeded
                | ReasonCode::PodDeleted
                | ReasonCode::Deleted
                | ReasonCode::Missing
        ) && self
            .workloads
            .first()
            .is_some_and(|workload| workload.kind == "Job")
            && self
                .completion
                .pods
                .is_some_and(|all| seen.count() < all as usize)
    }

    /// The pods whose nodes have had their time to report.
    fn hopeless(&self, objects: &Objects) -> HashSet<String> {
        let overdue = self
            .silences(objects)
            .into_iter()
            .filter(|(_, silence)| silence.until <= Utc::now());
        overdue.map(|(pod, _)| pod.task.uid.clone()).collect()
    }

    /// Whether all pods have ended and no more can come, so that there is nothing to stop.
    fn is_settled(&self, objects: &Objects) -> bool {
        let finished = |workload: &ObjectRef| {
            objects.workloads.get(&workload.uid).is_some_and(|view| {
                !view.status.active
                    && matches!(view.status.phase, Phase::Succeeded | Phase::Failed(_))
            })
        };
        let is_whole =
            self.completion.gang && self.completion.pods == u32::try_from(objects.pods.len()).ok();
        !self.workloads.is_empty()
            && objects.pods().all(PodView::has_exited)
            && (is_whole || self.workloads.iter().all(finished))
    }

    /// A deadline in the past has the kubelet end a pod with SIGTERM and its grace period. Unlike deleting the pod, it
    /// leaves the logs to be read.
    async fn stop_pods(&mut self, outcome: &Outcome) -> Result<(), Halt> {
        let (began, mut told, mut has_looked) = (Instant::now(), HashSet::new(), false);
        loop {
            let objects = self.report_stopping(outcome).await?;
            for pod in objects.pods().filter(|pod| pod.is_live() && !pod.deleting) {
                if told.contains(&pod.task.uid) {
                    continue;
                }
                match self
                    .shared
                    .backend
                    .patch(
                        &self.namespace,
                        &pod_ref(&pod.task),
                        &json!({"spec": {"activeDeadlineSeconds": 1}}),
                    )
                    .await
                {
                    Ok(()) => drop(told.insert(pod.task.uid.clone())),
                    Err(error) => tracing::warn!(%error, "could not stop pod {}", pod.task.pod),
                }
            }
            let (hopeless, grace) = (
                self.hopeless(&objects),
                objects.pods().map(|pod| pod.grace_seconds).max(),
            );
            let is_late =
                began.elapsed() >= Duration::from_secs(grace.unwrap_or(0).min(86_400)) + SLACK;
            if !is_late
                && objects
                    .pods()
                    .any(|pod| is_running(pod) && !hopeless.contains(&pod.task.uid))
            {
                has_looked = false;
                self.pause(TICK).await;
            } else if self.is_settled(&objects) || self.confirm(&mut has_looked).await {
                return Ok(());
            }
        }
    }

    /// Returns once a direct read finds nothing left, or only what somebody else's finalizers keep, or once the cluster
    /// has kept refusing to delete or show the objects. The sweeper goes on trying.
    async fn remove_objects(&mut self, outcome: &Outcome) -> Result<Removal, Halt> {
        let mut refused_deletions = Refusals::default();
        let (mut deleted, mut has_looked, mut dead_since) = (HashSet::new(), false, None);
        loop {
            let objects = self.report_stopping(outcome).await?;
            let present = objects.present();
            let is_ownerless = objects
                .workloads()
                .all(|view| view.removed || view.deleting);
            let is_dead = is_ownerless
                && objects
                    .pods()
                    .all(|pod| pod.removed || pod.is_written_off || (pod.ended && pod.deleting));
            dead_since =
                (is_dead && !present.is_empty()).then(|| dead_since.unwrap_or_else(Instant::now));
            let grace = self.shared.settings().pod_issues.terminating_grace.0;
            if dead_since.is_some_and(|since: Instant| since.elapsed() >= grace) {
                return Ok(Removal::Done);
            }
            if present.is_empty() {
                if self.confirm(&mut has_looked).await {
                    return Ok(self.blindness().map_or(Removal::Done, Removal::Refused));
                }
                continue;
            }
            has_looked = false;
            // Pods go with their owners, but for orphans, and one made just as its owner's deletion began, which the
            // collector overlooks. Those are deleted once no owner could replace them.
            let owners =
                Vec::from_iter(present.into_iter().filter(|object| object.kind != POD.name));
            let is_left = |pod: &&PodView| {
                is_ownerless && !pod.removed && !pod.deleting && (owners.is_empty() || !pod.ended)
            };
            let left = Vec::from_iter(objects.pods().filter(is_left).map(|pod| pod_ref(&pod.task)));
            let mut deletions = Ok(());
            for object in owners.iter().chain(&left) {
                if !deleted.contains(&object.uid) {
                    let deletion = self.delete(object, Propagation::Foreground).await;
                    deleted.extend(deletion.is_ok().then(|| object.uid.clone()));
                    deletions = deletions.and(deletion);
                }
            }
            let hopeless = self.hopeless(&objects);
            for pod in objects.pods().filter(|pod| {
                is_ownerless && !pod.is_written_off && hopeless.contains(&pod.task.uid)
            }) {
                deletions =
                    deletions.and(self.delete(&pod_ref(&pod.task), Propagation::Forced).await);
            }
            refused_deletions.note(&deletions);
            if let Some(why) = refused_deletions
                .outlasting(grace)
                .or_else(|| self.blindness())
            {
                return Ok(Removal::Refused(why));
            }
            if tokio::time::timeout(5 * TICK, self.view.changed())
                .await
                .is_err()
            {
                self.look().await;
            }
        }
    }

    async fn report_stopping(&mut self, outcome: &Outcome) -> Result<Objects, Halt> {
        let objects = self.refresh().await;
        match self
            .report(Progress::Stopping(outcome.clone()), &objects)
            .await
        {
            Ok(()) | Err(Halt::Stop(_)) => Ok(objects),
            Err(obsolete) => Err(obsolete),
        }
    }

    pub(super) async fn delete(
        &self,
        object: &ObjectRef,
        propagation: Propagation,
    ) -> backend::Result<()> {
        let deleted = self
            .shared
            .backend
            .delete(&self.namespace, object, propagation)
            .await;
        deleted.inspect_err(
            |error| tracing::warn!(%error, "could not remove {} {}", object.kind, object.name),
        )
    }
}
