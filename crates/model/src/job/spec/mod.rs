//! The job that a user submits.
//!
//! [`JobSpec`] is both the API's input and what the database stores. Its doc comments, and those of
//! its parts, are published in the OpenAPI document.

mod parts;
mod related_jobs;
mod results;
mod retry;
mod scalars;
mod slurm;
mod validate;
mod watching;

use std::collections::BTreeMap;

pub use parts::{Elastic, Helper, Mount, OperatorUse, Port, Role, Topology};
pub use related_jobs::{ARRAY_VALUE_VARIABLE, Array, ArrayPlace, Condition, Dependency};
pub use results::{Input, OutputPattern, Outputs};
pub use retry::Retry;
pub use scalars::{Command, File, Priority};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use slurm::{SLURM, Slurm};
use utoipa::ToSchema;
pub(crate) use validate::LONGEST_NAME;
pub use validate::{MAX_PARTS, MAX_REPLICAS, check_resources};

pub use watching::{Stall, StallAction, TimeoutWarning, WarningSignal};

use crate::auth::secret::SecretRef;
use crate::notification::Notify;
use crate::units::duration::Period;
use crate::units::quantity::Quantity;
use crate::units::resources::Resources;
use crate::{DateTime, StringMap, is_default, word_enum};

/// A job as submitted. `image` and `command` alone are enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({"image": "python:3.12", "command": "python -c 'print(6 * 7)'"}))]
pub struct JobSpec {
    /// Free text.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Where the job waits. The default is `default`, or else the only queue that the user may submit to.
    #[serde(skip_serializing_if = "is_default")]
    pub queue: Option<String>,
    /// One of the queue's pools. Without it, any of them will do.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// A free-form name that groups one owner's jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub job_set: Option<String>,
    /// `standalone` (the default), `pytorch`, `tensorflow`, `paddle`, `xgboost`, `jax`, `mpi`, `ray`, `slurm`, `spark`,
    /// `trainjob`, `jobset` or `argo`.
    #[serde(skip_serializing_if = "is_default")]
    pub framework: Option<String>,
    /// Whether to use the framework's operator. The default is the cluster's choice.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<OperatorUse>,
    /// How many pods, shared out among the framework's roles.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// Pods by role, in place of `replicas`. A role inherits the job's fields.
    #[serde(skip_serializing_if = "is_default")]
    pub roles: BTreeMap<String, Role>,
    /// For PyTorch, MPI and TrainJob. The default is one for each GPU, or one.
    #[serde(skip_serializing_if = "is_default")]
    pub processes_per_pod: Option<u32>,
    /// For PyTorch: lets workers leave and rejoin.
    #[serde(skip_serializing_if = "is_default")]
    pub elastic: Option<Elastic>,
    /// For framework `slurm`, whose `command` is an sbatch script.
    #[serde(skip_serializing_if = "is_default")]
    pub slurm: Option<Slurm>,
    /// Settings of one framework, such as Spark's `mainClass`.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub options: StringMap,
    /// A Kubernetes object to run, in place of `framework`, `image` and `command`.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = Option<Object>)]
    pub manifest: Option<Value>,
    /// ConfigMaps that the manifest refers to. Each run gets copies.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = Vec<Object>)]
    pub config_maps: Vec<Value>,
    /// Services that lead to the manifest's pods. Each run gets copies.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = Vec<Object>)]
    pub services: Vec<Value>,
    /// For a manifest: the container whose end is its pod's end. The others then run as sidecars.
    #[serde(skip_serializing_if = "is_default")]
    pub main_container: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub image_pull_policy: Option<PullPolicy>,
    /// Secrets in the queue's namespace that hold registry credentials.
    #[serde(skip_serializing_if = "is_default")]
    pub image_pull_secrets: Vec<String>,
    /// Without one, the image's own entry point runs.
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<Command>,
    #[serde(skip_serializing_if = "is_default")]
    pub working_dir: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: StringMap,
    /// Lets Kubernetes replace `$(NAME)` in `command` and `env`.
    #[serde(skip_serializing_if = "is_default")]
    pub expand_variables: bool,
    /// Per pod. Missing CPU and memory come from the queue.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// Limits above the requests in `resources`, or one for CPU.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Resources,
    /// The size of `/dev/shm`, which counts as memory. The default is the memory limit, and 0 leaves it at 64 MB.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_memory: Option<Quantity>,
    /// A named size, in place of `resources`.
    #[serde(skip_serializing_if = "is_default")]
    pub flavour: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretRef>,
    /// Small files by path. A relative path is in the working directory.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, File>,
    /// The id of a snapshot from `/snapshots`. The job starts in a writable copy of that folder.
    #[serde(skip_serializing_if = "is_default")]
    pub code: Option<String>,
    /// Other jobs' outputs to put in the working directory. The job waits for those jobs to succeed.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Vec<Input>,
    /// Files and folders to keep, as patterns below the working directory. `true` keeps only
    /// `$REGATTA_OUTPUT_DIR`.
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Outputs,
    /// Gives `$REGATTA_CHECKPOINT_DIR`, whose files carry over to the job's next run.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoints: bool,
    /// A registered volume on which the checkpoints stay. The default is the queue's, and without one they are stored.
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint_volume: Option<String>,
    /// The id of another job of the owner's, whose checkpoints this one starts from.
    #[serde(skip_serializing_if = "is_default")]
    pub resume_from: Option<String>,
    /// A shell script that runs before `command`, in each pod's main container.
    #[serde(skip_serializing_if = "is_default")]
    pub setup: Option<String>,
    /// Whether Regatta's agent starts the command. It does by default wherever it can, but not in a manifest.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<bool>,
    /// The command runs in the session that attaches to the job, and the job ends with that session.
    #[serde(skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// How long the pods of a failed run are kept for a shell. The queue's `maxHold` caps it.
    #[serde(skip_serializing_if = "is_default")]
    pub hold_on_failure: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    pub stall: Option<Stall>,
    #[serde(skip_serializing_if = "is_default")]
    pub notify: Option<Notify>,
    /// Names such as `loss`, whose values are read from the log.
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<String>,
    /// Registered volumes to mount.
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<Mount>,
    /// Ports of the leading pod, which get a Service.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<Port>,
    /// Run in order before the command.
    #[serde(skip_serializing_if = "is_default")]
    pub init_containers: Vec<Helper>,
    /// Run beside the command, and end with it.
    #[serde(skip_serializing_if = "is_default")]
    pub sidecars: Vec<Helper>,
    /// Merged over each pod's template. A container without a name is the main one.
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = Option<Object>)]
    pub pod_template: Option<Value>,
    pub priority: Priority,
    pub retry: Retry,
    /// `false` keeps it from being preempted, drained or suspended once it has a run.
    #[serde(skip_serializing_if = "is_default")]
    pub preemptible: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
    #[serde(skip_serializing_if = "is_default")]
    pub array: Option<Array>,
    /// The variables of `env` that set the job apart in a sweep. An array names its own here.
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: Vec<String>,
    /// It starts only after these, and is cancelled if that can no longer happen.
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on: Vec<Dependency>,
    /// The longest that one run may be running.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    pub warn: Option<TimeoutWarning>,
    /// How often the job waits again after its timeout, without spending a retry.
    #[serde(skip_serializing_if = "is_default")]
    pub requeue_on_timeout: u16,
    /// It is not admitted before this time.
    #[serde(skip_serializing_if = "is_default")]
    pub not_before: Option<DateTime>,
    /// The time between SIGTERM and SIGKILL. The default is 30 seconds.
    #[serde(skip_serializing_if = "is_default")]
    pub grace_period: Option<Period>,
    /// How long the other ranks may go on once the leader has succeeded. The default is 10 seconds.
    #[serde(skip_serializing_if = "is_default")]
    pub peer_timeout: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: StringMap,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
}

impl JobSpec {
    /// A job is preemptible unless it says otherwise.
    pub fn is_preemptible(&self) -> bool {
        self.preemptible != Some(false)
    }

    /// Returns the name of the job's queue, which is the default queue if the job names none.
    pub fn queue(&self) -> &str {
        self.queue.as_deref().unwrap_or(crate::queue::DEFAULT_QUEUE)
    }
}

word_enum!(PullPolicy { Always = "Always", IfNotPresent = "IfNotPresent", Never = "Never" });
