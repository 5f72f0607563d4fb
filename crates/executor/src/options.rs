//! The settings of an executor process. The settings of its cluster come from the server.

use regatta_model::units::duration::Period;
use serde::Deserialize;

/// The `executor` section of the settings. `config/regatta.yaml` explains each field.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Options {
    pub calls_per_second: u32,
    pub parallel_calls: u16,
    pub parallel_starts: u16,
    pub log_streams: u32,
    pub watch_timeout: Period,
    pub log_silence: Period,
    pub log_drain: Period,
    pub resync: Period,
    pub call_timeout: Period,
    pub parallel_transfers: u16,
    pub agent_connections: u16,
    pub sessions: u16,
    pub results_interval: Period,
    pub agent_image: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            calls_per_second: 500,
            parallel_calls: 32,
            parallel_starts: 16,
            log_streams: 1500,
            watch_timeout: Period::seconds(50),
            log_silence: Period::seconds(30),
            log_drain: Period::seconds(60),
            resync: Period::seconds(300),
            call_timeout: Period::seconds(30),
            parallel_transfers: 8,
            agent_connections: 200,
            sessions: 200,
            results_interval: Period::seconds(180),
            agent_image: None,
        }
    }
}
