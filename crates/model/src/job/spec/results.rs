//! The fields by which files get into a job and out of it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, OneOfBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

use super::{JobSpec, MAX_PARTS};
use crate::names;
use crate::problem::ValidationErrors;
use crate::storage::{Digest, check_path};
use crate::text::quoted;

/// What a job keeps of the files that it writes.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Outputs {
    #[default]
    None,
    /// `$REGATTA_OUTPUT_DIR`, and whatever matches these patterns in the working directory.
    Kept(Vec<String>),
}

impl Outputs {
    pub fn patterns(&self) -> &[String] {
        match self {
            Self::None => &[],
            Self::Kept(patterns) => patterns,
        }
    }
}

impl Serialize for Outputs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.patterns() {
            [] => serializer.serialize_bool(*self != Self::None),
            patterns => patterns.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Outputs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let wrong =
            || serde::de::Error::custom("must be `true`, or a list of patterns such as `out/*.pt`");
        match Value::deserialize(deserializer)? {
            Value::Null | Value::Bool(false) => Ok(Self::None),
            Value::Bool(true) => Ok(Self::Kept(Vec::new())),
            Value::String(pattern) => Ok(Self::Kept(vec![pattern])),
            list => Vec::deserialize(list).map(Self::Kept).map_err(|_| wrong()),
        }
    }
}

impl ToSchema for Outputs {}

impl PartialSchema for Outputs {
    fn schema() -> RefOr<Schema> {
        let of_type = |kind: Type| ObjectBuilder::new().schema_type(kind);
        OneOfBuilder::new()
            .item(of_type(Type::Boolean))
            .item(of_type(Type::String))
            .item(ArrayBuilder::new().items(of_type(Type::String)))
            .into()
    }
}

/// A pattern of `outputs`, which matches files and whole folders.
pub struct OutputPattern {
    /// All that can match is at or below this path, which is empty for the working directory.
    pub root: String,
    /// The files and folders that match are at most this far below `root`.
    pub depth: u64,
    glob: globset::GlobMatcher,
}

impl OutputPattern {
    pub fn new(given: &str) -> Result<Self, String> {
        let steps: Vec<&str> = given
            .split('/')
            .filter(|step| !matches!(*step, "" | "."))
            .collect();
        if given.is_empty() || given.starts_with('/') || steps.contains(&"..") {
            return Err(format!(
                "{} must be inside the working directory; write other files to $REGATTA_OUTPUT_DIR",
                quoted(given)
            ));
        }
        let pattern = if steps.is_empty() {
            "*".to_owned()
        } else {
            steps.join("/")
        };
        check_path(&pattern)?;
        let glob = globset::GlobBuilder::new(&pattern)
            .literal_separator(true)
            .build();
        let is_literal = |step: &&str| !step.contains(['*', '?', '[', '{', '\\']);
        let literal: Vec<&str> = steps.into_iter().take_while(is_literal).collect();
        let depth = if pattern.contains("**") {
            u64::MAX
        } else {
            (pattern.split('/').count() - literal.len()) as u64
        };
        Ok(Self {
            root: literal.join("/"),
            depth,
            glob: glob.map_err(|error| error.to_string())?.compile_matcher(),
        })
    }

    pub fn matches(&self, path: &str) -> bool {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        self.glob.is_match(path) || folders.any(|folder| self.glob.is_match(folder))
    }
}

/// Another job's outputs, which this job waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Input {
    /// An id, or the name of an earlier job in the same request.
    pub job: String,
    /// The folder below the working directory that gets them. The default is that directory itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

impl JobSpec {
    /// Tells whether files are put in the job's working directory by the agent.
    pub fn receives_files(&self) -> bool {
        self.code.is_some() || !self.inputs.is_empty()
    }

    /// Tells whether the executor carries the job's checkpoints over, which a volume does by itself.
    pub fn stores_checkpoints(&self) -> bool {
        self.checkpoints && self.checkpoint_volume.is_none()
    }

    pub fn has_results(&self) -> bool {
        self.outputs != Outputs::None || self.stores_checkpoints()
    }

    pub fn moves_files(&self) -> bool {
        self.receives_files() || self.has_results()
    }

    pub fn mounts_volumes(&self) -> bool {
        !self.volumes.is_empty() || self.checkpoint_volume.is_some()
    }

    /// Returns the first of the job's fields that needs the agent, if any does.
    pub fn field_needing_agent(&self) -> Option<&'static str> {
        if self.code.is_some() {
            Some("code")
        } else if !self.inputs.is_empty() {
            Some("inputs")
        } else if self.outputs != Outputs::None {
            Some("outputs")
        } else if self.stores_checkpoints() {
            Some("checkpoints")
        } else if self.resume_from.is_some() {
            Some("resumeFrom")
        } else if self.is_slurm() {
            Some("framework")
        } else {
            self.field_for_watching()
                .or((self.agent == Some(true)).then_some("agent"))
        }
    }

    pub(super) fn check_moved_files(&self, errors: &mut ValidationErrors) {
        if let Some(field) = self.field_needing_agent()
            && self.agent == Some(false)
        {
            errors.add(
                field,
                "needs Regatta's agent, which the job turns off with `agent: false`",
            );
        }
        if self.checkpoint_volume.is_some() && !self.checkpoints {
            errors.add("checkpointVolume", "needs `checkpoints: true`");
        }
        if let Some(code) = &self.code
            && Digest::try_from(code.clone()).is_err()
        {
            let message = format!(
                "{} is not the id of a snapshot; `regatta submit` sends a folder and fills that in, \
                 and other clients post the folder to /snapshots first",
                quoted(code)
            );
            errors.add("code", message);
        }
        if self.receives_files() && self.working_dir.is_some() {
            let message =
                "cannot be given beside `code` or `inputs`, whose folder the job starts in";
            errors.add("workingDir", message);
        }
        if let Some(job) = &self.resume_from {
            if !names::is_job_id(job) {
                errors.add("resumeFrom", "must be a job's id");
            } else if !self.checkpoints {
                errors.add(
                    "resumeFrom",
                    "needs `checkpoints: true`, which this job does not have",
                );
            }
        }
        for (index, pattern) in self.outputs.patterns().iter().enumerate().take(MAX_PARTS) {
            errors.check(
                format!("outputs[{index}]"),
                OutputPattern::new(pattern).map(drop),
            );
        }
        for (index, input) in self.inputs.iter().enumerate().take(MAX_PARTS) {
            if let Some(path) = &input.path {
                errors.check(format!("inputs[{index}].path"), check_path(path));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_files_and_all_that_is_in_matching_folders() {
        for (given, root, matching, other) in [
            ("out", "out", "out/a/b.pt", "output/a"),
            ("./out/", "out", "out/a", "a/out/a"),
            ("out/*.pt", "out", "out/a.pt", "out/old/a.pt"),
            ("**/*.json", "", "a/b/c.json", "a/b/c.jsonl"),
            ("run-*", "", "run-1/events", "logs/run-1"),
        ] {
            let pattern = OutputPattern::new(given).unwrap();
            assert_eq!(pattern.root, root);
            assert!(
                pattern.matches(matching) && !pattern.matches(other),
                "{given}"
            );
        }
        assert!(OutputPattern::new(".").unwrap().matches("a/b"));
        for outside in ["/tmp/out", "../out", "", "a[", "out/../../a"] {
            assert!(OutputPattern::new(outside).is_err(), "{outside}");
        }
    }
}
