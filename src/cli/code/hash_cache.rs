//! Remembers the hashes of a large folder's files, so that only those that have changed are read again.
//!
//! As in git's index, a file counts as unchanged while its inode, size and times are the same.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chrono::Utc;
use regatta_model::storage::Digest;
use serde::{Deserialize, Serialize};

use crate::files;

/// File systems keep time in ticks, so a file this young could change again and keep its times.
const SETTLING_SECONDS: i64 = 2;
/// Opening a file takes about as long as hashing this much.
const BYTES_PER_OPEN: u64 = 16 << 10;
/// Hashing less than this again is quicker than rewriting the cache.
const WORTH_SAVING_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    modified: i64,
    /// Unlike the time of modification, this one cannot be set back.
    changed: i64,
    nanoseconds: i64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: metadata.mtime(),
            changed: metadata.ctime(),
            nanoseconds: metadata.ctime_nsec(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    stamp: Stamp,
    blobs: Vec<Digest>,
}

pub struct HashCache {
    file: Option<PathBuf>,
    earlier: HashMap<String, Entry>,
    /// These are the files that have been asked for, so that deleted ones are forgotten.
    current: HashMap<String, Entry>,
    settled_before: i64,
    hashed_bytes: u64,
}

impl HashCache {
    /// Opens the cache of a folder. One that is missing or unreadable is empty.
    pub fn of(root: &Path) -> Self {
        let name = format!("{}.json", Digest::of(root.as_os_str().as_bytes()));
        let file = files::cache_folder().map(|folder| folder.join(name)).ok();
        Self::open(file, Utc::now().timestamp())
    }

    fn open(file: Option<PathBuf>, now: i64) -> Self {
        let json = file.as_ref().and_then(|file| fs::read_to_string(file).ok());
        let earlier = json.and_then(|json| serde_json::from_str(&json).ok());
        let earlier: HashMap<String, Entry> = earlier.unwrap_or_default();
        Self {
            file,
            current: HashMap::with_capacity(earlier.len()),
            earlier,
            settled_before: now - SETTLING_SECONDS,
            hashed_bytes: 0,
        }
    }

    /// Returns a file's hashes, and calls `hash` only if they are not known.
    pub fn blobs(
        &mut self,
        path: &str,
        stamp: Stamp,
        hash: impl FnOnce() -> anyhow::Result<Vec<Digest>>,
    ) -> anyhow::Result<Vec<Digest>> {
        if let Some((path, entry)) = self.earlier.remove_entry(path)
            && entry.stamp == stamp
        {
            let blobs = entry.blobs.clone();
            self.current.insert(path, entry);
            return Ok(blobs);
        }
        let blobs = hash()?;
        if stamp.changed < self.settled_before {
            self.hashed_bytes += stamp.size + BYTES_PER_OPEN;
            let blobs = blobs.clone();
            self.current.insert(path.to_owned(), Entry { stamp, blobs });
        }
        Ok(blobs)
    }

    /// A cache that cannot be written costs only time, and so that is no error.
    pub fn save(self) {
        if self.hashed_bytes >= WORTH_SAVING_BYTES
            && let Some(file) = &self.file
            && let Ok(json) = serde_json::to_string(&self.current)
        {
            let _ = files::write_private(file, &json);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_000_000;
    const OLD: Stamp = Stamp {
        inode: 7,
        size: WORTH_SAVING_BYTES,
        modified: NOW - 60,
        changed: NOW - 60,
        nanoseconds: 5,
    };

    fn is_hashed_again(first: Stamp, second: Stamp) -> bool {
        let folder = tempfile::tempdir().unwrap();
        let hashes = |stamp, content: &[u8]| {
            let mut cache = HashCache::open(Some(folder.path().join("cache.json")), NOW);
            let blobs = cache.blobs("train.py", stamp, || Ok(vec![Digest::of(content)]));
            cache.save();
            blobs.unwrap()
        };
        hashes(first, b"before") != hashes(second, b"after")
    }

    #[test]
    fn a_file_is_read_again_unless_it_was_settled_and_its_stamp_is_the_same() {
        assert!(!is_hashed_again(OLD, OLD));
        for changed in [
            Stamp { inode: 8, ..OLD },
            Stamp { size: 1, ..OLD },
            Stamp { modified: 0, ..OLD },
            Stamp { changed: 0, ..OLD },
            Stamp {
                nanoseconds: 6,
                ..OLD
            },
        ] {
            assert!(is_hashed_again(OLD, changed));
        }
        let young = Stamp {
            changed: NOW - 1,
            ..OLD
        };
        assert!(is_hashed_again(young, young));
    }
}
