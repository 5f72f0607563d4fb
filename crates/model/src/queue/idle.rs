//! A queue's rule for runs that leave their GPUs idle.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::job::samples::Totals;
use crate::problem::ValidationErrors;
use crate::units::duration::Period;
use crate::{DateTime, word_enum};

/// Samples that were held up for longer than this say nothing of the present.
const FRESH: TimeDelta = TimeDelta::minutes(5);

/// What happens to a run all of whose GPUs stay idle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct IdleRule {
    /// A task's GPUs are idle while their mean use is below this many percent. The default is 5.
    pub below: u8,
    /// The default is an hour.
    pub after: Period,
    pub action: IdleAction,
}

word_enum!(
    /// `warn`, the default, only changes the job's reason. A job that is not preemptible is never suspended.
    IdleAction { Warn = "warn", Suspend = "suspend" }
);

impl Default for IdleRule {
    fn default() -> Self {
        Self {
            below: 5,
            after: Period::seconds(3600),
            action: IdleAction::Warn,
        }
    }
}

impl IdleRule {
    pub fn validate(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        if !(1..=100).contains(&self.below) {
            errors.add("below", "must be a percentage from 1 to 100");
        }
        if self.after < Period::seconds(1) {
            errors.add("after", "must be at least 1s");
        }
        errors
    }

    /// Tells whether samples prove that all of a run's `gpus` have been idle together for long
    /// enough. A GPU of which nothing is known counts as busy.
    pub fn applies(&self, tasks: &[Totals], gpus: f64, now: DateTime) -> bool {
        let mut idle_gpus = 0.0;
        let mut since = i64::MIN;
        let mut until = i64::MAX;
        for task in tasks {
            let Some(of_task) = &task.gpus else {
                continue;
            };
            let Some(idle_since) = of_task.idle_since else {
                return false;
            };
            idle_gpus += f64::from(of_task.count);
            since = since.max(idle_since);
            until = until.min(task.until);
        }
        gpus > 0.0
            && idle_gpus >= gpus
            && until >= (now - FRESH).timestamp_millis()
            && until.saturating_sub(since) >= self.after.as_delta().num_milliseconds()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::samples::{GpuSample, Sample};

    const RULE: IdleRule = IdleRule {
        below: 5,
        after: Period::seconds(180),
        action: IdleAction::Warn,
    };

    /// Each letter is a minute: idle, busy, without a figure of the GPU, or without a sample.
    fn task(minutes: &str) -> Totals {
        let mut totals = Totals::default();
        for (index, minute) in minutes
            .chars()
            .enumerate()
            .filter(|(_, minute)| *minute != ' ')
        {
            let gpus = (minute != '?').then_some(GpuSample {
                count: 1,
                mean_percent: if minute == 'i' { 4 } else { 5 },
                ..GpuSample::default()
            });
            let end = (index as i64 + 1) * 60_000;
            totals.add(
                Sample {
                    end,
                    milliseconds: 60_000,
                    gpus,
                    ..Sample::default()
                },
                RULE.below,
            );
        }
        totals
    }

    #[test]
    fn only_unbroken_fresh_samples_of_every_gpu_prove_a_run_idle() {
        for (tasks, gpus, minute, is_idle) in [
            (vec!["Biii"], 1.0, 4, true),
            (vec!["Biii", "iiii"], 2.0, 4, true),
            (vec!["iBii"], 1.0, 4, false),
            (vec!["ii?i"], 1.0, 4, false),
            (vec!["ii i"], 1.0, 4, false),
            (vec!["iii?"], 1.0, 4, false),
            (vec!["iiii"], 1.0, 10, false),
            (vec!["iiii"], 2.0, 4, false),
            (vec!["iiii", "????"], 2.0, 4, false),
            (vec!["iiii", "iiiB"], 2.0, 4, false),
            (vec!["Biii", "iii"], 2.0, 4, false),
            (vec!["????"], 0.0, 4, false),
        ] {
            let totals: Vec<Totals> = tasks.iter().copied().map(task).collect();
            let now = DateTime::from_timestamp(minute * 60, 0).unwrap();
            assert_eq!(
                RULE.applies(&totals, gpus, now),
                is_idle,
                "{tasks:?} of {gpus} at {minute}"
            );
        }
    }
}
