//! Tables for people, and the text of their cells.

use chrono::{Local, Utc};
use comfy_table::{Table, presets};
use regatta_model::DateTime;
use regatta_model::text::printable;
use serde_json::Value;

/// What a cell with no value shows.
const BLANK: &str = "-";

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut all_rows = vec![header.map(str::to_owned).to_vec()];
    all_rows.extend(rows.into_iter().map(Vec::from));
    align(&all_rows)
}

/// A table with a row for each JSON object, and a column for each of these fields.
pub fn fields_table(items: &[Value], fields: &[&str]) -> String {
    let header: Vec<String> = fields.iter().copied().map(heading).collect();
    let mut rows = vec![header];
    for item in items {
        rows.push(fields.iter().map(|field| cell(&item[field])).collect());
    }
    align(&rows)
}

/// Lines up the cells in columns. Control characters are replaced, so that a user's text cannot
/// steer the reader's terminal.
pub fn align(rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| printable(cell)).collect();
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }

    let mut text = String::new();
    for line in table.lines() {
        text.push_str(line.trim_end());
        text.push('\n');
    }
    text
}

/// Turns a field's name such as `nodeSelector` into `NODE SELECTOR`.
fn heading(field: &str) -> String {
    let mut heading = String::new();
    for letter in field.chars() {
        if letter.is_uppercase() {
            heading.push(' ');
        }
        heading.push(letter.to_ascii_uppercase());
    }
    heading
}

/// Any JSON value on one line.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            let cells: Vec<String> = items.iter().map(cell).collect();
            cells.join("; ")
        }
        Value::Object(fields) => {
            let mut pairs = Vec::new();
            for (key, field) in fields {
                let text = cell(field);
                if text != BLANK {
                    pairs.push(format!("{key}={text}"));
                }
            }
            pairs.join(",")
        }
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    };
    if text.is_empty() {
        BLANK.to_owned()
    } else {
        text
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => BLANK.to_owned(),
    }
}

/// The time from `start` to `end`, or else until now, in its two largest units.
pub fn elapsed(start: DateTime, end: Option<DateTime>) -> String {
    let end = end.unwrap_or_else(Utc::now);
    let seconds = (end - start).num_seconds().max(0);
    if seconds < MINUTE {
        format!("{seconds}s")
    } else if seconds < HOUR {
        format!("{}m{}s", seconds / MINUTE, seconds % MINUTE)
    } else if seconds < DAY {
        format!("{}h{}m", seconds / HOUR, seconds % HOUR / MINUTE)
    } else {
        format!("{}d{}h", seconds / DAY, seconds % DAY / HOUR)
    }
}

pub fn local_time(time: DateTime) -> String {
    time.with_timezone(&Local)
        .format("%Y-%m-%d %H:%M:%S")
        .to_string()
}
