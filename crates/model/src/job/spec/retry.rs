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
        let (on_exit_codes, on_out_of_memory, except_exit_codes, backoff, memory_factor) =
            Default::default();
        Self {
            limit: 0,
            infrastructure: 3,
            on_exit_codes,
            on_out_of_memory,
            except_exit_codes,
            backoff,
            memory_factor,
        }
    }
}

impl Retry {
    /// Whether this failure of the program is one to retry.
    pub fn selects(&self, outcome: &Outcome) -> bool {
        let is_among = |codes: &[u8]| {
            codes
                .iter()
                .any(|code| Some(i32::from(*code)) == outcome.exit_code)
        };
        let is_choosy = self.on_out_of_memory || !self.on_exit_codes.is_empty();
        (self.on_out_of_memory && outcome.reason.code == ReasonCode::OutOfMemory)
            || (!is_among(&self.except_exit_codes) && (!is_choosy || is_among(&self.on_exit_codes)))
    }
}

impl JobSpec {
    pub(super) fn check_retry(&self, faults: &mut ValidationErrors) {
        let retry = &self.retry;
        if retry.limit == 0
            && *retry
                != (Retry {
                    infrastructure: retry.infrastructure,
                    ..Retry::default()
                })
        {
            faults.add(
                "retry.limit",
                "is 0, so the other fields of `retry` would never apply; set it",
            );
        }
        for (field, codes) in [
            ("onExitCodes", &retry.on_exit_codes),
            ("exceptExitCodes", &retry.except_exit_codes),
        ] {
            if codes.contains(&0) {
                faults.add(
                    format!("retry.{field}"),
                    "holds 0, which is success; use codes from 1 to 255",
                );
            }
        }
        match retry.memory_factor {
            Some(factor) if factor <= 1.0 || factor > 16.0 => {
                faults.add("retry.memoryFactor", "must be above 1 and at most 16")
            }
            Some(_) if self.manifest.is_some() => {
                faults.add("retry.memoryFactor", "cannot change a manifest; remove it")
            }
            _ => {}
        }
    }

    /// The job with the memory of its pods multiplied, and rounded up to a MiB.
    pub fn with_memory_times(mut self, factor: f64) -> Self {
        let raise = |amounts: &mut Resources| {
            let raised = |amount: Quantity| {
                Quantity::from_units(
                    ((amount.units() as f64 * factor / 1_048_576.0).ceil() as u64)
                        .saturating_mul(1 << 20),
                )
            };
            *amounts = amounts
                .iter()
                .map(|(name, amount)| {
                    (
                        name,
                        if name == MEMORY {
                            raised(amount)
                        } else {
                            amount
                        },
                    )
                })
                .collect();
        };
        if factor > 1.0 {
            let of_roles = self
                .roles
                .values_mut()
                .flat_map(|role| [&mut role.resources, &mut role.limits]);
            of_roles
                .chain([&mut self.resources, &mut self.limits])
                .for_each(raise);
        }
        self
    }
}
