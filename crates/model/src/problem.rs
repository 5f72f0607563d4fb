//! The errors that the API returns, and the collection of errors in a user's input.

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

/// How many bytes of a field's path an error shows.
pub const LONGEST_FIELD: usize = 400;

/// Collects the errors of one input, so that the user hears of all at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValidationErrors(Vec<FieldError>);

impl ValidationErrors {
    /// This limit bounds the work and the reply for input that is wrong throughout.
    const LIMIT: usize = 50;

    /// Makes a collection of one error.
    pub fn of(field: impl Into<String>, message: impl Into<String>) -> Self {
        let mut errors = Self::default();
        errors.add(field, message);
        errors
    }

    /// Adds an error, unless the collection is full or has the same one already.
    pub fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        if self.is_full() {
            return;
        }
        let error = FieldError {
            field: crate::text::shorten(&field.into(), LONGEST_FIELD),
            message: message.into(),
        };
        if !self.0.contains(&error) {
            self.0.push(error);
        }
    }

    /// Adds the message of a check that has failed.
    pub fn check(&mut self, field: impl Into<String>, result: Result<(), String>) {
        if let Err(message) = result {
            self.add(field, message);
        }
    }

    /// Adds the errors of a part that sits at `prefix`.
    pub fn nest(&mut self, prefix: &str, part: ValidationErrors) {
        for error in part.0 {
            self.add(join_path(prefix, &error.field), error.message);
        }
    }

    /// Removes `prefix` from the paths. This is for a part that the user sent as the whole
    /// document, and so without that prefix.
    pub fn unnest(mut self, prefix: &str) -> Self {
        for error in &mut self.0 {
            if let Some(rest) = error.field.strip_prefix(prefix)
                && (rest.is_empty() || rest.starts_with('.'))
            {
                error.field = rest.trim_start_matches('.').to_owned();
            }
        }
        self
    }

    /// Returns the value of a result, or else adds its errors under `prefix`.
    pub fn take<T>(&mut self, prefix: &str, result: Result<T, ValidationErrors>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(found) => {
                self.nest(prefix, found);
                None
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether further errors would be dropped, so that a costly check can stop.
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
        let sorted = self.clone().into_sorted();
        let lines: Vec<String> = sorted.iter().map(FieldError::to_string).collect();
        f.write_str(&lines.join("; "))
    }
}

impl std::error::Error for ValidationErrors {}

/// Joins two parts of a field's path, with a dot unless one is empty or the child is an index.
pub fn join_path(parent: &str, child: &str) -> String {
    if parent.is_empty() || child.is_empty() || child.starts_with('[') {
        format!("{parent}{child}")
    } else {
        format!("{parent}.{child}")
    }
}
