//! A job's roles, each with its count and pod template.
//!
//! A framework makes the [`Layout`], and a kind builds its object from it. Neither needs to know
//! more of the other.

use regatta_model::job::spec::{JobSpec, Role};
use regatta_model::units::resources::is_gpu;
use serde_json::Value;

use crate::context::Context;
use crate::json::Json;

/// Bounds the number of processes that is derived from a pod's GPUs.
const MOST_DERIVED_PROCESSES: u64 = 1024;

pub struct Layout<'a> {
    pub spec: &'a JobSpec,
    pub context: &'a Context<'a>,
    /// The name of the run's main object.
    pub name: String,
    /// The roles that have pods, in rank order.
    pub roles: Vec<RoleLayout>,
}

impl Layout<'_> {
    pub fn role(&self, name: &str) -> Option<&RoleLayout> {
        self.roles.iter().find(|role| role.name == name)
    }

    pub fn pods(&self) -> u32 {
        self.roles.iter().map(|role| role.replicas).sum()
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.spec.options.get(key).map(String::as_str)
    }

    /// A pod starts one process for each of a worker's GPUs, unless the job says otherwise.
    pub fn processes_per_pod(&self) -> u32 {
        if let Some(processes) = self.spec.processes_per_pod {
            return processes;
        }
        let gpus = self.roles.last().and_then(|role| gpus_of(&role.settings));
        gpus.unwrap_or(1).clamp(1, MOST_DERIVED_PROCESSES) as u32
    }
}

pub struct RoleLayout {
    pub name: String,
    pub replicas: u32,
    /// The role's settings, including those that it inherits from the job.
    pub settings: Role,
    /// Whether the role names a command itself, as opposed to inheriting the job's.
    pub has_own_command: bool,
    pub template: Value,
}

impl RoleLayout {
    /// Returns the template for a kind that needs the main container to have a certain name.
    pub fn template_with(&self, main_container: &str) -> Value {
        let mut template = self.template.clone();
        *template.make("/spec/containers/0/name") = main_container.into();
        template
    }

    /// Returns the template for a role whose operator supplies the command.
    pub fn template_without_jobs_command(&self) -> Value {
        let mut template = self.template.clone();
        if !self.has_own_command {
            template.remove("/spec/containers/0/command");
        }
        template
    }
}

/// Returns how many GPUs each pod of a role has, of whichever make.
pub fn gpus_of(role: &Role) -> Option<u64> {
    role.resources
        .iter()
        .filter(|(name, _)| is_gpu(name))
        .map(|(_, amount)| amount.units())
        .max()
}

/// Keeps the Kubernetes API token out of a pod, unless the pod names a service account of its own.
pub fn without_token(mut template: Value) -> Value {
    if template.at("/spec/serviceAccountName").is_null() {
        template.set_default("/spec/automountServiceAccountToken", false);
    }
    template
}
