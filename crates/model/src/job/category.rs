//! The kinds of cause that end a run badly. Reason codes are finer, and say how the cause was found
//! out.

use super::run::{Outcome, RunState, Verdict};
use crate::word_enum;

word_enum!(Category {
    Program = "program",
    OutOfMemory = "out_of_memory",
    OutOfDisk = "out_of_disk",
    Deadline = "deadline",
    Image = "image",
    Configuration = "configuration",
    Invalid = "invalid",
    Submission = "submission",
    Unschedulable = "unschedulable",
    StuckStarting = "stuck_starting",
    StuckTerminating = "stuck_terminating",
    Eviction = "eviction",
    Node = "node",
    Deleted = "deleted",
    Missing = "missing",
    Cluster = "cluster",
    IssueHandling = "issue_handling",
    Preemption = "preemption",
    Other = "other",
});

/// A run that succeeded or was cancelled has no category.
pub fn of(outcome: &Outcome) -> Option<Category> {
    match outcome.verdict {
        Verdict::Succeeded | Verdict::Cancelled => None,
        _ => Some(outcome.reason.code.category()),
    }
}

/// Returns the state in which a run with this outcome ends.
pub fn final_state(outcome: &Outcome) -> RunState {
    match of(outcome) {
        Some(Category::Invalid) => RunState::Invalid,
        Some(Category::Submission) => RunState::FailedSubmission,
        Some(Category::Missing) => RunState::Missing,
        _ => RunState::Ended,
    }
}

/// Returns the node that the next run should stay away from. A node is blamed for an interruption,
/// unless someone deleted the pod or the workload.
pub fn bad_node(outcome: &Outcome) -> Option<&str> {
    if outcome.verdict == Verdict::Interrupted && of(outcome) != Some(Category::Deleted) {
        outcome.node.as_deref()
    } else {
        None
    }
}
