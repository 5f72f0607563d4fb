//! Keeps a Job from doing again what its earlier runs have finished.
//!
//! This holds only for a Job whose pods are independent pieces of work. Where all pods run at once
//! and fail together, they are taken to need one another, and all run again.

use regatta_model::job::completion::{Completion, FinishedTasks};
use serde_json::{Value, json};

use crate::json::Json;
use crate::kinds::job;

/// Lowers the completions of a Job without indexes. For an Indexed Job, this returns the status by
/// which its controller passes over the finished indexes, as it does after a suspension.
pub fn skip(
    object: &mut Value,
    completion: &Completion,
    finished: &FinishedTasks,
) -> Option<Value> {
    let is_one_gang = completion.pods.is_some();
    if object["kind"] != job::KIND.name || is_one_gang || *finished == FinishedTasks::default() {
        return None;
    }
    let spec = &mut object["spec"];

    if spec["completionMode"] != "Indexed" {
        let completions = spec["completions"].count()?;
        spec["completions"] = completions.saturating_sub(finished.without_index).into();
        return None;
    }
    Some(json!({
        "completedIndexes": as_ranges(&finished.indexes),
        "succeeded": finished.indexes.len(),
    }))
}

/// Writes rising numbers as Kubernetes does, such as `0-2,5`.
fn as_ranges(indexes: &[u32]) -> String {
    let mut ranges = Vec::new();
    for run in indexes.chunk_by(|one, next| one + 1 == *next) {
        match run {
            [first, .., last] => ranges.push(format!("{first}-{last}")),
            _ => ranges.push(run[0].to_string()),
        }
    }
    ranges.join(",")
}
