//! When and how a job is started again.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobSpec;
use crate::is_default;
use crate::job::run::Outcome;
use crate::problem::ValidationErrors;
use crate::reason::ReasonCode;
use crate::units::duration::Period;
use crate::units::quantity::Quantity;
use crate::units::resources::{MEMORY, Resources};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Retry {
    /// How often, after the program's own failures.
    pub limit: u16,
    /// How often, after evictions and lost nodes.
    pub infrastructure: u16,
    /// Retry these exit codes. With this or `onOutOfMemory`, no other failure of the program is retried.
    #[serde(skip_serializing_if = "is_default")]
    pub on_exit_codes: Vec<u8>,
    /// Retry when it ran out of memory.
    #[serde(skip_serializing_if = "is_default")]
    pub on_out_of_memory: bool,
    /// Never retry these exit codes.
    #[serde(skip_serializing_if = "is_default")]
    pub except_exit_codes: Vec<u8>,
    /// The wait after the program's first failure. It doubles each time, up to an hour.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Option<Period>,
    /// Multiplies the memory of its pods each time that it runs out, while the queue can hold that.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_factor: Option<f64>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            limit: 0,
            infrastructure: 3,
            on_exit_codes: Vec::new(),
            on_out_of_memory: false,
            except_exit_codes: Vec::new(),
            backoff: None,
            memory_factor: None,
        }
    }
}

impl Retry {
    /// Whether this failure of the program is one to retry.
    pub fn selects(&self, outcome: &Outcome) -> bool {
        if self.on_out_of_memory && outcome.reason.code == ReasonCode::OutOfMemory {
            return true;
        }
        if exited_with_one_of(outcome, &self.except_exit_codes) {
            return false;
        }
        let selects_every_failure = !self.on_out_of_memory && self.on_exit_codes.is_empty();
        selects_every_failure || exited_with_one_of(outcome, &self.on_exit_codes)
    }

    /// Whether a field is set that matters only when the program's own failures are retried.
    fn has_rules_for_failures(&self) -> bool {
        let without_rules = Self {
            limit: self.limit,
            infrastructure: self.infrastructure,
            ..Self::default()
        };
        *self != without_rules
    }
}

fn exited_with_one_of(outcome: &Outcome, codes: &[u8]) -> bool {
    codes
        .iter()
        .any(|code| outcome.exit_code == Some(i32::from(*code)))
}

impl JobSpec {
    pub(super) fn check_retry(&self, errors: &mut ValidationErrors) {
        let retry = &self.retry;
        if retry.limit == 0 && retry.has_rules_for_failures() {
            errors.add(
                "retry.limit",
                "is 0, so the other fields of `retry` would never apply; set it",
            );
        }
        for (field, codes) in [
            ("onExitCodes", &retry.on_exit_codes),
            ("exceptExitCodes", &retry.except_exit_codes),
        ] {
            if codes.contains(&0) {
                errors.add(
                    format!("retry.{field}"),
                    "holds 0, which is success; use codes from 1 to 255",
                );
            }
        }
        if let Some(factor) = retry.memory_factor {
            if factor <= 1.0 || factor > 16.0 {
                errors.add("retry.memoryFactor", "must be above 1 and at most 16");
            } else if self.manifest.is_some() {
                errors.add("retry.memoryFactor", "cannot change a manifest; remove it");
            }
        }
    }

    /// Returns the job with the memory of its pods multiplied, and rounded up to a MiB.
    pub fn with_memory_times(mut self, factor: f64) -> Self {
        if factor > 1.0 {
            multiply_memory(&mut self.resources, factor);
            multiply_memory(&mut self.limits, factor);
            for role in self.roles.values_mut() {
                multiply_memory(&mut role.resources, factor);
                multiply_memory(&mut role.limits, factor);
            }
        }
        self
    }
}

fn multiply_memory(resources: &mut Resources, factor: f64) {
    const MEBIBYTE: u64 = 1 << 20;

    let Some(memory) = resources.get(MEMORY) else {
        return;
    };
    let mebibytes = (memory.units() as f64 * factor / MEBIBYTE as f64).ceil() as u64;
    let multiplied = Quantity::from_units(mebibytes.saturating_mul(MEBIBYTE));
    resources.set(MEMORY, multiplied);
}
