//! The labels and annotations that Kueue reads, and the checks that its webhook would make.

use regatta_model::problem::ValidationErrors;
use regatta_model::{StringMap, names};
use serde_json::Value;

use crate::json::Json;

/// Puts a workload in one of Kueue's queues.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const PRIORITY_CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";
const PREBUILT_WORKLOAD_LABEL: &str = "kueue.x-k8s.io/prebuilt-workload-name";
const MAX_TIME_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// A user may set these labels, which Kueue reads when it admits a job.
pub const ADMISSION_LABELS: [&str; 3] = [
    PRIORITY_CLASS_LABEL,
    PREBUILT_WORKLOAD_LABEL,
    MAX_TIME_LABEL,
];

pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
const UNCONSTRAINED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
const TOPOLOGY_ANNOTATIONS: [&str; 3] = [
    REQUIRED_TOPOLOGY,
    PREFERRED_TOPOLOGY,
    UNCONSTRAINED_TOPOLOGY,
];

pub fn check_labels(labels: &StringMap) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    for label in [PRIORITY_CLASS_LABEL, PREBUILT_WORKLOAD_LABEL] {
        if let Some(name) = labels.get(label) {
            errors.check(format!("labels.{label}"), names::dns_subdomain(name));
        }
    }
    if let Some(text) = labels.get(MAX_TIME_LABEL) {
        let is_positive = text.parse::<i32>().is_ok_and(|seconds| seconds > 0);
        if !is_positive {
            let message = "must be a whole number above 0";
            errors.add(format!("labels.{MAX_TIME_LABEL}"), message);
        }
    }
    errors
}

/// Checks that at most one topology annotation is given, and that it names a node label.
pub fn check_topology(annotations: &Value) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    let given: Vec<&str> = TOPOLOGY_ANNOTATIONS
        .into_iter()
        .filter(|key| !annotations[key].is_null())
        .collect();
    if let [first, second, ..] = given[..] {
        errors.add(second, format!("cannot be given beside {first}; keep one"));
    }
    for key in given {
        if key != UNCONSTRAINED_TOPOLOGY {
            errors.check(key, names::qualified(annotations[key].text()));
        }
    }
    errors
}
