//! Gathers what a run's followers read into numbered batches, and sends those to the server.
//!
//! A batch is repeated until it is stored. If it is rejected, gaps are sent in its place.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use regatta_model::job::log::{Entry, Stream};
use regatta_model::job::run::RunId;
use regatta_model::job::samples::Sample;
use regatta_model::protocol::{LogBatch, ProtocolError};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::LogContext;
use crate::retry::Calls;

/// How long a batch waits for more output before it is sent.
const LINGER: Duration = Duration::from_millis(250);
/// The most that a batch's entries take as JSON. This leaves room in one request for the streams'
/// positions.
const BATCH_BYTES: usize = 900_000;
/// The most that JSON adds to an entry's encoded text.
const ENTRY_OVERHEAD: usize = 88;
const SAMPLE_BYTES: usize = 300;
const REJECTED: &str =
    "output is missing here, because the server or a proxy before it rejected it";

/// The news of one stream, on its way to the writer.
pub struct Update {
    /// The stream, with its position after these entries.
    pub stream: Stream,
    pub entries: Vec<Entry>,
    pub samples: Vec<Sample>,
    /// Whoever waits for this update is told here once it is stored, or given up on.
    pub notify_stored: Option<oneshot::Sender<()>>,
}

/// Returns the most that these entries can take in a request, where their text is in base64.
fn wire_size(entries: &[Entry]) -> usize {
    entries
        .iter()
        .map(|entry| entry.bytes.len().div_ceil(3) * 4 + ENTRY_OVERHEAD)
        .sum()
}

/// What the next batch will hold.
#[derive(Default)]
struct Draft {
    /// The latest state of each stream, by its number.
    streams: BTreeMap<i32, Stream>,
    entries: Vec<Entry>,
    samples: BTreeMap<String, Vec<Sample>>,
}

impl Draft {
    /// Makes what stands for a lost batch: its positions, and one gap for each stream that had
    /// entries in it.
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
            samples: BTreeMap::new(),
        }
    }
}

/// What became of a batch.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Stored,
    Rejected,
}

pub struct Writer {
    context: Arc<LogContext>,
    run: RunId,
    /// The number of the last batch sent. No number is used for two batches, since a batch that has
    /// been stored may still be rejected when it is repeated.
    last_number: i64,
    draft: Draft,
    /// Those who wait for the draft to be stored.
    waiters: Vec<oneshot::Sender<()>>,
    /// This is set while the server has not heard that a batch was lost.
    has_unmarked_loss: Arc<AtomicBool>,
    /// What became of the last batch of output.
    last_delivery: Delivery,
}

impl Writer {
    pub fn new(
        context: Arc<LogContext>,
        run: RunId,
        stored_batches: i64,
        has_unmarked_loss: Arc<AtomicBool>,
    ) -> Self {
        Self {
            context,
            run,
            last_number: stored_batches,
            draft: Draft::default(),
            waiters: Vec::new(),
            has_unmarked_loss,
            last_delivery: Delivery::Stored,
        }
    }

    /// Sends batches until the inbox is closed.
    pub async fn write(mut self, mut inbox: mpsc::Receiver<Box<Update>>) {
        let mut next = inbox.recv().await;
        while let Some(first) = next {
            let left_over = self.fill_draft(first, &mut inbox).await;
            // This future is large, and boxing it keeps an idle writer small.
            Box::pin(self.store_or_mark()).await;
            for waiter in self.waiters.drain(..) {
                let _ = waiter.send(());
            }
            next = match left_over {
                Some(update) => Some(update),
                None => inbox.recv().await,
            };
        }
    }

    /// Adds updates to the draft until it is full or has lingered long enough. If an update did not
    /// fit, this returns it.
    ///
    /// An update is never cut, since its position holds only for all of it. So a large one makes a
    /// batch alone.
    async fn fill_draft(
        &mut self,
        mut update: Box<Update>,
        inbox: &mut mpsc::Receiver<Box<Update>>,
    ) -> Option<Box<Update>> {
        let mut deadline = Instant::now() + LINGER;
        let mut bytes = 0;
        loop {
            let size = wire_size(&update.entries) + update.samples.len() * SAMPLE_BYTES;
            if bytes > 0 && bytes + size > BATCH_BYTES {
                return Some(update);
            }
            bytes += size;
            if update.notify_stored.is_some() {
                // Somebody is waiting, so the batch takes only what is in the inbox already.
                deadline = Instant::now();
            }
            self.add(*update);
            update = match timeout_at(deadline, inbox.recv()).await {
                Ok(Some(next)) => next,
                Ok(None) | Err(_) => return None,
            };
        }
    }

    fn add(&mut self, update: Update) {
        self.draft.entries.extend(update.entries);
        if !update.samples.is_empty() {
            self.draft
                .samples
                .entry(update.stream.pod_uid.clone())
                .or_default()
                .extend(update.samples);
        }
        self.draft
            .streams
            .insert(update.stream.number, update.stream);
        if let Some(waiter) = update.notify_stored {
            self.waiters.push(waiter);
        }
    }

    /// Sends the draft, and then its gaps if it is rejected. If the gaps are rejected too, they
    /// stay in the draft and go with the next batch.
    async fn store_or_mark(&mut self) {
        self.last_delivery = self.send_draft().await;
        let is_unmarked = match self.last_delivery {
            Delivery::Stored => false,
            Delivery::Rejected => self.send_draft().await == Delivery::Rejected,
        };
        self.has_unmarked_loss.store(is_unmarked, Ordering::SeqCst);
    }

    /// Sends the draft as the next batch. If that is rejected, its gaps become the new draft.
    async fn send_draft(&mut self) -> Delivery {
        let draft = std::mem::take(&mut self.draft);
        self.last_number += 1;
        let batch = LogBatch {
            run: self.run.clone(),
            number: self.last_number,
            streams: draft.streams.into_values().collect(),
            entries: draft.entries,
            samples: draft.samples,
        };
        let context = self.context.as_ref();
        let mut calls = Calls::new(context.contact.clone(), "logs");
        // A proxy that rejects everything is an outage. So a rejection is believed only after a
        // claim has been answered, or if the batch before was rejected too.
        let mut believes_rejection = self.last_delivery == Delivery::Rejected;
        loop {
            let call = context.control.append_logs(context.fence, &batch);
            let answer = calls.make(call).await;
            match answer {
                Ok(_) => return Delivery::Stored,
                Err(error @ ProtocolError::Rejected(_)) if believes_rejection => {
                    let complaint = format!("its executor's logs are being lost: {error}");
                    context.contact.complain(complaint, Duration::ZERO);
                    break;
                }
                Err(ProtocolError::Rejected(_)) => {
                    context.contact.wait(Duration::ZERO).await;
                    believes_rejection = true;
                }
                Err(_) => calls.pause().await,
            }
        }
        self.draft = Draft::in_place_of(batch);
        Delivery::Rejected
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
            let json = serde_json::to_vec(&entries).unwrap();
            assert!(json.len() <= wire_size(&entries), "{length}");
        }
    }

    #[test]
    fn a_lost_batch_keeps_its_positions_and_leaves_one_gap_in_each_stream_that_lost_text() {
        let lost = LogBatch {
            samples: BTreeMap::new(),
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
