//! What a user submits.

mod scalars;
mod validate;

use std::collections::BTreeMap;

pub use scalars::{Command, File, Priority};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
pub use validate::check_resources;

use super::duration::Period;
use super::resources::Resources;
use super::secret::SecretRef;
use super::{StringMap, is_default, word_enum};

pub const DEFAULT_GRACE_PERIOD: Period = Period::seconds(30);

/// A job as submitted. `image` and `command` alone are enough.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({"image": "python:3.12", "command": "python -c 'print(6 * 7)'"}))]
pub struct JobSpec {
    /// Free text.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Where the job waits. The default is `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub queue: Option<String>,
    /// A free-form name that groups one owner's jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub job_set: Option<String>,
    /// The default is `standalone`.
    #[serde(skip_serializing_if = "is_default")]
    pub framework: Option<String>,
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
    /// A named size, in place of `resources`.
    #[serde(skip_serializing_if = "is_default")]
    pub flavour: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretRef>,
    /// Small files by path. A relative path is in the working directory.
    #[serde(skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, File>,
    pub priority: Priority,
    pub retry: Retry,
    /// The longest that one run may be running.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Period>,
    /// The time between SIGTERM and SIGKILL. The default is 30 seconds.
    #[serde(skip_serializing_if = "is_default")]
    pub grace_period: Option<Period>,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: StringMap,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
}

impl JobSpec {
    pub fn queue(&self) -> &str {
        self.queue.as_deref().unwrap_or(super::queue::DEFAULT_QUEUE)
    }
}

word_enum!(PullPolicy { Always = "Always", IfNotPresent = "IfNotPresent", Never = "Never" });

/// How often a job is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Retry {
    /// After the program's own failures.
    pub limit: u16,
    /// After evictions and lost nodes.
    pub infrastructure: u16,
}

impl Default for Retry {
    fn default() -> Self {
        Self { limit: 0, infrastructure: 3 }
    }
}
