//! Reads a run's fate from its objects. Pure.

mod failure;
pub mod issues;
pub mod refusal;
mod waiting;

use std::collections::HashMap;

use regatta_model::DateTime;
use regatta_model::cluster::SubmissionRules;
use regatta_model::job::run::{ObjectRef, Outcome, TaskState, Verdict};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use regatta_render::{Completion, Phase, PodView};
pub use waiting::{Patience, Wait};

use crate::backend::Warning;
use crate::cache::{LOCAL_UID, Objects};

pub struct Evidence<'a> {
    pub objects: &'a Objects,
    /// The workloads on record for the run.
    pub expected: &'a [ObjectRef],
    pub completion: &'a Completion,
    /// Recent ones about whatever has not started.
    pub warnings: &'a [Warning],
    /// What the job is charged.
    pub charge: &'a Resources,
    /// The LocalQueue, if Kueue admits the job.
    pub kueue: Option<&'a str>,
    pub rules: &'a SubmissionRules,
    /// When each pod last printed.
    pub last_output: &'a HashMap<String, i64>,
}

#[derive(Debug, PartialEq)]
pub enum Assessment {
    Waiting(Wait),
    /// With what holds up those of its pods that have not started, if anything does.
    Running {
        since: Option<DateTime>,
        reason: Reason,
        straggler: Option<Wait>,
    },
    Over(Outcome),
    /// So it seems from the workloads. The watch on pods may be behind, so a direct read has to confirm it.
    ApparentlyOver(Outcome),
}

pub fn assess(evidence: &Evidence<'_>) -> Assessment {
    let pods: Vec<_> = evidence.objects.pods().collect();
    if let Some(ending) = ending(evidence, &pods) {
        return ending;
    }
    let started: Vec<_> = pods.iter().filter_map(|pod| pod.task.started_at).collect();
    // An operator may call its job ready as soon as the leader runs, so pods count wherever there are some to count.
    let has_started = match evidence.completion.pods {
        Some(all) if !pods.is_empty() => started.len() >= all as usize,
        _ => {
            !started.is_empty()
                || evidence.objects.workloads().any(|view| {
                    view.status.pods_ready && pods.is_empty() && view.object.kind != "Job"
                })
        }
    };
    if !has_started {
        return Assessment::Waiting(waiting::explain(&pods, evidence));
    }
    let straggler = pods
        .iter()
        .any(|pod| pod.task.state == TaskState::Pending)
        .then(|| waiting::explain(&pods, evidence));
    Assessment::Running {
        since: started.into_iter().min(),
        reason: running(&pods),
        straggler,
    }
}

fn ending(evidence: &Evidence<'_>, pods: &[&PodView]) -> Option<Assessment> {
    let Evidence {
        objects,
        completion,
        ..
    } = evidence;
    if leaders_succeeded(completion, pods) {
        return Some(Assessment::Over(success()));
    }
    // Outside a gang, pods come and go as their operator sees fit.
    let suspects: Vec<_> = pods
        .iter()
        .copied()
        .filter(|pod| completion.gang || (!pod.removed && !pod.deleting))
        .collect();
    let failure = failure::first(&suspects, pods.len() > 1, evidence.last_output);
    let fatal = failure.clone().filter(|_| completion.gang);
    if let Some(outcome) = fatal
        .clone()
        .filter(|outcome| outcome.verdict == Verdict::Failed)
    {
        return Some(Assessment::Over(outcome));
    }
    let workloads: Vec<_> = evidence
        .expected
        .iter()
        .map(|expected| objects.workloads.get(&expected.uid))
        .collect();
    let phases = || {
        workloads
            .iter()
            .flatten()
            .map(|workload| &workload.status.phase)
    };
    let outcome = if phases().filter(|phase| **phase == Phase::Succeeded).count() == workloads.len()
    {
        // A program that exits 0 when it is evicted has not finished, whatever its controller thinks.
        let was_cut_short = |pod: &&PodView| {
            pod.disruption
                .as_ref()
                .is_some_and(|found| found.cause.is_some() || completion.leaders.is_some())
        };
        fatal
            .filter(|_| pods.iter().any(was_cut_short))
            .unwrap_or_else(success)
    } else if let Some(gone) = workloads
        .iter()
        .position(|found| found.is_none_or(|view| view.removed || view.deleting))
    {
        deleted(&evidence.expected[gone], workloads[gone].is_some())
    } else if phases().any(|phase| *phase == Phase::Suspended)
        && pods.iter().any(|pod| pod.removed || pod.deleting)
    {
        let by = if evidence.kueue.is_some() {
            "Kueue"
        } else {
            "something other than Regatta"
        };
        Outcome::new(
            Verdict::Preempted,
            ReasonCode::Preempted,
            format!("It was suspended by {by}."),
        )
    } else if let Some(outcome) = fatal {
        outcome
    } else if let Some(Phase::Failed(why)) =
        phases().find(|phase| matches!(phase, Phase::Failed(_)))
    {
        failure.unwrap_or_else(|| match completion.pods {
            // A Job fails only through its deadline or its pods, so one that has no failed pod has lost it.
            Some(all)
                if pods.len() < all as usize
                    && evidence.expected[0].kind == "Job"
                    && !why.contains("Deadline") =>
            {
                Outcome::new(
                    Verdict::Interrupted,
                    ReasonCode::Missing,
                    "One of its pods was removed before anything was seen of it.",
                )
            }
            _ => Outcome::new(
                Verdict::Failed,
                ReasonCode::Failed,
                format!("Its controller reports that it failed ({why})."),
            ),
        })
    } else {
        overdraft(evidence, pods)?
    };
    Some(Assessment::ApparentlyOver(outcome))
}

/// In a gang, a rank that failed before the leaders finished has spoilt their result.
fn leaders_succeeded(completion: &Completion, pods: &[&PodView]) -> bool {
    let Some(leaders) = &completion.leaders else {
        return false;
    };
    let leads = |pod: &PodView| {
        pod.task.role == leaders.role && pod.task.index.unwrap_or(0) < leaders.below
    };
    let done: Vec<_> = pods
        .iter()
        .filter(|pod| {
            leads(pod) && pod.task.state == TaskState::Succeeded && pod.disruption.is_none()
        })
        .collect();
    let finished_at = done.iter().filter_map(|pod| pod.task.finished_at).max();
    let failed_sooner = |pod: &&PodView| {
        pod.task.state == TaskState::Failed && Some(failure::time_of(pod).0) < finished_at
    };
    done.len() >= leaders.count as usize && !(completion.gang && pods.iter().any(failed_sooner))
}

/// Pods that are decided on at run time could ask for anything. CPU and memory get a margin for injected containers.
fn overdraft(evidence: &Evidence<'_>, pods: &[&PodView]) -> Option<Outcome> {
    evidence.completion.spawned.as_ref()?;
    let mut held = Resources::default();
    pods.iter()
        .filter(|pod| {
            pod.is_live()
                && !pod.deleting
                && matches!(pod.task.state, TaskState::Pending | TaskState::Running)
        })
        .for_each(|pod| held.add(&pod.requests));
    held.iter().find_map(|(name, amount)| {
        let charged = evidence.charge.get(name).unwrap_or_default();
        let is_over = if [CPU, MEMORY].contains(&name) {
            amount.times(4) > charged.times(5)
        } else {
            amount > charged && name != "ephemeral-storage"
        };
        let message = || {
            format!(
                "Its pods ask for {amount} {name}, and it was admitted for {charged}. State its full size in the job."
            )
        };
        is_over.then(|| Outcome::new(Verdict::Aborted, ReasonCode::OverCharge, message()))
    })
}

fn success() -> Outcome {
    Outcome {
        exit_code: Some(0),
        ..Outcome::new(
            Verdict::Succeeded,
            ReasonCode::Succeeded,
            "It finished successfully.",
        )
    }
}

/// Someone meant to end it, and its program may have done any part of its work, so it is not run again.
fn deleted(workload: &ObjectRef, was_seen: bool) -> Outcome {
    if workload.uid.starts_with(LOCAL_UID) {
        return Outcome::new(
            Verdict::Interrupted,
            ReasonCode::ServerStopped,
            "Its processes ended when the server stopped.",
        );
    }
    let (code, what) = match was_seen {
        true => (ReasonCode::Deleted, "was deleted, and not by Regatta"),
        false => (
            ReasonCode::Missing,
            "is missing: it was deleted while nobody watched, or the cluster is another one now",
        ),
    };
    Outcome::new(
        Verdict::Aborted,
        code,
        format!("Its {} {} {what}.", workload.kind, workload.name),
    )
}

fn running(pods: &[&PodView]) -> Reason {
    match pods {
        [] => Reason::new(ReasonCode::Running, "Running."),
        [pod] => Reason::new(
            ReasonCode::Running,
            format!(
                "Running on node {}.",
                pod.task.node.as_deref().unwrap_or("unknown")
            ),
        ),
        _ => {
            let running = pods
                .iter()
                .filter(|pod| pod.task.state == TaskState::Running)
                .count();
            Reason::new(
                ReasonCode::Running,
                format!("{running} of {} tasks are running.", pods.len()),
            )
        }
    }
}
