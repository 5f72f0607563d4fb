//! The values of those options of `sbatch` that have a grammar of their own.
//!
//! Each error goes on after the option's name and value.

use std::collections::BTreeSet;

use chrono::{Local, TimeDelta, Utc};
use regatta_model::DateTime;
use regatta_model::job::MAX_BATCH;
use regatta_model::job::spec::{Condition, TimeoutWarning, WarningSignal};
use regatta_model::units::duration::Period;

use crate::cli::arguments::local_date;

/// Reads a size, which is in MiB unless it has a unit, and returns it in MiB.
pub fn mebibytes(text: &str) -> Result<u64, String> {
    let upper = text.to_uppercase();
    let digits = upper.trim_end_matches(char::is_alphabetic);
    let invalid =
        || "is not a size; write a whole number of MiB, or one with K, M, G or T".to_owned();
    let number = u64::from(digits.parse::<u32>().map_err(|_| invalid())?);
    match &upper[digits.len()..] {
        "K" | "KB" => Ok(number.div_ceil(1024)),
        "" | "M" | "MB" => Ok(number),
        "G" | "GB" => Ok(number << 10),
        "T" | "TB" => Ok(number << 20),
        _ => Err(invalid()),
    }
}

#[derive(Debug, PartialEq)]
pub struct ArrayIndexes {
    pub indexes: BTreeSet<u32>,
    pub parallelism: Option<u32>,
}

/// Reads a list such as `1,4-20:2%5`.
pub fn array(text: &str) -> Result<ArrayIndexes, String> {
    let invalid = || "is not an array; write it like 0-9, 1,3,7 or 0-99:2%4".to_owned();
    let number = |digits: &str| digits.parse::<u32>().map_err(|_| invalid());
    let (ranges, limit) = text.split_once('%').unwrap_or((text, ""));
    let mut indexes = BTreeSet::new();
    let mut listed = 0;
    for item in ranges
        .trim_start_matches('[')
        .trim_end_matches(']')
        .split(',')
    {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = number(first)?..=number(last)?;
        let step = number(step)? as usize;
        if range.is_empty() || step == 0 {
            return Err(invalid());
        }
        listed += (range.end() - range.start()) as usize / step + 1;
        if listed > MAX_BATCH {
            return Err(format!("has more than {MAX_BATCH} jobs; send it in parts"));
        }
        indexes.extend(range.step_by(step));
    }
    let parallelism = match limit {
        "" | "0" => None,
        _ => Some(number(limit)?),
    };
    Ok(ArrayIndexes {
        indexes,
        parallelism,
    })
}

#[derive(Debug, PartialEq)]
pub enum Awaited {
    /// The id may be any reference to a job. That of an array stands for all of its jobs, as in Slurm.
    Job { id: String, when: Condition },
    /// The user's earlier jobs of the same name have to end.
    Namesakes,
}

pub fn dependencies(text: &str) -> Result<Vec<Awaited>, String> {
    if text.contains('?') {
        return Err("cannot wait for just one of several jobs".to_owned());
    }
    let mut awaited = Vec::new();
    for item in text.split(',').filter(|item| !item.is_empty()) {
        let (when, ids) = match item.split_once(':') {
            None if item == "singleton" => {
                awaited.push(Awaited::Namesakes);
                continue;
            }
            None => (Condition::Ended, item),
            Some(("afterany", ids)) => (Condition::Ended, ids),
            Some(("afterok", ids)) => (Condition::Succeeded, ids),
            Some(_) => return Err("can only be afterok, afterany or singleton".to_owned()),
        };
        for id in ids.split(':') {
            if id.is_empty() {
                return Err("lacks a job's id".to_owned());
            }
            awaited.push(Awaited::Job {
                id: id.to_owned(),
                when,
            });
        }
    }
    Ok(awaited)
}

#[derive(Debug, PartialEq)]
pub struct Signal {
    pub warning: TimeoutWarning,
    pub is_for_script: bool,
}

/// Reads `[B:]SIGNAL[@SECONDS]`.
pub fn signal(text: &str) -> Result<Signal, String> {
    let upper = text.to_uppercase();
    let (flags, rest) = upper.split_once(':').unwrap_or(("", &upper));
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    let is_named = |signal: &&WarningSignal| {
        name.trim_start_matches("SIG") == signal.as_str()
            || name == signal.number_on_linux().to_string()
    };
    match (
        WarningSignal::ALL.iter().find(is_named),
        seconds.parse::<u16>(),
    ) {
        (Some(&signal), Ok(seconds)) if flags.chars().all(|flag| "BR".contains(flag)) => {
            Ok(Signal {
                warning: TimeoutWarning {
                    before: Period::seconds(seconds.max(1).into()),
                    signal,
                },
                is_for_script: flags.contains('B'),
            })
        }
        _ => Err("must be like USR1@90 or B:USR1@90, with USR1, USR2, HUP, INT or TERM".to_owned()),
    }
}

/// Reads `now`, `now+N` with a unit, a date, a date with a time, or a time of day.
pub fn beginning(text: &str) -> Result<DateTime, String> {
    let time = match text.strip_prefix("now") {
        Some("") => Some(Utc::now()),
        Some(offset) => offset_from_now(offset),
        None => local_date(text).or_else(|| next_time_of_day(text)),
    };
    time.ok_or_else(|| {
        "is not a time; write it like now+2hours, 22:00 or 2026-01-31T22:00".to_owned()
    })
}

fn offset_from_now(text: &str) -> Option<DateTime> {
    let text = text.strip_prefix('+')?;
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match text[digits.len()..].trim_end_matches('s') {
        "" | "second" => TimeDelta::seconds(1),
        "minute" => TimeDelta::minutes(1),
        "hour" => TimeDelta::hours(1),
        "day" => TimeDelta::days(1),
        "week" => TimeDelta::weeks(1),
        _ => return None,
    };
    Utc::now().checked_add_signed(unit.checked_mul(digits.parse().ok()?)?)
}

fn next_time_of_day(clock: &str) -> Option<DateTime> {
    let today = Local::now().date_naive();
    let mut times = today
        .iter_days()
        .take(2)
        .filter_map(|day| local_date(&format!("{day}T{clock}")));
    times.find(|time| *time > Utc::now())
}
