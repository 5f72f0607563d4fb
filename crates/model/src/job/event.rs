//! The events that make up a job's history and the event feed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobState;
use crate::DateTime;
use crate::reason::Reason;

/// One step in a job's history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub job_id: String,
    /// Counts the job's events from 1, with none left out.
    pub sequence: i32,
    /// `submitted`, `admitted`, `waiting`, `running`, `note`, `updated`, `stopping`, `requeued`, `suspended`,
    /// `resumed`, or a final state. New types may appear.
    #[serde(rename = "type")]
    pub kind: String,
    /// The job's state after this event.
    pub state: JobState,
    /// How many runs the job had had by then.
    pub attempt: i32,
    pub reason: Reason,
    pub time: DateTime,
}
