//! The health report, which says whether a server can do its work.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the replica that answered knows of itself, its database and the clusters.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// Whether every check is healthy.
    pub healthy: bool,
    pub checks: Vec<HealthCheck>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HealthCheck {
    /// `database`, `scheduler`, `events`, `webhooks`, `analysis`, `retention` or `cluster/NAME`. New ones may appear.
    pub name: String,
    pub healthy: bool,
    /// What is wrong. Only administrators see the database's own error.
    pub trouble: Option<String>,
}

impl Health {
    pub fn of(checks: Vec<HealthCheck>) -> Self {
        Self {
            healthy: checks.iter().all(|check| check.healthy),
            checks,
        }
    }
}

impl HealthCheck {
    /// A check is healthy if it has no trouble.
    pub fn new(name: impl Into<String>, trouble: Option<String>) -> Self {
        Self {
            name: name.into(),
            healthy: trouble.is_none(),
            trouble,
        }
    }
}
