//! Whether a run is over, and with what outcome.

use regatta_model::job::run::{ObjectRef, Outcome, TaskState, Verdict};
use regatta_model::reason::{PLAIN_SUCCESS, ReasonCode};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use regatta_render::{Leaders, Phase, PodView};

use super::assessment::Assessment;
use super::evidence::Evidence;
use super::{failure, verdict};
use crate::cache::{LOCAL_UID, WorkloadView};

/// Returns the outcome of a run that is over. The first rule that applies decides.
pub fn of(evidence: &Evidence<'_>) -> Option<Assessment> {
    if have_leaders_succeeded(evidence) {
        return Some(Assessment::Over(success()));
    }
    if let Some(outcome) = by_verdict(evidence) {
        return Some(Assessment::ApparentlyOver(outcome));
    }
    match fatal_failure(evidence) {
        Some(outcome) if outcome.verdict == Verdict::Failed => Some(Assessment::Over(outcome)),
        interruption => apparent(interruption, evidence).map(Assessment::ApparentlyOver),
    }
}

/// Returns the outcome that a controller has decided, whatever then became of the pods.
fn by_verdict(evidence: &Evidence<'_>) -> Option<Outcome> {
    // Where leaders decide, an operator's success does not make up for a rank that failed sooner.
    if evidence.completion.leaders.is_none() && have_workloads_succeeded(evidence) {
        return Some(success_unless_cut_short(evidence));
    }
    if let Some(outcome) = verdict::failure_with_cause(evidence) {
        return Some(outcome);
    }
    let suspension = verdict::suspension(evidence)?;
    Some(lost_workload(evidence).unwrap_or(suspension))
}

/// Returns the outcome that the run's objects suggest. `interruption` is that of its pods.
fn apparent(interruption: Option<Outcome>, evidence: &Evidence<'_>) -> Option<Outcome> {
    if have_workloads_succeeded(evidence) {
        return Some(success_unless_cut_short(evidence));
    }
    if let Some(outcome) = lost_workload(evidence).or(interruption) {
        return Some(outcome);
    }
    for workload in evidence.workloads() {
        if let Phase::Failed(failure) = &workload.status.phase {
            return workload_failure(&failure.account, evidence);
        }
    }
    overcharge(evidence)
}

fn have_workloads_succeeded(evidence: &Evidence<'_>) -> bool {
    let succeeded = evidence
        .workloads()
        .filter(|workload| workload.status.phase == Phase::Succeeded);
    succeeded.count() == evidence.recorded.len()
}

fn view_of<'a>(recorded: &ObjectRef, evidence: &Evidence<'a>) -> Option<&'a WorkloadView> {
    let view = evidence.objects.workloads.get(&recorded.uid)?;
    Some(view.as_ref())
}

fn success() -> Outcome {
    Outcome {
        exit_code: Some(0),
        ..Outcome::new(Verdict::Succeeded, ReasonCode::Succeeded, PLAIN_SUCCESS)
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
        .filter_map(|pod| pod.end_of(pod.main()?))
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

/// Returns the first failure of a pod that the run cannot outlive.
fn fatal_failure(evidence: &Evidence<'_>) -> Option<Outcome> {
    let completion = evidence.completion;
    if completion.outlives_failures {
        return failure::first_interruption(evidence);
    }
    if completion.gang {
        return failure::first(evidence);
    }
    let vital_role = completion.vital_role.as_ref()?;
    let phase = &evidence.workloads().next()?.status.phase;
    // An operator may take its cluster down once it has given its verdict.
    if phase.is_final() {
        return None;
    }
    // Until the program begins, all pods are needed, and one that crashes is replaced for ever.
    let is_vital = |pod: &&PodView| {
        let has_crashed = pod.first_crash.is_some() && pod.disruption.is_none();
        pod.task.role == *vital_role || (*phase == Phase::Pending && has_crashed)
    };
    let vital: Vec<&PodView> = evidence.objects.pods().filter(is_vital).collect();
    if let Some(outcome) = failure::first_of(vital.clone(), evidence) {
        return Some(outcome);
    }
    let ended = vital
        .iter()
        .find(|pod| pod.task.state == TaskState::Succeeded)?;
    let message = format!("Task {} ended before the job had.", ended.task.name);
    Some(Outcome::new(Verdict::Failed, ReasonCode::Failed, message))
}

/// A program that exits 0 when it is evicted or killed has not finished, whatever its controller
/// thinks. Only where leaders decide does the controller never delete a pod on purpose.
fn success_unless_cut_short(evidence: &Evidence<'_>) -> Outcome {
    let completion = evidence.completion;
    let was_cut_short = |pod: &&PodView| {
        let was_disrupted = pod
            .disruption
            .as_ref()
            .is_some_and(|disruption| disruption.cause.is_some() || completion.leaders.is_some());
        let was_killed = pod.killed_container().is_some();
        completion.gang && pod.task.exit_code == Some(0) && (was_disrupted || was_killed)
    };
    let cut_short = evidence.objects.pods().filter(was_cut_short).collect();
    failure::first_of(cut_short, evidence).unwrap_or_else(success)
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

/// Returns the outcome of a run whose controller says that it has failed, in the words `why`.
fn workload_failure(why: &str, evidence: &Evidence<'_>) -> Option<Outcome> {
    let of_pods = if evidence.completion.gang {
        failure::first(evidence)
    } else {
        failure::last(evidence)
    };
    if of_pods.is_some() {
        return of_pods;
    }
    // A Job fails as soon as somebody deletes its pod. That pod's end will tell the cause.
    let mut pods = evidence.objects.pods();
    if evidence.completion.gang && pods.any(|pod| pod.deleting && pod.is_live()) {
        return None;
    }
    // A Job fails only through its deadline or its pods, so one with no failed pod has lost a pod.
    let expected_pods = evidence.completion.pods.unwrap_or(0) as usize;
    let lacks_pods = evidence.objects.pods.len() < expected_pods;
    if lacks_pods && evidence.recorded[0].kind == "Job" {
        let message = "One of its pods was removed before anything was seen of it.";
        return Some(Outcome::new(
            Verdict::Interrupted,
            ReasonCode::Missing,
            message,
        ));
    }
    let message = format!("Its controller reports that it failed ({why}).");
    Some(Outcome::new(Verdict::Failed, ReasonCode::Failed, message))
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
