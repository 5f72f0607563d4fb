//! Reads a run's fate from its objects. Pure.

mod failure;
mod waiting;

pub use waiting::{Patience, Wait};

use super::backend::Warning;
use super::cache::Objects;
use crate::model::DateTime;
use crate::model::job::Reason;
use crate::model::run::{ObjectRef, Outcome, TaskState, Verdict};
use crate::runtime::{Completion, Phase, PodView, Target};

pub struct Evidence<'a> {
    pub objects: &'a Objects,
    /// The workloads on record for the run.
    pub expected: &'a [ObjectRef],
    pub completion: &'a Completion,
    /// Recent ones about whatever has not started.
    pub warnings: &'a [Warning],
    pub target: Target,
}

#[derive(Debug, PartialEq)]
pub enum Assessment {
    Waiting(Wait),
    /// With what holds up those of its pods that have not started, if anything does.
    Running {
        since: DateTime,
        reason: Reason,
        straggler: Option<Wait>,
    },
    Over(Outcome),
    /// So it seems from the workloads. The watch on pods may be behind, so a direct read has to confirm it.
    ApparentlyOver(Outcome),
}

pub fn assess(evidence: &Evidence<'_>) -> Assessment {
    let Evidence { objects, completion, .. } = evidence;
    let pods: Vec<_> = objects.pods.values().collect();
    if leaders_succeeded(completion, &pods) {
        return Assessment::Over(success());
    }
    let failure = failure::first(&pods);
    let workloads: Vec<_> = evidence.expected.iter().map(|expected| objects.workloads.get(&expected.uid)).collect();
    let phases = || workloads.iter().flatten().map(|workload| &workload.status.phase);
    let fatal = failure.clone().filter(|_| completion.gang);

    if let Some(outcome) = fatal.clone().filter(|outcome| outcome.verdict == Verdict::Failed) {
        return Assessment::Over(outcome);
    }
    if phases().filter(|phase| **phase == Phase::Succeeded).count() == workloads.len() {
        // A program that exits 0 when it is evicted has not finished, whatever its controller thinks.
        return Assessment::ApparentlyOver(
            fatal.filter(|_| pods.iter().any(|pod| pod.disruption.is_some())).unwrap_or_else(success),
        );
    }
    if let Some(gone) =
        workloads.iter().position(|found| found.is_none_or(|workload| workload.removed || workload.deleting))
    {
        return Assessment::ApparentlyOver(deleted(&evidence.expected[gone], evidence.target));
    }
    if let Some(outcome) = fatal {
        return Assessment::ApparentlyOver(outcome);
    }
    if let Some(Phase::Failed(why)) = phases().find(|phase| matches!(phase, Phase::Failed(_))) {
        let unexplained =
            || Outcome::new(Verdict::Failed, "failed", format!("Its controller reports that it failed: {why}"));
        return Assessment::ApparentlyOver(failure.unwrap_or_else(unexplained));
    }

    let started: Vec<_> = pods.iter().filter_map(|pod| pod.task.started_at).collect();
    let all_started = started.len() >= completion.pods.unwrap_or(1) as usize;
    let wait = || waiting::explain(&pods, phases().any(|phase| *phase == Phase::Suspended), evidence.warnings);
    match started.iter().min() {
        Some(since) if all_started => {
            let straggler = pods.iter().any(|pod| pod.task.state == TaskState::Pending).then(wait);
            Assessment::Running { since: *since, reason: running(&pods), straggler }
        }
        _ => Assessment::Waiting(wait()),
    }
}

fn leaders_succeeded(completion: &Completion, pods: &[&PodView]) -> bool {
    completion.leaders.as_ref().is_some_and(|leaders| {
        let leads = |pod: &PodView| pod.task.role == leaders.role && pod.task.index.unwrap_or(0) < leaders.count;
        let succeeded =
            pods.iter().filter(|pod| leads(pod) && pod.task.state == TaskState::Succeeded && pod.disruption.is_none());
        succeeded.count() >= leaders.count as usize
    })
}

fn success() -> Outcome {
    Outcome { exit_code: Some(0), ..Outcome::new(Verdict::Succeeded, "succeeded", "It finished successfully.") }
}

/// Someone meant to end it, and its program may have done any part of its work, so it is not run again.
fn deleted(workload: &ObjectRef, target: Target) -> Outcome {
    match target {
        Target::Local => {
            Outcome::new(Verdict::Interrupted, "server_stopped", "Its processes ended when the server stopped.")
        }
        _ => {
            let message =
                format!("Its {} {} was deleted from the cluster, and not by Regatta.", workload.kind, workload.name);
            Outcome::new(Verdict::Aborted, "deleted", message)
        }
    }
}

fn running(pods: &[&PodView]) -> Reason {
    match pods {
        [pod] => Reason::new("running", format!("Running on node {}.", pod.task.node.as_deref().unwrap_or("unknown"))),
        _ => {
            let running = pods.iter().filter(|pod| pod.task.state == TaskState::Running).count();
            Reason::new("running", format!("{running} of {} tasks are running.", pods.len()))
        }
    }
}
