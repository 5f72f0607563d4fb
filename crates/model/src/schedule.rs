//! Schedules, which submit a job at each *tick* of a cron line.

use chrono::TimeDelta;
use chrono_tz::{TZ_VARIANTS, Tz};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::input::{Document, decode};
use crate::job::spec::JobSpec;
use crate::problem::ValidationErrors;
use crate::text::quoted;
use crate::{DateTime, names, word_enum};

const LONGEST_CRON: usize = 256;
/// A tick that is dealt with later than this has been missed.
const PUNCTUAL: TimeDelta = TimeDelta::minutes(1);
/// With `catchUp: all`, only this many of the latest missed ticks are made up for.
const MOST_CAUGHT_UP: usize = 100;
/// One step looks at no more ticks than this, which are a week's of the busiest schedule.
const MOST_LOOKED_AT: usize = 10_080;

/// What a user says of a schedule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"name": "nightly", "cron": "0 2 * * *", "job": {"image": "busybox", "command": "true"}}))]
pub struct ScheduleSpec {
    pub name: String,
    /// Five fields, from the minute to the day of the week, or a word such as `@daily`.
    pub cron: String,
    /// Such as `Europe/Berlin`. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Unless it names a `jobSet`, that is the schedule's name. It gets the variable `REGATTA_SCHEDULED_AT`.
    pub job: JobSpec,
    #[serde(default = "Overlap::by_default")]
    pub overlap: Overlap,
    #[serde(default = "CatchUp::by_default")]
    pub catch_up: CatchUp,
    #[serde(default)]
    pub paused: bool,
}

word_enum!(
    /// What a tick does while jobs of the schedule's set have not ended. The default is `skip`.
    Overlap { Skip = "skip", Queue = "queue", Replace = "replace", Allow = "allow" }
);

word_enum!(
    /// Which of the ticks that were missed during an outage still make a job. The default is `last`.
    CatchUp { None = "none", Last = "last", All = "all" }
);

impl Overlap {
    fn by_default() -> Self {
        Self::Skip
    }
}

impl CatchUp {
    fn by_default() -> Self {
        Self::Last
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    #[serde(flatten)]
    pub spec: ScheduleSpec,
    /// Its jobs are this user's, and get the rights that the user has at each tick.
    pub owner: String,
    /// The next five ticks. There are none while it is paused.
    #[schema(value_type = Vec<String>)]
    pub next: Vec<DateTime>,
    /// The latest ticks, newest first. Lists have only one.
    pub ticks: Vec<Tick>,
    pub created_at: DateTime,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Tick {
    pub time: DateTime,
    /// The job that it has made, or the first of an array.
    pub job: Option<String>,
    /// Why it has made none.
    pub skipped: Option<String>,
}

/// What is to be done about a schedule's earliest tick.
#[derive(Debug, PartialEq)]
pub enum Step {
    Fire,
    /// This many ticks, up to and including `last`, were missed and are not made up for.
    Miss {
        count: usize,
        last: DateTime,
    },
}

pub struct Calendar {
    cron: Cron,
    zone: Tz,
}

impl Calendar {
    pub fn after(&self, time: DateTime) -> impl Iterator<Item = DateTime> {
        let next = |time: &DateTime| {
            let found = self
                .cron
                .find_next_occurrence(&time.with_timezone(&self.zone), false);
            found.ok().map(|time| time.to_utc())
        };
        std::iter::successors(next(&time), next)
    }

    /// `tick` is the earliest that has not been dealt with, and is due.
    pub fn step(&self, tick: DateTime, now: DateTime, catch_up: CatchUp) -> Step {
        let ticks = std::iter::once(tick).chain(self.after(tick));
        let due: Vec<DateTime> = ticks
            .take_while(|time| *time <= now)
            .take(MOST_LOOKED_AT)
            .collect();
        let punctual = due.iter().filter(|time| now - **time <= PUNCTUAL).count();
        let wanted = match catch_up {
            CatchUp::None => punctual,
            CatchUp::Last => punctual.max(1),
            CatchUp::All => MOST_CAUGHT_UP,
        };
        match due.len().saturating_sub(wanted) {
            0 => Step::Fire,
            count => Step::Miss {
                count,
                last: due[count - 1],
            },
        }
    }
}

impl ScheduleSpec {
    /// Reads a schedule, or a CronJob manifest as one.
    pub fn read(document: &Document) -> Result<Self, ValidationErrors> {
        if document.get("kind").and_then(Document::as_str) != Some("CronJob") {
            return decode(document);
        }
        Self::of_cron_job(decode(document)?)
    }

    fn of_cron_job(mut manifest: Value) -> Result<Self, ValidationErrors> {
        let text = |pointer: &str| {
            manifest
                .pointer(pointer)
                .and_then(Value::as_str)
                .map(str::to_owned)
        };
        let required = |pointer: &str| {
            text(pointer)
                .ok_or_else(|| ValidationErrors::of(pointer[1..].replace('/', "."), "is required"))
        };
        let overlap = match text("/spec/concurrencyPolicy").as_deref() {
            None | Some("Allow") => Overlap::Allow,
            Some("Forbid") => Overlap::Skip,
            Some("Replace") => Overlap::Replace,
            Some(_) => {
                return Err(ValidationErrors::of(
                    "spec.concurrencyPolicy",
                    "must be Allow, Forbid or Replace",
                ));
            }
        };
        let mut spec = Self {
            name: required("/metadata/name")?,
            cron: required("/spec/schedule")?,
            time_zone: text("/spec/timeZone"),
            job: JobSpec::default(),
            overlap,
            catch_up: CatchUp::Last,
            paused: manifest["spec"]["suspend"] == true,
        };
        let template = manifest.pointer_mut("/spec/jobTemplate").map(Value::take);
        let Some(Value::Object(mut job)) = template else {
            return Err(ValidationErrors::of("spec.jobTemplate", "is required"));
        };
        job.insert("apiVersion".to_owned(), json!("batch/v1"));
        job.insert("kind".to_owned(), json!("Job"));
        spec.job.manifest = Some(job.into());
        Ok(spec)
    }

    /// Checks all but the job, and returns the schedule's calendar.
    pub fn calendar(&self) -> Result<Calendar, ValidationErrors> {
        let mut errors = ValidationErrors::default();
        errors.check("name", names::dns_label(&self.name));
        let cron = parse_cron(&self.cron).map_err(|message| ValidationErrors::of("", message));
        let zone = parse_zone(self.time_zone.as_deref().unwrap_or("UTC"))
            .map_err(|message| ValidationErrors::of("", message));
        match (errors.take("cron", cron), errors.take("timeZone", zone)) {
            (Some(cron), Some(zone)) if errors.is_empty() => Ok(Calendar { cron, zone }),
            _ => Err(errors),
        }
    }

    /// Ticks that are made up for come all at once, so with `skip` only the oldest would have a job.
    pub fn overlap_at(&self, tick: DateTime, now: DateTime) -> Overlap {
        let is_made_up_for = self.catch_up == CatchUp::All && now - tick > PUNCTUAL;
        match self.overlap {
            Overlap::Skip if is_made_up_for => Overlap::Queue,
            other => other,
        }
    }

    pub fn job_set(&self) -> &str {
        self.job.job_set.as_deref().unwrap_or(&self.name)
    }

    /// Returns the job that a tick submits.
    pub fn job_at(&self, tick: DateTime) -> JobSpec {
        let mut job = self.job.clone();
        job.job_set = Some(self.job_set().to_owned());
        job.name.get_or_insert_with(|| self.name.clone());
        job.env.insert(
            "REGATTA_SCHEDULED_AT".to_owned(),
            tick.format("%FT%TZ").to_string(),
        );
        job
    }
}

fn parse_cron(line: &str) -> Result<Cron, String> {
    const FIELDS: [&str; 5] = [
        "minute",
        "hour",
        "day of the month",
        "month",
        "day of the week",
    ];
    if line.len() > LONGEST_CRON {
        return Err(format!("is longer than {LONGEST_CRON} bytes"));
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .year(Year::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let error = match parser.parse(line) {
        Ok(cron)
            if cron
                .find_next_occurrence(&DateTime::UNIX_EPOCH, false)
                .is_ok() =>
        {
            return Ok(cron);
        }
        Ok(_) => return Err("names a date that never comes".to_owned()),
        Err(error) => error,
    };
    let words: Vec<&str> = line.split_whitespace().collect();
    if words.len() != FIELDS.len() {
        return Err(format!(
            "needs five fields, as in `30 2 * * MON`: {}",
            FIELDS.join(", ")
        ));
    }
    // The parser does not say which field is wrong, so each is tried alone.
    let is_wrong = |place: &usize| {
        let mut alone = ["*"; FIELDS.len()];
        alone[*place] = words[*place];
        parser.parse(&alone.join(" ")).is_err()
    };
    Err(match (0..FIELDS.len()).find(is_wrong) {
        Some(place) => format!(
            "{} is wrong as the {} ({error})",
            quoted(words[place]),
            FIELDS[place]
        ),
        None => error.to_string(),
    })
}

pub(crate) fn parse_zone(name: &str) -> Result<Tz, String> {
    name.parse().map_err(|_| {
        let wanted = name.to_lowercase().replace(' ', "_");
        let similar = TZ_VARIANTS
            .iter()
            .find(|zone| zone.name().to_lowercase().ends_with(&wanted));
        let example = similar.map_or("Europe/Berlin", |zone| zone.name());
        format!(
            "{} is not a time zone; write it like `{example}`",
            quoted(name)
        )
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn calendar(cron: &str, zone: &str) -> Result<Calendar, ValidationErrors> {
        let spec = json!({"name": "test", "cron": cron, "timeZone": zone, "job": {}});
        serde_json::from_value::<ScheduleSpec>(spec)
            .unwrap()
            .calendar()
    }

    fn ticks(cron: &str, after: &str, count: usize) -> Vec<String> {
        let calendar = calendar(cron, "Europe/Berlin").unwrap();
        let ticks = calendar.after(after.parse().unwrap()).take(count);
        ticks.map(|time| time.format("%d %R").to_string()).collect()
    }

    #[test]
    fn a_fixed_time_comes_once_a_day_when_the_clocks_change() {
        assert_eq!(
            ticks("30 2 * * *", "2027-03-27T00:00:00Z", 3),
            ["27 01:30", "28 01:00", "29 00:30"]
        );
        assert_eq!(
            ticks("30 2,14 * * *", "2027-10-31T00:00:00Z", 2),
            ["31 00:30", "31 13:30"]
        );
        assert_eq!(
            ticks("30 * * * *", "2027-10-31T00:00:00Z", 2),
            ["31 00:30", "31 01:30"]
        );
    }

    #[test]
    fn an_error_names_its_place() {
        for (cron, zone, expected) in [
            ("0 25 * * *", "UTC", "cron: `25` is wrong as the hour"),
            (
                "0 2 * * MONDAI",
                "UTC",
                "cron: `MONDAI` is wrong as the day of the week",
            ),
            ("0 0 2 * * *", "UTC", "cron: needs five fields"),
            ("0 2 30 2 *", "UTC", "cron: names a date that never comes"),
            (
                "@daily",
                "new york",
                "timeZone: `new york` is not a time zone; write it like `America/New_York`",
            ),
        ] {
            let error = calendar(cron, zone).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

        #[test]
        fn after_an_outage_each_tick_is_fired_or_missed_exactly_once(
            outage in 0..200 * 3600_i64,
            catch_up in prop::sample::select(CatchUp::ALL),
        ) {
            let calendar = calendar("0 * * * *", "UTC").unwrap();
            let now = DateTime::UNIX_EPOCH + TimeDelta::seconds(outage);
            let mut tick = DateTime::UNIX_EPOCH;
            let mut fired = 0;
            let mut missed = 0;
            while tick <= now {
                match calendar.step(tick, now, catch_up) {
                    Step::Fire => fired += 1,
                    Step::Miss { count, last } => {
                        prop_assert_eq!(fired, 0);
                        missed += count;
                        tick = last;
                    }
                }
                tick = calendar.after(tick).next().unwrap();
            }
            let due = outage as usize / 3600 + 1;
            let expected = match catch_up {
                CatchUp::None => usize::from(outage % 3600 <= 60),
                CatchUp::Last => 1,
                CatchUp::All => due.min(MOST_CAUGHT_UP),
            };
            prop_assert_eq!((fired, missed), (expected, due - expected));
        }

        #[test]
        fn any_line_is_refused_or_has_rising_ticks(line in "([0-9*,/#LW-]{1,4} ){4}[0-7*,/#L-]{1,3}") {
            if let Ok(calendar) = calendar(&line, "America/Nuuk") {
                let ticks: Vec<DateTime> = calendar.after(DateTime::UNIX_EPOCH).take(3).collect();
                prop_assert!(ticks.is_sorted_by(|one, next| one < next));
            }
        }
    }
}
