//! Clusters, as their executors describe them and as the API shows them.

pub mod agent;
pub mod devices;
pub mod kubeconfig;
pub mod node;
pub mod pattern;
mod settings;
pub mod window;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use settings::{
    CheckAction, ClusterSettings, Ingress, PodDefaults, PodIssues, SubmissionRules,
};
use utoipa::ToSchema;

use crate::cluster::agent::{AgentInfo, AgentStatus};
use crate::cluster::node::Capacity;
use crate::job::spec::OperatorUse;
use crate::{DateTime, word_enum};

/// The default namespace for jobs. Jobs never share the namespace of a server or an executor that
/// runs in the cluster.
pub const JOBS_NAMESPACE: &str = "regatta-jobs";

/// What an executor knows of its cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInfo {
    /// Why the cluster cannot be reached, if it cannot.
    pub trouble: Option<String>,
    /// The cluster is the local back end, which runs processes in place of pods.
    pub local: bool,
    /// The operators' kinds that the cluster serves, each as `group/version/Kind`.
    pub kinds: Vec<String>,
    /// The kinds that the cluster serves but that cannot be used, each with the reason.
    pub broken_kinds: BTreeMap<String, String>,
    /// An executor that knows nothing of the agent leaves this out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentInfo>,
    /// The executor takes up users' sessions.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub sessions: bool,
    /// Those of the namespaces that jobs run in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claim_templates: Vec<devices::ClaimTemplate>,
    /// The preferences are not sent by the executor, but filled in from the cluster's settings.
    #[serde(skip)]
    pub preferences: Preferences,
}

/// Those of a cluster's settings that shape the objects made for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preferences {
    pub operators: Option<OperatorUse>,
    pub priority_classes: BTreeMap<String, i32>,
    pub ingress: Option<Ingress>,
    pub pod_defaults: PodDefaults,
    pub agent: Option<bool>,
    pub agent_image: Option<String>,
    pub dns_domain: Option<String>,
}

impl Preferences {
    /// Returns the PriorityClass with the highest threshold that a job's priority reaches.
    pub fn priority_class(&self, priority: i32) -> Option<&str> {
        let (name, _) = self
            .priority_classes
            .iter()
            .filter(|(_, threshold)| **threshold <= priority)
            .max_by_key(|(_, threshold)| **threshold)?;
        Some(name.as_str())
    }
}

word_enum!(
    /// Who reaches it: the server with its own credentials, the server with a stored `kubeconfig`, or an `executor`.
    Connection { Server = "server", Kubeconfig = "kubeconfig", Executor = "executor" }
);

/// A place where jobs run.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    #[serde(flatten)]
    pub settings: ClusterSettings,
    pub connection: Connection,
    /// For `regatta executor`. It is shown only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Whether an executor is connected and can reach the cluster, and its reports and logs are being recorded.
    pub healthy: bool,
    /// Why it is not healthy.
    pub trouble: Option<String>,
    /// When its executor last called.
    pub last_seen_at: Option<DateTime>,
    /// When it was last healthy, if it is not now.
    pub stale_since: Option<DateTime>,
    /// By kind: when the executor was last sure to know every object.
    #[schema(value_type = BTreeMap<String, String>)]
    pub synced_at: BTreeMap<String, DateTime>,
    /// How many runs it holds.
    pub runs: i64,
    /// Null where its executor may not list nodes.
    pub capacity: Option<Capacity>,
    /// Every kind that Regatta can run, and whether this cluster serves it.
    pub runtimes: Vec<RuntimeSupport>,
    pub agent_status: AgentStatus,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuntimeSupport {
    pub kind: String,
    pub api_version: String,
    pub available: bool,
    /// Why it is not available.
    pub reason: Option<String>,
}
