//! Writing and reading the content of blobs, wherever it is kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use regatta_model::storage::bundle::BUNDLE_BYTES;
use regatta_model::storage::{BLOB_BYTES, Digest, StoredFile};

use super::Blobs;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::Transaction;
use crate::db::blobs::{self, Blob, orphans};

pub const OBJECTS_AT_ONCE: usize = 16;
/// No upload to S3 takes this long, so an object that has no row by then never will.
pub const LONGEST_UPLOAD: TimeDelta = TimeDelta::hours(1);
const BLOBS_AHEAD: usize = 2;

/// Returns each blob of some files once, in an order that keeps transactions from deadlocking.
pub fn digests_of<'a>(files: impl Iterator<Item = &'a StoredFile>) -> Vec<Digest> {
    let distinct: BTreeSet<&Digest> = files.flat_map(|file| &file.blobs).collect();
    distinct.into_iter().cloned().collect()
}

/// Returns the blobs of these files that a user does not hold. If there are none, they are safe from
/// the collector of orphans until the transaction ends, by when it must have added its reference.
pub async fn claim<'a>(
    tx: &mut Transaction,
    owner: &str,
    files: impl Iterator<Item = &'a StoredFile>,
    digests: &[Digest],
) -> Result<Vec<Digest>> {
    blobs::keep_from_collector(tx, owner).await?;
    let held = blobs::held(tx, owner, digests).await?;
    if held.len() < digests.len() {
        let missing = digests.iter().filter(|digest| !held.contains_key(digest));
        return Ok(missing.cloned().collect());
    }
    for file in files {
        let mut blobs = file.blobs.iter().enumerate();
        if blobs.any(|(index, digest)| held[digest] != file.blob_size(index)) {
            let message = format!(
                "the blobs of {} do not have the sizes that it needs",
                file.path
            );
            return Err(Error::invalid("files", message));
        }
    }
    blobs::mark_arrived(tx, owner, digests).await?;
    Ok(Vec::new())
}

impl Blobs {
    /// Stores blobs for a user, and returns their digests.
    pub async fn write(&self, owner: &str, contents: Vec<Bytes>) -> Result<Vec<Digest>> {
        let hash_all = move || {
            contents
                .into_iter()
                .map(|content| (Digest::of(&content), content))
                .collect()
        };
        let mut contents: BTreeMap<Digest, Bytes> = off_thread(hash_all).await?;
        let digests: Vec<Digest> = contents.keys().cloned().collect();
        let stored = blobs::sizes(&mut *self.db.logs.acquire().await?, &digests).await?;
        contents.retain(|digest, _| !stored.contains_key(digest));
        let rows = self.put_content(contents).await?;

        let mut tx = self.db.logs.begin_keyed().await?;
        blobs::keep_from_collector(&mut tx, owner).await?;
        blobs::insert(&mut tx, &rows).await?;
        let held = blobs::hold(&mut tx, owner, &digests)
            .await
            .map_err(|error| {
                Error::on_broken_reference(error, || {
                    Error::unavailable("a blob has just been removed")
                })
            })?;
        let limit = self.limits.stored_bytes_per_user;
        if held > limit.units() {
            let detail = format!(
                "{owner} would store more than the {limit} that a user may; delete jobs whose \
                 outputs are no longer needed, or wait for unfinished uploads to expire"
            );
            return Err(Error::Conflict {
                code: "storage_full",
                detail,
            });
        }
        tx.commit().await?;
        Ok(digests)
    }

    /// Makes the rows of new blobs, and first writes their objects if they are kept in S3.
    async fn put_content(&self, contents: BTreeMap<Digest, Bytes>) -> Result<Vec<Blob>> {
        let mut rows = Vec::new();
        let mut puts = Vec::new();
        for (digest, content) in contents {
            let mut row = Blob {
                digest,
                size: content.len() as i32,
                content: None,
                object_key: None,
            };
            if let Some(objects) = &self.objects {
                let key = objects.new_key("blobs", row.digest.as_str());
                row.object_key = Some(key.clone());
                puts.push(async move { objects.put(&key, content).await });
            } else {
                row.content = Some(content.into());
            }
            rows.push(row);
        }
        if !puts.is_empty() {
            let keys: Vec<&str> = rows
                .iter()
                .filter_map(|row| row.object_key.as_deref())
                .collect();
            let remove_after = Utc::now() + LONGEST_UPLOAD;
            orphans::note_strays(&mut *self.db.logs.acquire().await?, &keys, remove_after).await?;
            stream::iter(puts)
                .buffer_unordered(OBJECTS_AT_ONCE)
                .try_collect::<()>()
                .await?;
        }
        Ok(rows)
    }

    /// Returns the content of blobs that fit in one bundle, in the order asked for.
    pub async fn read(&self, digests: &[Digest]) -> Result<Vec<Bytes>> {
        let gone = || Error::NotFound("The file has just been replaced or deleted.".to_owned());
        let mut connection = self.db.logs.acquire().await?;
        if digests.len() > 1 {
            let sizes = blobs::sizes(&mut connection, digests).await?;
            let bytes: u64 = digests.iter().filter_map(|digest| sizes.get(digest)).sum();
            if bytes > BUNDLE_BYTES as u64 {
                return Err(Error::invalid("", "the blobs do not fit in one answer"));
            }
        }
        let rows = blobs::get(&mut connection, digests).await?;
        drop(connection);

        let reads: Vec<_> = rows.into_iter().map(|row| self.content_of(row)).collect();
        let found: HashMap<Digest, Bytes> = stream::iter(reads)
            .buffer_unordered(OBJECTS_AT_ONCE)
            .try_collect()
            .await?;
        digests
            .iter()
            .map(|digest| found.get(digest).cloned().ok_or_else(gone))
            .collect()
    }

    async fn content_of(&self, blob: Blob) -> Result<(Digest, Bytes)> {
        let content = match (blob.object_key, &self.objects) {
            (None, _) => blob.content.unwrap_or_default().into(),
            (Some(key), Some(objects)) => objects.get(&key).await?,
            (Some(_), None) => {
                return Err(Error::unavailable(
                    "the blob is in S3, and `storage` is not set",
                ));
            }
        };
        Ok((blob.digest, content))
    }

    /// Streams a file from an offset on.
    pub(super) fn stream_file(
        &self,
        file: StoredFile,
        offset: u64,
    ) -> BoxStream<'static, Result<Bytes>> {
        let blobs = self.clone();
        let first = offset as usize / BLOB_BYTES;
        let reads = file
            .blobs
            .into_iter()
            .enumerate()
            .skip(first)
            .map(move |(index, digest)| {
                let blobs = blobs.clone();
                async move {
                    let blob = blobs.read(&[digest]).await?.remove(0);
                    let skipped = (offset as usize).saturating_sub(index * BLOB_BYTES);
                    Ok(blob.slice(skipped.min(blob.len())..))
                }
            });
        stream::iter(reads).buffered(BLOBS_AHEAD).boxed()
    }
}
