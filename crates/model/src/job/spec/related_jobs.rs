//! The fields of a job that concern other jobs: arrays and dependencies.

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::input::decode;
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
    pub fn member_count(&self) -> usize {
        self.size
            .map_or(self.parameters.len(), |size| size as usize)
    }

    /// The variables of each job.
    pub fn variables(&self) -> Result<Vec<StringMap>, ValidationErrors> {
        let size = self.member_count();
        if !(1..=MAX_BATCH).contains(&size) || ![0, size].contains(&self.parameters.len()) {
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
        let mut faults = ValidationErrors::default();
        let all = (0..size).filter_map(|index| {
            let own = match self.parameters.get(index) {
                None => Ok(StringMap::new()),
                Some(map @ Value::Object(_)) => decode(&map.into()),
                Some(value) => decode(&value.into())
                    .map(|text| [("REGATTA_ARRAY_VALUE".to_owned(), text)].into()),
            };
            let mut own = faults.take(&format!("array.parameters[{index}]"), own)?;
            own.extend(
                [("REGATTA_ARRAY_INDEX", index), ("REGATTA_ARRAY_SIZE", size)]
                    .map(|(name, number)| (name.to_owned(), number.to_string())),
            );
            Some(own)
        });
        let all = all.collect();
        faults.into_result().map(|()| all)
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

/// Implements serde's traits over the derived functions, with `$short` reading the forms that are not a map.
macro_rules! with_short_form {
    ($name:ident, $short:expr) => {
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
                    $short(given)
                };
                decode(&(&long).into())
                    .map(|Long(value)| value)
                    .map_err(de::Error::custom)
            }
        }
    };
}

with_short_form!(
    Array,
    |given: Value| serde_json::json!({if given.is_array() { "parameters" } else { "size" }: given})
);
with_short_form!(Dependency, |given| serde_json::json!({"job": given}));
