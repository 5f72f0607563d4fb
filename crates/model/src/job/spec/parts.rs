//! The parts of a job that have fields of their own.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::Command;
use crate::units::resources::Resources;
use crate::{StringMap, is_default, word_enum};

word_enum!(
    /// `auto` uses the operator where it is installed, and plain Jobs elsewhere.
    OperatorUse { Auto = "auto", Always = "always", Never = "never" }
);

/// What one role's pods have of their own. Maps are merged over the job's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(as = RoleSpec)]
pub struct Role {
    /// The default is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<Command>,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: StringMap,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub flavour: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schema(value_type = Option<Object>)]
    pub pod_template: Option<Value>,
}

/// The job starts with `replicas` workers, and goes on as long as `minReplicas` are left.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Elastic {
    pub min_replicas: u32,
    /// How often the workers may regroup. The default is 3.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_restarts: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    /// A registered volume.
    pub name: String,
    /// Where it appears.
    pub path: String,
    /// Only this folder of the volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sub_path: Option<String>,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Port {
    pub port: u16,
    /// The default is `port-` and the number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Also publish it through an Ingress, where the cluster has a domain for that.
    #[serde(default)]
    pub ingress: bool,
}

impl Port {
    /// Returns the name that the user gave, or else one made from the number.
    pub fn name(&self) -> String {
        match &self.name {
            Some(name) => name.clone(),
            None => format!("port-{}", self.port),
        }
    }
}

/// An init container or a sidecar. It has the job's variables, files and volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Helper {
    pub name: String,
    /// The default is the job's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<Command>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: StringMap,
    /// An init container defaults to the job's CPU and memory, a sidecar to 100m and 256Mi.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
}

/// Keeps all of a job's pods on nodes with one value of a label, such as a zone or a rack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Topology {
    /// A node label. The job waits until it fits under one value of it.
    #[serde(skip_serializing_if = "is_default")]
    pub required: Option<String>,
    /// The same, but the job is spread out rather than kept waiting.
    #[serde(skip_serializing_if = "is_default")]
    pub preferred: Option<String>,
}

impl Topology {
    /// Returns the node label, whether it is required or only preferred.
    pub fn label(&self) -> &str {
        self.required
            .as_deref()
            .or(self.preferred.as_deref())
            .unwrap_or_default()
    }
}
