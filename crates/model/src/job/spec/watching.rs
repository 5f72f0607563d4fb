//! The fields by which a job is watched from inside, and kept for a look.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JobSpec;
use crate::problem::ValidationErrors;
use crate::text::quoted;
use crate::units::duration::Period;
use crate::word_enum;

const MOST_METRICS: usize = 16;
const LONGEST_METRIC_NAME: usize = 64;
/// An unfinished line takes a second or two to show.
const SHORTEST_STALL: Period = Period::seconds(5);

/// What happens to a run in which no task prints, and no output or checkpoint changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Stall {
    pub after: Period,
    /// The default is `fail`.
    #[serde(default = "StallAction::by_default")]
    pub action: StallAction,
}

word_enum!(
    /// `warn` only changes the job's reason. `retry` spends one of `retry.infrastructure`. `fail` ends the job.
    StallAction { Warn = "warn", Retry = "retry", Fail = "fail" }
);

impl StallAction {
    fn by_default() -> Self {
        Self::Fail
    }
}

/// A signal that tells the program of its coming timeout.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TimeoutWarning {
    pub before: Period,
    /// The default is `USR1`.
    #[serde(default = "WarningSignal::by_default")]
    pub signal: WarningSignal,
}

word_enum!(
    /// Only processes that have a handler for the signal get it.
    WarningSignal { Usr1 = "USR1", Usr2 = "USR2", Hup = "HUP", Int = "INT", Term = "TERM" }
);

impl WarningSignal {
    fn by_default() -> Self {
        Self::Usr1
    }

    pub fn number_on_linux(self) -> u8 {
        match self {
            Self::Hup => 1,
            Self::Int => 2,
            Self::Usr1 => 10,
            Self::Usr2 => 12,
            Self::Term => 15,
        }
    }
}

impl JobSpec {
    /// Tells whether the executor speaks to the agent of each pod, from before its program starts.
    pub fn is_attended(&self) -> bool {
        self.moves_files() || self.field_for_watching().is_some()
    }

    pub(super) fn field_for_watching(&self) -> Option<&'static str> {
        if self.interactive {
            Some("interactive")
        } else if self.hold_on_failure.is_some() {
            Some("holdOnFailure")
        } else if self.warn.is_some() {
            Some("warn")
        } else {
            self.stall.map(|_| "stall")
        }
    }

    pub(super) fn check_watching(&self, errors: &mut ValidationErrors) {
        if self
            .hold_on_failure
            .is_some_and(|hold| hold < Period::seconds(1))
        {
            errors.add(
                "holdOnFailure",
                "must be at least 1s; leave it out for no hold",
            );
        }
        if self.stall.is_some_and(|stall| stall.after < SHORTEST_STALL) {
            errors.add("stall.after", format!("must be at least {SHORTEST_STALL}"));
        }
        if self
            .warn
            .is_some_and(|warn| warn.before < Period::seconds(1))
        {
            errors.add("warn.before", "must be at least 1s");
        }
        // The shell that starts any other job's command would take these for an order to stop.
        let stops =
            |warn: TimeoutWarning| matches!(warn.signal, WarningSignal::Int | WarningSignal::Term);
        if self.warn.is_some_and(stops) && !self.is_slurm() {
            errors.add(
                "warn.signal",
                "must be USR1, USR2 or HUP, unless the job is a Slurm script",
            );
        }
        if self.interactive {
            let has_several_pods =
                self.replicas.is_some_and(|count| count > 1) || !self.roles.is_empty();
            if has_several_pods || self.manifest.is_some() || self.array.is_some() {
                let message = "needs a job of one pod; start a larger one, and use `regatta exec`";
                errors.add("interactive", message);
            }
            if self.stall.is_some() {
                errors.add(
                    "stall",
                    "cannot watch an interactive job, whose output is not in its log",
                );
            }
        }
        if self.metrics.len() > MOST_METRICS {
            errors.add(
                "metrics",
                format!("a job can have {MOST_METRICS}; remove some"),
            );
        }
        for (index, name) in self.metrics.iter().enumerate().take(MOST_METRICS) {
            errors.check(format!("metrics[{index}]"), check_metric_name(name));
        }
    }
}

fn check_metric_name(name: &str) -> Result<(), String> {
    let is_odd = |letter: char| letter.is_control() || "=:,'\"".contains(letter);
    if name.is_empty()
        || name.len() > LONGEST_METRIC_NAME
        || name.trim() != name
        || name.contains(is_odd)
    {
        return Err(format!(
            "{} is not a metric's name; give one name, such as `val_loss`, of at most {LONGEST_METRIC_NAME} bytes",
            quoted(name)
        ));
    }
    Ok(())
}
