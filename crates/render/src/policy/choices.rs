//! The names that a manifest defines and refers to elsewhere, such as those of its volumes.

use std::collections::HashSet;

use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use serde_json::Value;

use crate::json::{Json, field_of};

/// The names that a reference may use. A manifest may hold thousands of names and thousands of
/// references, so they are kept as a set for look-ups, and as a list for messages.
#[derive(Default)]
pub struct Choices<'a> {
    as_written: Vec<&'a str>,
    distinct: HashSet<&'a str>,
}

impl<'a> Choices<'a> {
    pub fn add(&mut self, name: &'a str) {
        self.as_written.push(name);
        self.distinct.insert(name);
    }

    pub fn contains(&self, name: &str) -> bool {
        self.distinct.contains(name)
    }

    pub fn as_written(&self) -> &[&'a str] {
        &self.as_written
    }

    /// Checks the reference at `pointer`, if there is one.
    pub fn check(&self, object: &Value, pointer: &str, errors: &mut ValidationErrors) {
        let Some(given) = object.at(pointer).as_str() else {
            return;
        };
        if !self.contains(given) && !errors.is_full() {
            errors.add(
                field_of(pointer),
                unknown("value", given, self.as_written()),
            );
        }
    }
}

impl<'a> FromIterator<&'a str> for Choices<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        let mut choices = Self::default();
        for name in names {
            choices.add(name);
        }
        choices
    }
}
