//! Reads a workload's phase from the conditions and messages in its status.

use serde_json::Value;

use crate::json::Json;
use crate::workload::Phase;

/// Returns the phase that an object's conditions give, if any does. `success` is the type of the
/// kind's condition for success.
///
/// The first condition that ends the object counts, whatever has been added since.
pub fn phase_of_conditions(object: &Value, success: &str) -> Option<Phase> {
    for condition in object.at("/status/conditions").items() {
        if condition["status"] != "True" {
            continue;
        }
        if condition["type"] == success {
            return Some(Phase::Succeeded);
        }
        if condition["type"] == "Failed" {
            return Some(failure(&condition["reason"], &condition["message"]));
        }
    }
    object.condition("Suspended").map(|_| Phase::Suspended)
}

/// Makes the failed phase from whichever of a reason and a message the controller gave.
pub fn failure(reason: &Value, message: &Value) -> Phase {
    let mut parts = vec![reason.text(), message.text()];
    parts.retain(|part| !part.is_empty());
    Phase::Failed(parts.join(": "))
}
