//! The calls by which an executor moves a run's files.
//!
//! Blobs are written first, and count for nothing until a [`Commit`] names them. So nothing half
//! written is ever served. Each call names a live run of the executor's cluster, so a run that has
//! ended can store nothing more.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Fence, ProtocolError};
use crate::job::run::RunId;
use crate::storage::{Digest, ResultKind, StoredFile, Tree};

/// A commit is rejected in these words if its blobs were taken for orphans. Sending them again helps.
pub const BLOBS_GONE: &str = "some blobs were removed before the transfer had ended";

#[async_trait]
pub trait FileStore: Send + Sync {
    /// Returns what is to be put in a task's pod before its program starts.
    async fn provisions(&self, task: &TaskRef) -> Result<Provisions, ProtocolError>;

    /// Returns blobs in the order asked for. Together they must fit in one bundle.
    async fn read_blobs(
        &self,
        task: &TaskRef,
        digests: &[Digest],
    ) -> Result<Vec<Bytes>, ProtocolError>;

    /// Stores blobs that fit in one bundle, and returns their digests.
    async fn write_blobs(
        &self,
        task: &TaskRef,
        blobs: &[Bytes],
    ) -> Result<Vec<Digest>, ProtocolError>;

    /// Says which results of one kind are to be taken from a task's pod.
    async fn wishes(&self, task: &TaskRef, kind: ResultKind) -> Result<Wishes, ProtocolError>;

    /// Changes what the task has stored, all at once.
    async fn commit(&self, task: &TaskRef, commit: &Commit) -> Result<(), ProtocolError>;
}

/// The task that a call is made for, and the term in which it is made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRef {
    pub fence: Fence,
    pub run: RunId,
    pub task: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Provisions {
    /// The code and the inputs, which go in the working directory.
    pub work: Tree,
    pub checkpoints: Vec<StoredFile>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wishes {
    /// The job's patterns for files in the working directory.
    pub patterns: Vec<String>,
    /// What the task has stored so far, in this run and earlier ones.
    pub stored: Vec<TakenFile>,
    /// The limits of the whole job.
    pub most_bytes: u64,
    pub most_files: u64,
}

/// A file as it was taken from a pod.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TakenFile {
    pub file: StoredFile,
    pub attempt: i32,
    /// When the file last changed, by its node's clock. While this stays, it is not read again.
    pub changed_at: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Commit {
    pub kind: ResultKind,
    pub files: Vec<TakenFile>,
    /// The paths of stored files that the program has deleted since.
    pub removed: Vec<String>,
}
