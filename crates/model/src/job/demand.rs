//! What a job needs of a cluster.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{OperatorUse, Topology};
use crate::cluster::ClusterInfo;
use crate::cluster::agent::NoAgent;
use crate::cluster::node::Taint;
use crate::units::resources::Resources;
use crate::{StringMap, is_default, names};

/// What the scheduler must know of a job to choose a cluster and nodes for it. It is stored with
/// the job, so that the scheduler renders nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Demand {
    /// The operators' kinds that can run the job, best first. The list is empty if the job needs no
    /// operator.
    #[serde(skip_serializing_if = "is_default")]
    pub kinds: Vec<String>,
    /// The name of the operator that provides the first of `kinds`.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: String,
    /// The job can also run as plain Jobs, and leaves the choice to the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub can_run_plain: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub plain_needs: PlainNeeds,
    /// The job says `operator: auto`, which overrules a cluster that prefers otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub insists_on_auto: bool,
    /// The job has fields that an executor without the agent would silently pass over.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_new_executor: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub needs_agent: bool,
    /// The only pool in which the job may run.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// The pods that must fit on nodes for the job to start.
    pub pod_sets: Vec<PodDemand>,
    /// This topology holds for all of the job's pods together.
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
    /// The nodes that have failed the job's earlier runs.
    #[serde(skip_serializing_if = "is_default")]
    pub bad_nodes: Vec<String>,
    /// The cluster that last gave the job back or lost it. That cluster is tried last.
    #[serde(skip_serializing_if = "is_default")]
    pub bad_cluster: Option<String>,
}

/// What a cluster must have to run a job as plain Jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlainNeeds {
    #[default]
    Nothing,
    /// An executor without the agent does not know the way.
    NewExecutor,
    Agent,
}

impl PlainNeeds {
    fn are_met_by(self, cluster: &ClusterInfo) -> bool {
        match self {
            Self::Nothing => true,
            // These frameworks start daemons, which nobody expects on their own machine.
            _ if cluster.local => false,
            Self::NewExecutor => cluster.agent.is_some(),
            Self::Agent => cluster.agent_source().is_ok(),
        }
    }
}

/// What a set of identical pods needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodDemand {
    pub role: String,
    pub count: u32,
    /// What each one of the pods requests.
    pub requests: Resources,
    /// What each claims through DRA. That is charged to quotas, and not fitted to nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: StringMap,
    /// A node must meet all requirements of any one term.
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Vec<Vec<Requirement>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    /// This topology holds for these pods alone.
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
}

impl PodDemand {
    /// What one of the pods is charged.
    pub fn charge(&self) -> Resources {
        let mut charge = self.requests.clone();
        charge.add(&self.devices);
        charge
    }
}

/// A condition on one label of a node, as in a pod's node affinity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    /// `value` is the node's value for the label `key`, if the node has that label.
    pub fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_listed = |value: &str| self.values.iter().any(|listed| listed == value);
        match self.operator.as_str() {
            "In" => value.is_some_and(is_listed),
            "NotIn" => value.is_none_or(|value| !is_listed(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => self.compare_with_bound(value) == Some(Ordering::Greater),
            "Lt" => self.compare_with_bound(value) == Some(Ordering::Less),
            _ => false,
        }
    }

    /// Returns `None` unless both the label's value and the bound are whole numbers.
    fn compare_with_bound(&self, value: Option<&str>) -> Option<Ordering> {
        let value: i64 = value?.parse().ok()?;
        let bound: i64 = self.values.first()?.parse().ok()?;
        Some(value.cmp(&bound))
    }
}

/// How a job runs on one cluster.
#[derive(Debug, PartialEq)]
pub enum RunMode<'a> {
    /// The job runs without an operator.
    Plain,
    /// The job runs as an object of this kind.
    Operator(&'a str),
}

impl Demand {
    /// Chooses how the job runs on this cluster. Returns `None` if it would need an operator that
    /// the cluster lacks.
    pub fn run_mode_on(&self, cluster: &ClusterInfo) -> Option<RunMode<'_>> {
        if self.kinds.is_empty() {
            return Some(RunMode::Plain);
        }
        let operator_use = if !self.can_run_plain || !self.plain_needs.are_met_by(cluster) {
            OperatorUse::Always
        } else if self.insists_on_auto {
            OperatorUse::Auto
        } else {
            cluster.preferences.operators.unwrap_or(OperatorUse::Auto)
        };
        let served_kind = self.kinds.iter().find(|kind| cluster.kinds.contains(kind));
        match (operator_use, served_kind) {
            (OperatorUse::Always | OperatorUse::Auto, Some(kind)) => Some(RunMode::Operator(kind)),
            (OperatorUse::Always, None) => None,
            (OperatorUse::Auto, None) | (OperatorUse::Never, _) => Some(RunMode::Plain),
        }
    }

    pub fn is_served_by(&self, cluster: &ClusterInfo) -> bool {
        self.run_mode_on(cluster).is_some() && self.missing_agent(cluster).is_none()
    }

    /// Returns why a cluster has no agent, if that keeps the job from running there.
    pub fn missing_agent(&self, cluster: &ClusterInfo) -> Option<NoAgent> {
        if self.needs_agent {
            return cluster.agent_source().err();
        }
        (self.needs_new_executor && cluster.agent.is_none()).then_some(NoAgent::OldExecutor)
    }

    /// Tells the user why none of these clusters serves the job.
    pub fn explain_missing<'a>(
        &self,
        clusters: impl IntoIterator<Item = &'a ClusterInfo>,
    ) -> String {
        for cluster in clusters {
            if let Some(why) = self.missing_agent(cluster) {
                return format!("It needs Regatta's agent, and {why}.");
            }
            for (kind, why) in &cluster.broken_kinds {
                if self.kinds.contains(kind) {
                    return format!("It needs {kind}, which cannot be used: {why}");
                }
            }
        }
        format!(
            "It needs {} ({}), which is not installed. It starts once that is.",
            self.operator,
            self.kinds.join(" or ")
        )
    }
}

/// As in a pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Toleration {
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// `Equal`, which is the default, or `Exists`.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    #[serde(skip_serializing_if = "is_default")]
    pub effect: String,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let key_matches = self.key.is_empty() || self.key == taint.key;
        let value_matches = self.operator == "Exists" || self.value == taint.value;
        let effect_matches = self.effect.is_empty() || self.effect == taint.effect;
        key_matches && value_matches && effect_matches
    }

    pub fn validate(&self) -> Result<(), String> {
        let effects = ["", "NoSchedule", "PreferNoSchedule", "NoExecute"];
        if !effects.contains(&self.effect.as_str()) {
            return Err("`effect` must be NoSchedule, PreferNoSchedule or NoExecute".to_owned());
        }
        match self.operator.as_str() {
            // Without a key, `Exists` tolerates every taint.
            "Exists" if self.value.is_empty() && self.key.is_empty() => Ok(()),
            "Exists" if self.value.is_empty() => names::qualified(&self.key),
            "" | "Equal" => names::label(&self.key, &self.value),
            _ => Err("`operator` must be Equal, or Exists with no `value`".to_owned()),
        }
    }
}
