//! The types that describe a workload of any kind, and the result of rendering a job.

use std::sync::Arc;

use regatta_model::job::completion::Completion;
use regatta_model::job::run::Endpoint;
use regatta_model::units::resources::Resources;
use serde_json::Value;

use crate::json::Json;

/// A type of Kubernetes object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    /// Identifies the kind. Its name alone does not, since two groups have a PaddleJob and one
    /// group has two MPIJobs.
    pub fn id(self) -> String {
        format!("{}/{}", self.api_version, self.name)
    }
}

/// The pods of a workload that share a template.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub role: String,
    /// The largest number of these pods that run at once.
    pub count: u32,
    /// The JSON pointer to the pod template.
    pub template: String,
    /// The container that decides a pod's outcome.
    pub main_container: String,
    /// What each pod asks for, where the template does not tell.
    pub requests: Option<Resources>,
    /// What an init container requests that the operator adds to each pod.
    pub injected: Resources,
}

impl PodSet {
    /// Describes the template at a JSON pointer, and takes its first container as the main one.
    pub fn at(object: &Value, role: &str, count: u32, template: String) -> Self {
        let main_container = object.at(&template).at("/spec/containers/0/name").text();
        Self {
            role: role.to_owned(),
            count,
            main_container: main_container.to_owned(),
            template,
            requests: None,
            injected: Resources::default(),
        }
    }
}

/// How far a workload has come, according to its controller.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Pending,
    Running,
    Suspended,
    Succeeded,
    Failed(WorkloadFailure),
}

impl Phase {
    /// Tells whether the controller has given its verdict.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed(_))
    }
}

/// A controller's verdict that its workload has failed.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadFailure {
    /// The controller's own words.
    pub account: String,
    pub cause: FailureCause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureCause {
    /// The workload has passed a deadline of its own.
    Deadline,
    /// The program has exited with this code, which no container's status shows.
    ExitCode(i32),
    Other,
}

/// The host names that a kind derives from its object's name.
#[derive(Debug, Default)]
pub struct HostNames {
    pub pods: Vec<HostPattern>,
    /// The Service that the controller makes, and that the pods' names are under.
    pub service: Option<String>,
}

/// A host name is the object's name, then the stem, and then some indexes with a dash before each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern {
    pub stem: String,
    pub indexes: usize,
}

impl HostPattern {
    /// Makes the pattern of `NAME-ROLE`, followed by this many indexes.
    pub fn of_role(role: &str, indexes: usize) -> Self {
        Self {
            stem: format!("-{role}"),
            indexes,
        }
    }
}

/// What a workload's `status` says.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub phase: Phase,
    /// Some pod may exist and not have ended.
    pub active: bool,
    pub pods_ready: bool,
}

impl Status {
    /// Derives the whole status from the phase, for kinds whose status counts no pods.
    pub fn of(phase: Phase) -> Self {
        let is_running = phase == Phase::Running;
        Self {
            phase,
            active: is_running,
            pods_ready: is_running,
        }
    }
}

/// A pod set with its finished template.
pub struct RenderedPodSet {
    pub set: PodSet,
    /// Where a role is split over many Jobs, which differ only in their ranks, all share the
    /// template of the first.
    pub template: Arc<Value>,
}

/// The objects of one run, and what was learned in making them.
#[derive(Default)]
pub struct Rendered {
    /// The objects that make pods. They are held back until the executor releases them.
    pub workloads: Vec<Value>,
    /// The other objects that the pods need. The first workload is to own these.
    pub companions: Vec<Value>,
    pub completion: Completion,
    /// The status that the first workload is to begin with, where earlier runs did part of its work.
    pub initial_status: Option<Value>,
    /// The pod sets of all workloads.
    pub pod_sets: Vec<RenderedPodSet>,
    pub endpoints: Vec<Endpoint>,
    /// The job's field for whose sake the pods must have the agent.
    pub field_needing_agent: Option<&'static str>,
    pub warnings: Vec<String>,
}
