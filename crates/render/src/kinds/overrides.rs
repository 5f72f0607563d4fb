//! Changes the fields of a workload that Regatta must own, and tells the user of each change.

use serde_json::Value;

use crate::json::{Json, field_of};

/// Collects a warning for each field that a manifest had set otherwise.
#[derive(Default)]
pub struct Overrides {
    pub warnings: Vec<String>,
}

impl Overrides {
    /// Explains why a kind's own retries are turned off.
    pub const RETRIES: &str = "only Regatta retries; see the job's `retry`";
    /// Explains why a kind's own clean-up is turned off.
    pub const CLEAN_UP: &str = "Regatta removes a run's objects once its logs are stored";
    /// Explains why a kind's own choice of a scheduler or its queue is replaced.
    pub const VOLCANO: &str = "the job's queue hands it to Volcano";

    pub fn set(&mut self, object: &mut Value, pointer: &str, value: impl Into<Value>, why: &str) {
        let value: Value = value.into();
        let old = object.at(pointer);
        if !old.is_null() && *old != value {
            let field = field_of(pointer);
            self.warn(format!("{field} is {value} in place of {old}: {why}."));
        }
        *object.make(pointer) = value;
    }

    /// Like [`Self::set`], but leaves out a field that is not given, since `value` is its default.
    pub fn reset(&mut self, object: &mut Value, pointer: &str, value: impl Into<Value>, why: &str) {
        if !object.at(pointer).is_null() {
            self.set(object, pointer, value, why);
        }
    }

    pub fn remove(&mut self, object: &mut Value, pointer: &str, why: &str) {
        if object.remove(pointer).is_some() {
            self.warn(format!("{} is left out: {why}.", field_of(pointer)));
        }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }
}
