//! What a job's pods have really used, over time.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::units::duration::Period;
use crate::{DateTime, word_enum};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct StatisticsQuery {
    /// An attempt's number. The default is the latest.
    pub run: Option<i32>,
    /// The default is the run's start.
    pub since: Option<DateTime>,
    /// The default is its end, or now.
    pub until: Option<DateTime>,
    /// The time between points. The default gives at most 300 of them, 15 seconds apart or more.
    pub step: Option<Period>,
    /// The default is `prometheus` where the cluster names one.
    pub source: Option<StatisticsSource>,
}

word_enum!(
    /// The agent gives its own points whatever the `step`. Each has the mean of CPU and GPU, and the peak of memory.
    StatisticsSource { Agent = "agent", Prometheus = "prometheus" }
);

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Statistics {
    pub items: Vec<Series>,
    /// The range held more than 1000 points, and its end was left out.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Series {
    pub task: String,
    pub pod: String,
    /// Such as `cpu_usage_rate`, `memory_usage` or `gpu_util`.
    pub metric: String,
    /// `ratio`, where 1 is all that was requested or all of a device, `bytes` or `bytesPerSecond`.
    pub unit: String,
    pub points: Vec<Point>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Point {
    pub time: DateTime,
    pub value: f64,
}
