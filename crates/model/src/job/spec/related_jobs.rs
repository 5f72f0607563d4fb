//! The fields of a job that concern other jobs: arrays and dependencies.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::JobSpec;
use crate::input::{Document, decode, with_short_form};
use crate::job::MAX_BATCH;
use crate::problem::ValidationErrors;
use crate::text::quoted;
use crate::{StringMap, is_default, names, word_enum};

pub const ARRAY_VALUE_VARIABLE: &str = "REGATTA_ARRAY_VALUE";
const INDEX_VARIABLE: &str = "REGATTA_ARRAY_INDEX";
const SIZE_VARIABLE: &str = "REGATTA_ARRAY_SIZE";
const MOST_GRID_BYTES: usize = 16 << 20;
const BYTES_AROUND_VARIABLE: usize = 64;

/// Makes a job for each index, each parameter or each point of a grid. Input may also be the size alone, or the
/// list alone.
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
    /// Values for each variable. There is a job for every combination, and the last name changes fastest.
    #[serde(skip_serializing_if = "is_default")]
    pub grid: BTreeMap<String, Vec<String>>,
    /// The most that may run at once.
    #[serde(skip_serializing_if = "is_default", alias = "limit")]
    pub parallelism: Option<u32>,
}

impl Array {
    /// Returns how many jobs the array makes.
    pub fn member_count(&self) -> usize {
        match self.size {
            Some(size) => size as usize,
            None if self.grid.is_empty() => self.parameters.len(),
            None => self.grid_size(),
        }
    }

    fn grid_size(&self) -> usize {
        self.grid
            .values()
            .map(Vec::len)
            .fold(1, usize::saturating_mul)
    }

    fn check_grid(&self) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        for (name, values) in &self.grid {
            let field = format!("array.grid.{name}");
            errors.check(&field, names::env_name(name));
            if values.is_empty() {
                errors.add(field, "needs at least one value");
            }
        }
        if !self.grid.is_empty() && (self.size.is_some() || !self.parameters.is_empty()) {
            errors.add(
                "array.grid",
                "cannot be given beside `size` or `parameters`",
            );
        }
        let size = self.grid_size();
        if size > MAX_BATCH {
            errors.add(
                "array.grid",
                format!("has more than {MAX_BATCH} combinations; send it in parts"),
            );
        }
        // Each job gets a copy of one value of each variable.
        let bytes = self.grid.iter().map(|(name, values)| {
            let longest = values.iter().map(String::len).max().unwrap_or(0);
            name.len() + longest + BYTES_AROUND_VARIABLE
        });
        if bytes.sum::<usize>().saturating_mul(size) > MOST_GRID_BYTES && size <= MAX_BATCH {
            errors.add(
                "array.grid",
                "gives its jobs more than 16 MiB of variables; send it in parts",
            );
        }
        errors.into_result()
    }

    /// Checks the array, and returns the environment variables of each of its jobs.
    pub fn variables(&self) -> Result<Vec<StringMap>, ValidationErrors> {
        self.check_grid()?;
        let size = self.member_count();
        let parameters_match_size = self.parameters.is_empty() || self.parameters.len() == size;
        if !(1..=MAX_BATCH).contains(&size) || !parameters_match_size {
            return Err(ValidationErrors::of(
                "array",
                format!("needs a `size`, `parameters` or a `grid`, for 1 to {MAX_BATCH} jobs"),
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
                    variables.insert(INDEX_VARIABLE.to_owned(), index.to_string());
                    variables.insert(SIZE_VARIABLE.to_owned(), size.to_string());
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
            return Ok(self.point_of_grid(index));
        };
        let document = Document::from(parameter);
        if parameter.is_object() {
            return decode(&document);
        }
        let value: String = decode(&document)?;
        Ok(StringMap::from([(ARRAY_VALUE_VARIABLE.to_owned(), value)]))
    }

    fn point_of_grid(&self, index: usize) -> StringMap {
        let mut point = StringMap::new();
        let mut rest = index;
        for (name, values) in self.grid.iter().rev() {
            point.insert(name.clone(), values[rest % values.len()].clone());
            rest /= values.len();
        }
        point
    }
}

impl JobSpec {
    /// Gives a job of an array its own variables, and notes which of them are its parameters.
    pub fn take_variables_of_member(&mut self, variables: StringMap) {
        let own = variables
            .keys()
            .filter(|name| ![INDEX_VARIABLE, SIZE_VARIABLE].contains(&name.as_str()));
        self.parameters.extend(own.cloned());
        self.parameters.sort();
        self.parameters.dedup();
        self.env.extend(variables);
    }

    pub fn parameter_values(&self) -> StringMap {
        let with_value = |name: &String| Some((name.clone(), self.env.get(name)?.clone()));
        self.parameters.iter().filter_map(with_value).collect()
    }

    pub(super) fn check_parameters(&self, errors: &mut ValidationErrors) {
        if let Some(name) = self
            .parameters
            .iter()
            .find(|name| !self.env.contains_key(*name))
        {
            let message = format!(
                "{} is not a variable of `env`; to make a job for each value, use `array`",
                quoted(name)
            );
            errors.add("parameters", message);
        }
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

/// What a job waits for: a `job`, an `array` or a `jobSet`. Input may also be the job's id or name alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", rename_all = "camelCase", default)]
pub struct Dependency {
    /// An id, or the name of an earlier job in the same request.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<String>,
    /// All jobs of the array that the job with this id is in.
    #[serde(skip_serializing_if = "is_default")]
    pub array: Option<String>,
    /// All jobs that the owner has in this set at submission, but for those that a rerun has superseded.
    #[serde(skip_serializing_if = "is_default")]
    pub job_set: Option<String>,
    /// The default is `succeeded`.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<Condition>,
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
