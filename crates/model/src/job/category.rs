//! The kinds of thing that end a run badly. Reason codes are finer, and say how it was found out.

use super::run::{Outcome, RunState, Verdict};

const CATEGORIES: [(&str, &[&str]); 18] = [
    ("program", &["failed", "killed", "start_error"]),
    ("out_of_memory", &["out_of_memory"]),
    ("out_of_disk", &["out_of_disk"]),
    ("deadline", &["timeout"]),
    ("image", &["image_pull"]),
    ("configuration", &["container_config", "volume", "over_charge", "operator_silent"]),
    ("invalid", &["invalid"]),
    ("submission", &["refused", "pod_refused", "cluster_unavailable", "namespace_quota"]),
    ("unschedulable", &["unschedulable", "not_ready"]),
    ("stuck_starting", &["sandbox", "creating", "initialising", "node_silent", "node_unreachable"]),
    ("stuck_terminating", &["stuck_terminating"]),
    ("eviction", &["evicted"]),
    ("node", &["node_lost", "pod_lost", "known_fault"]),
    ("deleted", &["pod_deleted", "deleted"]),
    ("missing", &["missing", "pods_missing"]),
    ("cluster", &["lease_expired", "server_stopped"]),
    ("issue_handling", &["started_while_stopping"]),
    ("preemption", &["preempted", "drained", "suspended"]),
];

/// `None` for a run that succeeded or was cancelled.
pub fn of(outcome: &Outcome) -> Option<&'static str> {
    let found = CATEGORIES.iter().find(|(_, codes)| codes.contains(&outcome.reason.code.as_str()));
    (![Verdict::Succeeded, Verdict::Cancelled].contains(&outcome.verdict))
        .then(|| found.map_or("other", |(name, _)| name))
}

pub fn final_state(outcome: &Outcome) -> RunState {
    match of(outcome) {
        Some("invalid") => RunState::Invalid,
        Some("submission") => RunState::FailedSubmission,
        Some("missing") => RunState::Missing,
        _ => RunState::Ended,
    }
}

/// The node that the next run should stay away from.
pub fn bad_node(outcome: &Outcome) -> Option<&String> {
    outcome.node.as_ref().filter(|_| outcome.verdict == Verdict::Interrupted && of(outcome) != Some("deleted"))
}
