//! What Regatta needs to know of a Kubernetes kind that makes pods.

pub use regatta_model::job::completion::{Completion, Leaders};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::resources::Resources;
use serde_json::Value;

use crate::Json;
use crate::frameworks::Layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

impl Kind {
    /// Two groups have a PaddleJob and one has two MPIJobs, so a name alone is not enough.
    pub fn id(self) -> String {
        format!("{}/{}", self.api_version, self.name)
    }
}

/// Pods that share a template.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub role: String,
    /// The most that run at once.
    pub count: u32,
    /// The JSON pointer to the pod template.
    pub template: String,
    /// The container that decides a pod's outcome.
    pub main_container: String,
    /// What each pod asks for, where the template does not tell.
    pub requests: Option<Resources>,
}

impl PodSet {
    /// With the template's first container as the main one.
    pub fn at(object: &Value, role: &str, count: u32, template: String) -> Self {
        let main_container = object
            .at(&template)
            .at("/spec/containers/0/name")
            .text()
            .to_owned();
        Self {
            role: role.to_owned(),
            count,
            template,
            main_container,
            requests: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Pending,
    Running,
    Suspended,
    Succeeded,
    /// With the controller's own words.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub phase: Phase,
    /// Some pod may exist and not have ended.
    pub active: bool,
    pub pods_ready: bool,
}

impl Status {
    /// For kinds whose status counts no pods.
    pub fn of(phase: Phase) -> Self {
        Self {
            active: phase == Phase::Running,
            pods_ready: phase == Phase::Running,
            phase,
        }
    }
}

/// Changes the fields that Regatta must own, and notes each one that a manifest had set otherwise.
#[derive(Default)]
pub struct Overrides {
    pub warnings: Vec<String>,
}

impl Overrides {
    pub const RETRIES: &str = "only Regatta retries; see the job's `retry`";
    pub const CLEAN_UP: &str = "Regatta removes a run's objects once its logs are stored";

    pub fn set(&mut self, object: &mut Value, pointer: &str, value: impl Into<Value>, why: &str) {
        let (value, old) = (value.into(), object.at(pointer));
        if !old.is_null() && *old != value {
            self.warnings.push(format!(
                "{} is {value} in place of {old}: {why}.",
                field_of(pointer)
            ));
        }
        *object.make(pointer) = value;
    }

    pub fn remove(&mut self, object: &mut Value, pointer: &str, why: &str) {
        if object.remove(pointer).is_some() {
            self.warnings
                .push(format!("{} is left out: {why}.", field_of(pointer)));
        }
    }
}

/// A JSON pointer as a path in a message.
pub fn field_of(pointer: &str) -> String {
    let step = |step: &str| {
        if step.parse::<usize>().is_ok() {
            format!("[{step}]")
        } else {
            format!(".{}", step.replace("~1", "/"))
        }
    };
    pointer
        .split('/')
        .skip(1)
        .map(step)
        .collect::<String>()
        .trim_start_matches('.')
        .to_owned()
}

/// Objects are JSON, and may be a user's manifest: no method may assume that a field is there.
pub trait Runtime: Sync {
    fn kind(&self) -> Kind;

    /// Who provides the kind, unless Kubernetes itself does.
    fn operator(&self) -> Option<&'static str>;

    /// The fields of `spec`, in the notation of [`crate::checks::shape`].
    fn shape(&self) -> String;

    /// The `spec` for a job that is given as roles.
    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors>;

    /// What the operator's webhook would refuse, or what the operator would accept and then not run.
    fn validate(&self, object: &Value, faults: &mut ValidationErrors);

    /// Turns off the kind's own retries and clean-up, and writes out the defaults that charging relies on.
    fn take_over(&self, object: &mut Value, overrides: &mut Overrides);

    /// In rank order, leader first.
    fn pod_sets(&self, object: &Value) -> Vec<PodSet>;

    /// How many containers get a copy of the job's variables and mounts.
    fn main_container_count(&self, object: &Value) -> usize {
        self.pod_sets(object).len()
    }

    fn completion(&self, object: &Value) -> Completion;

    /// Whether all of its pods need room at once, or one of each role is enough to begin.
    fn starts_together(&self) -> bool {
        true
    }

    /// The label selector by which the operator itself finds the object's pods.
    fn pod_selector(&self, name: &str) -> String;

    /// The merge patch that keeps the object from starting pods, or lets it. `None` if the kind cannot be held back.
    fn suspension(&self, suspended: bool) -> Option<Value> {
        Some(serde_json::json!({"spec": {"suspend": suspended}}))
    }

    fn status(&self, object: &Value) -> Status;

    /// The PriorityClass that the object names.
    fn priority_class(&self, object: &Value) -> Option<String> {
        first_priority_class(self, object)
    }

    /// Sets the kind's own fields for Volcano. `false` if it has none, and so needs a PodGroup made for it.
    fn hand_to_volcano(&self, _object: &mut Value, _queue: &str) -> bool {
        false
    }

    /// Whether the kind has a place for this field of a pod's spec.
    fn can_set(&self, _field: &str) -> bool {
        true
    }

    /// For kinds without pod templates: moves what has been written to the stand-ins that `pod_sets` names.
    fn finish(&self, _object: &mut Value, _faults: &mut ValidationErrors) {}
}

pub fn first_priority_class(runtime: &(impl Runtime + ?Sized), object: &Value) -> Option<String> {
    let named = |set: PodSet| {
        object
            .at(&set.template)
            .at("/spec/priorityClassName")
            .as_str()
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
    };
    runtime.pod_sets(object).into_iter().find_map(named)
}
