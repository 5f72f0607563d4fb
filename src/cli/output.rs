//! Where a command's output goes, and in which format: tables for people, JSON or YAML for scripts.

use std::io::Write;

use clap::ValueEnum;
use regatta_model::text::{printable, yaml};
use serde_json::{Value, json};

use super::table::fields_table;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Output {
    /// A table for people, or JSON or YAML for scripts
    #[arg(short = 'o', long = "output", value_enum, default_value = "table")]
    pub format: Format,
}

impl Output {
    /// Prints a result. Scripts get `value`, which is what the server sent, with any fields that
    /// this version does not know. People get the text that `for_people` makes.
    pub fn print(
        &self,
        value: &Value,
        for_people: impl FnOnce() -> anyhow::Result<String>,
    ) -> anyhow::Result<()> {
        let text = match self.format {
            Format::Table => for_people()?,
            Format::Json => format!("{value:#}\n"),
            Format::Yaml => yaml(value),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(())
    }

    /// Prints a list, of which people see only these fields.
    pub fn print_list(&self, items: &[Value], fields: &[&str]) -> anyhow::Result<()> {
        self.print(&json!({"items": items}), || Ok(fields_table(items, fields)))
    }
}

/// Prints a line on stderr for whoever is watching. A command does not fail for want of stderr.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "regatta: {}", printable(text.as_ref()));
}
