//! Turns an sbatch script and its options into a job.
//!
//! [`script`] finds the directives. [`translation`] honours each option, ignores it with a warning, or
//! refuses it with the cause. It leaves [`sizes`] and [`values`] to their own modules.

pub mod script;
mod sizes;
#[cfg(test)]
mod tests;
pub mod translation;
pub mod values;

use std::fmt;

use regatta_agent::slurm::options::{self, Given, Mistake, Table};
use regatta_model::text::{shorten, unknown};

/// `sbatch` has these options beside those that it shares with `srun`.
const OWN_OPTIONS: &str = "
    array/a= batch= export-file= get-user-env? ignore-pbs kill-on-invalid-dep= no-requeue parsable
    requeue wait/W wait-all-nodes= wrap=";

/// `further` lists options that yield to Slurm's.
pub fn table(further: &str) -> Table<'_> {
    Table::new(&[OWN_OPTIONS, options::SHARED, further])
}

pub fn describe(mistake: Mistake, table: &Table<'_>) -> String {
    match &mistake {
        Mistake::Unknown(option) if option.starts_with("--") => {
            let names: Vec<String> = table
                .names()
                .iter()
                .map(|name| format!("--{name}"))
                .collect();
            unknown("option", option, &names)
        }
        _ => mistake.to_string(),
    }
}

/// An option of a script, or of the command line.
#[derive(Clone, Debug, PartialEq)]
pub struct Directive {
    /// An option of the command line has no line.
    pub line: Option<usize>,
    pub option: Given,
}

impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        write!(f, "--{}", self.option.name)?;
        match &self.option.value {
            Some(value) => write!(f, "={}", shorten(value, 40)),
            None => Ok(()),
        }
    }
}
