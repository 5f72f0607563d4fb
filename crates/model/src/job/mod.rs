//! Jobs, as the API shows them.
//!
//! A user submits a [`JobSpec`], which is stored as a [`Job`]. Each attempt at the job is a
//! [`run::Run`], and each pod of a run is a [`run::Task`]. When a run ends, [`lifecycle`] decides
//! whether the job ends too or goes back to its queue.

pub mod category;
pub mod completion;
pub mod demand;
pub mod efficiency;
pub mod event;
pub mod explanation;
mod exported;
pub mod lifecycle;
pub mod log;
pub mod metrics;
pub mod progress;
pub mod run;
pub mod samples;
pub mod set;
pub mod spec;
pub mod statistics;
pub mod submission;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::job::progress::JobProgress;
use crate::job::run::Endpoint;
use crate::job::spec::{ArrayPlace, JobSpec, Priority};
use crate::reason::Reason;
use crate::units::duration::Period;
use crate::units::resources::Resources;
use crate::{DateTime, StringMap, is_default, word_enum};

/// The most jobs that one batch or one array may make.
pub const MAX_BATCH: usize = 10_000;

word_enum!(JobState {
    Queued = "queued",
    Starting = "starting",
    Running = "running",
    Stopping = "stopping",
    Suspended = "suspended",
    Succeeded = "succeeded",
    Failed = "failed",
    Cancelled = "cancelled",
});

impl JobState {
    /// Whether the job has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

/// The container that made a run fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub task: String,
    pub container: String,
    /// Kubernetes' word for it, such as `Error`, `OOMKilled` or `ErrImagePull`.
    pub reason: String,
    pub exit_code: Option<i32>,
    /// The end of that container's log.
    pub last_lines: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub id: String,
    /// The submitted name, or else the id.
    pub name: String,
    pub queue: String,
    pub owner: String,
    pub job_set: Option<String>,
    pub state: JobState,
    pub reason: Reason,
    pub priority: Priority,
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: StringMap,
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
    /// What the job is charged while it runs, over all its pods.
    pub requests: Resources,
    /// How many runs it has had.
    pub attempts: i32,
    pub exit_code: Option<i32>,
    pub failure: Option<Failure>,
    /// Its ports, while it has a run.
    pub endpoints: Vec<Endpoint>,
    /// Since when its run's cluster has been out of reach. Its state is the last that was known.
    pub stale_since: Option<DateTime>,
    /// While its failed run is kept for a shell: when that ends. `failure` and `exitCode` are set meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_until: Option<DateTime>,
    /// Of its latest run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Option<JobProgress>,
    pub array: Option<ArrayPlace>,
    /// The variables that set it apart in its sweep.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub parameters: StringMap,
    pub rerun_of: Option<String>,
    /// The id that a PaddleFlow client gave it.
    pub alias: Option<String>,
    #[serde(skip)]
    pub origin: Option<serde_json::Value>,
    pub created_at: DateTime,
    /// When its first run began to run.
    pub started_at: Option<DateTime>,
    pub finished_at: Option<DateTime>,
    /// How long its runs that have ended were running, together.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ran_seconds: Option<i64>,
    /// When its present run began to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running_since: Option<DateTime>,
    /// With defaults filled in. Lists leave out `files`, `manifest` and `configMaps`.
    pub spec: JobSpec,
    /// What Regatta changed or doubts in the submission.
    pub warnings: Vec<String>,
}

impl Job {
    /// Returns how long the job has run, without the waits between its runs.
    pub fn seconds_run(&self, now: DateTime) -> Option<i64> {
        let of_present = self
            .running_since
            .map(|since| (now - since).num_seconds().max(0));
        [self.ran_seconds, of_present]
            .into_iter()
            .flatten()
            .reduce(i64::saturating_add)
    }

    /// Writes the job's parameters as in `LR=0.1 WIDTH=64`, if it has any.
    pub fn parameters_as_text(&self) -> Option<String> {
        let mut words = Vec::new();
        for (name, value) in &self.parameters {
            words.push(match name.as_str() {
                spec::ARRAY_VALUE_VARIABLE => value.clone(),
                _ => format!("{name}={value}"),
            });
        }
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// Returns the array whose id is this job's, if it has further jobs.
    pub fn array_that_it_leads(&self) -> Option<&ArrayPlace> {
        self.array
            .as_ref()
            .filter(|place| place.id == self.id && place.size > 1)
    }
}

/// What another API, such as PaddleFlow's, keeps with a job that was submitted through it.
#[derive(Clone, Debug, Default)]
pub struct Provenance {
    pub alias: Option<String>,
    pub origin: Option<serde_json::Value>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"jobs": [{"image": "busybox", "command": "true"}]}))]
pub struct Batch {
    pub jobs: Vec<JobSpec>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SubmittedBatch {
    /// In the order submitted.
    pub items: Vec<Job>,
}

/// What a submission would create.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct DryRun {
    /// Kubernetes objects. Secrets have no values here.
    #[schema(value_type = Vec<Object>)]
    pub objects: Vec<Box<serde_json::value::RawValue>>,
    pub warnings: Vec<String>,
    /// How many jobs it would make. Of an array, only the first has its objects here.
    #[serde(default)]
    pub jobs: usize,
    /// It is for the first of the jobs.
    #[serde(default, flatten)]
    pub forecast: explanation::Forecast,
}

/// Changes a job. Fields left out stay as they are.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(example = json!({"priority": 100, "labels": {"team": "vision"}}))]
pub struct JobPatch {
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<Priority>,
    /// Merged into the job's labels. Null removes one.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, Option<String>>,
    /// Merged into the job's annotations. Null removes one.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, Option<String>>,
    /// `0` removes the limit.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Period>,
    /// Only while the job waits.
    #[serde(skip_serializing_if = "is_default")]
    pub queue: Option<String>,
}

impl JobPatch {
    pub fn apply_to(&self, spec: &mut JobSpec) {
        if let Some(priority) = self.priority {
            spec.priority = priority;
        }
        if let Some(timeout) = self.timeout {
            spec.timeout = Some(timeout);
        }
        if spec.timeout == Some(Period::seconds(0)) {
            spec.timeout = None;
        }
        if let Some(queue) = &self.queue {
            spec.queue = Some(queue.clone());
        }
        apply_changes(&self.labels, &mut spec.labels);
        apply_changes(&self.annotations, &mut spec.annotations);
    }
}

/// Sets each key that has a value in `changes`, and removes each that has none.
fn apply_changes(changes: &BTreeMap<String, Option<String>>, target: &mut StringMap) {
    for (key, change) in changes {
        match change {
            Some(value) => target.insert(key.clone(), value.clone()),
            None => target.remove(key),
        };
    }
}

/// Chooses jobs. All given conditions must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", default)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// Any of these states. Repeat the parameter, or separate with commas.
    #[param(required = false)]
    pub state: Vec<JobState>,
    pub queue: Option<String>,
    pub owner: Option<String>,
    pub job_set: Option<String>,
    /// `key=value`, or `key` for any value. Repeat the parameter, or separate with commas.
    #[param(required = false)]
    pub label: Vec<String>,
    /// Part of the name, in any case.
    pub name: Option<String>,
    /// The whole name, in its own case.
    pub exact_name: Option<String>,
    /// How the id begins.
    pub id_prefix: Option<String>,
    /// The id that a PaddleFlow client gave it.
    pub alias: Option<String>,
    pub created_after: Option<DateTime>,
    pub created_before: Option<DateTime>,
    pub started_after: Option<DateTime>,
    /// By its latest event.
    pub updated_after: Option<DateTime>,
    pub finished_after: Option<DateTime>,
    pub finished_before: Option<DateTime>,
}
