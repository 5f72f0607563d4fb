//! Whether a run is over, and with what outcome.

use regatta_model::job::run::{ObjectRef, Outcome, TaskState, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use regatta_render::{Leaders, Phase, PodView};

use super::evidence::Evidence;
use super::failure;
use crate::cache::{LOCAL_UID, WorkloadView};

/// Returns the outcome that the run's pods prove, whatever its workloads say.
pub fn certain(evidence: &Evidence<'_>) -> Option<Outcome> {
    if have_leaders_succeeded(evidence) {
        return Some(success());
    }
    gang_failure(evidence).filter(|outcome| outcome.verdict == Verdict::Failed)
}

/// Returns the outcome that the run's objects suggest. The first rule that applies decides.
pub fn apparent(evidence: &Evidence<'_>) -> Option<Outcome> {
    // A recorded workload that has never been seen is missing from this list.
    let workloads: Vec<&WorkloadView> = evidence
        .recorded
        .iter()
        .filter_map(|recorded| view_of(recorded, evidence))
        .collect();
    let succeeded = workloads
        .iter()
        .filter(|workload| workload.status.phase == Phase::Succeeded)
        .count();
    if succeeded == evidence.recorded.len() {
        return Some(success_unless_cut_short(evidence));
    }
    if let Some(outcome) = lost_workload(evidence) {
        return Some(outcome);
    }
    if let Some(outcome) = suspension(&workloads, evidence) {
        return Some(outcome);
    }
    if let Some(outcome) = gang_failure(evidence) {
        return Some(outcome);
    }
    for workload in workloads {
        if let Phase::Failed(why) = &workload.status.phase {
            return Some(workload_failure(why, evidence));
        }
    }
    overcharge(evidence)
}

fn view_of<'a>(recorded: &ObjectRef, evidence: &Evidence<'a>) -> Option<&'a WorkloadView> {
    let view = evidence.objects.workloads.get(&recorded.uid)?;
    Some(view.as_ref())
}

fn success() -> Outcome {
    let message = "It finished successfully.";
    Outcome {
        exit_code: Some(0),
        ..Outcome::new(Verdict::Succeeded, ReasonCode::Succeeded, message)
    }
}

fn have_leaders_succeeded(evidence: &Evidence<'_>) -> bool {
    let Some(leaders) = &evidence.completion.leaders else {
        return false;
    };
    let succeeded: Vec<&PodView> = evidence
        .objects
        .pods()
        .filter(|pod| is_leader(pod, leaders))
        .filter(|pod| pod.task.state == TaskState::Succeeded && pod.disruption.is_none())
        .collect();
    if succeeded.len() < leaders.count as usize {
        return false;
    }
    // In a gang, a rank that failed before the leaders finished has spoilt their result.
    let finished_at = succeeded
        .iter()
        .filter_map(|pod| pod.task.finished_at)
        .max();
    let has_failed_sooner = |pod: &PodView| {
        pod.task.state == TaskState::Failed
            && finished_at.is_some_and(|finished_at| failure::time_of(pod) < finished_at)
    };
    let is_spoilt = evidence.completion.gang && evidence.objects.pods().any(has_failed_sooner);
    !is_spoilt
}

fn is_leader(pod: &PodView, leaders: &Leaders) -> bool {
    pod.task.role == leaders.role && pod.task.index.unwrap_or(0) < leaders.below
}

/// Returns the first failure of a pod, if the run is a gang and so ends with it.
fn gang_failure(evidence: &Evidence<'_>) -> Option<Outcome> {
    if evidence.completion.gang {
        failure::first(evidence)
    } else {
        None
    }
}

/// A program that exits 0 when it is evicted has not finished, whatever its controller thinks.
fn success_unless_cut_short(evidence: &Evidence<'_>) -> Outcome {
    let has_leaders = evidence.completion.leaders.is_some();
    let was_cut_short = evidence
        .objects
        .pods()
        .filter_map(|pod| pod.disruption.as_ref())
        .any(|disruption| disruption.cause.is_some() || has_leaders);
    if was_cut_short && let Some(outcome) = gang_failure(evidence) {
        return outcome;
    }
    success()
}

/// Returns the outcome of a run one of whose workloads has been deleted. Someone meant to end the
/// run, and its program may have done any part of its work, so it is not run again.
fn lost_workload(evidence: &Evidence<'_>) -> Option<Outcome> {
    for recorded in evidence.recorded {
        let view = view_of(recorded, evidence);
        if view.is_some_and(|view| !view.removed && !view.deleting) {
            continue;
        }
        let ObjectRef { kind, name, .. } = recorded;
        let outcome = if recorded.uid.starts_with(LOCAL_UID) {
            let message = "Its processes ended when the server stopped.";
            Outcome::new(Verdict::Interrupted, ReasonCode::ServerStopped, message)
        } else if view.is_some() {
            let message = format!("Its {kind} {name} was deleted, and not by Regatta.");
            Outcome::new(Verdict::Aborted, ReasonCode::Deleted, message)
        } else {
            let message = format!(
                "Its {kind} {name} is missing: it was deleted while nobody watched, or the \
                 cluster is another one now."
            );
            Outcome::new(Verdict::Aborted, ReasonCode::Missing, message)
        };
        return Some(outcome);
    }
    None
}

/// Returns the outcome of a run that was suspended again after it had been given pods.
fn suspension(workloads: &[&WorkloadView], evidence: &Evidence<'_>) -> Option<Outcome> {
    let is_suspended = workloads
        .iter()
        .any(|workload| workload.status.phase == Phase::Suspended);
    let is_losing_pods = evidence
        .objects
        .pods()
        .any(|pod| pod.removed || pod.deleting);
    if !is_suspended || !is_losing_pods {
        return None;
    }
    let message = if evidence.kueue.is_some() {
        "It was suspended by Kueue."
    } else {
        "It was suspended by something other than Regatta."
    };
    Some(Outcome::new(
        Verdict::Preempted,
        ReasonCode::Preempted,
        message,
    ))
}

/// Returns the outcome of a run whose controller says that it has failed, in the words `why`.
fn workload_failure(why: &str, evidence: &Evidence<'_>) -> Outcome {
    if let Some(outcome) = failure::first(evidence) {
        return outcome;
    }
    // A Job fails only through its deadline or its pods, so one with no failed pod has lost a pod.
    let expected_pods = evidence.completion.pods.unwrap_or(0) as usize;
    let lacks_pods = evidence.objects.pods.len() < expected_pods;
    if lacks_pods && evidence.recorded[0].kind == "Job" && !why.contains("Deadline") {
        let message = "One of its pods was removed before anything was seen of it.";
        return Outcome::new(Verdict::Interrupted, ReasonCode::Missing, message);
    }
    let message = format!("Its controller reports that it failed ({why}).");
    Outcome::new(Verdict::Failed, ReasonCode::Failed, message)
}

/// Holds pods that are decided on at run time, and so could ask for anything, to the job's charge.
fn overcharge(evidence: &Evidence<'_>) -> Option<Outcome> {
    evidence.completion.spawned.as_ref()?;
    let mut requested = Resources::default();
    for pod in evidence.objects.pods() {
        let is_unfinished = matches!(pod.task.state, TaskState::Pending | TaskState::Running);
        if is_unfinished && pod.is_live() && !pod.deleting {
            requested.add(&pod.requests);
        }
    }
    for (name, amount) in requested.iter() {
        let charged = evidence.charge.get(name).unwrap_or_default();
        if exceeds_charge(name, amount, charged) {
            let message = format!(
                "Its pods ask for {amount} {name}, and it was admitted for {charged}. State its \
                 full size in the job."
            );
            return Some(Outcome::new(
                Verdict::Aborted,
                ReasonCode::OverCharge,
                message,
            ));
        }
    }
    None
}

fn exceeds_charge(resource: &str, amount: Quantity, charged: Quantity) -> bool {
    match resource {
        // A margin of a quarter allows for containers that the cluster injects.
        CPU | MEMORY => amount.times(4) > charged.times(5),
        "ephemeral-storage" => false,
        _ => amount > charged,
    }
}
