//! Sends a folder of code to the server as a snapshot.

mod hash_cache;
mod selection;
mod sizes;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use regatta_client::Client;
use regatta_model::storage::BLOB_BYTES;
use regatta_model::storage::{Digest, SnapshotAnswer, SnapshotLimits, StoredFile, Tree, bundle};
use reqwest::Method;
use serde_json::Value;

use super::git;
use super::hashing::digests_of;
use super::output::note;
use super::progress::byte_bar;
use hash_cache::HashCache;
use selection::{SelectedFile, Selection};

const UPLOADS_AT_ONCE: usize = 3;
/// The server may drop an old blob between two rounds, but not again and again.
const MOST_ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Sending {
    Real,
    /// Nothing is uploaded, and the user is told what would be.
    DryRun,
}

impl Sending {
    pub fn of(is_dry_run: bool) -> Self {
        if is_dry_run { Self::DryRun } else { Self::Real }
    }
}

/// Returns the folder that a job's `code` names, unless it is a snapshot's id already.
pub fn folder_in(job: &Value) -> Option<&Path> {
    let code = job["code"].as_str()?;
    Digest::try_from(code.to_owned())
        .is_err()
        .then_some(Path::new(code))
}

/// Sends each folder that the jobs name once, and puts its snapshot's id in its place.
pub async fn send_all(client: &Client, jobs: &mut [Value], sending: Sending) -> anyhow::Result<()> {
    let mut sent: HashMap<PathBuf, Digest> = HashMap::new();
    for job in jobs {
        let Some(folder) = folder_in(job).map(Path::to_owned) else {
            continue;
        };
        if !sent.contains_key(&folder) {
            let id = send(client, &folder, sending).await;
            let id = id.with_context(|| format!("cannot send the code in {}", folder.display()))?;
            sent.insert(folder.clone(), id);
        }
        job["code"] = sent[&folder].as_str().into();
    }
    Ok(())
}

async fn send(client: &Client, folder: &Path, sending: Sending) -> anyhow::Result<Digest> {
    let limits: SnapshotLimits = client.get(&["snapshots", "limits"]).await?;
    let root = folder.canonicalize()?;
    ensure!(
        root.is_dir(),
        "it is not a folder; send a single file with --file"
    );
    let git_state = std::thread::spawn({
        let root = root.clone();
        move || git::state(&root)
    });
    let selection = Selection::of(&root)?;
    selection.notices.iter().for_each(note);
    sizes::check(&selection, &limits)?;
    if sending == Sending::DryRun {
        sizes::describe(&selection);
        return Ok(Digest::of(&[]));
    }

    let tree = Tree {
        files: with_hashes(&root, selection.files)?,
        links: selection.links,
        git: git_state.join().unwrap_or_default(),
    };
    let body = Bytes::from(serde_json::to_vec(&tree)?);
    for _ in 0..MOST_ROUNDS {
        let request = client
            .request(Method::POST, &["snapshots"])
            .body(body.clone());
        let answer: SnapshotAnswer = client.fetch(request).await?;
        if let Some(id) = answer.id {
            return Ok(id);
        }
        upload(client, &root, &tree, answer.missing.into_iter().collect()).await?;
    }
    bail!("the server keeps losing what is uploaded")
}

fn with_hashes(root: &Path, selected: Vec<SelectedFile>) -> anyhow::Result<Vec<StoredFile>> {
    let mut cache = HashCache::of(root);
    let mut files = Vec::new();
    for file in selected {
        let blobs = cache.blobs(&file.path, file.stamp, || {
            let content = File::open(root.join(&file.path)).and_then(digests_of);
            let content = content.with_context(|| format!("cannot read {}", file.path))?;
            ensure!(content.size == file.size, changed(&file.path));
            Ok(content.blobs)
        })?;
        files.push(StoredFile {
            path: file.path,
            size: file.size,
            blobs,
            executable: file.executable,
        });
    }
    cache.save();
    Ok(files)
}

fn changed(path: &str) -> String {
    format!("{path} changed while it was being sent; try again, or name it in .regattaignore")
}

/// One blob of one file.
struct Part<'a> {
    file: &'a StoredFile,
    index: usize,
}

impl Part<'_> {
    fn size(&self) -> u64 {
        self.file.blob_size(self.index)
    }

    fn read(&self, root: &Path) -> anyhow::Result<Bytes> {
        let mut blob = vec![0; self.size() as usize];
        let offset = (self.index * BLOB_BYTES) as u64;
        let read = File::open(root.join(&self.file.path))
            .and_then(|file| file.read_exact_at(&mut blob, offset));
        read.with_context(|| changed(&self.file.path))?;
        ensure!(
            Digest::of(&blob) == self.file.blobs[self.index],
            changed(&self.file.path)
        );
        Ok(blob.into())
    }
}

async fn upload(
    client: &Client,
    root: &Path,
    tree: &Tree,
    mut missing: HashSet<Digest>,
) -> anyhow::Result<()> {
    let mut parts = Vec::new();
    for file in &tree.files {
        for (index, digest) in file.blobs.iter().enumerate() {
            if missing.remove(digest) {
                parts.push(Part { file, index });
            }
        }
    }
    let bar = byte_bar("Sending code", parts.iter().map(Part::size).sum());
    let send_group = async |group: Vec<Part<'_>>| {
        let blobs: Vec<Bytes> = group
            .iter()
            .map(|part| part.read(root))
            .collect::<Result<_, _>>()?;
        client
            .send(
                client
                    .request(Method::POST, &["blobs"])
                    .body(bundle::pack(&blobs)),
            )
            .await?;
        bar.inc(group.iter().map(Part::size).sum());
        anyhow::Ok(())
    };
    let groups = stream::iter(bundle::group(parts, Part::size));
    groups
        .map(send_group)
        .buffer_unordered(UPLOADS_AT_ONCE)
        .try_collect()
        .await
}
