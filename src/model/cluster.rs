//! Clusters, as their executors describe them and as the API shows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::OperatorUse;
use super::{DateTime, StringMap};

/// What an executor knows of its cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInfo {
    /// Why the cluster cannot be reached, if it cannot.
    pub trouble: Option<String>,
    /// It runs processes, not pods.
    pub local: bool,
    /// The operators' kinds that it serves, each as `group/version/Kind`.
    pub kinds: Vec<String>,
    /// Kinds that it serves but that cannot be used, each with the reason.
    pub broken_kinds: BTreeMap<String, String>,
    pub preferences: Preferences,
}

/// The settings of a cluster that shape the objects made for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preferences {
    /// For jobs that do not say.
    pub operators: Option<OperatorUse>,
    /// Each PriorityClass with the lowest job priority that gets it.
    pub priority_classes: BTreeMap<String, i32>,
    pub ingress: Option<Ingress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    pub domain: String,
    pub class_name: Option<String>,
    /// A Secret in each namespace with a certificate for all of the domain's hosts.
    pub tls_secret: Option<String>,
    #[serde(default)]
    pub annotations: StringMap,
}

impl Preferences {
    pub fn priority_class(&self, priority: i32) -> Option<&str> {
        let reached = self.priority_classes.iter().filter(|(_, from)| **from <= priority);
        reached.max_by_key(|(_, from)| **from).map(|(name, _)| name.as_str())
    }
}

/// A place where jobs run.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    /// Where the jobs of queues without a namespace of their own run.
    pub namespace: String,
    /// Whether an executor is connected and can reach the cluster.
    pub healthy: bool,
    /// Why it is not healthy.
    pub trouble: Option<String>,
    pub last_seen_at: Option<DateTime>,
    /// Every kind that Regatta can run, and whether this cluster serves it.
    pub runtimes: Vec<RuntimeSupport>,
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
