//! Tables for people, JSON and YAML for scripts.

use std::io::Write;

use chrono::Utc;
use clap::ValueEnum;
use comfy_table::{Table, presets};
use regatta_model::DateTime;
use regatta_model::text::printable;
use serde_json::Value;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    #[arg(short = 'o', long = "output", value_enum, default_value = "table")]
    pub format: Format,
}

impl Output {
    /// Scripts get what the server sent, with any fields that this version does not know.
    pub fn print(
        &self,
        value: &Value,
        for_people: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let text = match self.format {
            Format::Table => for_people()?,
            Format::Json => format!("{value:#}\n"),
            Format::Yaml => regatta_model::text::yaml(value),
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

pub fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    grid(
        header
            .map(|header| header.map(str::to_owned))
            .into_iter()
            .chain(rows)
            .map(Vec::from),
    )
}

/// Users' text cannot steer the terminal from a cell.
pub fn grid(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect()
}

/// A length of time in its two largest units. Without an end, until now.
pub fn span(from: DateTime, to: Option<DateTime>) -> String {
    match (to.unwrap_or_else(Utc::now) - from).num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub fn clock(time: DateTime) -> String {
    time.with_timezone(&chrono::Local)
        .format("%Y-%m-%d %H:%M:%S")
        .to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A line for whoever is watching.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "regatta: {}", printable(text.as_ref()));
}
