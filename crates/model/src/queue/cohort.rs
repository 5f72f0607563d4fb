//! Cohorts, which are the inner nodes of the quota tree.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Allotment;
use super::budget::Budget;
use crate::problem::ValidationErrors;
use crate::units::duration::Period;
use crate::units::resources::Resources;

/// The most cohorts that may lie above a queue.
pub const MOST_LEVELS: usize = 16;

/// A group of queues and other cohorts, which lend each other the quota that they do not use. Only `name` is required.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({"name": "science", "parent": "lab", "borrowingLimit": {"gpu": "8"}}))]
pub struct Cohort {
    pub name: String,
    /// The cohort that it belongs to.
    pub parent: Option<String>,
    /// A share of the pool `default` for all of its members, on top of their own quotas.
    pub quota: Resources,
    /// The most that its members together may borrow from outside it.
    pub borrowing_limit: Resources,
    /// The most of its own and its members' quota that may be used outside it.
    pub lending_limit: Resources,
    /// In place of the three fields above: the same for each of several pools.
    pub pools: Vec<Allotment>,
    /// Its claim on what its parent has to lend, relative to the other members'.
    pub weight: u32,
    /// With this, the member that has used least lately borrows first. Past use counts half after this time.
    pub usage_half_life: Option<Period>,
    pub budget: Option<Budget>,
}

impl Default for Cohort {
    fn default() -> Self {
        Self {
            name: String::new(),
            parent: None,
            quota: Resources::default(),
            borrowing_limit: Resources::default(),
            lending_limit: Resources::default(),
            pools: Vec::new(),
            weight: 1,
            usage_half_life: None,
            budget: None,
        }
    }
}

impl Cohort {
    /// Returns the cohort's settings for each pool.
    pub fn allotments(&self) -> Vec<Allotment> {
        if !self.pools.is_empty() {
            return self.pools.clone();
        }
        vec![Allotment::of_default_pool(
            &self.quota,
            &self.borrowing_limit,
            &self.lending_limit,
        )]
    }

    /// The names from this cohort up to its root. It ends early at a name that comes twice, or past
    /// [`MOST_LEVELS`].
    pub fn lineage<'a>(&'a self, all: &'a [Cohort]) -> Vec<&'a str> {
        let mut names = vec![self.name.as_str()];
        let mut parent = self.parent.as_deref();
        while let Some(name) = parent {
            let is_repeated = names.contains(&name);
            names.push(name);
            if is_repeated || names.len() > MOST_LEVELS {
                break;
            }
            let defined = all.iter().find(|cohort| cohort.name == name);
            parent = defined.and_then(|cohort| cohort.parent.as_deref());
        }
        names
    }

    /// Checks that the way up from this cohort is short, and does not lead back to it.
    pub fn check_lineage(&self, all: &[Cohort]) -> Result<(), ValidationErrors> {
        let lineage = self.lineage(all);
        let fault = if lineage[1..].contains(&lineage[0]) {
            "a cycle".to_owned()
        } else if lineage.len() > MOST_LEVELS {
            format!("a tree of more than {MOST_LEVELS} levels")
        } else {
            return Ok(());
        };
        let message = format!("makes {fault}: {}", lineage.join(" -> "));
        Err(ValidationErrors::of("parent", message))
    }
}

/// Checks that the cohorts form trees of a bounded depth.
pub fn check_tree(all: &[Cohort]) -> Result<(), ValidationErrors> {
    all.iter().try_for_each(|cohort| cohort.check_lineage(all))
}
