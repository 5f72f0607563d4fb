//! Why a job or a run is in its state.
//!
//! To add a reason, add a line to the list below and describe it in the reference of reasons in the
//! docs. If it can end a run, also say in [`ReasonCode::category`] what kind of failure it is.
//! The category sets the run's final state. With the verdict, it also decides whether the node is
//! blamed and whether the next run avoids the cluster.
//!
//! A reason that ends a run is made with `Outcome::new(verdict, code, message)`. The verdict
//! decides whether the job is retried, in [`crate::job::lifecycle`]. The verdicts are listed in
//! `docs/internals/adding.md`.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::job::category::Category;
use crate::text;

/// Why something is in its state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reason {
    /// A word for programs, such as `image_pull` or `out_of_memory`. New ones may appear.
    #[schema(value_type = String)]
    pub code: ReasonCode,
    pub message: String,
}

impl Reason {
    /// The message is cleaned for storage, because it often quotes text from a cluster.
    pub fn new(code: ReasonCode, message: impl AsRef<str>) -> Self {
        Self {
            code,
            message: text::clean(message.as_ref()),
        }
    }
}

/// Declares [`ReasonCode`] and its conversions from one list of variants and their words.
macro_rules! reason_codes {
    ($($(#[$doc:meta])* $variant:ident = $word:literal,)+) => {
        /// The part of a [`Reason`] that programs go by. It is a word in JSON and in the database.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum ReasonCode {
            $($(#[$doc])* $variant,)+
            /// A code of a later version, which is passed on as it came.
            Unknown(String),
        }

        impl ReasonCode {
            pub const KNOWN: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)+
                    Self::Unknown(word) => word,
                }
            }
        }

        impl From<String> for ReasonCode {
            fn from(word: String) -> Self {
                match word.as_str() {
                    $($word => Self::$variant,)+
                    _ => Self::Unknown(word),
                }
            }
        }
    };
}

reason_codes! {
    // The ordinary course of a job.
    Queued = "queued",
    Admitted = "admitted",
    Creating = "creating",
    /// An init container is running.
    Initialising = "initialising",
    Running = "running",
    Succeeded = "succeeded",
    Cancelled = "cancelled",
    /// Someone has changed the job. Only events have this code.
    Updated = "updated",
    /// The run's cluster is out of reach. Only explanations have this code.
    Stale = "stale",

    /// A budget has been used to 80%. Only events have this code.
    BudgetLow = "budget_low",
    /// A budget has been used up. Only events have this code.
    BudgetSpent = "budget_spent",

    /// The run has failed, and its pods are kept for a shell.
    HeldAfterFailure = "held_after_failure",
    /// The run's GPUs have been idle for longer than its queue allows.
    GpuIdle = "gpu_idle",

    // Waiting in a queue.
    Dependency = "dependency",
    NotBefore = "not_before",
    ArrayLimit = "array_limit",
    QueueHeld = "queue_held",
    Quota = "quota",
    UserQuota = "user_quota",
    /// Too little is left of a budget.
    Budget = "budget",
    /// A maintenance window has begun, or would before the job's timeout. It also ends runs.
    Maintenance = "maintenance",
    /// The nodes are too full.
    NoRoom = "no_room",
    /// The nodes could not hold the job even with no other job running.
    NoNodes = "no_nodes",
    NoPool = "no_pool",
    /// The room is being kept for a job that comes first.
    Reserved = "reserved",
    /// Other runs are being stopped for this job.
    Preempting = "preempting",
    /// The job starts once runs that are stopping anyway have gone.
    Next = "next",
    ClusterFull = "cluster_full",
    /// The job is larger than its queue's quota.
    OverQuota = "over_quota",
    NoCluster = "no_cluster",
    NoOperator = "no_operator",
    SchedulerFailing = "scheduler_failing",
    Retrying = "retrying",
    /// The last run was given back before it started.
    Returned = "returned",

    // Waiting on a cluster. Most of these end the run if they last.
    Kueue = "kueue",
    OperatorSilent = "operator_silent",
    ClusterUnavailable = "cluster_unavailable",
    NamespaceQuota = "namespace_quota",
    Unschedulable = "unschedulable",
    PodsMissing = "pods_missing",
    ImagePull = "image_pull",
    ContainerConfig = "container_config",
    /// A sidecar or an init container keeps ending, and the main container waits for it.
    CrashLoop = "crash_loop",
    /// The cluster refuses the run's objects.
    Refused = "refused",
    PodRefused = "pod_refused",
    Volume = "volume",
    /// The node cannot set up the pod.
    Sandbox = "sandbox",
    NodeUnreachable = "node_unreachable",
    /// Someone else is deleting a pod of the run.
    Terminating = "terminating",

    // The end of a run.
    Failed = "failed",
    OutOfMemory = "out_of_memory",
    OutOfDisk = "out_of_disk",
    /// The program has succeeded, but its outputs or checkpoints could not all be stored.
    NotStored = "not_stored",
    /// The executor may not or cannot speak to the agent in the run's pod.
    AgentUnreachable = "agent_unreachable",
    /// The kubelet has killed it for a probe or a hook, or the exit code is 137 with no cause given.
    Killed = "killed",
    StartError = "start_error",
    Timeout = "timeout",
    /// No task prints, and no result changes. A run that is only warned of that goes on.
    Stalled = "stalled",
    /// An interactive job has lost its session, or never got one.
    TerminalClosed = "terminal_closed",
    Evicted = "evicted",
    PodDeleted = "pod_deleted",
    PodLost = "pod_lost",
    NodeLost = "node_lost",
    StuckTerminating = "stuck_terminating",
    /// The node never took the pod up.
    NodeSilent = "node_silent",
    /// One of the cluster's checks blames the infrastructure.
    KnownFault = "known_fault",
    StartedWhileStopping = "started_while_stopping",
    LeaseExpired = "lease_expired",
    /// The run's pods could not be stopped, so the job must not be started again.
    LeftRunning = "left_running",
    /// A pod or the workload was gone before its end was seen.
    Missing = "missing",
    ServerStopped = "server_stopped",
    Preempted = "preempted",
    /// The program has called `scontrol requeue`.
    Requeued = "requeued",
    Drained = "drained",
    Suspended = "suspended",
    /// The pods of a gang did not all start in time.
    NotReady = "not_ready",
    /// Someone deleted the workload.
    Deleted = "deleted",
    /// The run's pods ask for more than the job was charged.
    OverCharge = "over_charge",
    /// The run cannot be rendered.
    Invalid = "invalid",
}

/// The message of a success begins like this.
pub const PLAIN_SUCCESS: &str = "It finished successfully.";

impl ReasonCode {
    /// Whether the job could run nowhere even with no other job running. It is then parked: it
    /// leaves its queue's line, so that it holds up no job behind it.
    pub fn parks(&self) -> bool {
        matches!(
            self,
            Self::OverQuota | Self::NoOperator | Self::NoPool | Self::NoNodes
        )
    }

    /// Whether the job has been promised the room of runs that are stopping.
    pub fn awaits_stopping_runs(&self) -> bool {
        matches!(self, Self::Preempting | Self::Next)
    }

    /// Returns the kind of failure, for a run that has ended badly with this code.
    pub fn category(&self) -> Category {
        match self {
            Self::Failed | Self::Killed | Self::StartError | Self::CrashLoop | Self::Stalled => {
                Category::Program
            }
            Self::OutOfMemory => Category::OutOfMemory,
            Self::OutOfDisk => Category::OutOfDisk,
            Self::Timeout => Category::Deadline,
            Self::ImagePull => Category::Image,
            Self::ContainerConfig
            | Self::AgentUnreachable
            | Self::Volume
            | Self::OverCharge
            | Self::OperatorSilent => Category::Configuration,
            Self::Invalid => Category::Invalid,
            Self::Refused | Self::PodRefused | Self::ClusterUnavailable | Self::NamespaceQuota => {
                Category::Submission
            }
            Self::Unschedulable | Self::NotReady => Category::Unschedulable,
            Self::Sandbox
            | Self::Creating
            | Self::Initialising
            | Self::NodeSilent
            | Self::NodeUnreachable => Category::StuckStarting,
            Self::StuckTerminating => Category::StuckTerminating,
            Self::Evicted => Category::Eviction,
            Self::NodeLost | Self::PodLost | Self::KnownFault => Category::Node,
            Self::PodDeleted | Self::Deleted => Category::Deleted,
            Self::Missing | Self::PodsMissing => Category::Missing,
            Self::LeaseExpired | Self::ServerStopped => Category::Cluster,
            Self::StartedWhileStopping => Category::IssueHandling,
            Self::Preempted
            | Self::Requeued
            | Self::Drained
            | Self::Suspended
            | Self::GpuIdle
            | Self::Maintenance => Category::Preemption,
            _ => Category::Other,
        }
    }
}

impl From<ReasonCode> for String {
    fn from(code: ReasonCode) -> Self {
        code.as_str().to_owned()
    }
}

impl fmt::Display for ReasonCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_code_is_stored_as_its_word_and_read_back() {
        let later = ReasonCode::Unknown("of_a_later_version".to_owned());
        for code in ReasonCode::KNOWN.iter().chain([&later]) {
            assert_eq!(json!(code), code.as_str());
            assert_eq!(&ReasonCode::deserialize(json!(code)).unwrap(), code);
        }
    }
}
