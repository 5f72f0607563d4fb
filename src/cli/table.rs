//! Tables for people, and the text of their cells.

use std::io::IsTerminal;

use chrono::{Local, Utc};
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use regatta_model::DateTime;
use regatta_model::text::printable;
use serde_json::Value;

/// What a cell with no value shows.
const BLANK: &str = "-";
const GAP: u16 = 2;
const NARROWEST: usize = 3;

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
    align_in_lines(rows)
}

/// Output that goes to a pipe is never fitted, unless `COLUMNS` asks for that, as under `watch`.
fn terminal_width() -> Option<u16> {
    let of_terminal = || {
        let (columns, _rows) = crossterm::terminal::size().ok()?;
        std::io::stdout().is_terminal().then_some(columns)
    };
    let given = std::env::var("COLUMNS")
        .ok()
        .and_then(|text| text.parse().ok());
    given.or_else(of_terminal).filter(|width| *width > 0)
}

/// Like [`align`], but keeps each row to one line by cutting the widest columns. The first names the
/// row, and stays whole, as does a state.
pub fn align_in_lines(mut rows: Vec<Vec<String>>) -> String {
    if let Some(room) = terminal_width() {
        for heading in ["OWNER", "QUEUE"] {
            if fitted_widths(&rows, room.into()) != fitted_widths(&rows, usize::MAX) {
                drop_if_uniform(&mut rows, heading);
            }
        }
        let widths = fitted_widths(&rows, room.into());
        for row in &mut rows {
            for (cell, width) in row.iter_mut().zip(&widths) {
                if cell.chars().count() > *width {
                    *cell = cell.chars().take(width - 1).chain(['…']).collect();
                }
            }
        }
    }
    align(&rows)
}

/// A column that is the same in several rows tells them no further apart.
fn drop_if_uniform(rows: &mut [Vec<String>], heading: &str) {
    if let [header, first, others @ ..] = &*rows
        && let Some(column) = header.iter().position(|cell| cell == heading)
        && !others.is_empty()
        && others.iter().all(|row| row[column] == first[column])
    {
        for row in rows {
            row.remove(column);
        }
    }
}

fn fitted_widths(rows: &[Vec<String>], room: usize) -> Vec<usize> {
    let width_of = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let mut widths: Vec<usize> = (0..rows[0].len()).filter_map(width_of).collect();
    let room = room.saturating_sub(widths.len() * usize::from(GAP));
    for _ in room..widths.iter().sum() {
        let columns = widths.iter_mut().zip(&rows[0]).skip(1);
        let cuttable = columns.filter(|(_, heading)| *heading != "STATE");
        match cuttable.map(|(width, _)| width).max() {
            Some(widest) if *widest > NARROWEST => *widest -= 1,
            _ => break,
        }
    }
    widths
}

/// Lines up the cells in columns, and wraps those that do not fit the terminal. Control characters are
/// replaced, so that a user's text cannot steer the reader's terminal.
pub fn align(rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| printable(cell)).collect();
        table.add_row(cells);
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, GAP));
    }
    if let Some(width) = terminal_width() {
        table
            .set_width(width)
            .set_content_arrangement(ContentArrangement::Dynamic);
        if let Some(first) = table.column_mut(0) {
            first.set_constraint(ColumnConstraint::ContentWidth);
        }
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
    length_of_time((end - start).num_seconds().max(0))
}

pub fn length_of_time(seconds: i64) -> String {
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

/// For a sentence that may stand beside the server's, whose times are in UTC.
pub fn local_time_with_zone(time: DateTime) -> String {
    time.with_timezone(&Local).format("%F %T %:z").to_string()
}
