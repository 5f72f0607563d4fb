//! The fields of a job that concern other jobs: arrays and dependencies.

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::input::{Document, decode};
use crate::job::MAX_BATCH;
use crate::problem::ValidationErrors;
use crate::{StringMap, is_default, word_enum};

/// Makes a job for each index or each parameter. Input may also be the size alone, or the list alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", default)]
#[schema(as = JobArray)]
pub struct Array {
    #[serde(skip_serializing_if = "is_default")]
    pub size: Option<u32>,
    /// Each is a value for `REGATTA_ARRAY_VALUE`, or a map of variables.
    #[serde(skip_serializing_if = "is_default", alias = "values")]
    #[schema(value_type = Vec<Value>)]
    pub parameters: Vec<Value>,
    /// The most that may run at once.
    #[serde(skip_serializing_if = "is_default", alias = "limit")]
    pub parallelism: Option<u32>,
}

impl Array {
    /// Returns how many jobs the array makes.
    pub fn member_count(&self) -> usize {
        match self.size {
            Some(size) => size as usize,
            None => self.parameters.len(),
        }
    }

    /// Checks the array, and returns the environment variables of each of its jobs.
    pub fn variables(&self) -> Result<Vec<StringMap>, ValidationErrors> {
        let size = self.member_count();
        let parameters_match_size = self.parameters.is_empty() || self.parameters.len() == size;
        if !(1..=MAX_BATCH).contains(&size) || !parameters_match_size {
            return Err(ValidationErrors::of(
                "array",
                format!("needs either a `size` or `parameters`, for 1 to {MAX_BATCH} jobs"),
            ));
        }
        if self.parallelism == Some(0) {
            return Err(ValidationErrors::of(
                "array.parallelism",
                "must be at least 1; leave it out for no limit",
            ));
        }

        let mut errors = ValidationErrors::default();
        let mut members = Vec::new();
        for index in 0..size {
            match self.parameter_variables(index) {
                Ok(mut variables) => {
                    variables.insert("REGATTA_ARRAY_INDEX".to_owned(), index.to_string());
                    variables.insert("REGATTA_ARRAY_SIZE".to_owned(), size.to_string());
                    members.push(variables);
                }
                Err(found) => errors.nest(&format!("array.parameters[{index}]"), found),
            }
        }
        errors.into_result()?;
        Ok(members)
    }

    /// Returns the variables that the job at `index` gets from its parameter, if it has one.
    fn parameter_variables(&self, index: usize) -> Result<StringMap, ValidationErrors> {
        let Some(parameter) = self.parameters.get(index) else {
            return Ok(StringMap::new());
        };
        let document = Document::from(parameter);
        if parameter.is_object() {
            return decode(&document);
        }
        let value: String = decode(&document)?;
        Ok(StringMap::from([("REGATTA_ARRAY_VALUE".to_owned(), value)]))
    }
}

/// Which job of which array a job is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArrayPlace {
    /// The id of the array's first job.
    pub id: String,
    pub index: u32,
    pub size: u32,
    pub job_set: String,
    pub parallelism: Option<u32>,
}

word_enum!(Condition { Succeeded = "succeeded", Ended = "ended" });

/// What a job waits for: a `job` or a `jobSet`. Input may also be the job's id or name alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
pub struct Dependency {
    /// An id, or the name of an earlier job in the same request.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<String>,
    /// All jobs that the owner has in this set at submission.
    #[serde(skip_serializing_if = "is_default")]
    pub job_set: Option<String>,
    /// The default is `succeeded`.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
}

/// Implements serde's traits for a type that may also be written in a short form, which is anything
/// but a map. `$expand` turns the short form into the map that it stands for.
///
/// The type must have `#[serde(remote = "Self")]`. Serde then derives inherent functions in place
/// of the traits, and these implementations call them.
macro_rules! with_short_form {
    ($name:ident, $expand:ident) => {
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                struct Long($name);

                impl<'de> Deserialize<'de> for Long {
                    fn deserialize<D: Deserializer<'de>>(
                        deserializer: D,
                    ) -> Result<Self, D::Error> {
                        $name::deserialize(deserializer).map(Long)
                    }
                }

                let given = Value::deserialize(deserializer)?;
                let long = if given.is_object() {
                    given
                } else {
                    $expand(given)
                };
                decode(&Document::from(&long))
                    .map(|Long(value)| value)
                    .map_err(de::Error::custom)
            }
        }
    };
}

with_short_form!(Array, expand_array);
with_short_form!(Dependency, expand_dependency);

fn expand_array(short: Value) -> Value {
    if short.is_array() {
        json!({"parameters": short})
    } else {
        json!({"size": short})
    }
}

fn expand_dependency(short: Value) -> Value {
    json!({"job": short})
}
