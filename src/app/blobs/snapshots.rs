//! Snapshots of code: taking them, and giving them back.

use std::collections::HashSet;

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
/// A new tree is compared only with one of at most this many times its size.
const LARGEST_EARLIER_TREE: usize = 2;
const TAR_BLOCK: usize = 512;

/// A tree that has been checked, in the form in which it is stored.
struct Packed {
    id: Digest,
    tree: Tree,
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
        let owner = caller.name.clone();
        let packed = memory::compute(move || pack(tree, &owner)).await??;

        let mut tx = self.db.logs.begin_keyed().await?;
        let is_known = !snapshots::touch(&mut tx, &[packed.id.as_str()], Some(&caller.name))
            .await?
            .is_empty();
        if !is_known {
            // The blobs of an earlier snapshot are held for as long as the collector is kept away.
            blobs::keep_from_collector(&mut tx, &caller.name).await?;
            let most_bytes = packed.compressed.len() * LARGEST_EARLIER_TREE;
            let earlier = snapshots::latest_tree(&mut tx, &caller.name, most_bytes).await?;
            let changed = off_thread(move || changed_since(earlier, packed.tree.files)).await??;
            let digests = digests_of(changed.iter());
            let missing = claim(&mut tx, &caller.name, changed.iter(), &digests).await?;
            if !missing.is_empty() {
                return Ok(SnapshotAnswer { id: None, missing });
            }
            snapshots::insert(
                &mut tx,
                &packed.id,
                &caller.name,
                &packed.compressed,
                &packed.digests,
            )
            .await?;
        }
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
fn pack(tree: Tree, owner: &str) -> Result<Packed> {
    tree.validate()?;
    let json = serde_json::to_vec(&tree).map_err(Error::internal)?;
    let mut hasher = Hasher::default();
    hasher.add(owner.as_bytes());
    hasher.add(&json);
    Ok(Packed {
        id: hasher.finish(),
        compressed: zstd::encode_all(json.as_slice(), COMPRESSION_LEVEL)
            .map_err(Error::internal)?,
        digests: digests_of(tree.files.iter()),
        tree,
    })
}

fn unpack(compressed: &[u8]) -> Result<Tree> {
    let json = zstd::decode_all(compressed).map_err(Error::internal)?;
    serde_json::from_slice(&json).map_err(Error::internal)
}

/// Leaves out the files that an earlier tree has too, so that their blobs need not be looked up.
fn changed_since(earlier: Option<Vec<u8>>, mut files: Vec<StoredFile>) -> Result<Vec<StoredFile>> {
    if let Some(compressed) = earlier {
        let known: HashSet<StoredFile> = unpack(&compressed)?.files.into_iter().collect();
        files.retain(|file| !known.contains(file));
    }
    Ok(files)
}
