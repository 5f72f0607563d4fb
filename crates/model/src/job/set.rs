//! Job sets, which group one owner's jobs under one name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::Priority;
use crate::DateTime;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobSet {
    pub name: String,
    pub owner: String,
    pub total: i64,
    /// By state. A state that no job is in is left out.
    pub counts: BTreeMap<String, i64>,
    /// How many jobs have failed or were cancelled, and have been rerun in the set. `total` and `counts` leave them out.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub superseded: i64,
    pub created_at: DateTime,
    /// Set while all of its jobs have ended.
    pub finished_at: Option<DateTime>,
}

/// Changes all jobs of a set that have not ended.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"priority": 100}))]
pub struct JobSetPatch {
    pub priority: Priority,
}
