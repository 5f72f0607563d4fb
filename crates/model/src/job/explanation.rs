//! Why a job waits, or why it ended as it did.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobState;
use super::spec::Condition;
use crate::DateTime;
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
    /// The largest holders in the queue and its cohort.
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
