//! What one report does to its run and its job. Late or repeated news changes nothing.

use regatta_model::DateTime;
use regatta_model::job::JobState;
use regatta_model::job::run::{Hold, Outcome, RunId, RunState, Verdict};
use regatta_model::protocol::{Ack, Progress, Report};
use regatta_model::reason::{Reason, ReasonCode};

use super::ending::RunEnd;
use crate::app::{ClusterControl, Result};
use crate::db::jobs::{Change, JobStatus};
use crate::db::runs::{self, LiveRun, finished_pods, tasks};
use crate::db::{Transaction, jobs};

/// A report, with what has been read for it before its transaction began.
pub struct PreparedReport<'a> {
    pub report: &'a Report,
    /// The end of the failed container's log, if the report ends or holds a run with a failure.
    pub last_lines: Vec<String>,
    /// The executor could not finish the log, so a gap has to be marked at its end.
    pub closes_logs: bool,
}

impl<'a> PreparedReport<'a> {
    /// Prepares a report in a way that leaves the run's log alone.
    pub fn plain(report: &'a Report) -> Self {
        Self {
            report,
            last_lines: Vec::new(),
            closes_logs: false,
        }
    }
}

impl ClusterControl {
    /// Applies a report to its live run. The caller holds the job's lock.
    pub(super) async fn apply_report(
        &self,
        tx: &mut Transaction,
        prepared: &PreparedReport<'_>,
        job: JobStatus,
        mut run: LiveRun,
    ) -> Result<Ack> {
        let report = prepared.report;
        let id = &report.run;
        let before = run.clone();
        if run.objects.is_empty() {
            run.objects.0.clone_from(&report.objects);
            if !report.endpoints.is_empty() {
                runs::set_endpoints(tx, id, &report.endpoints).await?;
            }
        } else if run.objects.0 != report.objects {
            // The first objects that were recorded are the run. Any others are not its own.
            return Ok(Ack::Obsolete);
        }
        tasks::put_changed(tx, id, &report.tasks).await?;
        if run.started_at.is_none()
            && let Some(time) = reported_start(report)
        {
            run.started_at = Some(time);
            jobs::note_first_start(tx, &id.job, time).await?;
        }
        if run.outcome.is_none() {
            advance(tx, id, &job, &mut run, prepared).await?;
        }
        if run != before {
            runs::update(tx, id, &run, report.completion.as_ref()).await?;
        }

        let is_at_work = matches!(
            report.progress,
            Progress::Waiting(_) | Progress::Running { .. }
        );
        if is_at_work && report.tasks.iter().any(|task| task.finished_at.is_some()) {
            give_quota_back(tx, id).await?;
        }

        let requested_stop = before.outcome;
        let Progress::Ended {
            outcome,
            logs_complete,
        } = &report.progress
        else {
            return Ok(match requested_stop {
                Some(stop) => Ack::Stop(Box::new(stop)),
                None => Ack::Accepted,
            });
        };
        let mut outcome = final_outcome(outcome, requested_stop);
        if let Some(failure) = &mut outcome.failure {
            failure.last_lines.clone_from(&prepared.last_lines);
        }
        if prepared.closes_logs {
            let gap = "the rest of this output may be missing, \
                       because it was not stored before the run ended";
            self.close_logs(tx, id, gap).await?;
        }
        let end = RunEnd {
            outcome,
            logs_complete: *logs_complete,
        };
        self.end_run(tx, id, job, end).await?;
        Ok(Ack::Accepted)
    }
}

/// Frees the quota of the pods that have finished for good, while the rest of the run goes on.
async fn give_quota_back(tx: &mut Transaction, id: &RunId) -> Result<()> {
    let tally = finished_pods::tally(tx, id).await?;
    let Some(completion) = tally.completion else {
        return Ok(());
    };
    // Finished indexes are left out, since a cluster may fail to skip them.
    let mut done_before = 0;
    if id.attempt > 1 {
        done_before = tasks::completed_before(tx, id).await?.without_index;
    }
    let given_back = completion.given_back(&tally.demand, &tally.finished, done_before);
    Ok(finished_pods::give_back(tx, id, &given_back).await?)
}

/// Returns when the run started, if the report shows that it has.
fn reported_start(report: &Report) -> Option<DateTime> {
    match &report.progress {
        Progress::Running { since, .. } => Some(*since),
        // A short run can end before it is ever reported as running.
        Progress::Held(_) | Progress::Stopping(_) | Progress::Ended { .. } => {
            report.tasks.iter().filter_map(|task| task.started_at).min()
        }
        Progress::Delayed(_) | Progress::Created | Progress::Waiting(_) => None,
    }
}

/// Chooses between the outcome that the executor reports and the one that the run was stopped with.
/// The stop wins, unless that would repeat work or hide what has happened.
fn final_outcome(reported: &Outcome, requested_stop: Option<Outcome>) -> Outcome {
    let Some(mut stop) = requested_stop else {
        return reported.clone();
    };
    // A run that had finished its work when it was asked to make way need not do it again.
    let has_finished = reported.verdict == Verdict::Succeeded && stop.verdict == Verdict::Preempted;
    // Whatever it was stopped for, a run whose pods may still be going must not be followed by
    // another.
    let is_left_running = reported.reason.code == ReasonCode::LeftRunning;
    // A job never reads as succeeded while its results are missing.
    let has_lost_results =
        reported.reason.code == ReasonCode::NotStored && stop.verdict == Verdict::Succeeded;
    if has_finished || is_left_running || has_lost_results {
        return reported.clone();
    }
    // The executor repeats the stop's sentence, and adds to it what it could not store.
    if reported.reason.message.starts_with(&stop.reason.message) {
        stop.reason.message.clone_from(&reported.reason.message);
    }
    stop.exit_code = stop.exit_code.or(reported.exit_code);
    stop
}

/// Moves a run that nobody has asked to stop, and its job with it. Neither ever moves backwards.
async fn advance(
    tx: &mut Transaction,
    id: &RunId,
    job: &JobStatus,
    run: &mut LiveRun,
    prepared: &PreparedReport<'_>,
) -> Result<()> {
    let ids = [id.job.as_str()];
    let progress = &prepared.report.progress;
    match progress {
        Progress::Delayed(reason) => jobs::set_reason(tx, &ids, JobState::Starting, reason).await?,
        Progress::Created | Progress::Waiting(_) => {
            if run.state == RunState::Leased {
                run.state = RunState::Submitted;
            }
            if let Progress::Waiting(reason) = progress {
                run.released = true;
                jobs::set_reason(tx, &ids, JobState::Starting, reason).await?;
            }
        }
        Progress::Running { reason, .. } => show_as_running(tx, id, job, run, reason).await?,
        Progress::Held(reported) => {
            let hold = run.hold.get_or_insert_with(|| reported.clone());
            if let Some(failure) = &mut hold.outcome.failure {
                failure.last_lines.clone_from(&prepared.last_lines);
            }
            let reason = reason_while_held(&id.job, hold);
            show_as_running(tx, id, job, run, &reason).await?;
        }
        Progress::Stopping(outcome) => {
            run.state = RunState::Stopping;
            run.outcome = Some(outcome.clone());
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

async fn show_as_running(
    tx: &mut Transaction,
    id: &RunId,
    job: &JobStatus,
    run: &mut LiveRun,
    reason: &Reason,
) -> Result<()> {
    let ids = [id.job.as_str()];
    if job.state == JobState::Running {
        return Ok(jobs::set_reason(tx, &ids, JobState::Running, reason).await?);
    }
    run.state = RunState::Active;
    run.released = true;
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
    Ok(())
}

/// The commands come first, since a list shows only the beginning, and the cause may be long.
fn reason_while_held(job: &str, hold: &Hold) -> Reason {
    let message = format!(
        "It has failed, and is held until {}. Open a shell with `regatta exec {job}`, and end the hold with `regatta release {job}`. {}",
        hold.until.format("%F %T UTC"),
        hold.outcome.reason.message
    );
    Reason::new(ReasonCode::HeldAfterFailure, message)
}
