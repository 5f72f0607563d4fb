//! Gathers what a run's followers read into numbered batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::executor::retry::until_answered;
use crate::executor::tenure::Shared;
use crate::model::log::{Entry, Stream};
use crate::model::protocol::LogBatch;
use crate::model::run::RunId;

const LINGER: Duration = Duration::from_millis(250);
const BATCH_BYTES: usize = 1 << 20;
/// Counted for each entry beside its text, so that a flood of empty lines is bounded too.
const ENTRY_BYTES: usize = 32;

pub struct Update {
    /// With the position after these entries.
    pub stream: Stream,
    pub entries: Vec<Entry>,
    /// Told once this is stored.
    pub stored: Option<oneshot::Sender<()>>,
}

pub async fn write(shared: Arc<Shared>, run: RunId, mut number: i64, mut inbox: mpsc::Receiver<Box<Update>>) {
    while let Some(mut update) = inbox.recv().await {
        let (mut streams, mut entries, mut waiting, mut bytes) = (BTreeMap::new(), Vec::new(), Vec::new(), 0);
        let mut deadline = Instant::now() + LINGER;
        loop {
            bytes += update.entries.iter().map(|entry| entry.bytes.len() + ENTRY_BYTES).sum::<usize>();
            entries.extend(update.entries);
            streams.insert(update.stream.number, update.stream);
            if let Some(stored) = update.stored {
                waiting.push(stored);
                deadline = Instant::now();
            }
            if bytes >= BATCH_BYTES {
                break;
            }
            match tokio::time::timeout_at(deadline, inbox.recv()).await {
                Ok(Some(next)) => update = next,
                _ => break,
            }
        }
        number += 1;
        let batch = LogBatch { run: run.clone(), number, streams: streams.into_values().collect(), entries };
        Box::pin(until_answered(|| shared.control.append_logs(shared.fence, &batch))).await;
        for stored in waiting {
            let _ = stored.send(());
        }
    }
}
