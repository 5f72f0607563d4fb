//! Maintenance windows: times in which a cluster or a pool is to be empty.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::ValidationErrors;
use crate::queue::Pool;
use crate::text::unknown;
use crate::{DateTime, names};

const LONGEST_MESSAGE: usize = 500;

/// A time in which no job runs in a cluster or a pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "name": "new-drivers",
    "start": "2027-01-09T08:00:00Z",
    "end": "2027-01-09T12:00:00Z",
    "message": "The GPU drivers are being replaced."
}))]
pub struct MaintenanceWindow {
    pub name: String,
    /// Without one, it holds for every cluster.
    #[serde(default)]
    pub cluster: Option<String>,
    /// Without one, it holds for every pool.
    #[serde(default)]
    pub pool: Option<String>,
    pub start: DateTime,
    pub end: DateTime,
    /// The jobs that wait for it show this.
    #[serde(default)]
    pub message: String,
}

impl MaintenanceWindow {
    pub fn covers(&self, cluster: &str, pool: &str) -> bool {
        self.cluster.as_ref().is_none_or(|own| own == cluster)
            && self.pool.as_ref().is_none_or(|own| own == pool)
    }

    /// Checks the window, which may refer only to these pools and clusters.
    pub fn validate(&self, pools: &[Pool], clusters: &[String]) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.check("name", names::dns_label(&self.name));
        if !self.message.is_empty() {
            errors.check("message", names::free_text(&self.message, LONGEST_MESSAGE));
        }
        if self.end <= self.start {
            errors.add("end", "must be after `start`");
        }
        if let Some(cluster) = self
            .cluster
            .as_ref()
            .filter(|name| !clusters.contains(name))
        {
            errors.add("cluster", unknown("cluster", cluster, clusters));
        }
        let known: Vec<&str> = pools.iter().map(|pool| pool.name.as_str()).collect();
        if let Some(pool) = self.pool.as_deref().filter(|name| !known.contains(name)) {
            errors.add("pool", unknown("pool", pool, &known));
        }
        errors.into_result()
    }
}
