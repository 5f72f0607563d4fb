//! What a log batch tells beside its text: metrics, progress, and the agent's samples.
//!
//! All of it is stored in the batch's own transaction, so each value counts exactly once.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use regatta_model::job::metrics::MetricBook;
use regatta_model::job::progress::JobProgress;
use regatta_model::protocol::LogBatch;
use regatta_model::reason::ReasonCode;

use super::idle::IdleCheck;

use crate::app::{ClusterControl, Result};
use crate::db::logs::readings;
use crate::db::runs::samples;
use crate::db::{self, Transaction, jobs};

const MOST_CACHED: usize = 10_000;

/// The names of jobs' metrics, which never change. Most jobs have none, and then cost no query.
#[derive(Default)]
pub struct MetricNames(Mutex<HashMap<String, Arc<[String]>>>);

/// What is needed to read a job's next batch.
pub struct Reader {
    names: Arc<[String]>,
    book: MetricBook,
}

#[derive(Default)]
pub struct Readings {
    changed_book: Option<MetricBook>,
    bars: Vec<JobProgress>,
}

impl Reader {
    pub fn read(mut self, batch: &LogBatch) -> Readings {
        let has_changed = !self.names.is_empty()
            && self.book.read(
                &self.names,
                batch.run.attempt,
                &batch.streams,
                &batch.entries,
            );
        Readings {
            changed_book: has_changed.then_some(self.book),
            bars: JobProgress::in_entries(&batch.entries),
        }
    }
}

impl ClusterControl {
    /// A run sends a batch only once the one before is stored, so the book needs no lock.
    pub(super) async fn reader_for(&self, job: &str) -> Result<Reader> {
        let pool = &self.runs.db.logs;
        let cache = &self.runs.metric_names.0;
        let cached = cache.lock().get(job).cloned();
        let names = match cached {
            Some(names) => names,
            None => {
                let names: Arc<[String]> = readings::metric_names(&mut *pool.acquire().await?, job)
                    .await?
                    .into();
                let mut cache = cache.lock();
                if cache.len() >= MOST_CACHED {
                    cache.clear();
                }
                cache.insert(job.to_owned(), names.clone());
                names
            }
        };
        let mut book = MetricBook::default();
        if !names.is_empty() {
            book = afresh_if_damaged(readings::book(&mut *pool.acquire().await?, job).await)?;
        }
        Ok(Reader { names, book })
    }

    /// Returns a check, if the batch's samples may begin or end a time of idle GPUs.
    pub(super) async fn store_readings(
        &self,
        tx: &mut Transaction,
        batch: &LogBatch,
        found: Readings,
    ) -> Result<Option<IdleCheck>> {
        let run = &batch.run;
        if let Some(book) = &found.changed_book {
            readings::put_book(tx, &run.job, book).await?;
        }
        if !found.bars.is_empty() {
            let bars = readings::progress(tx, run)
                .await?
                .into_iter()
                .chain(found.bars);
            if let Some(progress) = bars.reduce(JobProgress::or_later) {
                readings::put_progress(tx, run, &progress).await?;
            }
        }

        let mut rule = None;
        let mut needs_check = false;
        if batch
            .samples
            .values()
            .flatten()
            .any(|sample| sample.gpus.is_some())
        {
            let catalogue = self.runs.db.catalogue.current(tx).await?;
            let job = jobs::status(tx, &run.job).await?;
            needs_check = job
                .as_ref()
                .is_some_and(|job| job.reason.code == ReasonCode::GpuIdle);
            rule = job.and_then(|job| catalogue.queues.get(&job.queue)?.idle);
        }

        for (pod_uid, new_samples) in &batch.samples {
            let mut measured =
                afresh_if_damaged(samples::of_pod(tx, run, pod_uid).await)?.unwrap_or_default();
            for sample in new_samples {
                measured
                    .totals
                    .add(*sample, rule.map_or(0, |rule| rule.below));
                measured.curve.add(*sample);
            }
            needs_check |= measured.totals.idle_since().is_some();
            samples::put(tx, run, pod_uid, &measured).await?;
        }
        Ok(needs_check.then_some(IdleCheck { rule }))
    }
}

/// A damaged series is begun anew, since it would otherwise cost the job the rest of its log.
fn afresh_if_damaged<T: Default>(stored: db::Result<T>) -> db::Result<T> {
    match stored {
        Err(db::Error::Decode(error)) => {
            tracing::error!(%error, "a stored series cannot be read");
            Ok(T::default())
        }
        other => other,
    }
}
