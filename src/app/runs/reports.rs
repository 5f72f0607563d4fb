//! Taking an executor's reports: grouping them into transactions, and handling their errors.
//!
//! An error belongs to one report. A transient one is answered with `TryAgain`. After a lasting one
//! a reduced report is recorded, so that the run can still end. If that fails too, the cluster
//! shows as unhealthy.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use regatta_model::protocol::{Ack, Fence, Progress, Report};
use tokio::time::Instant;

use super::control::Answer;
use super::progress::PreparedReport;
use crate::app::{ClusterControl, Result};
use crate::db::{Transaction, jobs, runs};

const REPORTS_PER_COMMIT: usize = 25;
const PARALLEL_COMMITS: usize = 4;
/// The reports of one group wait for locks for this long, in all.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(8);

impl ClusterControl {
    /// Records the reports, and returns one acknowledgement for each, in order.
    pub(super) async fn take_reports(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let groups: Vec<_> = reports
            .chunks(REPORTS_PER_COMMIT)
            .map(|group| self.take_group(fence, group))
            .collect();
        futures::stream::iter(groups)
            .buffered(PARALLEL_COMMITS)
            .try_concat()
            .await
    }

    /// Records a group of reports in one transaction, and then each that was left out by itself.
    async fn take_group(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let preparing: Vec<_> = reports.iter().map(|report| self.prepare(report)).collect();
        let group = join_all(preparing).await;
        let fenced = self.begin_fenced(&self.runs.db.main, fence).await?;
        let shared_acks = match self.record_together(fenced.tx, &group).await {
            Ok(acks) => acks,
            // Each report is tried alone, which shows whose error this was.
            Err(_) => vec![None; group.len()],
        };

        let deadline = Instant::now() + LOCK_TIMEOUT;
        let mut acks = Vec::new();
        for (shared_ack, prepared) in shared_acks.into_iter().zip(&group) {
            let ack = match (shared_ack, prepared) {
                (Some(ack), _) => ack,
                (None, Some(prepared)) => self.take_alone(fence, prepared, deadline).await?,
                (None, None) => Ack::TryAgain,
            };
            acks.push(ack);
        }

        let signals = &self.runs.signals;
        signals.unplaced_events.notify_one();
        for report in reports {
            if matches!(report.progress, Progress::Ended { .. }) {
                signals.scheduler.notify_one();
                signals.log_changed(&report.run.job);
            } else if report.tasks.iter().any(|task| task.finished_at.is_some()) {
                signals.scheduler.notify_one();
            }
        }
        Ok(acks)
    }

    /// Reads what recording a report needs, before any lock is taken. Returns `None` if the report
    /// has to be sent again.
    async fn prepare<'a>(&self, report: &'a Report) -> Option<PreparedReport<'a>> {
        let mut prepared = PreparedReport::plain(report);
        let outcome = match &report.progress {
            Progress::Ended {
                outcome,
                logs_complete,
            } => {
                prepared.closes_logs = !logs_complete;
                outcome
            }
            Progress::Held(hold) => &hold.outcome,
            _ => return Some(prepared),
        };
        let Some(failure) = &outcome.failure else {
            return Some(prepared);
        };

        let run = &report.run;
        let reading = self
            .runs
            .logs
            .last_lines(run, &failure.task, &failure.container);
        match tokio::time::timeout(LAST_LINES_TIMEOUT, reading).await {
            Ok(Ok(lines)) => prepared.last_lines = lines,
            Ok(Err(error)) if !error.is_lasting() => {
                tracing::warn!(%error, %run, "could not read the last lines of a failed run");
                return None;
            }
            // A log that is deleted, damaged or out of reach must not keep its run from ending.
            Ok(Err(_)) | Err(_) => {}
        }
        Some(prepared)
    }

    /// Records those reports that need not wait for a lock, and returns `None` for the others.
    ///
    /// Because this transaction never waits, it cannot deadlock with others that lock many jobs.
    /// Closing a log may have to wait, so reports that do that are left out too.
    async fn record_together(
        &self,
        mut tx: Transaction,
        group: &[Option<PreparedReport<'_>>],
    ) -> Result<Vec<Option<Ack>>> {
        let ids: Vec<&str> = group
            .iter()
            .flatten()
            .map(|prepared| prepared.report.run.job.as_str())
            .collect();
        let mut locked_jobs = jobs::lock_available(&mut tx, &ids).await?;
        let mut live_runs = runs::live_of_jobs(&mut tx, &ids, &self.cluster).await?;
        let mut acks = Vec::new();
        for prepared in group {
            // Each job is taken out of the map, so a second report on it is recorded alone, and
            // reads what the first has written.
            if let Some(prepared) = prepared
                && !prepared.closes_logs
                && let Some(job) = locked_jobs.remove(&prepared.report.run.job)
                && let Some(run) = live_runs.remove(&prepared.report.run)
            {
                let ack = self.apply_report(&mut tx, prepared, job, run).await?;
                acks.push(Some(ack));
            } else {
                acks.push(None);
            }
        }
        tx.commit().await?;
        Ok(acks)
    }

    /// Records one report by itself. This fails only for what would fail every report: the fence
    /// has moved, or the database is away.
    async fn take_alone(
        &self,
        fence: Fence,
        prepared: &PreparedReport<'_>,
        deadline: Instant,
    ) -> Answer<Ack> {
        let pool = &self.runs.db.main;
        let run = &prepared.report.run;
        let tx = self.begin_fenced(pool, fence).await?.tx;
        let mut recorded = self.record_alone(tx, prepared, deadline).await;
        if let Err(error) = &recorded
            && error.is_lasting()
        {
            tracing::error!(
                %error,
                %run,
                "a report cannot be recorded whole, so its details are left out"
            );
            let report = prepared.report.reduced();
            let reduced = PreparedReport::plain(&report);
            let tx = self.begin_fenced(pool, fence).await?.tx;
            recorded = self.record_alone(tx, &reduced, deadline).await;
        }

        match recorded {
            Ok(ack) => Ok(ack),
            Err(error) => {
                tracing::warn!(%error, %run, "could not record a report");
                if error.is_lasting() {
                    self.note_unrecordable_report().await;
                }
                Ok(Ack::TryAgain)
            }
        }
    }

    async fn record_alone(
        &self,
        mut tx: Transaction,
        prepared: &PreparedReport<'_>,
        deadline: Instant,
    ) -> Result<Ack> {
        let id = &prepared.report.run;
        runs::limit_lock_waits(&mut tx, deadline.saturating_duration_since(Instant::now())).await?;
        let Some(job) = jobs::lock(&mut tx, &id.job).await? else {
            return Ok(Ack::Obsolete);
        };
        let Some(run) = runs::live(&mut tx, id, &self.cluster).await? else {
            return Ok(Ack::Obsolete);
        };
        let ack = self.apply_report(&mut tx, prepared, job, run).await?;
        tx.commit().await?;
        Ok(ack)
    }

    async fn note_unrecordable_report(&self) {
        // Anyone with a role can read this, so it names no job.
        let failure =
            "one of its executor's reports cannot be recorded; the server's log has the cause";
        if let Ok(mut connection) = self.runs.db.main.acquire().await
            && let Err(error) = self.note_failure(&mut connection, failure).await
        {
            tracing::warn!(%error, "could not mark the cluster as unhealthy");
        }
    }
}
