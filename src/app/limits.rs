//! The limits that an operator can set.

use regatta_model::units::duration::Period;
use regatta_model::units::quantity::Quantity;
use serde::Deserialize;

/// The `limits` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    pub log_bytes_per_job: Quantity,
    pub log_retention: Period,
    pub event_feed_retention: Period,
    pub job_retention: Period,
    pub audit_retention: Period,
    pub login_attempts: u16,
    pub login_window: Period,
    pub login_lifetime: Period,
    pub runs_per_cluster: u32,
    pub sessions_per_user: u16,
    pub executor_hold: Period,
    pub code_bytes: Quantity,
    pub code_files: u32,
    pub result_bytes_per_job: Quantity,
    pub result_files_per_job: u32,
    pub stored_bytes_per_user: Quantity,
    pub upload_retention: Period,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            log_bytes_per_job: Quantity::from_units(256 << 20),
            log_retention: Period::days(30),
            event_feed_retention: Period::days(7),
            job_retention: Period::days(90),
            audit_retention: Period::days(400),
            login_attempts: 10,
            login_window: Period::seconds(300),
            login_lifetime: Period::days(30),
            runs_per_cluster: 5000,
            sessions_per_user: 16,
            executor_hold: Period::seconds(10),
            code_bytes: Quantity::from_units(512 << 20),
            code_files: 100_000,
            result_bytes_per_job: Quantity::from_units(20 << 30),
            result_files_per_job: 100_000,
            stored_bytes_per_user: Quantity::from_units(200 << 30),
            upload_retention: Period::days(1),
        }
    }
}
