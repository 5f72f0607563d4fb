//! Stored content: a job's code, outputs and checkpoints.
//!
//! A file is stored as *blobs* of at most [`BLOB_BYTES`], each once under its SHA-256. A blob fits in
//! one request. So nothing large is ever held in memory, and a transfer that breaks goes on from
//! the next blob.

pub mod bundle;
mod digest;
mod paths;

use std::collections::HashSet;

pub use digest::{Digest, Hasher};
pub use paths::check_path;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::problem::ValidationErrors;
use crate::text::quoted;
use crate::{DateTime, is_default, word_enum};

/// With its framing, a blob stays below the 1 MB that proxies allow a request.
pub const BLOB_BYTES: usize = 960 << 10;

/// Files that differ between tasks are placed below this folder.
pub const TASKS_FOLDER: &str = "by-task";

/// One file of a folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StoredFile {
    /// A relative path, with `/` between its steps.
    pub path: String,
    pub size: u64,
    /// The SHA-256 of each 983,040 bytes of the file, in order. An empty file has none.
    #[serde(default)]
    pub blobs: Vec<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
}

impl StoredFile {
    /// Returns the length that the file's size gives to one of its blobs.
    pub fn blob_size(&self, index: usize) -> u64 {
        let before = (index * BLOB_BYTES) as u64;
        self.size.saturating_sub(before).min(BLOB_BYTES as u64)
    }

    pub fn check(&self) -> Result<(), String> {
        check_path(&self.path)?;
        if self.size.div_ceil(BLOB_BYTES as u64) != self.blobs.len() as u64 {
            return Err(format!(
                "{} needs one blob for each {BLOB_BYTES} bytes",
                quoted(&self.path)
            ));
        }
        Ok(())
    }
}

/// A symbolic link to another place in the same folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub path: String,
    pub target: String,
}

impl Link {
    pub fn stays_inside(&self) -> bool {
        paths::stays_inside(&self.path, &self.target)
    }
}

/// Where a folder stood in git when it was sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct GitState {
    pub commit: Option<String>,
    pub branch: Option<String>,
    /// Whether the folder differed from the commit.
    pub dirty: bool,
    /// The URL of `origin`, without credentials.
    pub remote: Option<String>,
}

/// The files and links of a folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tree {
    pub files: Vec<StoredFile>,
    pub links: Vec<Link>,
    pub git: Option<GitState>,
}

impl Tree {
    pub fn bytes(&self) -> u64 {
        let sizes = self.files.iter().map(|file| file.size);
        sizes.fold(0, u64::saturating_add)
    }

    /// Checks that unpacking the tree writes each path once, and nothing outside its folder.
    pub fn validate(&self) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        for (index, file) in self.files.iter().enumerate() {
            if let Err(message) = file.check() {
                errors.add(format!("files[{index}]"), message);
            }
        }
        for (index, link) in self.links.iter().enumerate() {
            errors.check(format!("links[{index}].path"), check_path(&link.path));
            if !link.stays_inside() {
                let message = format!("{} leads outside the folder", quoted(&link.target));
                errors.add(format!("links[{index}].target"), message);
            }
        }
        errors.into_result()?;

        let of_files = self.files.iter().map(|file| file.path.as_str());
        let of_links = self.links.iter().map(|link| link.path.as_str());
        let mut all = HashSet::new();
        for path in of_files.chain(of_links) {
            if !all.insert(path) {
                return Err(ValidationErrors::of(
                    "files",
                    format!("{} is there twice", quoted(path)),
                ));
            }
        }
        for path in &all {
            if let Some(above) = paths::folders_above(path).find(|above| all.contains(above)) {
                let message = format!(
                    "{} is below {}, which is no folder",
                    quoted(path),
                    quoted(above)
                );
                return Err(ValidationErrors::of("files", message));
            }
        }
        Ok(())
    }
}

/// The answer to a new snapshot of code.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotAnswer {
    /// What to give as a job's `code`. It is null while blobs are missing.
    pub id: Option<Digest>,
    /// The blobs to upload before the same request is sent again.
    pub missing: Vec<Digest>,
}

/// The most that a snapshot of code may hold.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct SnapshotLimits {
    pub bytes: u64,
    pub files: u64,
}

word_enum!(ResultKind { Output = "output", Checkpoint = "checkpoint" });

/// A file that one of a job's tasks has written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResultFile {
    pub task: String,
    /// The run that stored it.
    pub attempt: i32,
    pub stored_at: DateTime,
    pub file: StoredFile,
}

/// A result, and the path that it gets in a folder that holds those of all tasks.
pub struct Placed {
    pub path: String,
    pub result: ResultFile,
}

/// Places results that are in the order of their paths. Equal files of several tasks become one.
/// Where they differ, each goes below a folder that is named after its task.
pub fn without_clashes(results: Vec<ResultFile>) -> Vec<Placed> {
    let mut placed = Vec::new();
    for namesakes in results.chunk_by(|one, next| one.file.path == next.file.path) {
        let first = &namesakes[0];
        if namesakes.iter().all(|result| result.file == first.file) {
            placed.push(Placed {
                path: first.file.path.clone(),
                result: first.clone(),
            });
            continue;
        }
        for result in namesakes {
            let path = format!("{TASKS_FOLDER}/{}/{}", result.task, result.file.path);
            placed.push(Placed {
                path,
                result: result.clone(),
            });
        }
    }
    placed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[&str], links: &[[&str; 2]]) -> Tree {
        let file = |path: &&str| StoredFile {
            path: (*path).to_owned(),
            size: 0,
            blobs: Vec::new(),
            executable: false,
        };
        let link = |[path, target]: &[&str; 2]| Link {
            path: (*path).to_owned(),
            target: (*target).to_owned(),
        };
        Tree {
            files: files.iter().map(file).collect(),
            links: links.iter().map(link).collect(),
            git: None,
        }
    }

    #[test]
    fn a_tree_that_would_write_outside_its_folder_or_twice_is_refused() {
        for bad in [
            tree(&["../a"], &[]),
            tree(&["/a"], &[]),
            tree(&["a//b"], &[]),
            tree(&["a", "a"], &[]),
            tree(&["a", "a/b"], &[]),
            tree(&["door/a"], &[["door", "."]]),
            tree(&[], &[["a", "/etc"]]),
            tree(&[], &[["a/b", "../../c"]]),
            tree(&[], &[["here", "."], ["up", "here/.."]]),
        ] {
            assert!(bad.validate().is_err(), "{bad:?}");
        }
        let good = tree(
            &["数据/a: b.py", ".env.example"],
            &[["lib/data", "../数据"]],
        );
        assert!(good.validate().is_ok());
    }
}
