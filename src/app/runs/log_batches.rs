//! Storing the log batches of a run, and closing a log that its executor could not finish.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use regatta_model::job::log::{Entry, EntryKind, Stream};
use regatta_model::job::run::RunId;
use regatta_model::protocol::{Ack, Fence, LogBatch};

use super::control::{Answer, from_db};
use super::readings::Readings;
use crate::app::shared::threads::off_thread;
use crate::app::{ClusterControl, Result};
use crate::db::logs::{chunks, streams};
use crate::db::{Transaction, runs};

impl ClusterControl {
    pub(super) async fn take_log_batch(&self, fence: Fence, batch: &LogBatch) -> Answer<Ack> {
        let shared = Arc::new(batch.clone());
        let for_packing = shared.clone();
        let cap = self.log_cap();
        let packing = off_thread(move || chunks::pack(&for_packing.entries, cap));
        let reading = async {
            let reader = self.reader_for(&batch.run.job).await?;
            off_thread(move || reader.read(&shared)).await
        };
        let (packed, readings) = tokio::try_join!(packing, reading)?;
        let packed = packed.map_err(from_db)?;
        let fenced = self.begin_fenced(&self.runs.db.logs, fence).await?;
        Ok(self
            .commit_if_live(fenced.tx, batch, &packed, readings)
            .await?)
    }

    /// Ends each stream of the run that is still open with a gap, which shows `message`.
    pub(super) async fn close_logs(
        &self,
        tx: &mut Transaction,
        run: &RunId,
        message: &str,
    ) -> Result<()> {
        let totals = chunks::lock_totals(tx, &run.job).await?;
        let stored = streams::of_job(tx, &run.job, Some(run.attempt)).await?;
        let mut closing = Vec::new();
        for row in &stored {
            if !row.stream.closed {
                closing.push(Stream {
                    closed: true,
                    ..row.stream.clone()
                });
            }
        }
        // If no stream is open and the log shows no gap yet, the missing output is that of a
        // container of which nothing was stored.
        if closing.is_empty() && !stored.iter().any(|row| row.has_gap) {
            let number = stored.last().map_or(0, |row| row.stream.number + 1);
            closing.push(Stream::unseen(number));
        }

        let now = Utc::now().timestamp_nanos_opt().unwrap_or_default();
        let entries: Vec<_> = closing
            .iter()
            .map(|stream| Entry::gap(stream.number, now, message))
            .collect();
        let packed = chunks::pack(&entries, self.log_cap())?;
        let batch = LogBatch {
            run: run.clone(),
            number: totals.batches_of(run.attempt) + 1,
            streams: closing,
            entries,
            samples: BTreeMap::new(),
        };
        self.store_batch(tx, &batch, &packed).await?;
        Ok(())
    }

    async fn commit_if_live(
        &self,
        mut tx: Transaction,
        batch: &LogBatch,
        packed: &[chunks::Packed],
        readings: Readings,
    ) -> Result<Ack> {
        let run = runs::live(&mut tx, &batch.run, &self.cluster).await?;
        if run.is_none() {
            return Ok(Ack::Obsolete);
        }
        let mut idle_check = None;
        if self.store_batch(&mut tx, batch, packed).await? {
            idle_check = self.store_readings(&mut tx, batch, readings).await?;
        }
        tx.commit().await?;
        self.runs.signals.log_changed(&batch.run.job);
        // The batch is stored, and the next samples bring the rule up again.
        if let Some(check) = idle_check
            && let Err(error) = self.apply_idle_rule(&batch.run, check).await
        {
            tracing::warn!(%error, run = %batch.run, "could not apply the rule for idle GPUs");
        }
        Ok(Ack::Accepted)
    }

    /// Stores a batch, unless its number shows that it has been stored before. Says whether it did.
    async fn store_batch(
        &self,
        tx: &mut Transaction,
        batch: &LogBatch,
        packed: &[chunks::Packed],
    ) -> Result<bool> {
        let run = &batch.run;
        let totals = chunks::lock_totals(tx, &run.job).await?;
        if batch.number <= totals.batches_of(run.attempt) {
            return Ok(false);
        }
        let streams_with_gaps: Vec<_> = batch
            .entries
            .iter()
            .filter(|entry| entry.kind == EntryKind::Gap)
            .map(|entry| entry.stream)
            .collect();
        streams::put(tx, run, &batch.streams, totals.entries, &streams_with_gaps).await?;

        let packed_batch = chunks::PackedBatch {
            run,
            number: batch.number,
            chunks: packed,
            closes_stream: batch.streams.iter().any(|stream| stream.closed),
        };
        chunks::append(tx, &packed_batch, totals, self.log_cap()).await?;
        Ok(true)
    }

    /// Returns how many bytes of one job's log are kept.
    fn log_cap(&self) -> u64 {
        self.runs.limits.log_bytes_per_job.units()
    }
}
