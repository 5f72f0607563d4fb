//! What a job needs of a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::{OperatorUse, Topology};
use crate::cluster::ClusterInfo;
use crate::cluster::node::Taint;
use crate::units::resources::Resources;
use crate::{StringMap, is_default, names};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Demand {
    /// The operators' kinds that can run it, best first. Empty if it needs no operator.
    #[serde(skip_serializing_if = "is_default")]
    pub kinds: Vec<String>,
    /// Who provides the first of them.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: String,
    /// It can run as plain Jobs too, and leaves the choice to the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub can_run_plain: bool,
    /// It has said `operator: auto`, which overrules a cluster that prefers otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub insists_on_auto: bool,
    /// What must fit on nodes for it to start.
    pub pod_sets: Vec<PodDemand>,
    /// For all of its pods together.
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
    /// Nodes that have failed its earlier runs.
    #[serde(skip_serializing_if = "is_default")]
    pub bad_nodes: Vec<String>,
    /// The cluster that last gave it back or lost it, which is tried last.
    #[serde(skip_serializing_if = "is_default")]
    pub bad_cluster: Option<String>,
}

/// Pods that are alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodDemand {
    pub role: String,
    pub count: u32,
    /// Of each.
    pub requests: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: StringMap,
    /// A node must meet all requirements of any one term.
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Vec<Vec<Requirement>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    /// For these pods alone.
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
}

/// As in a pod's node affinity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Requirement {
    pub fn is_met_by(&self, value: Option<&String>) -> bool {
        let numbers = || {
            value?
                .parse::<i64>()
                .ok()
                .zip(self.values.first()?.parse::<i64>().ok())
        };
        match self.operator.as_str() {
            "In" => value.is_some_and(|value| self.values.contains(value)),
            "NotIn" => value.is_none_or(|value| !self.values.contains(value)),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(own, bound)| own > bound),
            "Lt" => numbers().is_some_and(|(own, bound)| own < bound),
            _ => false,
        }
    }
}

/// How a job runs on one cluster.
#[derive(Debug, PartialEq)]
pub enum Way<'a> {
    Plain,
    Operator(&'a str),
}

impl Demand {
    pub fn way_on(&self, cluster: &ClusterInfo) -> Option<Way<'_>> {
        let served = self
            .kinds
            .iter()
            .find(|kind| cluster.kinds.contains(kind))
            .map(|kind| Way::Operator(kind));
        match cluster
            .preferences
            .operators
            .filter(|_| !self.insists_on_auto)
        {
            _ if self.kinds.is_empty() => Some(Way::Plain),
            _ if !self.can_run_plain => served,
            Some(OperatorUse::Always) => served,
            Some(OperatorUse::Never) => Some(Way::Plain),
            Some(OperatorUse::Auto) | None => served.or(Some(Way::Plain)),
        }
    }

    pub fn is_served_by(&self, cluster: &ClusterInfo) -> bool {
        self.way_on(cluster).is_some()
    }

    pub fn explain_missing<'a>(
        &self,
        clusters: impl IntoIterator<Item = &'a ClusterInfo>,
    ) -> String {
        let broken = clusters
            .into_iter()
            .flat_map(|cluster| &cluster.broken_kinds)
            .find(|(kind, _)| self.kinds.contains(kind));
        match broken {
            Some((kind, why)) => format!("It needs {kind}, which cannot be used: {why}"),
            None => format!(
                "It needs {} ({}), which is not installed. It starts once that is.",
                self.operator,
                self.kinds.join(" or ")
            ),
        }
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
        (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }

    pub fn validate(&self) -> Result<(), String> {
        match (self.operator.as_str(), self.effect.as_str()) {
            (_, effect)
                if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) =>
            {
                Err("`effect` must be NoSchedule, PreferNoSchedule or NoExecute".to_owned())
            }
            ("Exists", _) if self.value.is_empty() && self.key.is_empty() => Ok(()),
            ("Exists", _) if self.value.is_empty() => names::qualified(&self.key),
            ("" | "Equal", _) => {
                names::qualified(&self.key).and_then(|()| names::label_value(&self.value))
            }
            _ => Err("`operator` must be Equal, or Exists with no `value`".to_owned()),
        }
    }
}
