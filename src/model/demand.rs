//! What a job needs of a cluster.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cluster::ClusterInfo;
use super::is_default;
use super::spec::OperatorUse;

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
}

/// How a job runs on one cluster.
#[derive(Debug, PartialEq)]
pub enum Way<'a> {
    Plain,
    Operator(&'a str),
}

impl Demand {
    pub fn way_on(&self, cluster: &ClusterInfo) -> Option<Way<'_>> {
        let served = self.kinds.iter().find(|kind| cluster.kinds.contains(kind)).map(|kind| Way::Operator(kind));
        match cluster.preferences.operators.filter(|_| !self.insists_on_auto) {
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

    pub fn explain_missing<'a>(&self, clusters: impl IntoIterator<Item = &'a ClusterInfo>) -> String {
        let broken =
            clusters.into_iter().flat_map(|cluster| &cluster.broken_kinds).find(|(kind, _)| self.kinds.contains(kind));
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
