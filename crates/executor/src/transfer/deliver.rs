//! Puts a job's code, inputs and checkpoints in a pod, and lets its program start.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use regatta_agent::wire::{Folder, Piece, Reply, Request, Stage};
use regatta_model::protocol::files::TaskRef;
use regatta_model::storage::{BLOB_BYTES, Digest, StoredFile, bundle};

use super::connection::Connection;
use super::{TransferContext, Trouble, ask_server};

const BUNDLES_AHEAD: usize = 3;

/// One blob of a file that the pod lacks.
struct Lacking<'a> {
    file: &'a StoredFile,
    index: usize,
}

pub async fn deliver(
    context: &TransferContext,
    task: &TaskRef,
    agent: &mut Connection,
    stage: Stage,
) -> Result<(), Trouble> {
    let provisions = ask_server(|| context.store.provisions(task)).await?;
    let folders = [
        (Folder::Work, &provisions.work.files),
        (Folder::Checkpoints, &provisions.checkpoints),
    ];
    for (folder, files) in folders.into_iter().filter(|(_, files)| !files.is_empty()) {
        // Files are written from their beginning, so their sizes say where a transfer has stopped.
        let mut sizes = HashMap::new();
        if stage == Stage::Receiving {
            agent
                .list(folder, "", u64::MAX, |entry| {
                    if let Reply::File(file) = entry {
                        sizes.insert(file.path, file.size);
                    }
                })
                .await?;
        }
        send_files(context, task, agent, folder, files, &sizes).await?;
    }
    // Links come last, so that no file is written through one.
    for link in provisions.work.links {
        agent
            .send(&Request::Link {
                path: link.path,
                target: link.target,
            })
            .await?;
    }
    agent.call(Request::Start).await?;
    Ok(())
}

async fn send_files(
    context: &TransferContext,
    task: &TaskRef,
    agent: &mut Connection,
    folder: Folder,
    files: &[StoredFile],
    sizes_in_pod: &HashMap<String, u64>,
) -> Result<(), Trouble> {
    let write = |file: &StoredFile, index: usize, bytes: Vec<u8>| {
        Request::Write(Piece {
            folder,
            path: file.path.clone(),
            is_executable: file.executable,
            offset: (index * BLOB_BYTES) as u64,
            bytes,
        })
    };
    let mut lacking = Vec::new();
    for file in files {
        let first = match sizes_in_pod.get(&file.path) {
            Some(size) if *size == file.size => continue,
            Some(size) if *size < file.size => *size as usize / BLOB_BYTES,
            _ => 0,
        };
        if file.blobs.is_empty() {
            agent.send(&write(file, 0, Vec::new())).await?;
        }
        lacking.extend((first..file.blobs.len()).map(|index| Lacking { file, index }));
    }

    let groups = bundle::group(lacking, |blob| blob.file.blob_size(blob.index));
    let mut reads = Vec::new();
    for group in &groups {
        reads.push(read_group(context, task, group));
    }
    let mut bundles = stream::iter(reads).buffered(BUNDLES_AHEAD);
    for group in &groups {
        let blobs = bundles.next().await.transpose()?.unwrap_or_default();
        for (place, blob) in group.iter().zip(blobs) {
            agent
                .send(&write(place.file, place.index, blob.into()))
                .await?;
        }
    }
    Ok(())
}

async fn read_group(
    context: &TransferContext,
    task: &TaskRef,
    group: &[Lacking<'_>],
) -> Result<Vec<bytes::Bytes>, Trouble> {
    let digests: Vec<Digest> = group
        .iter()
        .map(|blob| blob.file.blobs[blob.index].clone())
        .collect();
    let blobs = ask_server(|| context.store.read_blobs(task, &digests)).await?;
    if !blobs.iter().map(|blob| Digest::of(blob)).eq(digests) {
        return Err(Trouble::Refused(
            "the stored content does not match its hash".to_owned(),
        ));
    }
    Ok(blobs)
}
