//! Gathers what a run's followers read into numbered batches. A batch that is rejected becomes a marked gap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use regatta_model::job::log::{Entry, Stream};
use regatta_model::job::run::RunId;
use regatta_model::protocol::{LogBatch, ProtocolError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::retry::Calls;
use crate::term::Shared;

const LINGER: Duration = Duration::from_millis(250);
/// As JSON. This leaves room in one request for the streams' positions.
const BATCH_BYTES: usize = 900_000;
/// The most that JSON adds to an entry's encoded text.
const ENTRY_BYTES: usize = 88;
const REJECTED: &str =
    "output is missing here, because the server or a proxy before it rejected it";

pub struct Update {
    /// With the position after these entries.
    pub stream: Stream,
    pub entries: Vec<Entry>,
    /// Told once this is stored, or given up on.
    pub stored: Option<oneshot::Sender<()>>,
}

/// The text travels in base64.
fn wire_size(entries: &[Entry]) -> usize {
    entries
        .iter()
        .map(|entry| entry.bytes.len().div_ceil(3) * 4 + ENTRY_BYTES)
        .sum()
}

/// What the next batch will hold.
#[derive(Default)]
struct Draft {
    streams: BTreeMap<i32, Stream>,
    entries: Vec<Entry>,
}

impl Draft {
    /// What stands for a lost batch: its positions, and one gap for each stream that had entries in it.
    fn in_place_of(lost: LogBatch) -> Self {
        let mut gaps = BTreeMap::new();
        for entry in &lost.entries {
            gaps.entry(entry.stream)
                .or_insert_with(|| Entry::gap(entry.stream, entry.time, REJECTED));
        }
        let streams = lost
            .streams
            .into_iter()
            .map(|stream| (stream.number, stream))
            .collect();
        Self {
            streams,
            entries: gaps.into_values().collect(),
        }
    }
}

pub struct Writer {
    shared: Arc<Shared>,
    run: RunId,
    /// That of the last batch sent. None is used twice, since a batch may be rejected only when it is repeated.
    number: i64,
    draft: Draft,
    /// Set while the server has not heard that a batch was lost.
    has_unmarked_loss: Arc<AtomicBool>,
    /// Whether the last batch of output was rejected.
    is_losing: bool,
}

impl Writer {
    pub fn new(
        shared: Arc<Shared>,
        run: RunId,
        stored_batches: i64,
        has_unmarked_loss: Arc<AtomicBool>,
    ) -> Self {
        Self {
            shared,
            run,
            number: stored_batches,
            draft: Draft::default(),
            has_unmarked_loss,
            is_losing: false,
        }
    }

    pub async fn write(mut self, mut inbox: mpsc::Receiver<Box<Update>>) {
        let mut next = inbox.recv().await;
        while next.is_some() {
            let mut deadline = Instant::now() + LINGER;
            let mut waiting = Vec::new();
            let mut bytes = 0;
            // An update is never cut, since its position holds only for all of it. A large one makes a batch alone.
            while let Some(update) = next
                .take_if(|update| bytes == 0 || bytes + wire_size(&update.entries) <= BATCH_BYTES)
            {
                let Update {
                    stream,
                    entries,
                    stored,
                } = *update;
                bytes += wire_size(&entries);
                self.draft.entries.extend(entries);
                self.draft.streams.insert(stream.number, stream);
                if let Some(stored) = stored {
                    waiting.push(stored);
                    deadline = Instant::now();
                }
                next = tokio::time::timeout_at(deadline, inbox.recv())
                    .await
                    .ok()
                    .flatten();
            }
            Box::pin(self.store_or_mark()).await;
            for stored in waiting {
                let _ = stored.send(());
            }
            if next.is_none() {
                next = inbox.recv().await;
            }
        }
    }

    /// If the gaps are rejected too, they stay in the draft and go with the next batch.
    async fn store_or_mark(&mut self) {
        self.is_losing = !self.send_draft().await;
        let is_unmarked = self.is_losing && !self.send_draft().await;
        self.has_unmarked_loss.store(is_unmarked, Ordering::SeqCst);
    }

    /// Says whether the draft was stored. If not, its gaps take its place.
    async fn send_draft(&mut self) -> bool {
        let Draft { streams, entries } = std::mem::take(&mut self.draft);
        self.number += 1;
        let batch = LogBatch {
            run: self.run.clone(),
            number: self.number,
            streams: streams.into_values().collect(),
            entries,
        };
        let Shared {
            control,
            contact,
            fence,
            ..
        } = self.shared.as_ref();
        let mut calls = Calls::new(contact.clone(), "logs");
        let mut is_confirmed = self.is_losing;
        loop {
            match calls.make(control.append_logs(*fence, &batch)).await {
                Ok(_) => return true,
                Err(error @ ProtocolError::Rejected(_)) if is_confirmed => {
                    contact.complain(
                        format!("its executor's logs are being lost: {error}"),
                        Duration::ZERO,
                    );
                    self.draft = Draft::in_place_of(batch);
                    return false;
                }
                // A proxy that rejects everything is an outage, so a rejection counts only once a claim has passed.
                Err(ProtocolError::Rejected(_)) => {
                    contact.wait(Duration::ZERO).await;
                    is_confirmed = true;
                }
                Err(_) => calls.pause().await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use regatta_model::job::log::EntryKind;

    use super::*;

    fn entry(stream: i32, time: i64, length: usize) -> Entry {
        Entry {
            stream,
            kind: EntryKind::Continuation,
            time,
            bytes: vec![b'x'; length].into(),
        }
    }

    #[test]
    fn entries_are_never_larger_on_the_wire_than_estimated() {
        for length in [0, 1, 2, 3, 7, 64 << 10] {
            let entries = vec![entry(i32::MAX, i64::MIN, length); 3];
            assert!(
                serde_json::to_vec(&entries).unwrap().len() <= wire_size(&entries),
                "{length}"
            );
        }
    }

    #[test]
    fn a_lost_batch_keeps_its_positions_and_leaves_one_gap_in_each_stream_that_lost_text() {
        let lost = LogBatch {
            run: RunId {
                job: "j".to_owned(),
                attempt: 1,
            },
            number: 1,
            streams: [0, 1, 2].map(Stream::unseen).into(),
            entries: vec![entry(0, 10, 5), entry(2, 11, 5), entry(0, 12, 5)],
        };
        let draft = Draft::in_place_of(lost);
        assert_eq!(
            draft.entries,
            [Entry::gap(0, 10, REJECTED), Entry::gap(2, 11, REJECTED)]
        );
        assert_eq!(draft.streams.len(), 3);
    }
}
