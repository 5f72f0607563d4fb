//! Takes a program's outputs or checkpoints from its pod, and has the server store them.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use regatta_agent::wire::{Listed, Reply, Request};
use regatta_model::protocol::files::{Commit, TakenFile, TaskRef, Wishes};
use regatta_model::storage::bundle::Room;
use regatta_model::storage::{BLOB_BYTES, Digest, ResultKind, StoredFile};
use tokio::task::JoinSet;

use super::connection::Connection;
use super::selection::{Found, Listing, Occasion, select};
use super::{TransferContext, Trouble, ask_server};

/// This many files are asked for at once, so that small ones do not each wait for a round trip.
const READS_AHEAD: usize = 64;
const BUNDLES_UNDER_WAY: usize = 3;

pub struct Collector {
    context: Arc<TransferContext>,
    task: TaskRef,
    /// The blobs that the server has been sent, so that a broken transfer goes on after them.
    sent: HashSet<Digest>,
    bundle: Vec<Bytes>,
    room: Room,
    uploads: JoinSet<Result<Vec<Digest>, Trouble>>,
}

impl Collector {
    pub fn new(context: Arc<TransferContext>, task: TaskRef) -> Self {
        Self {
            context,
            task,
            sent: HashSet::new(),
            bundle: Vec::new(),
            room: Room::default(),
            uploads: JoinSet::new(),
        }
    }

    pub async fn collect(
        &mut self,
        agent: &mut Connection,
        kind: ResultKind,
        wishes: Wishes,
        occasion: Occasion,
    ) -> Result<(), Trouble> {
        // What an earlier try has left may be of files that are gone.
        self.uploads = JoinSet::new();
        self.bundle.clear();
        self.room = Room::default();

        let listing = Listing::of(agent, kind, &wishes).await?;
        let attempt = self.task.run.attempt;
        // An earlier run's outputs were never in this pod, but its checkpoints were.
        let was_in_pod =
            |stored: &&TakenFile| kind == ResultKind::Checkpoint || stored.attempt == attempt;
        let mut removed: Vec<String> = wishes
            .stored
            .iter()
            .filter(was_in_pod)
            .map(|stored| stored.file.path.clone())
            .collect();
        removed.retain(|path| !listing.files.contains_key(path));

        let mut selection = select(listing, kind, &wishes, occasion);
        // At the end, an output that a stray process still writes to is better stored than lost.
        let is_last_chance = occasion == Occasion::Last && kind == ResultKind::Output;
        let mut files = Vec::new();
        for some in selection.to_read.chunks(READS_AHEAD) {
            for Found { folder, file } in some {
                agent
                    .send(&Request::Read {
                        folder: *folder,
                        path: file.path.clone(),
                    })
                    .await?;
            }
            for Found { file, .. } in some {
                match self.receive(agent, file, is_last_chance).await? {
                    Some(taken) => files.push(taken),
                    None => selection.is_incomplete = true,
                }
            }
        }
        self.send_bundle().await?;
        self.finish_uploads(0).await?;
        // The program may have deleted its last whole checkpoint to make room for the next.
        if selection.is_incomplete || selection.refusal.is_some() {
            removed.clear();
        }
        self.sent.clear();
        if !files.is_empty() || !removed.is_empty() {
            let commit = Commit {
                kind,
                files,
                removed,
            };
            ask_server(|| self.context.store.commit(&self.task, &commit)).await?;
        }
        selection
            .refusal
            .map_or(Ok(()), |why| Err(Trouble::Refused(why)))
    }

    /// Uploads the next file that the agent sends. Returns `None` if it has changed meanwhile.
    async fn receive(
        &mut self,
        agent: &mut Connection,
        listed: &Listed,
        is_last_chance: bool,
    ) -> Result<Option<TakenFile>, Trouble> {
        let mut file = StoredFile {
            path: listed.path.clone(),
            size: 0,
            blobs: Vec::new(),
            executable: listed.is_executable,
        };
        let mut pending = BytesMut::new();
        let mut afterwards = None;
        loop {
            match agent.receive().await? {
                Reply::Bytes(bytes) => pending.extend_from_slice(&bytes),
                Reply::File(now) => afterwards = Some(now),
                _ => break,
            }
            while pending.len() >= BLOB_BYTES {
                self.add_blob(pending.split_to(BLOB_BYTES).freeze(), &mut file)
                    .await?;
            }
        }
        if !pending.is_empty() {
            self.add_blob(pending.freeze(), &mut file).await?;
        }
        let Some(afterwards) = afterwards else {
            return Ok(None);
        };

        let is_unchanged = afterwards.changed_at == listed.changed_at && file.size == listed.size;
        Ok((is_unchanged || is_last_chance).then_some(TakenFile {
            file,
            attempt: self.task.run.attempt,
            changed_at: listed.changed_at as i64,
        }))
    }

    async fn add_blob(&mut self, blob: Bytes, file: &mut StoredFile) -> Result<(), Trouble> {
        let digest = Digest::of(&blob);
        file.size += blob.len() as u64;
        if !self.sent.contains(&digest) {
            while !self.room.take(blob.len()) {
                self.send_bundle().await?;
            }
            self.bundle.push(blob);
        }
        file.blobs.push(digest);
        Ok(())
    }

    async fn send_bundle(&mut self) -> Result<(), Trouble> {
        self.finish_uploads(BUNDLES_UNDER_WAY - 1).await?;
        self.room = Room::default();
        let blobs = std::mem::take(&mut self.bundle);
        if !blobs.is_empty() {
            let context = self.context.clone();
            let task = self.task.clone();
            self.uploads.spawn(async move {
                ask_server(|| context.store.write_blobs(&task, &blobs)).await
            });
        }
        Ok(())
    }

    /// Waits until at most `most` uploads are under way.
    async fn finish_uploads(&mut self, most: usize) -> Result<(), Trouble> {
        while self.uploads.len() > most
            && let Some(upload) = self.uploads.join_next().await
        {
            self.sent.extend(upload.map_err(std::io::Error::other)??);
        }
        Ok(())
    }
}
