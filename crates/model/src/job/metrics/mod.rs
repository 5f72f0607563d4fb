//! Metrics, which are read from a job's log so that programs need no change.
//!
//! `scan` finds values in one line, `recorder` keeps a bounded series of one metric, and a
//! [`MetricBook`] has all that is stored for one job.

mod book;
mod recorder;
mod scan;

use std::collections::BTreeMap;

pub use book::MetricBook;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::JobState;
use crate::{DateTime, StringMap, is_default, word_enum};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Metrics {
    /// The metrics that have been printed so far, by name.
    pub items: Vec<MetricSeries>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct MetricSeries {
    pub name: String,
    /// Where several tasks print a metric, it is read from the one whose name sorts first.
    pub task: String,
    /// At most about 200, evenly chosen, in the order of printing. The last is the latest value.
    pub points: Vec<MetricPoint>,
    /// The least of all finite values, also of those that are not among the points.
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricPoint {
    /// It is null if the value is not finite.
    pub value: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_finite: Option<NotFinite>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub epoch: Option<f64>,
    pub run: i32,
    pub time: DateTime,
}

word_enum!(NotFinite { Nan = "nan", Infinity = "inf", NegativeInfinity = "-inf" });

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SetMetricsQuery {
    /// The set's owner. The default is the caller.
    pub owner: Option<String>,
    /// A metric, by whose latest value the jobs are ordered. Jobs without a finite one come last.
    pub sort: Option<String>,
    /// Put the largest value first.
    #[param(required = false)]
    pub descending: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SetMetrics {
    pub items: Vec<JobResult>,
    /// The set has more than 1000 jobs, and those that sort last were left out.
    pub truncated: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JobResult {
    pub job: String,
    pub name: String,
    pub state: JobState,
    /// The variables in which the set's jobs differ, and `command` if they differ in that.
    #[schema(value_type = BTreeMap<String, String>)]
    pub parameters: StringMap,
    /// The latest value of each metric. It is null if that is not finite.
    pub metrics: BTreeMap<String, Option<f64>>,
}
