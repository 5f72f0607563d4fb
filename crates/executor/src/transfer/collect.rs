//! Takes a program's outputs or checkpoints from its pod, and has the server store them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use regatta_agent::wire::{Folder, Listed, Reply, Request};
use regatta_model::job::spec::OutputPattern;
use regatta_model::protocol::files::{Commit, TakenFile, TaskRef, Wishes};
use regatta_model::storage::bundle::Room;
use regatta_model::storage::{BLOB_BYTES, Digest, ResultKind, StoredFile};
use regatta_model::text::quoted;
use regatta_model::units::quantity::Quantity;
use tokio::task::JoinSet;

use super::connection::Connection;
use super::{TransferContext, Trouble, ask_server};

/// This many files are asked for at once, so that small ones do not each wait for a round trip.
const READS_AHEAD: usize = 64;
const BUNDLES_UNDER_WAY: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// The program is running, so what is left out now can be taken later.
    Meanwhile,
    Last,
}

struct Found {
    folder: Folder,
    file: Listed,
}

/// What to do with the files that a pod has.
#[derive(Default)]
struct Selection {
    to_read: Vec<Found>,
    /// A file has been left out that may be half written.
    is_incomplete: bool,
    refusal: Option<String>,
}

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
        let found = list(agent, kind, &wishes).await?;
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
        removed.retain(|path| !found.contains_key(path));

        let mut selection = select(found, kind, &wishes, occasion);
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
                match self.receive(agent, file, occasion).await? {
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
        occasion: Occasion,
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
                Reply::Done(_) | Reply::Failed(_) => break,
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
        // At the end, a file that a stray process still writes to is better stored than lost.
        let is_last_chance = occasion == Occasion::Last && listed.may_be_half_written;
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

/// Lists the pod's files of one kind by their paths. It keeps one more than the limit at most.
async fn list(
    agent: &mut Connection,
    kind: ResultKind,
    wishes: &Wishes,
) -> Result<BTreeMap<String, Found>, Trouble> {
    let mut found = BTreeMap::new();
    let mut add = |folder: Folder, file: Listed| {
        if found.len() as u64 <= wishes.most_files {
            found.insert(file.path.clone(), Found { folder, file });
        }
    };
    let folder = match kind {
        ResultKind::Output => Folder::Outputs,
        ResultKind::Checkpoint => Folder::Checkpoints,
    };
    agent.list(folder, "", |file| add(folder, file)).await?;
    for pattern in &wishes.patterns {
        let pattern = OutputPattern::new(pattern).map_err(Trouble::Refused)?;
        let add_matching = |file: Listed| {
            if pattern.matches(&file.path) {
                add(Folder::Work, file);
            }
        };
        agent
            .list(Folder::Work, &pattern.root, add_matching)
            .await?;
    }
    if found.len() as u64 > wishes.most_files {
        let most = wishes.most_files;
        return Err(Trouble::Refused(format!(
            "there are more than {most} files; put them in an archive"
        )));
    }
    Ok(found)
}

fn select(
    found: BTreeMap<String, Found>,
    kind: ResultKind,
    wishes: &Wishes,
    occasion: Occasion,
) -> Selection {
    let stored: HashMap<&str, &TakenFile> = wishes
        .stored
        .iter()
        .map(|taken| (taken.file.path.as_str(), taken))
        .collect();
    let mut smallest_first: Vec<Found> = found.into_values().collect();
    smallest_first.sort_by_key(|found| found.file.size);

    let mut selection = Selection::default();
    let mut room = wishes.most_bytes;
    for found in smallest_first {
        let file = &found.file;
        let earlier = stored.get(file.path.as_str());
        // A checkpoint that was only restored is stored already, perhaps as another task's.
        if kind == ResultKind::Checkpoint && !file.is_programs {
            continue;
        }
        let Some(left) = room.checked_sub(file.size) else {
            selection.refusal = Some(format!(
                "{} has {} bytes, and with it the job passes its limit of {}",
                quoted(&file.path),
                file.size,
                Quantity::from_units(wishes.most_bytes)
            ));
            break;
        };
        room = left;
        if earlier.is_some_and(|earlier| {
            earlier.changed_at == file.changed_at as i64 && earlier.file.size == file.size
        }) {
            continue;
        }
        let has_shrunk = earlier.is_some_and(|earlier| file.size < earlier.file.size);
        let is_doubtful = match kind {
            // A program can die between emptying a file and being seen to write it.
            ResultKind::Checkpoint => file.may_be_half_written || (has_shrunk && file.size == 0),
            ResultKind::Output => {
                file.may_be_half_written && (has_shrunk || occasion == Occasion::Meanwhile)
            }
        };
        if is_doubtful {
            selection.is_incomplete = true;
        } else {
            selection.to_read.push(found);
        }
    }
    selection
}
