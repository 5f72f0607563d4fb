//! What an executor's report does to a run and its job. Late or repeated news changes nothing.
//!
//! An error belongs to one report. A passing one is answered with `TryAgain`. After a lasting one a reduced report is
//! recorded, so that the run can still end, and if that fails too, the cluster shows as unhealthy.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use regatta_model::job::JobState;
use regatta_model::job::run::{Outcome, RunId, RunState, Verdict};
use regatta_model::protocol::{Ack, Fence, Progress, Report};
use regatta_model::reason::ReasonCode;
use tokio::time::Instant;

use super::control::Answer;
use crate::app::{ClusterControl, Result};
use crate::db::jobs::{Change, Standing};
use crate::db::runs::{self, LiveRun, tasks};
use crate::db::{Transaction, jobs};

const REPORTS_PER_COMMIT: usize = 25;
const PARALLEL_COMMITS: usize = 4;
/// How long the reports of one group wait for locks, in all.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LAST_LINES_PATIENCE: Duration = Duration::from_secs(8);

struct Prepared<'a> {
    report: &'a Report,
    /// The end of the failed container's log, if the report ends a run with a failure.
    last_lines: Vec<String>,
    /// Whether a gap has to be marked where the executor could not finish the log.
    closes_logs: bool,
}

impl ClusterControl {
    pub async fn take_reports(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let groups = Vec::from_iter(
            reports
                .chunks(REPORTS_PER_COMMIT)
                .map(|group| self.take_group(fence, group)),
        );
        futures::stream::iter(groups)
            .buffered(PARALLEL_COMMITS)
            .try_concat()
            .await
    }

    /// Reports share a transaction. One whose job is locked is recorded alone, and after a fault each is.
    async fn take_group(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let preparing = Vec::from_iter(reports.iter().map(|report| self.prepare(report)));
        let prepared = join_all(preparing).await;
        let (tx, _) = self.begin(&self.runs.db.main, fence).await?;
        let mut together = self
            .record_together(tx, &prepared)
            .await
            .unwrap_or_default()
            .into_iter();
        let deadline = Instant::now() + LOCK_PATIENCE;
        let mut acks = Vec::new();
        for own in &prepared {
            acks.push(match (together.next().flatten(), own) {
                (Some(ack), _) => ack,
                (None, Some(own)) => self.take_alone(fence, own, deadline).await?,
                (None, None) => Ack::TryAgain,
            });
        }
        let signals = &self.runs.signals;
        signals.unplaced_events.notify_one();
        for report in reports
            .iter()
            .filter(|report| matches!(report.progress, Progress::Ended { .. }))
        {
            signals.scheduler.notify_one();
            signals.log_changed(&report.run.job);
        }
        Ok(acks)
    }

    /// Gives `None` if the report has to be sent again.
    async fn prepare<'a>(&self, report: &'a Report) -> Option<Prepared<'a>> {
        let mut last_lines = Vec::new();
        if let Progress::Ended {
            outcome:
                Outcome {
                    failure: Some(failure),
                    ..
                },
            ..
        } = &report.progress
        {
            let reading = self
                .runs
                .logs
                .last_lines(&report.run, &failure.task, &failure.container);
            match tokio::time::timeout(LAST_LINES_PATIENCE, reading).await {
                Ok(Ok(lines)) => last_lines = lines,
                Ok(Err(error)) if !error.is_lasting() => {
                    tracing::warn!(%error, run = %report.run, "could not read the last lines of a failed run");
                    return None;
                }
                // A log that is deleted, damaged or out of reach must not keep its run from ending.
                Ok(Err(_)) | Err(_) => {}
            }
        }
        let closes_logs = matches!(
            report.progress,
            Progress::Ended {
                logs_complete: false,
                ..
            }
        );
        Some(Prepared {
            report,
            last_lines,
            closes_logs,
        })
    }

    /// It waits for no lock, and so cannot deadlock with others that lock many jobs. Closing a log may have to wait, so
    /// it leaves those reports out too.
    async fn record_together(
        &self,
        mut tx: Transaction,
        all: &[Option<Prepared<'_>>],
    ) -> Result<Vec<Option<Ack>>> {
        let ids = Vec::from_iter(all.iter().flatten().map(|own| own.report.run.job.as_str()));
        let mut jobs = jobs::lock_free(&mut tx, &ids).await?;
        let mut runs = runs::live_of_jobs(&mut tx, &ids, &self.cluster).await?;
        let mut acks = Vec::new();
        for own in all {
            let mut ack = None;
            if let Some(own) = own
                && !own.closes_logs
                && let Some(job) = jobs.remove(&own.report.run.job)
                && let Some(run) = runs.remove(&own.report.run)
            {
                ack = Some(self.record(&mut tx, own, job, run).await?);
            }
            acks.push(ack);
        }
        tx.commit().await?;
        Ok(acks)
    }

    /// It fails only for what would fail every report: the fence has moved, or the database is away.
    async fn take_alone(&self, fence: Fence, own: &Prepared<'_>, deadline: Instant) -> Answer<Ack> {
        let pool = &self.runs.db.main;
        let run = &own.report.run;
        let mut recorded = self
            .record_alone(self.begin(pool, fence).await?.0, own, deadline)
            .await;
        if let Err(error) = &recorded
            && error.is_lasting()
        {
            tracing::error!(%error, %run, "a report cannot be recorded whole, so its details are left out");
            let report = own.report.reduced();
            let reduced = Prepared {
                report: &report,
                last_lines: Vec::new(),
                closes_logs: false,
            };
            recorded = self
                .record_alone(self.begin(pool, fence).await?.0, &reduced, deadline)
                .await;
        }
        let error = match recorded {
            Ok(ack) => return Ok(ack),
            Err(error) => error,
        };
        tracing::warn!(%error, %run, "could not record a report");
        if error.is_lasting() {
            // Anyone with a role can read this, so it names no job.
            let failure =
                "one of its executor's reports cannot be recorded; the server's log has the cause";
            if let Ok(mut connection) = pool.acquire().await
                && let Err(error) = self.note_failure(&mut connection, failure).await
            {
                tracing::warn!(%error, "could not mark the cluster as unhealthy");
            }
        }
        Ok(Ack::TryAgain)
    }

    async fn record_alone(
        &self,
        mut tx: Transaction,
        own: &Prepared<'_>,
        deadline: Instant,
    ) -> Result<Ack> {
        let id = &own.report.run;
        runs::limit_lock_waits(&mut tx, deadline.saturating_duration_since(Instant::now())).await?;
        let Some(job) = jobs::lock(&mut tx, &id.job).await? else {
            return Ok(Ack::Obsolete);
        };
        let Some(run) = runs::live(&mut tx, id, &self.cluster).await? else {
            return Ok(Ack::Obsolete);
        };
        let ack = self.record(&mut tx, own, job, run).await?;
        tx.commit().await?;
        Ok(ack)
    }

    async fn record(
        &self,
        tx: &mut Transaction,
        own: &Prepared<'_>,
        job: Standing,
        mut run: LiveRun,
    ) -> Result<Ack> {
        let report = own.report;
        let id = &report.run;
        let before = run.clone();
        if run.objects.is_empty() {
            run.objects.0.clone_from(&report.objects);
            if !report.endpoints.is_empty() {
                runs::set_endpoints(tx, id, &report.endpoints).await?;
            }
        } else if run.objects.0 != report.objects {
            return Ok(Ack::Obsolete);
        }
        tasks::put_changed(tx, id, &report.tasks).await?;
        let had_started = run.started_at.is_some();
        // A short run can end before it is ever reported as running.
        let first_start = report.tasks.iter().filter_map(|task| task.started_at).min();
        if let Progress::Running { since, .. } = report.progress {
            run.started_at.get_or_insert(since);
        } else if matches!(
            report.progress,
            Progress::Stopping(_) | Progress::Ended { .. }
        ) {
            run.started_at = run.started_at.or(first_start);
        }
        if let Some(time) = run.started_at.filter(|_| !had_started) {
            jobs::note_first_start(tx, &id.job, time).await?;
        }

        let stop = run.outcome.clone();
        if stop.is_none() {
            advance(tx, id, &job, &mut run, &report.progress).await?;
        }
        if run != before {
            runs::update(tx, id, &run, report.completion.as_ref()).await?;
        }
        let Progress::Ended {
            outcome,
            logs_complete,
        } = &report.progress
        else {
            return Ok(stop.map_or(Ack::Accepted, |outcome| Ack::Stop(Box::new(outcome))));
        };
        // A run that had finished its work when it was asked to make way need not do it again.
        let has_finished = outcome.verdict == Verdict::Succeeded
            && stop
                .as_ref()
                .is_some_and(|stop| stop.verdict == Verdict::Preempted);
        // Whatever it was stopped for, a run whose pods may still be going must not be followed by another.
        let is_left_running = outcome.reason.code == ReasonCode::LeftRunning;
        let mut settled = stop
            .filter(|_| !has_finished && !is_left_running)
            .unwrap_or_else(|| outcome.clone());
        settled.exit_code = settled.exit_code.or(outcome.exit_code);
        if let Some(failure) = &mut settled.failure {
            failure.last_lines.clone_from(&own.last_lines);
        }
        if own.closes_logs {
            let what = "the rest of this output may be missing, because it was not stored before the run ended";
            self.close_logs(tx, id, what).await?;
        }
        self.end(tx, id, job, settled, *logs_complete).await?;
        Ok(Ack::Accepted)
    }
}

/// Moves a run that nobody has asked to stop. It never moves backwards.
async fn advance(
    tx: &mut Transaction,
    id: &RunId,
    job: &Standing,
    run: &mut LiveRun,
    progress: &Progress,
) -> Result<()> {
    let ids = [id.job.as_str()];
    match progress {
        Progress::Delayed(reason) => jobs::explain(tx, &ids, JobState::Starting, reason).await?,
        Progress::Created | Progress::Waiting(_) => {
            if run.state == RunState::Leased {
                run.state = RunState::Submitted;
            }
            if let Progress::Waiting(reason) = progress {
                run.released = true;
                jobs::explain(tx, &ids, JobState::Starting, reason).await?;
            }
        }
        Progress::Running { reason, .. } if job.state == JobState::Running => {
            jobs::explain(tx, &ids, JobState::Running, reason).await?;
        }
        Progress::Running { reason, .. } => {
            (run.state, run.released) = (RunState::Active, true);
            jobs::change(
                tx,
                &ids,
                Change {
                    from: job.state,
                    to: JobState::Running,
                    reason,
                },
            )
            .await?;
        }
        Progress::Stopping(outcome) => {
            (run.state, run.outcome) = (RunState::Stopping, Some(outcome.clone()));
            let change = Change {
                from: job.state,
                to: JobState::Stopping,
                reason: &outcome.reason,
            };
            jobs::change(tx, &ids, change).await?;
        }
        Progress::Ended { .. } => {}
    }
    Ok(())
}
