//! What a run's controllers have decided.
//!
//! A controller that ends a workload deletes its pods, and their programs then exit with any code.
//! So these verdicts are asked for before the pods are.

use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_render::{FailureCause, Phase, WorkloadFailure};

use super::evidence::Evidence;
use super::failure;

/// Whether the controllers have said all that they will of the pods that have ended so far.
pub fn has_verdict(evidence: &Evidence<'_>) -> bool {
    let objects = evidence.objects;
    if evidence
        .workloads()
        .any(|workload| workload.status.phase.is_final())
    {
        return true;
    }
    let mut lost_pods = objects.pods().filter(|pod| pod.removed || pod.deleting);
    objects.has_lost_pods()
        && lost_pods.all(|pod| {
            let controller = objects.controller_of(pod);
            controller.is_some_and(|job| job.status.phase.is_final())
        })
}

/// Returns the outcome of a run whose controller has named the cause of its failure. The Jobs of a
/// JobSet count too, since it fails with any of them.
pub fn failure_with_cause(evidence: &Evidence<'_>) -> Option<Outcome> {
    for workload in evidence.objects.workloads() {
        let Phase::Failed(WorkloadFailure { account, cause }) = &workload.status.phase else {
            continue;
        };
        match cause {
            FailureCause::Deadline => {
                let kind = &workload.object.kind;
                let message = format!("Its {kind} passed its own deadline ({account}).");
                return Some(Outcome::new(Verdict::Failed, ReasonCode::Timeout, message));
            }
            FailureCause::ExitCode(code) => return Some(of_entry_point(*code, evidence)),
            FailureCause::Other => {}
        }
    }
    None
}

/// Ray's entry point is no container's own program. Its output is in the submitter's log.
fn of_entry_point(exit_code: i32, evidence: &Evidence<'_>) -> Outcome {
    let submitter = evidence
        .objects
        .pods()
        .filter(|pod| pod.task.role == "submitter")
        .max_by_key(|pod| pod.task.started_at);
    let mut culprit = submitter.and_then(|pod| Some(failure::blame(pod, pod.main()?)));
    if let Some(culprit) = &mut culprit {
        culprit.exit_code = Some(exit_code);
        culprit.reason = "Error".to_owned();
    }
    let message = format!("Its entry point exited with code {exit_code}.");
    Outcome {
        exit_code: Some(exit_code),
        failure: culprit,
        ..Outcome::new(Verdict::Failed, ReasonCode::Failed, message)
    }
}

/// Returns the outcome of a run that was suspended again after it had been given pods.
pub fn suspension(evidence: &Evidence<'_>) -> Option<Outcome> {
    let is_suspended = evidence.workloads().any(|workload| {
        workload.is_suspended
            || workload.was_taken_back
            || workload.status.phase == Phase::Suspended
    });
    if !is_suspended || !evidence.objects.has_lost_pods() {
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
