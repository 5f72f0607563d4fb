//! Regular expressions in settings.

use std::sync::OnceLock;

use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

/// A regular expression, which may match anywhere in a text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    text: String,
    /// Compiled on first use, since most readers of a cluster's settings match nothing.
    regex: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    fn regex(&self) -> &Result<Regex, String> {
        self.regex.get_or_init(|| {
            RegexBuilder::new(&self.text)
                .size_limit(1 << 20)
                .build()
                .map_err(|error| {
                    format!(
                        "is not a regular expression ({})",
                        error.to_string().lines().last().unwrap_or_default()
                    )
                })
        })
    }

    pub fn validate(&self) -> Result<(), String> {
        self.regex().as_ref().map(drop).map_err(String::clone)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.regex()
            .as_ref()
            .is_ok_and(|regex| regex.is_match(text))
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
