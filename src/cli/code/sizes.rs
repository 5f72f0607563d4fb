//! Tells the user how large their code is, and what makes it so.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::bail;
use indicatif::HumanBytes;
use regatta_model::storage::SnapshotLimits;

use super::selection::Selection;
use crate::cli::output::note;

const MOST_NAMED: usize = 5;
const MOST_LISTED: usize = 50;

#[derive(Clone, Copy, Default)]
struct Amount {
    files: u64,
    bytes: u64,
}

impl std::fmt::Display for Amount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let plural = if self.files == 1 { "" } else { "s" };
        write!(f, "{} file{plural}, {}", self.files, HumanBytes(self.bytes))
    }
}

fn total(selection: &Selection) -> Amount {
    Amount {
        files: (selection.files.len() + selection.links.len()) as u64,
        bytes: selection.files.iter().map(|file| file.size).sum(),
    }
}

/// Returns the top-level files and folders that weigh most by one measure.
fn heaviest(selection: &Selection, measure: fn(Amount) -> u64, most: usize) -> Vec<String> {
    let mut amounts: HashMap<&str, Amount> = HashMap::new();
    for file in &selection.files {
        let top = file.path.split_inclusive('/').next().unwrap_or_default();
        let amount = amounts.entry(top).or_default();
        amount.files += 1;
        amount.bytes += file.size;
    }
    let mut sorted: Vec<_> = amounts.into_iter().collect();
    sorted.sort_by_key(|(top, amount)| (Reverse(measure(*amount)), *top));
    sorted
        .iter()
        .take(most)
        .map(|(top, amount)| format!("{top} ({amount})"))
        .collect()
}

pub fn check(selection: &Selection, limits: &SnapshotLimits) -> anyhow::Result<()> {
    let total = total(selection);
    let mut largest = if total.bytes > limits.bytes {
        heaviest(selection, |amount| amount.bytes, MOST_NAMED)
    } else if total.files > limits.files {
        heaviest(selection, |amount| amount.files, MOST_NAMED)
    } else {
        return Ok(());
    };
    if let Some(file) = selection.files.iter().max_by_key(|file| file.size)
        && file.path.contains('/')
    {
        largest.push(format!("{} ({})", file.path, HumanBytes(file.size)));
    }
    let limit = Amount {
        files: limits.files,
        bytes: limits.bytes,
    };
    bail!(
        "it has {total}, and the limit is {limit}. Name what the job does not need in \
         .regattaignore. The largest are:\n  {}",
        largest.join("\n  ")
    )
}

pub fn describe(selection: &Selection) {
    note(format!("the code would be {}:", total(selection)));
    for line in heaviest(selection, |amount| amount.bytes, MOST_LISTED) {
        note(format!("  {line}"));
    }
}
