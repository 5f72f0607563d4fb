//! What an executor's report does to a run and its job. Late or repeated news changes nothing.

use futures::{StreamExt, TryStreamExt};

use super::control::Answer;
use super::{ClusterControl, Error, Result};
use crate::model::job::JobState;
use crate::model::protocol::{Ack, Fence, Progress, Report};
use crate::model::run::{Outcome, RunId, RunState, Verdict};
use crate::store::jobs::{Change, Standing};
use crate::store::runs::LiveRun;
use crate::store::{Transaction, jobs, runs, tasks};

const REPORTS_PER_COMMIT: usize = 25;
const PARALLEL_COMMITS: usize = 4;

/// With the end of the failed container's log, if it ends a run with a failure.
type Prepared<'a> = (&'a Report, Vec<String>);

impl ClusterControl {
    pub(super) async fn take_reports(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let groups = Vec::from_iter(reports.chunks(REPORTS_PER_COMMIT).map(|group| self.take_group(fence, group)));
        futures::stream::iter(groups).buffered(PARALLEL_COMMITS).try_concat().await
    }

    /// Reports share a transaction. One whose job is locked is recorded alone, and after a fault each is.
    async fn take_group(&self, fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let (mut prepared, pool) = (Vec::new(), &self.service.store.main);
        for report in reports {
            prepared.push((report, self.last_lines(report).await?));
        }
        let together = self.record_together(self.begin(pool, fence).await?.0, &prepared).await;
        let (mut together, mut acks) = (together.unwrap_or_default().into_iter(), Vec::new());
        for own in &prepared {
            acks.push(match together.next().flatten() {
                Some(ack) => ack,
                None => self.record_alone(self.begin(pool, fence).await?.0, own).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, run = %own.0.run, "could not record a report");
                    Ack::TryAgain
                }),
            });
        }
        let signals = &self.service.signals;
        signals.unplaced_events.notify_one();
        for report in reports.iter().filter(|report| matches!(report.progress, Progress::Ended { .. })) {
            signals.scheduler.notify_one();
            signals.log_changed(&report.run.job);
        }
        Ok(acks)
    }

    async fn last_lines(&self, report: &Report) -> Result<Vec<String>> {
        let Progress::Ended { outcome: Outcome { failure: Some(failure), .. }, .. } = &report.progress else {
            return Ok(Vec::new());
        };
        match self.service.last_lines(&report.run, &failure.task, &failure.container).await {
            // A log that cannot be decoded must not keep its run from ending.
            Err(Error::Internal(_)) => Ok(Vec::new()),
            lines => lines,
        }
    }

    /// It waits for no lock, and so cannot deadlock with others that lock many jobs.
    async fn record_together(&self, mut tx: Transaction, all: &[Prepared<'_>]) -> Result<Vec<Option<Ack>>> {
        let ids = Vec::from_iter(all.iter().map(|(report, _)| report.run.job.as_str()));
        let mut jobs = jobs::lock_free(&mut tx, &ids).await?;
        let (mut runs, mut acks) = (runs::live_of_jobs(&mut tx, &ids, &self.cluster).await?, Vec::new());
        for own @ (Report { run: id, .. }, _) in all {
            acks.push(match jobs.remove(&id.job).zip(runs.remove(id)) {
                Some((job, run)) => Some(self.record(&mut tx, own, job, run).await?),
                None => None,
            });
        }
        tx.commit().await?;
        Ok(acks)
    }

    async fn record_alone(&self, mut tx: Transaction, own: &Prepared<'_>) -> Result<Ack> {
        let id = &own.0.run;
        let Some(job) = jobs::lock(&mut tx, &id.job).await? else { return Ok(Ack::Obsolete) };
        let Some(run) = runs::live(&mut tx, id, &self.cluster).await? else { return Ok(Ack::Obsolete) };
        let ack = self.record(&mut tx, own, job, run).await?;
        tx.commit().await?;
        Ok(ack)
    }

    async fn record(&self, tx: &mut Transaction, own: &Prepared<'_>, job: Standing, mut run: LiveRun) -> Result<Ack> {
        let ((report, last_lines), id, before) = (own, &own.0.run, run.clone());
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
        } else if matches!(report.progress, Progress::Stopping(_) | Progress::Ended { .. }) {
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
            runs::update(tx, id, &run).await?;
        }
        let Progress::Ended { outcome, logs_complete } = &report.progress else {
            return Ok(stop.map_or(Ack::Accepted, |outcome| Ack::Stop(Box::new(outcome))));
        };
        // A run that had finished its work when it was asked to make way need not do it again.
        let has_finished = outcome.verdict == Verdict::Succeeded
            && stop.as_ref().is_some_and(|stop| stop.verdict == Verdict::Preempted);
        let mut settled = stop.filter(|_| !has_finished).unwrap_or_else(|| outcome.clone());
        settled.exit_code = settled.exit_code.or(outcome.exit_code);
        if let Some(failure) = &mut settled.failure {
            failure.last_lines.clone_from(last_lines);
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
            jobs::change(tx, &ids, Change { from: job.state, to: JobState::Running, event: "running", reason }).await?;
        }
        Progress::Stopping(outcome) => {
            (run.state, run.outcome) = (RunState::Stopping, Some(outcome.clone()));
            let change = Change { from: job.state, to: JobState::Stopping, event: "stopping", reason: &outcome.reason };
            jobs::change(tx, &ids, change).await?;
        }
        Progress::Ended { .. } => {}
    }
    Ok(())
}
