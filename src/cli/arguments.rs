//! Parsers for the values of arguments that several commands have. Each error is a hint, which
//! clap prints after the argument's name.

use chrono::Utc;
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

/// Reads an RFC 3339 time, or a length of time that is counted back from now.
pub fn moment(text: &str) -> Result<DateTime, String> {
    if let Ok(time) = text.parse::<DateTime>() {
        return Ok(time);
    }
    match text.parse::<Period>() {
        Ok(ago) => Ok(Utc::now() - ago.as_delta()),
        Err(_) => {
            Err("write a time like 2026-01-31T12:00:00Z, or how long ago, like 10m".to_owned())
        }
    }
}
