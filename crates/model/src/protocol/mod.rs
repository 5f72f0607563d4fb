//! What executors and the server say to each other. Every call is safe to repeat.

#[cfg(test)]
mod released_messages;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::auth::secret::SecretString;
use crate::cluster::node::{Capacity, Node};
use crate::cluster::{ClusterInfo, ClusterSettings};
use crate::job::Failure;
use crate::job::completion::Completion;
use crate::job::demand::Toleration;
use crate::job::log::{Entry, Stream};
use crate::job::run::{Endpoint, ObjectRef, Outcome, RunId, Task};
use crate::job::spec::JobSpec;
use crate::queue::volume::Volume;
use crate::reason::Reason;
use crate::text::clean;
use crate::units::resources::Resources;
use crate::{DateTime, StringMap};

/// Raised when a change would mislead an executor that has not been upgraded.
pub const VERSION: u32 = 1;
/// The largest message, whether it is sent whole or in parts. The nodes of a large cluster come to megabytes.
pub const MESSAGE_BYTES: usize = 64 << 20;

/// The server, as the executor of one cluster sees it.
#[async_trait]
pub trait ControlPlane: Send + Sync {
    /// Takes or renews the right to act for the cluster. `None` means that another executor holds it.
    async fn claim(&self, request: &Claim) -> Result<Option<ExecutorTerm>, ProtocolError>;

    /// Gives that right up, so that a successor need not wait for it to expire.
    async fn resign(&self, fence: Fence) -> Result<(), ProtocolError>;

    /// Waits up to `request.wait` for runs that the executor lacks or that have changed.
    async fn lease(
        &self,
        fence: Fence,
        request: &LeaseRequest,
    ) -> Result<LeaseResponse, ProtocolError>;

    /// Answers each report in order.
    async fn report(&self, fence: Fence, reports: &[Report]) -> Result<Vec<Ack>, ProtocolError>;

    async fn append_logs(&self, fence: Fence, batch: &LogBatch) -> Result<Ack, ProtocolError>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error("another executor has taken over this cluster")]
    Fenced,
    /// The token or the version is wrong, and trying again will not help.
    #[error("the server refuses this executor: {0}")]
    Refused(String),
    /// The server, or a proxy before it, will not take this message. It may take others.
    #[error("the message was rejected: {0}")]
    Rejected(String),
    /// Trying again later may work.
    #[error("the server could not answer: {0}")]
    Unavailable(String),
}

/// Grows with each change of holder. The server refuses calls with an older one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence(pub i64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub version: u32,
    pub executor: Uuid,
    pub cluster: ClusterInfo,
    /// By kind: how many seconds ago the executor was last sure to know every object.
    pub synced: BTreeMap<String, u32>,
    /// Why the executor's other calls keep failing, if they do. It is only shown, and changes nothing of scheduling.
    #[serde(default)]
    pub trouble: Option<String>,
}

/// Both are `None` where the executor cannot know the nodes. Jobs are then admitted by quota alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub capacity: Option<Capacity>,
    pub nodes: Option<Vec<Node>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorTerm {
    pub cluster: String,
    pub fence: Fence,
    pub valid_for: Duration,
    /// Marks this installation's objects, so that it never touches another's.
    pub installation: String,
    /// Where queues put their jobs, and so where objects may have been left behind.
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRequest {
    /// The runs that the executor is working on, each with the revision that it has.
    pub held: Vec<(RunId, i32)>,
    /// Other runs that it has found objects of.
    pub found: Vec<RunId>,
    /// Sent when it has changed. A cluster gets no run before its holder has sent one.
    pub inventory: Option<Inventory>,
    /// Of the cluster's settings that the executor has, or 0.
    pub settings_revision: i32,
    /// How many more runs it takes.
    pub max_leases: usize,
    pub wait: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeaseResponse {
    /// Runs that the executor did not hold, or held at another revision.
    pub leases: Vec<Lease>,
    /// Held runs to cancel or preempt.
    pub stops: Vec<Stop>,
    /// With their revision, if the executor has another.
    pub settings: Option<(i32, ClusterSettings)>,
    /// Of the runs held or found, those that have ended or never were. That cannot change, so even an executor that has
    /// been replaced may remove their objects.
    pub ended: Vec<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub run: RunId,
    pub revision: i32,
    pub outcome: Outcome,
}

/// All that an executor needs to start a run, or to take it over.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub run: RunId,
    /// Grows when the job is changed or asked to stop.
    pub revision: i32,
    pub owner: String,
    pub groups: Vec<String>,
    pub namespace: String,
    pub spec: JobSpec,
    #[serde(rename = "surroundings")]
    pub run_settings: RunSettings,
    /// What the run is charged.
    pub requests: Resources,
    /// The values for `spec.secrets`, by position, until the objects exist. `None` where there is none to give.
    pub secret_values: Vec<Option<SecretString>>,
    /// Empty until an executor has reported them.
    pub objects: Vec<ObjectRef>,
    /// Recorded with the objects, unless an older executor or server recorded those.
    #[serde(default)]
    pub completion: Option<Completion>,
    /// Whether the objects have been let go.
    pub released: bool,
    pub started_at: Option<DateTime>,
    /// Set once the run has to stop.
    pub outcome: Option<Outcome>,
    pub tasks: Vec<Task>,
    pub streams: Vec<Stream>,
    /// The number of the last log batch stored.
    pub log_batches: i64,
}

/// What administrators have set up that shapes a run's objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunSettings {
    /// Those that the job may mount.
    pub volumes: Vec<Volume>,
    pub kueue: Option<String>,
    pub volcano: Option<String>,
    /// Of the pool that the run is in.
    pub node_selector: StringMap,
    pub tolerations: Vec<Toleration>,
    /// The zones or racks that admission has chosen.
    pub domains: Vec<Domain>,
    /// Nodes that have failed the job before.
    pub bad_nodes: Vec<String>,
    /// Admission has found room without those, so they are ruled out, and not only avoided.
    pub excludes_bad_nodes: bool,
}

/// Keeps one role's pods, or all, under one value of a node label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub role: Option<String>,
    pub label: String,
    /// `None` where the nodes are not known, so that the pods have to find one among themselves.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run: RunId,
    /// The run's workloads. Once some are recorded, a report that names others is ignored.
    pub objects: Vec<ObjectRef>,
    /// Recorded with the workloads.
    pub endpoints: Vec<Endpoint>,
    /// Recorded with the workloads.
    #[serde(default)]
    pub completion: Option<Completion>,
    /// The tasks that changed.
    pub tasks: Vec<Task>,
    pub progress: Progress,
}

impl Report {
    /// The least that still moves the run on, for when the whole report cannot be recorded. Of the tasks it keeps the
    /// first to have started, since a run that has started must never be taken for one that has not.
    pub fn reduced(&self) -> Self {
        let started = self.tasks.iter().filter(|task| task.started_at.is_some());
        let first = started.min_by_key(|task| task.started_at);
        let bare = |task: &Task| Task {
            message: clean(&task.message),
            containers: Vec::new(),
            ..task.clone()
        };
        let mut progress = self.progress.clone();
        match &mut progress {
            Progress::Created => {}
            Progress::Delayed(reason)
            | Progress::Waiting(reason)
            | Progress::Running { reason, .. } => {
                reason.message = clean(&reason.message);
            }
            Progress::Stopping(outcome) | Progress::Ended { outcome, .. } => {
                outcome.reason.message = clean(&outcome.reason.message);
                let failure = outcome.failure.take();
                outcome.failure = failure.map(|failure| Failure {
                    reason: clean(&failure.reason),
                    ..failure
                });
            }
        }
        Self {
            run: self.run.clone(),
            objects: self.objects.clone(),
            endpoints: self.endpoints.clone(),
            completion: self.completion.clone(),
            tasks: first.map(bare).into_iter().collect(),
            progress,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Progress {
    /// The objects cannot be created yet.
    Delayed(Reason),
    /// The objects exist and are held back. The executor releases them only if this is accepted.
    Created,
    /// The objects are released, and the program has not started.
    Waiting(Reason),
    Running {
        since: DateTime,
        reason: Reason,
    },
    /// The outcome is settled, and pods are still to be stopped.
    Stopping(Outcome),
    /// No pod is running, and the logs are stored. The verdict `returned` gives the lease back.
    Ended {
        outcome: Outcome,
        logs_complete: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ack {
    Accepted,
    /// Recorded, but the run has to stop.
    Stop(Box<Outcome>),
    /// The run has ended or is unknown, and nothing was recorded.
    Obsolete,
    /// This report could not be recorded, though others of its batch may have been.
    TryAgain,
}

/// New log entries of one run, with the positions that they lead to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogBatch {
    pub run: RunId,
    /// Counts the run's batches from 1, so that one sent twice is stored once. A rejected batch leaves its number out.
    pub number: i64,
    pub streams: Vec<Stream>,
    pub entries: Vec<Entry>,
}
