//! Times as PaddleFlow writes them, which is without a time zone.

use std::ops::Range;

use chrono::{Local, NaiveDateTime};
use regatta_model::DateTime;

use super::{Code, Failure, Result};

const FORMAT: &str = "%Y-%m-%d %H:%M:%S";
/// A request's times must lie between the years 1970 and 2242.
const ACCEPTED_SECONDS: Range<i64> = 0..1 << 33;

/// Writes a time in the server's time zone. A missing time is the empty string.
pub fn format(time: impl Into<Option<DateTime>>) -> String {
    match time.into() {
        Some(time) => time.with_timezone(&Local).format(FORMAT).to_string(),
        None => String::new(),
    }
}

/// Reads the time in `field`, and fails with `code`, which differs from route to route.
pub fn parse(field: &str, text: &str, code: Code) -> Result<NaiveDateTime> {
    match NaiveDateTime::parse_from_str(text, FORMAT) {
        Ok(time) if ACCEPTED_SECONDS.contains(&time.and_utc().timestamp()) => Ok(time),
        _ => {
            let message = format!("`{field}` must be a time like 2026-01-31 12:00:00.");
            Err(Failure::new(code, message))
        }
    }
}

/// Takes a time to be in the server's time zone, or in UTC if the local clock skipped it.
pub fn from_local(time: NaiveDateTime) -> DateTime {
    match time.and_local_timezone(Local).earliest() {
        Some(local) => local.to_utc(),
        None => time.and_utc(),
    }
}
