//! What a refusal looks like.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An error, as RFC 9457 describes it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    /// The name of the HTTP status.
    pub title: String,
    pub status: u16,
    /// A stable word for programs, such as `invalid_input` or `not_found`.
    pub code: String,
    /// What went wrong and what to do about it.
    pub detail: String,
    /// For invalid input: each field at fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldError>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct FieldError {
    /// The path to the field, such as `jobs[2].resources.memory`. Empty for the document as a whole.
    pub field: String,
    pub message: String,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.field.is_empty() {
            f.write_str(&self.message)
        } else {
            write!(f, "{}: {}", self.field, self.message)
        }
    }
}

/// How much of a field's path a fault shows.
pub const LONGEST_FIELD: usize = 400;

/// Collects the faults of one input, so that the user hears of all at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValidationErrors(Vec<FieldError>);

impl ValidationErrors {
    /// Bounds the work and the reply for input that is wrong throughout.
    const LIMIT: usize = 50;

    pub fn of(field: impl Into<String>, message: impl Into<String>) -> Self {
        let mut faults = Self::default();
        faults.add(field, message);
        faults
    }

    pub fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        if self.is_full() {
            return;
        }
        let fault = FieldError {
            field: crate::text::shorten(&field.into(), LONGEST_FIELD),
            message: message.into(),
        };
        if !self.0.contains(&fault) {
            self.0.push(fault);
        }
    }

    pub fn check(&mut self, field: impl Into<String>, result: Result<(), String>) {
        if let Err(message) = result {
            self.add(field, message);
        }
    }

    /// Adds the faults of a part that sits at `prefix`.
    pub fn nest(&mut self, prefix: &str, part: ValidationErrors) {
        for fault in part.0 {
            self.add(join_path(prefix, &fault.field), fault.message);
        }
    }

    /// For a part that was the whole document: its fields lose the `prefix` that the user never wrote.
    pub fn unnest(mut self, prefix: &str) -> Self {
        for fault in &mut self.0 {
            if let Some(rest) = fault
                .field
                .strip_prefix(prefix)
                .filter(|rest| rest.is_empty() || rest.starts_with('.'))
            {
                fault.field = rest.trim_start_matches('.').to_owned();
            }
        }
        self
    }

    /// Adds the faults of a result, and gives its value if it has one.
    pub fn take<T>(&mut self, prefix: &str, result: Result<T, ValidationErrors>) -> Option<T> {
        result.map_err(|found| self.nest(prefix, found)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= Self::LIMIT
    }

    pub fn into_result(self) -> Result<(), ValidationErrors> {
        if self.is_empty() { Ok(()) } else { Err(self) }
    }

    pub fn into_sorted(mut self) -> Vec<FieldError> {
        self.0.sort();
        self.0
    }
}

impl fmt::Display for ValidationErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self
            .clone()
            .into_sorted()
            .iter()
            .map(FieldError::to_string)
            .collect();
        f.write_str(&lines.join("; "))
    }
}

impl std::error::Error for ValidationErrors {}

pub fn join_path(parent: &str, child: &str) -> String {
    let dot = if parent.is_empty() || child.is_empty() || child.starts_with('[') {
        ""
    } else {
        "."
    };
    format!("{parent}{dot}{child}")
}
