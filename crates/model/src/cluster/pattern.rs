//! Regular expressions in settings.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

/// The most memory that one compiled expression may take.
const MAX_COMPILED_BYTES: usize = 1 << 20;

/// A regular expression, which may match anywhere in a text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// The expression is compiled on first use, because most readers of a cluster's settings match
    /// nothing.
    regex: OnceLock<Result<Regex, regex::Error>>,
}

impl Pattern {
    fn regex(&self) -> &Result<Regex, regex::Error> {
        self.regex.get_or_init(|| {
            RegexBuilder::new(&self.text)
                .size_limit(MAX_COMPILED_BYTES)
                .build()
        })
    }

    pub fn validate(&self) -> Result<(), String> {
        let Err(error) = self.regex() else {
            return Ok(());
        };
        // The error draws the expression over several lines, and only the last says what is wrong.
        let description = error.to_string();
        let summary = description.lines().last().unwrap_or_default();
        Err(format!("is not a regular expression ({summary})"))
    }

    /// A pattern that is not valid matches nothing.
    pub fn matches(&self, text: &str) -> bool {
        match self.regex() {
            Ok(regex) => regex.is_match(text),
            Err(_) => false,
        }
    }
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        Self {
            text,
            regex: OnceLock::new(),
        }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}

impl PartialSchema for Pattern {
    fn schema() -> RefOr<Schema> {
        String::schema()
    }
}

impl ToSchema for Pattern {}
