//! Budgets: how many hours of GPUs and CPUs a queue or a cohort may use in a period.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime, TimeDelta};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::{ValidationErrors, join_path};
use crate::schedule::parse_zone;
use crate::units::amounts::Amounts;
use crate::{DateTime, is_default, word_enum};

const MOST_HOURS: f64 = 1e12;

/// How many hours its jobs may use in each period. A spent budget stops no run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({"gpuHours": 1000, "perUser": {"gpuHours": 300}, "period": "week"}))]
pub struct Budget {
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_hours: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_hours: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub per_user: Allowance,
    pub period: BudgetPeriod,
    /// Where the period begins at midnight, such as `Europe/Berlin`. The default is UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    pub when_spent: WhenSpent,
}

/// The hours that one user may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Allowance {
    #[serde(skip_serializing_if = "is_default")]
    pub gpu_hours: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_hours: Option<f64>,
}

word_enum!(
    /// A week begins on Monday.
    #[derive(Default)]
    BudgetPeriod { Day = "day", Week = "week", #[default] Month = "month" }
);

word_enum!(
    /// `hold` keeps further jobs waiting. `lowPriority` runs them below all others.
    #[derive(Default)]
    WhenSpent { #[default] Hold = "hold", LowPriority = "lowPriority" }
);

/// What a budget counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    GpuHours,
    CpuHours,
}

impl Unit {
    pub const ALL: [Self; 2] = [Self::GpuHours, Self::CpuHours];

    pub fn of(self, amounts: Amounts) -> f64 {
        match self {
            Self::GpuHours => amounts.gpus,
            Self::CpuHours => amounts.cpus,
        }
    }

    pub fn field(self) -> &'static str {
        match self {
            Self::GpuHours => "gpuHours",
            Self::CpuHours => "cpuHours",
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::GpuHours => "GPU-hours",
            Self::CpuHours => "CPU-hours",
        }
    }
}

impl Allowance {
    pub fn limit(self, unit: Unit) -> Option<f64> {
        match unit {
            Unit::GpuHours => self.gpu_hours,
            Unit::CpuHours => self.cpu_hours,
        }
    }

    fn check(self, path: &str, errors: &mut ValidationErrors) {
        for unit in Unit::ALL {
            if self
                .limit(unit)
                .is_some_and(|hours| !(0.0..=MOST_HOURS).contains(&hours))
            {
                let field = join_path(path, unit.field());
                errors.add(field, "must be a number of hours from 0 to 1e12");
            }
        }
    }
}

impl Budget {
    /// The hours of all users together.
    pub fn in_all(&self) -> Allowance {
        Allowance {
            gpu_hours: self.gpu_hours,
            cpu_hours: self.cpu_hours,
        }
    }

    /// The period that this time lies in.
    pub fn period_at(&self, time: DateTime) -> std::ops::Range<DateTime> {
        let zone = self.time_zone.as_deref();
        let zone = zone.and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC);
        let today = time.with_timezone(&zone).date_naive();
        let days_gone = match self.period {
            BudgetPeriod::Day => 0,
            BudgetPeriod::Week => today.weekday().num_days_from_monday(),
            BudgetPeriod::Month => today.day0(),
        };
        let first = today - Days::new(days_gone.into());
        let next = match self.period {
            BudgetPeriod::Day => first + Days::new(1),
            BudgetPeriod::Week => first + Days::new(7),
            BudgetPeriod::Month => first + Months::new(1),
        };
        start_of_day(first, zone)..start_of_day(next, zone)
    }

    pub fn validate(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        if is_default(&self.in_all()) && is_default(&self.per_user) {
            errors.add("", "needs `gpuHours`, `cpuHours` or `perUser`");
        }
        self.in_all().check("", &mut errors);
        self.per_user.check("perUser", &mut errors);
        if let Some(zone) = &self.time_zone {
            errors.check("timeZone", parse_zone(zone).map(drop));
        }
        errors
    }
}

/// Where the clocks skip midnight, the day begins with the first hour that exists.
fn start_of_day(day: NaiveDate, zone: Tz) -> DateTime {
    let midnight = day.and_time(NaiveTime::MIN);
    (0..=24)
        .map(|hours| midnight + TimeDelta::hours(hours))
        .find_map(|time| time.and_local_timezone(zone).earliest())
        .map_or(midnight.and_utc(), |time| time.to_utc())
}

/// How much is left of one limit of a budget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BudgetStanding {
    /// Whose budget it is, such as `queue vision` or `cohort science`.
    pub of: String,
    /// It is set for a limit of `perUser`.
    pub user: Option<String>,
    /// `GPU-hours` or `CPU-hours`.
    pub unit: String,
    pub limit: f64,
    pub used: f64,
    /// What running jobs may still use before their timeouts.
    pub set_aside: f64,
    pub renews_at: DateTime,
}

impl BudgetStanding {
    /// Names the budget in a sentence.
    pub fn title(&self) -> String {
        match &self.user {
            Some(user) => format!("{user}'s budget in {}", self.of),
            None => format!("the budget of {}", self.of),
        }
    }
}

impl std::fmt::Display for BudgetStanding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Of {}, {} of {} {} are used and {} set aside. It renews at {}.",
            self.title(),
            hours(self.used),
            hours(self.limit),
            self.unit,
            hours(self.set_aside),
            self.renews_at.format("%F %T UTC")
        )
    }
}

/// Writes a number of hours with three digits or more, so that a small budget does not read as 0.
pub fn hours(amount: f64) -> String {
    let decimals = (2.0 - amount.log10().floor()).clamp(0.0, 6.0) as i32;
    let scale = 10_f64.powi(decimals);
    ((amount * scale).round() / scale).max(0.0).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_runs_from_midnight_to_midnight_of_its_time_zone() {
        let cases = [
            "day UTC 2026-03-29T12:00:00Z 2026-03-29T00:00:00Z 2026-03-30T00:00:00Z",
            "day Europe/Berlin 2026-03-29T12:00:00Z 2026-03-28T23:00:00Z 2026-03-29T22:00:00Z",
            "week Asia/Tokyo 2026-12-27T15:00:00Z 2026-12-27T15:00:00Z 2027-01-03T15:00:00Z",
            "month UTC 2026-12-31T23:59:59Z 2026-12-01T00:00:00Z 2027-01-01T00:00:00Z",
            // Havana's clocks go from 23:59 to 01:00 on that day.
            "day America/Havana 2026-03-08T12:00:00Z 2026-03-08T05:00:00Z 2026-03-09T04:00:00Z",
        ];
        for case in cases {
            let words: Vec<&str> = case.split(' ').collect();
            let budget = Budget {
                period: words[0].parse().unwrap(),
                time_zone: Some(words[1].to_owned()),
                ..Budget::default()
            };
            let time = |index: usize| words[index].parse::<DateTime>().unwrap();
            assert_eq!(budget.period_at(time(2)), time(3)..time(4), "{case}");
        }
    }

    #[test]
    fn hours_keep_three_digits() {
        let written = [0.0, 0.001234, 2.5, 12.34, 1234.5].map(hours);
        assert_eq!(written, ["0", "0.00123", "2.5", "12.3", "1235"]);
    }
}
