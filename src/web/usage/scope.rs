//! What the usage page is asked to show: which days, which resource, and grouped by what.

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime, Utc};
use regatta_model::queue::usage::{UsageQuery, UsageRow};
use regatta_model::text::{quoted, unknown};

use crate::app::{Error, Result};
use crate::web::request::PageRequest;

const DEFAULT_DAYS: u16 = 30;

/// The resource whose hours are shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Gpu,
    Cpu,
    Memory,
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::Gpu, Self::Cpu, Self::Memory];

    /// Takes the visitor's choice. Without one, GPUs are shown if any were used, and else CPUs.
    pub fn choose(request: &PageRequest, groups: &[UsageRow]) -> Result<Self> {
        if let Some(key) = request.query.get("measure") {
            let found = Self::ALL.into_iter().find(|measure| measure.key() == key);
            let message = || unknown("measure", key, &Self::ALL.map(Self::key));
            return found.ok_or_else(|| Error::invalid("measure", message()));
        }
        let has_gpus = groups.iter().any(|row| row.gpu_hours > 0.0);
        Ok(if has_gpus { Self::Gpu } else { Self::Cpu })
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Gpu => "GPU-hours",
            Self::Cpu => "CPU-hours",
            Self::Memory => "GiB-hours",
        }
    }

    pub fn hours(self, row: &UsageRow) -> f64 {
        match self {
            Self::Gpu => row.gpu_hours,
            Self::Cpu => row.cpu_hours,
            Self::Memory => row.memory_gib_hours,
        }
    }

    pub fn used_hours(self, row: &UsageRow) -> Option<f64> {
        match self {
            Self::Gpu => row.used_gpu_hours,
            Self::Cpu => row.used_cpu_hours,
            Self::Memory => row.used_memory_gib_hours,
        }
    }

    pub fn efficiency(self, row: &UsageRow) -> Option<f64> {
        match self {
            Self::Gpu => row.gpu_efficiency,
            Self::Cpu => row.cpu_efficiency,
            Self::Memory => row.memory_efficiency,
        }
    }
}

/// Whole days in UTC, including both ends.
#[derive(Clone, Copy, PartialEq)]
pub struct Period {
    pub first: NaiveDate,
    pub last: NaiveDate,
}

pub struct Preset {
    pub name: &'static str,
    pub period: Period,
}

impl Period {
    fn of(request: &PageRequest) -> Result<Self> {
        let last = date(request, "until")?.unwrap_or_else(today);
        let days = request.parsed("days")?.unwrap_or(DEFAULT_DAYS);
        let first = date(request, "since")?.unwrap_or(Self::days_before(last, days).first);
        if first > last {
            return Err(Error::invalid("since", "must not be after the last day"));
        }
        Ok(Self { first, last })
    }

    /// The last day may have only just begun, so it comes on top of the whole days.
    fn days_before(last: NaiveDate, days: u16) -> Self {
        let first = last - Days::new(days.into());
        Self { first, last }
    }

    pub fn presets() -> [Preset; 6] {
        let today = today();
        let monday = today - Days::new(today.weekday().num_days_from_monday().into());
        let first_of_month = today - Days::new(today.day0().into());
        let preset = |name, first, last| Preset {
            name,
            period: Self { first, last },
        };
        let past = |name, days| Preset {
            name,
            period: Self::days_before(today, days),
        };
        [
            past("7 days", 7),
            past("30 days", 30),
            past("90 days", 90),
            preset("Last week", monday - Days::new(7), monday - Days::new(1)),
            preset("This month", first_of_month, today),
            preset(
                "Last month",
                first_of_month - Months::new(1),
                first_of_month - Days::new(1),
            ),
        ]
    }

    pub fn days(self) -> u64 {
        (self.last - self.first).num_days() as u64 + 1
    }
}

pub fn today() -> NaiveDate {
    Utc::now().date_naive()
}

fn date(request: &PageRequest, name: &str) -> Result<Option<NaiveDate>> {
    let Some(text) = request.typed(name) else {
        return Ok(None);
    };
    let date = text
        .parse()
        .ok()
        .filter(|date: &NaiveDate| (1970..9999).contains(&date.year()));
    let message = || {
        format!(
            "{} is no date from 1970 on, such as 2026-01-31",
            quoted(&text)
        )
    };
    date.map(Some)
        .ok_or_else(|| Error::invalid(name, message()))
}

pub struct Scope {
    pub period: Period,
    pub group_by: String,
    pub queue: Option<String>,
}

impl Scope {
    pub fn of(request: &PageRequest) -> Result<Self> {
        let grouping = request
            .parameter("by")
            .unwrap_or_else(|| "queue".to_owned());
        Ok(Self {
            period: Period::of(request)?,
            group_by: request
                .typed("label")
                .map_or(grouping, |key| format!("label:{key}")),
            queue: request.parameter("queue"),
        })
    }

    pub fn query(&self, group_by: &str) -> UsageQuery {
        let midnight = |day: NaiveDate| Some(day.and_time(NaiveTime::MIN).and_utc());
        UsageQuery {
            group_by: Some(group_by.to_owned()),
            since: midnight(self.period.first),
            until: midnight(self.period.last + Days::new(1)),
            queue: self.queue.clone(),
            ..UsageQuery::default()
        }
    }
}
