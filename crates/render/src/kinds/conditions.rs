//! Reads a workload's phase from the conditions and messages in its status.

use serde_json::Value;

use crate::json::Json;
use crate::workload::{FailureCause, Phase, WorkloadFailure};

/// Returns the phase that an object's conditions give, if any does. `success` lists the types of
/// the kind's conditions for success.
///
/// The first condition that ends the object counts, whatever has been added since. A Job sets
/// `FailureTarget` as soon as it has decided, and `Failed` only once its pods have stopped.
pub fn phase_of_conditions(object: &Value, success: &[&str]) -> Option<Phase> {
    for condition in object.at("/status/conditions").items() {
        if condition["status"] != "True" {
            continue;
        }
        let kind = condition["type"].text();
        if success.contains(&kind) {
            return Some(Phase::Succeeded);
        }
        if matches!(kind, "Failed" | "FailureTarget") {
            let reason = condition["reason"].text();
            let message = condition["message"].text();
            return Some(failure(cause_of(reason, message), reason, message));
        }
    }
    object.condition("Suspended").map(|_| Phase::Suspended)
}

fn cause_of(reason: &str, message: &str) -> FailureCause {
    // The Training Operator has one reason for all failures.
    if reason == "DeadlineExceeded" || message.ends_with("longer than specified deadline") {
        FailureCause::Deadline
    } else {
        FailureCause::Other
    }
}

/// Makes the failed phase from whichever of a reason and a message the controller gave.
pub fn failure(cause: FailureCause, reason: &str, message: &str) -> Phase {
    let mut parts = vec![reason, message];
    parts.retain(|part| !part.is_empty());
    Phase::Failed(WorkloadFailure {
        account: parts.join(": "),
        cause,
    })
}
