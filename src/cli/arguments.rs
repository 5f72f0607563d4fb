//! Parsers for the values of arguments that several commands have. Each error is a hint, which
//! clap prints after the argument's name.

use chrono::{Local, NaiveDate, NaiveDateTime, TimeDelta, Utc};
use regatta_model::DateTime;
use regatta_model::units::duration::Period;

#[derive(Clone)]
pub struct KeyValue {
    pub key: String,
    pub value: String,
}

/// Reads `KEY=VALUE`.
pub fn key_value(text: &str) -> Result<KeyValue, String> {
    let Some((key, value)) = text.split_once('=') else {
        return Err("write it as KEY=VALUE".to_owned());
    };
    Ok(KeyValue {
        key: key.to_owned(),
        value: value.to_owned(),
    })
}

/// Reads an RFC 3339 time, a date with or without a time in the user's zone, or a length of time that is counted back from now.
pub fn moment(text: &str) -> Result<DateTime, String> {
    if let Ok(time) = text.parse::<DateTime>() {
        return Ok(time);
    }
    if let Some(time) = local_date(text) {
        return Ok(time);
    }
    match text.parse::<Period>() {
        Ok(ago) => Ok(Utc::now() - ago.as_delta()),
        Err(_) => {
            Err("write a date like 2026-01-31, a time like 2026-01-31T12:00:00Z, or how long ago, like 10m".to_owned())
        }
    }
}

/// Reads `2026-01-31`, which stands for its midnight, or `2026-01-31 22:00` with a space or a `T`.
pub fn local_date(text: &str) -> Option<DateTime> {
    let (date, clock) = text.split_once(['T', ' ']).unwrap_or((text, "00:00"));
    let time = date
        .parse::<NaiveDate>()
        .ok()?
        .and_time(clock.parse().ok()?);
    // Daylight saving skips an hour, which in some zones is the one after midnight.
    let zoned = |time: NaiveDateTime| time.and_local_timezone(Local).earliest();
    Some(
        zoned(time)
            .or_else(|| zoned(time + TimeDelta::hours(1)))?
            .to_utc(),
    )
}
