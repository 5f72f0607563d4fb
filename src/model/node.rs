//! Nodes, as far as admission needs to know them.

use serde::{Deserialize, Serialize};

use super::StringMap;
use super::resources::{Resources, as_reported};
use super::run::RunId;

/// The resource that counts a node's pods.
pub const PODS: &str = "pods";

/// A node that is ready and takes pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub labels: StringMap,
    /// Those that keep pods away.
    pub taints: Vec<Taint>,
    /// What it can hold, less what other people's pods have taken.
    #[serde(deserialize_with = "as_reported")]
    pub room: Resources,
    pub tenants: Vec<Tenant>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// The pods that one of our runs has on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub run: RunId,
    /// Those that have ended too.
    pub pods: u32,
    #[serde(deserialize_with = "as_reported")]
    pub requests: Resources,
}
