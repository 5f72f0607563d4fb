//! Why a job waits, or why it ended as it did.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobState;
use super::spec::Condition;
use crate::DateTime;
use crate::queue::budget::BudgetStanding;
use crate::reason::Reason;
use crate::units::quantity::Quantity;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub state: JobState,
    /// The one answer. The other fields give its details.
    pub reason: Reason,
    /// Some of the jobs that it still waits for.
    pub dependencies: Vec<Awaited>,
    /// Its place among the jobs of its queue that could start, from 1. It is left out past 10,000.
    pub position: Option<i64>,
    /// How it stands in each pool of its queue.
    pub pools: Vec<PoolStanding>,
    /// What Kubernetes says of its tasks that have not started or have failed.
    pub tasks: Vec<String>,
    /// When its running tasks last printed, the longest silent first.
    #[serde(default)]
    pub last_output: Vec<LastOutput>,
    #[serde(default, flatten)]
    pub forecast: Forecast,
    /// The budgets that it draws on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<BudgetStanding>,
    /// Where users take turns: its owner's part of the queue's recent use, from 0 to 1. The least goes first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent_use: Option<f64>,
}

/// When a waiting job will start, or why that is not known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_start: Option<ExpectedStart>,
    /// Why `expectedStart`, or its `latest`, is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_unknown: Option<String>,
}

impl Forecast {
    pub fn unknown(why: &str) -> Self {
        Self {
            expected_start: None,
            start_unknown: Some(why.to_owned()),
        }
    }

    /// Puts the forecast into words, with times as `write_time` gives them.
    pub fn describe(&self, write_time: impl Fn(DateTime) -> String) -> Option<String> {
        let why = self.start_unknown.as_deref().unwrap_or_default();
        let Some(start) = self.expected_start else {
            return (!why.is_empty()).then(|| format!("Its start cannot be told. {why}"));
        };
        let earliest = write_time(start.earliest);
        Some(match start.latest.map(write_time) {
            Some(latest) if latest == earliest => format!("It is expected to start by {latest}."),
            Some(latest) => {
                format!("It is expected to start at about {earliest}, and by {latest}.")
            }
            None => format!("It may start at about {earliest}, but could take longer. {why}"),
        })
    }
}

/// Both times assume that no job which comes first is submitted in the meantime.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ExpectedStart {
    /// If jobs take as long as their owners' similar jobs have. It is an estimate, and many jobs start sooner.
    pub earliest: DateTime,
    /// If jobs run until their timeouts.
    pub latest: Option<DateTime>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LastOutput {
    pub task: String,
    /// It is null if the task has printed nothing.
    pub time: Option<DateTime>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Awaited {
    pub job: String,
    pub state: JobState,
    pub when: Condition,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolStanding {
    pub pool: String,
    pub shortages: Vec<Short>,
    /// Why its pods do not fit the pool's nodes, if they do not.
    pub nodes: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Short {
    pub resource: String,
    pub needed: Quantity,
    pub available: Quantity,
    pub short: Quantity,
    /// The largest holders in the queue and the others of its tree.
    pub holders: Vec<Holding>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Holding {
    pub queue: String,
    /// Left out, like `job`, for a queue on which the caller has no role.
    pub owner: Option<String>,
    pub job: Option<String>,
    pub amount: Quantity,
}
