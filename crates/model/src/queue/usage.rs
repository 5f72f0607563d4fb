//! What runs have held, and for how long.

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::DateTime;

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", default)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// Any of `queue`, `user`, `label:KEY` and `day`, with commas. The default is `queue,user`.
    pub group_by: Option<String>,
    /// The default is 30 days before `until`.
    pub since: Option<DateTime>,
    /// The default is now.
    pub until: Option<DateTime>,
    pub queue: Option<String>,
    pub user: Option<String>,
    /// `json`, which is the default, or `csv`. `Accept: text/csv` does the same.
    pub format: Option<String>,
    /// Add columns to the CSV for what was really used, and for the period. JSON always has those.
    #[param(required = false)]
    #[serde(skip_serializing_if = "crate::is_default")]
    pub used: bool,
}

/// A run counts from its admission until its pods are gone, by what it requested.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub since: DateTime,
    pub until: DateTime,
    pub items: Vec<UsageRow>,
}

/// Has the fields that the report is grouped by.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageRow {
    pub queue: Option<String>,
    pub user: Option<String>,
    /// The value of the chosen label.
    pub label: Option<String>,
    /// The day in UTC. A run counts on each day that it touches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub day: Option<NaiveDate>,
    pub runs: i64,
    pub cpu_hours: f64,
    pub memory_gib_hours: f64,
    pub gpu_hours: f64,
    /// What the agent has measured. It is left out if no run was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_cpu_hours: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_memory_gib_hours: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_gpu_hours: Option<f64>,
    /// The used hours as a part of the requested ones, over only those runs that were measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_efficiency: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_efficiency: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_efficiency: Option<f64>,
}

impl Usage {
    /// Writes the report as CSV. No cell needs quoting or escaping, because names and label values
    /// begin with a letter or digit and hold no comma or quote.
    pub fn to_csv(&self, has_used: bool) -> String {
        let mut csv = "queue,user,label,runs,cpuHours,memoryGibHours,gpuHours".to_owned();
        if has_used {
            csv += ",usedCpuHours,usedMemoryGibHours,usedGpuHours,cpuEfficiency,memoryEfficiency,gpuEfficiency,since,until";
        }
        if self.items.iter().any(|row| row.day.is_some()) {
            csv += ",day";
        }
        for row in &self.items {
            let queue = row.queue.as_deref().unwrap_or_default();
            let user = row.user.as_deref().unwrap_or_default();
            let label = row.label.as_deref().unwrap_or_default();
            csv += &format!(
                "\r\n{queue},{user},{label},{},{:.6},{:.6},{:.6}",
                row.runs, row.cpu_hours, row.memory_gib_hours, row.gpu_hours
            );
            let measured = [
                row.used_cpu_hours,
                row.used_memory_gib_hours,
                row.used_gpu_hours,
                row.cpu_efficiency,
                row.memory_efficiency,
                row.gpu_efficiency,
            ];
            for figure in measured.iter().filter(|_| has_used) {
                csv += &figure.map_or(",".to_owned(), |figure| format!(",{figure:.6}"));
            }
            for time in [self.since, self.until].iter().filter(|_| has_used) {
                csv += &time.format(",%FT%TZ").to_string();
            }
            if let Some(day) = row.day {
                csv += &format!(",{day}");
            }
        }
        csv + "\r\n"
    }
}

/// One job's use of GPUs within a range of time.
#[derive(Debug)]
pub struct GpuUse {
    /// The job's alias if it has one and still exists, and otherwise its id.
    pub job: String,
    pub queue: String,
    pub owner: String,
    pub gpus: f64,
    pub gpu_hours: f64,
    pub created_at: DateTime,
    pub admitted_at: DateTime,
    pub ended_at: Option<DateTime>,
}
