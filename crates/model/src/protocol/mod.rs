//! The executor protocol: what the executor of a cluster and the server say to each other.
//!
//! An executor never touches the database. It calls a [`ControlPlane`], which is either the server
//! in the same process or a client that posts JSON to `/api/v1/executor/*`.
//!
//! # Terms
//!
//! - A **claim** asks for the right to act for a cluster. The executor repeats it to keep that
//!   right.
//! - A **term** is the time for which one executor has that right. It ends when the executor
//!   resigns, or when its claims stop and another executor takes over.
//! - The **fence** is the number of a term. Each takeover raises it, and every call but the claim
//!   carries it.
//! - A **lease** hands one run to the executor, with all that is needed to start the run or to
//!   take it over.
//! - A **cursor** marks how far an executor has heard of changes to its runs. After one complete
//!   exchange, it sends and gets only what has changed since.
//! - A **report** tells the server of a run's objects, tasks and progress.
//! - An **ack** answers one report or log batch: accepted, stop the run, obsolete, or try again.
//!
//! # Invariants
//!
//! - A cluster has one executor at a time. The transaction that checks a fence also locks it, so an
//!   executor that has been replaced can write nothing.
//! - Every call is safe to repeat. Log batches are numbered, so one that is sent twice is stored
//!   only once.
//! - Workloads are created held back, and released only after a report of their UIDs is accepted.
//!   So a replaced executor may still create a workload, but does not start its pods. The one
//!   kind that is an exception is described under "Starting at most once" in the docs.
//! - Both sides pass over unknown fields, so either can be upgraded first.
//!
//! # Failure cases
//!
//! - If the server is away, calls wait and are repeated, and nothing is lost.
//! - If the executor dies, its pods keep running. A successor claims the cluster when the term has
//!   expired, and goes on from the objects, tasks and log positions in its leases.
//! - If the executor was only cut off, its calls with the old fence get [`ProtocolError::Fenced`].
//! - If a batch of reports keeps failing, each is repeated alone, and one that is rejected is sent
//!   [without details](Report::reduced). A report that starts or ends a run is never dropped.
//! - If a log batch is rejected twice, a gap is marked in its place, and the log goes on.
//! - If the nodes are rejected, they are reported as unknown, and jobs are admitted by quota alone.

pub mod files;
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
use crate::job::completion::{Completion, FinishedTasks};
use crate::job::demand::Toleration;
use crate::job::log::{Entry, Stream};
use crate::job::run::{Endpoint, Hold, ObjectRef, Outcome, RunId, Task};
use crate::job::samples::Sample;
use crate::job::spec::JobSpec;
use crate::queue::volume::Volume;
use crate::reason::Reason;
use crate::text::clean;
use crate::units::duration::Period;
use crate::units::resources::Resources;
use crate::{DateTime, StringMap, is_default};

/// The version is raised when a change would mislead an executor that has not been upgraded.
pub const VERSION: u32 = 1;
/// The largest message, whether it is sent whole or in parts. The limit is high because the nodes
/// of a large cluster come to megabytes.
pub const MESSAGE_BYTES: usize = 64 << 20;

/// The server, as the executor of one cluster sees it.
#[async_trait]
pub trait ControlPlane: Send + Sync {
    /// Begins or renews the executor's term. `None` means that another executor holds the cluster.
    async fn claim(&self, request: &Claim) -> Result<Option<ExecutorTerm>, ProtocolError>;

    /// Ends the term, so that a successor need not wait for it to expire.
    async fn resign(&self, fence: Fence) -> Result<(), ProtocolError>;

    /// Waits up to `request.wait` for runs that the executor lacks or that have changed.
    async fn lease(
        &self,
        fence: Fence,
        request: &LeaseRequest,
    ) -> Result<LeaseResponse, ProtocolError>;

    /// Records the reports, and returns an ack for each in the same order.
    async fn report(&self, fence: Fence, reports: &[Report]) -> Result<Vec<Ack>, ProtocolError>;

    /// Stores a batch of log entries, unless a batch with its number has been stored already.
    async fn append_logs(&self, fence: Fence, batch: &LogBatch) -> Result<Ack, ProtocolError>;
}

/// All that an executor calls.
pub trait Server: ControlPlane + files::FileStore {}

impl<T: ControlPlane + files::FileStore> Server for T {}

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

/// The number of a term. It grows with each takeover, and the server refuses calls with an older
/// one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence(pub i64);

/// An executor's request to begin or renew its term.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub version: u32,
    pub executor: Uuid,
    pub cluster: ClusterInfo,
    /// For each kind, how many seconds ago the executor was last sure to know every object.
    pub synced: BTreeMap<String, u32>,
    /// Why the executor's other calls keep failing, if they do. The text is only shown to users,
    /// and has no effect on scheduling.
    #[serde(default)]
    pub trouble: Option<String>,
}

/// The cluster's nodes. Both fields are `None` where the executor cannot know the nodes, and jobs
/// are then admitted by quota alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub capacity: Option<Capacity>,
    pub nodes: Option<Vec<Node>>,
}

/// The answer to a claim that has been granted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorTerm {
    pub cluster: String,
    pub fence: Fence,
    /// How long the term lasts unless another claim renews it.
    pub valid_for: Duration,
    /// This id marks the installation's objects, so that it never touches those of another.
    pub installation: String,
    /// Where queues put their jobs, and so where objects may have been left behind.
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseRequest {
    /// The runs that the executor is working on, each with the revision that it has.
    pub held: Vec<HeldRun>,
    /// The other runs whose objects the executor has found in the cluster.
    pub found: Vec<RunId>,
    /// The inventory is sent when it has changed. A cluster gets no run before its current executor
    /// has sent one.
    pub inventory: Option<Inventory>,
    /// The revision of the cluster's settings that the executor has, or 0 if it has none.
    pub settings_revision: i32,
    /// How many more runs the executor will take.
    pub max_leases: usize,
    /// The sessions that the executor has heard of, and that are not to be offered again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sessions: Vec<Uuid>,
    /// How long the server may wait for news before it answers.
    pub wait: Duration,
    /// An executor that can go on from a cursor says so with this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delta: Option<Delta>,
}

impl LeaseRequest {
    pub fn cursor(&self) -> Option<&str> {
        self.delta.as_ref()?.after.as_deref()
    }

    pub fn node_changes(&self) -> Option<&NodeChanges> {
        self.delta.as_ref()?.nodes.as_ref()
    }

    pub fn tells_of_nodes(&self) -> bool {
        self.inventory.is_some() || self.node_changes().is_some()
    }

    /// The runs that the executor holds, wants or has found.
    pub fn named_runs(&self) -> impl Iterator<Item = &RunId> {
        let wanted = self.delta.iter().flat_map(|delta| &delta.wanted);
        let held = self.held.iter().map(|held| &held.run);
        held.chain(wanted).chain(&self.found)
    }
}

/// Asks for only what has changed, so that an exchange costs little however large the cluster is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delta {
    /// The cursor of the last answer. With it, `held` names only the runs that the executor asks
    /// about. Without it, `held` is complete and the fields below are empty.
    pub after: Option<String>,
    /// Runs that the executor asks about, and does not hold.
    pub wanted: Vec<RunId>,
    pub nodes: Option<NodeChanges>,
}

/// How the nodes differ from those that the executor has last sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeChanges {
    pub changed: Vec<Node>,
    pub removed: Vec<String>,
    pub capacity: Capacity,
}

/// What an answer to a [`Delta`] adds. If it is missing, the server has not followed the delta, and
/// the executor's next request has to be complete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Continuation {
    pub cursor: String,
    /// New runs for which the executor had no room. It asks for them when it has.
    pub offered: Vec<RunId>,
    /// Runs that have changed. The executor asks about them at once.
    pub revised: Vec<RunId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeaseResponse {
    /// Runs that the executor did not hold, or held at another revision.
    pub leases: Vec<Lease>,
    /// Held runs to cancel or preempt.
    pub stops: Vec<Stop>,
    /// The cluster's settings and their revision, if the executor has another revision.
    pub settings: Option<RevisedSettings>,
    /// Those of the held and found runs that have ended or never existed. That cannot change, so
    /// even an executor that has been replaced may remove their objects.
    pub ended: Vec<RunId>,
    /// Users wait for the executor to dial back for these.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sessions: Vec<SessionOffer>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub continuation: Option<Continuation>,
}

/// A session whose user may enter this container.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionOffer {
    pub id: Uuid,
    pub run: RunId,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    pub container: String,
}

/// A run that an executor is working on. It is sent as the array `[run, revision]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(RunId, i32)", into = "(RunId, i32)")]
pub struct HeldRun {
    pub run: RunId,
    pub revision: i32,
}

impl From<(RunId, i32)> for HeldRun {
    fn from((run, revision): (RunId, i32)) -> Self {
        Self { run, revision }
    }
}

impl From<HeldRun> for (RunId, i32) {
    fn from(held: HeldRun) -> Self {
        (held.run, held.revision)
    }
}

/// A cluster's settings at one revision. They are sent as the array `[revision, settings]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(i32, ClusterSettings)", into = "(i32, ClusterSettings)")]
pub struct RevisedSettings {
    pub revision: i32,
    pub settings: ClusterSettings,
}

impl From<(i32, ClusterSettings)> for RevisedSettings {
    fn from((revision, settings): (i32, ClusterSettings)) -> Self {
        Self { revision, settings }
    }
}

impl From<RevisedSettings> for (i32, ClusterSettings) {
    fn from(revised: RevisedSettings) -> Self {
        (revised.revision, revised.settings)
    }
}

/// An order to stop a run, with the outcome that the run is to end with.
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
    /// The revision grows when the job is changed or asked to stop.
    pub revision: i32,
    pub owner: String,
    pub groups: Vec<String>,
    pub namespace: String,
    pub spec: JobSpec,
    #[serde(rename = "surroundings")]
    pub run_settings: RunSettings,
    /// What the run is charged.
    pub requests: Resources,
    /// The values for `spec.secrets`, in the same order. They are sent only until the objects
    /// exist. An item is `None` where the server has no value to give.
    pub secret_values: Vec<Option<SecretString>>,
    /// The list is empty until an executor has reported the run's objects.
    pub objects: Vec<ObjectRef>,
    /// The rule is recorded with the objects, unless an older executor or server recorded those.
    #[serde(default)]
    pub completion: Option<Completion>,
    /// Whether the objects have been released, so that they may start pods.
    pub released: bool,
    pub started_at: Option<DateTime>,
    /// The outcome is set once the run has to stop.
    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Hold>,
    pub tasks: Vec<Task>,
    pub streams: Vec<Stream>,
    /// The number of the last log batch stored.
    pub log_batches: i64,
}

/// What shapes a run's objects beside its job: administrators' settings, and the job's history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunSettings {
    /// The volumes that the job may mount.
    pub volumes: Vec<Volume>,
    pub kueue: Option<String>,
    pub volcano: Option<String>,
    /// The node selector and the tolerations are those of the run's pool.
    pub node_selector: StringMap,
    pub tolerations: Vec<Toleration>,
    /// The zones or racks that admission has chosen.
    pub domains: Vec<Domain>,
    /// Nodes that have failed the job before.
    pub bad_nodes: Vec<String>,
    /// Admission has found room without `bad_nodes`, so they are ruled out, and not only avoided.
    pub excludes_bad_nodes: bool,
    /// What earlier runs have done of a Job's work, and this one need not do again.
    pub finished: FinishedTasks,
    /// The queue's cap, for a job that has `holdOnFailure`.
    #[serde(skip_serializing_if = "is_default")]
    pub max_hold: Option<Period>,
}

/// Keeps one role's pods, or all, under one value of a node label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    pub role: Option<String>,
    pub label: String,
    /// The value is `None` where the nodes are not known, so that the pods have to agree on one
    /// among themselves.
    pub value: Option<String>,
}

/// The executor's news of one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub run: RunId,
    /// The run's workloads. Once some are recorded, a report that names others is ignored.
    pub objects: Vec<ObjectRef>,
    /// The endpoints are recorded with the workloads.
    pub endpoints: Vec<Endpoint>,
    /// The rule is recorded with the workloads.
    #[serde(default)]
    pub completion: Option<Completion>,
    /// The tasks that changed.
    pub tasks: Vec<Task>,
    pub progress: Progress,
}

impl Report {
    /// Returns the least that still moves the run on, for when the whole report cannot be recorded.
    ///
    /// Of the tasks it keeps only the first to have started, because a run that has started must
    /// never be taken for one that has not.
    pub fn reduced(&self) -> Self {
        let first_started = self
            .tasks
            .iter()
            .filter(|task| task.started_at.is_some())
            .min_by_key(|task| task.started_at);
        let mut tasks = Vec::new();
        if let Some(task) = first_started {
            tasks.push(Task {
                message: clean(&task.message),
                containers: Vec::new(),
                ..task.clone()
            });
        }
        let mut progress = self.progress.clone();
        progress.clean_messages();
        Self {
            run: self.run.clone(),
            objects: self.objects.clone(),
            endpoints: self.endpoints.clone(),
            completion: self.completion.clone(),
            tasks,
            progress,
        }
    }
}

/// How far a run has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Progress {
    /// The objects cannot be created yet.
    Delayed(Reason),
    /// The objects exist and are held back. The executor releases them only if this is accepted.
    Created,
    /// The objects are released, and the program has not started.
    Waiting(Reason),
    /// The program has started.
    Running { since: DateTime, reason: Reason },
    /// The run has failed, and is kept for a shell. Only a job with `holdOnFailure` gets here.
    Held(Hold),
    /// The outcome is settled, and pods are still to be stopped.
    Stopping(Outcome),
    /// No pod is running, and the logs are stored. The verdict `returned` gives the lease back.
    Ended {
        outcome: Outcome,
        logs_complete: bool,
    },
}

impl Progress {
    /// Makes the text that came from the cluster fit for storage.
    fn clean_messages(&mut self) {
        match self {
            Self::Created => {}
            Self::Delayed(reason) | Self::Waiting(reason) | Self::Running { reason, .. } => {
                reason.message = clean(&reason.message);
            }
            Self::Held(Hold { outcome, .. })
            | Self::Stopping(outcome)
            | Self::Ended { outcome, .. } => {
                outcome.reason.message = clean(&outcome.reason.message);
                if let Some(failure) = &mut outcome.failure {
                    failure.reason = clean(&failure.reason);
                }
            }
        }
    }
}

/// The server's answer to one report or log batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ack {
    Accepted,
    /// The report was recorded, but the run has to stop.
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
    /// A run's batches are numbered from 1, so that one sent twice is stored once. The number of a
    /// rejected batch is not used again.
    pub number: i64,
    pub streams: Vec<Stream>,
    pub entries: Vec<Entry>,
    /// Samples of what pods use travel with their logs. These are by the pod's UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub samples: BTreeMap<String, Vec<Sample>>,
}
