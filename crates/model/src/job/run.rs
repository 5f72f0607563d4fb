//! Runs and their tasks. A run is one attempt at a job, and a task is one pod of a run.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Failure;
use crate::reason::{Reason, ReasonCode};
use crate::{DateTime, names, word_enum};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    pub job: String,
    /// A job's attempts are numbered from 1.
    pub attempt: i32,
}

impl RunId {
    /// Returns the name of the run's main object, which is also the stem of all others. It leaves
    /// 38 characters for suffixes.
    pub fn object_name(&self) -> String {
        // The prefix already ends in the `j` with which a job's id begins.
        let id = self.job.strip_prefix('j').unwrap_or(&self.job);
        format!("{}{id}-{}", names::OBJECT_PREFIX, self.attempt)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.job, self.attempt)
    }
}

word_enum!(
    /// `leased`: given to a cluster. `submitted`: its objects exist. `active`: its program has started. The last four
    /// are final. `invalid`: no objects could be made from it. `failedSubmission`: the cluster did not take them.
    /// `missing`: they were gone before anything was seen of their end.
    RunState {
        Leased = "leased",
        Submitted = "submitted",
        Active = "active",
        Stopping = "stopping",
        Ended = "ended",
        Invalid = "invalid",
        FailedSubmission = "failedSubmission",
        Missing = "missing",
    }
);

word_enum!(
    /// `failed` is the program's own doing, `interrupted` the infrastructure's, and `aborted` is a fault that another
    /// run would not mend or might repeat work after. A `preempted` run has made way for another, and a `returned`
    /// one was given back before it started; neither costs a retry.
    Verdict {
        Succeeded = "succeeded",
        Failed = "failed",
        Interrupted = "interrupted",
        Aborted = "aborted",
        Preempted = "preempted",
        Returned = "returned",
        Cancelled = "cancelled",
    }
);

/// How a run ended, or is about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub verdict: Verdict,
    pub reason: Reason,
    pub exit_code: Option<i32>,
    pub failure: Option<Failure>,
    /// Once it has ended badly: the kind of cause, such as `program`, `out_of_memory` or `node`. New ones may appear.
    pub category: Option<String>,
    /// Where the pod at fault was.
    pub node: Option<String>,
}

impl Outcome {
    pub fn new(verdict: Verdict, code: ReasonCode, message: impl AsRef<str>) -> Self {
        Self {
            verdict,
            reason: Reason::new(code, message),
            exit_code: None,
            failure: None,
            category: None,
            node: None,
        }
    }
}

/// A run that has failed, and whose pods are kept for a shell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The run ends with this, whatever ends the hold, unless its job is cancelled.
    pub outcome: Outcome,
    pub until: DateTime,
}

/// An object in a cluster. The UID tells it from a later one of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// Where one of a job's ports can be reached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Endpoint {
    pub name: String,
    /// Host and port, from inside the cluster.
    pub address: String,
    /// From outside, if it has an Ingress.
    pub url: Option<String>,
}

/// One attempt at a job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub attempt: i32,
    pub cluster: String,
    pub namespace: String,
    pub pool: String,
    pub state: RunState,
    pub outcome: Option<Outcome>,
    /// The workloads created for it.
    pub objects: Vec<ObjectRef>,
    /// Once it has ended: whether every container's log was read to its end with no gap.
    pub logs_complete: Option<bool>,
    pub created_at: DateTime,
    pub started_at: Option<DateTime>,
    pub finished_at: Option<DateTime>,
}

word_enum!(
    /// `removed`: the pod went away before it was seen to end.
    TaskState {
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Removed = "removed",
    }
);

/// One pod of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// Short, such as `worker-2`.
    pub name: String,
    pub attempt: i32,
    pub role: String,
    pub index: Option<u32>,
    pub pod: String,
    pub uid: String,
    pub node: Option<String>,
    pub state: TaskState,
    /// The pod's and its containers' states in a sentence.
    pub message: String,
    pub exit_code: Option<i32>,
    /// Its program came to its end by itself, and succeeded. One that exits 0 when it is stopped has not.
    #[serde(default)]
    pub completed: bool,
    pub containers: Vec<Container>,
    pub started_at: Option<DateTime>,
    pub finished_at: Option<DateTime>,
    /// When its main container last printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_output_at: Option<DateTime>,
}

impl Task {
    /// Whether it ended because its run was cancelled, suspended or preempted, with this outcome.
    pub fn was_stopped(&self, outcome: Option<&Outcome>) -> bool {
        let verdict = outcome.map(|outcome| outcome.verdict);
        let has_ended = !matches!(self.state, TaskState::Pending | TaskState::Running);
        has_ended
            && !self.completed
            && matches!(verdict, Some(Verdict::Preempted | Verdict::Cancelled))
    }
}

word_enum!(ContainerState { Waiting = "waiting", Running = "running", Terminated = "terminated" });

word_enum!(
    /// The `main` container decides a task's outcome. An `init` container runs before it, a `sidecar` beside it.
    ContainerKind { Init = "init", Main = "main", Sidecar = "sidecar" }
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub kind: ContainerKind,
    pub state: ContainerState,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub exit_code: Option<i32>,
    pub restarts: i32,
    pub started_at: Option<DateTime>,
    pub finished_at: Option<DateTime>,
}

impl Container {
    /// Returns the words by which a message names the container.
    pub fn title(&self) -> String {
        match self.kind {
            ContainerKind::Init => format!("init container {}", self.name),
            ContainerKind::Main | ContainerKind::Sidecar => format!("container {}", self.name),
        }
    }
}
