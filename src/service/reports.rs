//! What an executor's report does to a run and its job. Late or repeated news changes nothing.

use super::{ClusterControl, Result};
use crate::model::job::JobState;
use crate::model::protocol::{Ack, Progress, Report};
use crate::model::run::{Outcome, RunId, RunState, Verdict};
use crate::store::jobs::{Change, Standing};
use crate::store::runs::LiveRun;
use crate::store::{Transaction, jobs, runs, tasks};

impl ClusterControl {
    /// The end of the failed container's log, for a report that ends a run with a failure.
    pub(super) async fn last_lines(&self, report: &Report) -> Result<Vec<String>> {
        match &report.progress {
            Progress::Ended { outcome: Outcome { failure: Some(failure), .. }, .. } => {
                self.service.last_lines(&report.run, &failure.task, &failure.container).await
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(super) async fn record(&self, mut tx: Transaction, report: &Report, last_lines: Vec<String>) -> Result<Ack> {
        let id = &report.run;
        let Some(job) = jobs::lock(&mut tx, &id.job).await? else { return Ok(Ack::Obsolete) };
        let Some(mut run) = runs::live(&mut tx, id, &self.cluster).await? else { return Ok(Ack::Obsolete) };
        if run.objects.is_empty() {
            run.objects.0.clone_from(&report.objects);
            if !report.endpoints.is_empty() {
                runs::set_endpoints(&mut tx, id, &report.endpoints).await?;
            }
        } else if run.objects.0 != report.objects {
            return Ok(Ack::Obsolete);
        }
        tasks::put_changed(&mut tx, id, &report.tasks).await?;
        let had_started = run.started_at.is_some();
        // A short run can end before it is ever reported as running.
        let first_start = report.tasks.iter().filter_map(|task| task.started_at).min();
        if let Progress::Running { since, .. } = report.progress {
            run.started_at.get_or_insert(since);
        } else if matches!(report.progress, Progress::Stopping(_) | Progress::Ended { .. }) {
            run.started_at = run.started_at.or(first_start);
        }
        if let Some(time) = run.started_at.filter(|_| !had_started) {
            jobs::note_first_start(&mut tx, &id.job, time).await?;
        }

        let stop = run.outcome.clone();
        if stop.is_none() {
            advance(&mut tx, id, &job, &mut run, &report.progress).await?;
        }
        runs::update(&mut tx, id, &run).await?;
        let ended = if let Progress::Ended { outcome, logs_complete } = &report.progress {
            // A run that had finished its work when it was asked to make way need not do it again.
            let has_finished = outcome.verdict == Verdict::Succeeded
                && stop.as_ref().is_some_and(|stop| stop.verdict == Verdict::Preempted);
            let mut settled = stop.clone().filter(|_| !has_finished).unwrap_or_else(|| outcome.clone());
            settled.exit_code = settled.exit_code.or(outcome.exit_code);
            if let Some(failure) = &mut settled.failure {
                failure.last_lines = last_lines;
            }
            self.end(&mut tx, id, job, settled, *logs_complete).await?;
            true
        } else {
            false
        };
        tx.commit().await?;

        let signals = &self.service.signals;
        signals.unplaced_events.notify_one();
        if ended {
            signals.scheduler.notify_one();
            signals.log_changed(&id.job);
        }
        Ok(stop.filter(|_| !ended).map_or(Ack::Accepted, |outcome| Ack::Stop(Box::new(outcome))))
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
