//! Snapshots of code: taking them, and giving them back.

use std::collections::HashMap;
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use regatta_model::auth::Caller;
use regatta_model::storage::{Digest, Hasher, SnapshotAnswer, SnapshotLimits, StoredFile, Tree};
use regatta_model::units::quantity::Quantity;

use super::Blobs;
use super::content::{claim, digests_of};
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::app::shared::memory;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::blobs::{self, snapshots};
use crate::db::jobs;

const COMPRESSION_LEVEL: i32 = 1;
/// A new tree is compared only with one whose stored size is in proportion to its own files.
const EARLIER_BYTES_PER_FILE: usize = 200;
const TAR_BLOCK: usize = 512;

/// A tree in the form in which it is stored.
struct Packed {
    id: Digest,
    compressed: Vec<u8>,
    digests: Vec<Digest>,
}

/// A route asks this before it reads a large body.
pub fn check_may_upload(caller: &Caller) -> Result<()> {
    Ok(authorize(caller, Action::Submit, Resource::Storage)?)
}

impl Blobs {
    pub fn snapshot_limits(&self) -> SnapshotLimits {
        SnapshotLimits {
            bytes: self.limits.code_bytes.units(),
            files: self.limits.code_files.into(),
        }
    }

    pub async fn upload(&self, caller: &Caller, contents: Vec<Bytes>) -> Result<()> {
        check_may_upload(caller)?;
        self.write(&caller.name, contents).await?;
        Ok(())
    }

    /// Stores a snapshot, or says which blobs the caller has to upload first.
    pub async fn create_snapshot(&self, caller: &Caller, tree: Tree) -> Result<SnapshotAnswer> {
        check_may_upload(caller)?;
        let limits = self.snapshot_limits();
        let count = (tree.files.len() + tree.links.len()) as u64;
        if count > limits.files || tree.bytes() > limits.bytes {
            return Err(too_large(&limits));
        }
        let tree = memory::compute(move || tree.validate().map(|()| tree)).await??;
        let tree = Arc::new(tree);
        let owner = caller.name.clone();

        let mut tx = self.db.logs.begin_keyed().await?;
        // The blobs of an earlier snapshot are held for as long as the collector is kept away.
        blobs::keep_from_collector(&mut tx, &owner).await?;
        let most_bytes = tree.files.len() * EARLIER_BYTES_PER_FILE;
        let earlier = snapshots::latest_tree(&mut tx, &owner, most_bytes).await?;
        let to_compare = tree.clone();
        let changed = off_thread(move || changed_since(earlier, &to_compare.files)).await??;
        let missing = claim(&mut tx, &owner, changed.iter(), &digests_of(changed.iter())).await?;
        if !missing.is_empty() {
            return Ok(SnapshotAnswer { id: None, missing });
        }
        let packed = off_thread(move || pack(&tree, &owner)).await??;
        snapshots::insert(
            &mut tx,
            &packed.id,
            &caller.name,
            &packed.compressed,
            &packed.digests,
        )
        .await?;
        tx.commit().await?;
        Ok(SnapshotAnswer {
            id: Some(packed.id),
            missing: Vec::new(),
        })
    }

    /// Returns a job's code to its owner or an administrator, since code may hold secrets.
    pub async fn code(&self, caller: &Caller, job: &str) -> Result<Tree> {
        let found = jobs::status(&mut *self.db.main.acquire().await?, job).await?;
        let owner = authorize_job(caller, Action::Read, job, found)?.owner;
        if authorize(caller, Action::Read, Resource::Account(&owner)).is_err() {
            let detail = "Only a job's owner and administrators may see its code.";
            return Err(Error::Forbidden(detail.to_owned()));
        }
        let tree = self.tree_of(job).await?;
        tree.ok_or_else(|| Error::NotFound("The job was submitted without `code`.".to_owned()))
    }

    pub(super) async fn tree_of(&self, job: &str) -> Result<Option<Tree>> {
        let stored = snapshots::tree_of_job(&mut *self.db.logs.acquire().await?, job).await?;
        let Some(compressed) = stored else {
            return Ok(None);
        };
        off_thread(move || unpack(&compressed).map(Some)).await?
    }

    /// Streams a job's code as a tar archive.
    pub async fn code_archive(
        &self,
        caller: &Caller,
        job: &str,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let tree = self.code(caller, job).await?;
        let blobs = self.clone();
        let archive = try_stream! {
            for file in tree.files {
                let mode = if file.executable { 0o755 } else { 0o644 };
                yield tar_header(&file.path, file.size, mode, None)?;
                let padding = file.size.next_multiple_of(TAR_BLOCK as u64) - file.size;
                for await blob in blobs.stream_file(file, 0) {
                    yield blob?;
                }
                yield Bytes::from(vec![0; padding as usize]);
            }
            for link in tree.links {
                yield tar_header(&link.path, 0, 0o777, Some(&link.target))?;
            }
            yield Bytes::from(vec![0; 2 * TAR_BLOCK]);
        };
        Ok(archive.boxed())
    }
}

/// Makes the blocks that come before an entry's content.
fn tar_header(path: &str, size: u64, mode: u32, target: Option<&str>) -> Result<Bytes> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    let mut builder = tar::Builder::new(Vec::new());
    let appended = if let Some(target) = target {
        header.set_entry_type(tar::EntryType::Symlink);
        builder.append_link(&mut header, path, target)
    } else {
        builder.append_data(&mut header, path, std::io::empty())
    };
    appended.map_err(Error::internal)?;
    Ok(std::mem::take(builder.get_mut()).into())
}

pub(super) fn too_large(limits: &SnapshotLimits) -> Error {
    let message = format!(
        "code may have {} files and {} in all; put large data on a volume",
        limits.files,
        Quantity::from_units(limits.bytes)
    );
    Error::invalid("files", message)
}

/// The id depends on the owner too, so that each user's snapshot of one folder is their own.
fn pack(tree: &Tree, owner: &str) -> Result<Packed> {
    let json = serde_json::to_vec(tree).map_err(Error::internal)?;
    let mut hasher = Hasher::default();
    hasher.add(owner.as_bytes());
    hasher.add(&json);
    Ok(Packed {
        id: hasher.finish(),
        compressed: zstd::encode_all(json.as_slice(), COMPRESSION_LEVEL)
            .map_err(Error::internal)?,
        digests: digests_of(tree.files.iter()),
    })
}

fn unpack(compressed: &[u8]) -> Result<Tree> {
    let json = zstd::decode_all(compressed).map_err(Error::internal)?;
    serde_json::from_slice(&json).map_err(Error::internal)
}

/// Leaves out the files that an earlier tree has too, so that their blobs need not be looked up.
fn changed_since(earlier: Option<Vec<u8>>, files: &[StoredFile]) -> Result<Vec<StoredFile>> {
    let earlier = earlier
        .as_deref()
        .map(unpack)
        .transpose()?
        .unwrap_or_default();
    let by_path: HashMap<&str, &StoredFile> = earlier
        .files
        .iter()
        .map(|file| (file.path.as_str(), file))
        .collect();
    let is_changed = |file: &&StoredFile| by_path.get(file.path.as_str()) != Some(file);
    Ok(files.iter().filter(is_changed).cloned().collect())
}
