//! Devices that pods ask for through Kubernetes' dynamic resource allocation (DRA).

use serde::{Deserialize, Serialize};

/// An executor reports at most this many templates of one namespace.
pub const MOST_TEMPLATES: usize = 200;

/// A ResourceClaimTemplate. Each pod that names it gets the devices of all its requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClaimTemplate {
    pub namespace: String,
    pub name: String,
    pub requests: Vec<DeviceRequest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceRequest {
    pub class: String,
    /// It is `None` for a request that takes all devices of a node, or is one of several choices.
    pub count: Option<u32>,
}
