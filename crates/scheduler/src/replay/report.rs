//! What a replay has found.

use serde::Serialize;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub queues: Vec<QueueReport>,
    /// The same figures for the jobs of each number of GPUs.
    pub sizes: Vec<SizeReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecasts: Option<ForecastReport>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueReport {
    pub name: String,
    #[serde(flatten)]
    pub waits: Waits,
    /// What it held of its scarcest resource, as a part of its own quota, from the first submission
    /// of the trace to the last. It is above 1 for a queue that borrows.
    pub utilisation: Option<f64>,
    /// The same, but only for the times at which it had a job waiting.
    pub utilisation_while_waiting: Option<f64>,
    pub preemptions: usize,
    /// How many of its jobs are longer than their timeouts, and end there.
    pub timed_out: usize,
}

#[derive(Debug, Serialize)]
pub struct SizeReport {
    pub gpus: u64,
    #[serde(flatten)]
    pub waits: Waits,
}

/// The times from submission to the first start.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waits {
    pub jobs: usize,
    /// These are left out of the waits.
    pub never_started: usize,
    pub mean_wait_seconds: f64,
    pub p95_wait_seconds: f64,
    pub max_wait_seconds: f64,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForecastReport {
    /// How many forecasts had a `latest`, and how many of those jobs started by then.
    pub made: usize,
    pub held: usize,
    /// How many started before `earliest`.
    pub early: usize,
}

impl Waits {
    pub(super) fn of(waits: &[Option<f64>]) -> Self {
        let mut known: Vec<f64> = waits.iter().flatten().copied().collect();
        known.sort_by(f64::total_cmp);
        let p95_index = (known.len() * 95).div_ceil(100).saturating_sub(1);
        Self {
            jobs: waits.len(),
            never_started: waits.len() - known.len(),
            mean_wait_seconds: known.iter().fold(0.0, |sum, wait| sum + wait)
                / known.len().max(1) as f64,
            p95_wait_seconds: known.get(p95_index).copied().unwrap_or_default(),
            max_wait_seconds: known.last().copied().unwrap_or_default(),
        }
    }
}
