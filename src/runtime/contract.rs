//! What Regatta needs to know of a Kubernetes kind that makes pods.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

/// Pods that share a template.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub role: String,
    pub count: u32,
    /// The JSON pointer to the pod template.
    pub template: String,
    /// The container that decides a pod's outcome.
    pub main_container: String,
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

pub trait Runtime: Sync {
    fn kind(&self) -> Kind;

    /// In rank order, leader first.
    fn pod_sets(&self, object: &Value) -> Vec<PodSet>;

    /// The merge patch that keeps the object from starting pods, or lets it.
    fn suspension(&self, suspended: bool) -> Value;

    fn status(&self, object: &Value) -> Status;
}
