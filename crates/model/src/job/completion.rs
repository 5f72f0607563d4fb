//! The rule that says when a run is over. It is worked out with the run's objects and recorded with
//! them, so that an executor that takes the run over judges it in the same way.

use serde::{Deserialize, Serialize};

use crate::units::duration::Period;

/// How a run's pods decide its outcome, beside the status of its workloads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Completion {
    /// How many pods the run has, if they all start together and none is replaced.
    pub pods: Option<u32>,
    pub leaders: Option<Leaders>,
    /// The run fails when any task does.
    pub gang: bool,
    /// A gang's other tasks go on after a failure, and its controller says when it has failed.
    pub outlives_failures: bool,
    /// The controller may delete pods on purpose, at a deadline or by a success policy. It does so
    /// before it gives its verdict, which is therefore waited for.
    pub awaits_verdict: bool,
    /// The run is attended, so its agents wait for the executor before they start their programs.
    pub agent: Option<AgentWork>,
    /// The workload's own deadline, where its operator cannot be relied on to keep it.
    pub deadline_seconds: Option<u32>,
    /// The run cannot outlive a pod of this role. Its operator would replace the pod, and the
    /// program would start again.
    pub vital_role: Option<String>,
    /// The other tasks end by themselves at about the time that the leaders do.
    pub peers_finish: bool,
    /// The label selector of the run's pods, if they are only decided on at run time. Such pods are
    /// sought by this selector, and held to what the job was charged.
    pub spawned: Option<String>,
}

/// What the executor has to take from a run's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentWork {
    pub outputs: bool,
    pub checkpoints: bool,
    /// How long the agents keep the containers of programs that have failed.
    pub hold: Option<Period>,
}

/// The tasks that decide a run: it succeeds when the main containers of `count` tasks of this role
/// have succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leaders {
    pub role: String,
    pub count: u32,
    /// Only tasks with a lower index count.
    pub below: u32,
}

impl Leaders {
    /// Makes the first `count` tasks of the role the leaders.
    pub fn first(role: &str, count: u32) -> Self {
        Self {
            role: role.to_owned(),
            count,
            below: count,
        }
    }
}

/// The pods of a Job that have finished in the job's earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FinishedTasks {
    /// The indexes of those that have one, in rising order.
    pub indexes: Vec<u32>,
    /// How many have no index.
    pub without_index: u32,
}
