//! Takes a snapshot from a `.tar.gz`, for clients that do not hash files themselves.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use regatta_model::auth::Caller;
use regatta_model::storage::bundle::Room;
use regatta_model::storage::{
    BLOB_BYTES, Digest, Link, SnapshotAnswer, SnapshotLimits, StoredFile, Tree, check_path,
};
use regatta_model::text::quoted;
use tar::EntryType;
use tokio::sync::mpsc;

use super::Blobs;
use super::snapshots::too_large;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::memory;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};

/// The tar library holds an entry's name and attributes in memory, however long they claim to be.
const MOST_HEADER_BYTES: u64 = 64 << 10;
/// A few bundles are under way, beside the list of files.
const MEMORY_NEEDED: usize = 32 << 20;

impl Blobs {
    pub async fn create_snapshot_from_archive(
        &self,
        caller: &Caller,
        archive: impl Read + Send + 'static,
    ) -> Result<SnapshotAnswer> {
        authorize(caller, Action::Submit, Resource::Storage)?;
        memory::reserve_for_upload(MEMORY_NEEDED).await?;
        let (bundles, mut inbox) = mpsc::channel(1);
        let unpacker = Unpacker {
            limits: self.snapshot_limits(),
            bundles,
            bundle: Vec::new(),
            room: Room::default(),
        };
        let unpacking = async { off_thread(move || unpacker.unpack(archive)).await? };
        let storing = async {
            while let Some(bundle) = inbox.recv().await {
                self.write(&caller.name, bundle).await?;
            }
            Ok(())
        };
        let (tree, ()) = tokio::try_join!(unpacking, storing)?;
        self.create_snapshot(caller, tree).await
    }
}

/// A reader that fails once it has given as many bytes as its user has allowed.
struct Rationed<'a, R> {
    inner: R,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.left.get().checked_sub(count as u64);
        self.left
            .set(left.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(count)
    }
}

struct Unpacker {
    limits: SnapshotLimits,
    bundles: mpsc::Sender<Vec<Bytes>>,
    bundle: Vec<Bytes>,
    room: Room,
}

impl Unpacker {
    fn unpack(mut self, compressed: impl Read) -> Result<Tree> {
        let left = Cell::new(MOST_HEADER_BYTES);
        let mut archive = tar::Archive::new(Rationed {
            inner: MultiGzDecoder::new(compressed),
            left: &left,
        });
        // As with tar itself, the last entry of a name wins.
        let mut files: BTreeMap<String, StoredFile> = BTreeMap::new();
        let mut links = Vec::new();
        let mut bytes = 0_u64;
        for (count, entry) in (1..).zip(archive.entries().map_err(unreadable)?) {
            let mut entry = entry.map_err(unreadable)?;
            bytes = bytes.saturating_add(entry.size());
            // Folders are entries too.
            if bytes > self.limits.bytes || count > 2 * self.limits.files {
                return Err(too_large(&self.limits));
            }
            left.set(entry.size() + MOST_HEADER_BYTES);
            let target =
                String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            match entry.header().entry_type() {
                EntryType::Directory | EntryType::XGlobalHeader => {}
                EntryType::Symlink => links.push(Link {
                    path: path_of(&entry.path_bytes())?,
                    target,
                }),
                EntryType::Link => {
                    let path = path_of(&entry.path_bytes())?;
                    let original = files.get(&path_of(target.as_bytes())?).cloned();
                    let original = original.ok_or_else(|| {
                        refusal(&path, "is a hard link to no file of the archive")
                    })?;
                    bytes = bytes.saturating_add(original.size);
                    files.insert(path.clone(), StoredFile { path, ..original });
                }
                EntryType::Regular | EntryType::GNUSparse => {
                    let file = self.take_file(&mut entry)?;
                    files.insert(file.path.clone(), file);
                }
                _ => {
                    return Err(refusal(
                        &path_of(&entry.path_bytes())?,
                        "is no file, folder or link",
                    ));
                }
            }
        }
        // The checksum comes last, and shows an archive that is damaged or cut short.
        left.set(self.limits.bytes);
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(unreadable)?;
        self.send_bundle()?;
        Ok(Tree {
            files: files.into_values().collect(),
            links,
            git: None,
        })
    }

    fn take_file(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> Result<StoredFile> {
        let mut file = StoredFile {
            path: path_of(&entry.path_bytes())?,
            size: entry.size(),
            blobs: Vec::new(),
            executable: entry.header().mode().map_err(unreadable)? & 0o100 != 0,
        };
        for index in 0..file.size.div_ceil(BLOB_BYTES as u64) {
            let mut blob = vec![0; file.blob_size(index as usize) as usize];
            entry.read_exact(&mut blob).map_err(unreadable)?;
            file.blobs.push(Digest::of(&blob));
            while !self.room.take(blob.len()) {
                self.send_bundle()?;
            }
            self.bundle.push(blob.into());
        }
        Ok(file)
    }

    fn send_bundle(&mut self) -> Result<()> {
        self.room = Room::default();
        let bundle = std::mem::take(&mut self.bundle);
        self.bundles
            .blocking_send(bundle)
            .map_err(Error::unavailable)
    }
}

fn path_of(name: &[u8]) -> Result<String> {
    let name = str::from_utf8(name)
        .map_err(|_| refusal(&String::from_utf8_lossy(name), "is not UTF-8"))?;
    let path = name.trim_start_matches("./");
    check_path(path).map_err(|message| Error::invalid("", message))?;
    Ok(path.to_owned())
}

fn refusal(path: &str, why: &str) -> Error {
    Error::invalid("", format!("{} {why}", quoted(path)))
}

fn unreadable(error: io::Error) -> Error {
    Error::invalid("", format!("the body is not a whole .tar.gz: {error}"))
}
