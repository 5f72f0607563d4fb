//! What a driver does when the cluster does not let it create or release a run's objects.

use std::time::Duration;

use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::protocol::Progress;
use regatta_model::reason::{Reason, ReasonCode};
use tokio::time::Instant;

use super::driver::{Driver, Halt};
use super::judge::refusal::{self, Refusal};
use crate::backend::Error;
use crate::cache::Objects;
use crate::retry::Backoff;

/// Paces the tries of one phase, and knows how long they have been failing in the same way.
#[derive(Default)]
pub(super) struct Retries {
    backoff: Backoff,
    streak: Option<Streak>,
}

/// A series of tries that have met the same kind of refusal.
struct Streak {
    refusal: Refusal,
    since: Instant,
}

impl Retries {
    /// Notes a refusal, and returns how long refusals of its kind have been going on.
    fn note(&mut self, refusal: Refusal) -> Duration {
        if let Some(streak) = &self.streak
            && streak.refusal == refusal
        {
            return streak.since.elapsed();
        }
        self.streak = Some(Streak {
            refusal,
            since: Instant::now(),
        });
        Duration::ZERO
    }
}

/// How long a refusal may last, and how the run ends if it lasts longer.
struct RetryLimit {
    grace: Duration,
    verdict: Verdict,
}

impl Driver {
    /// Tells the server why the run is delayed, and pauses before the next try. It halts if the
    /// refusal has lasted too long, or if the run has to stop.
    pub(super) async fn wait_to_retry(
        &mut self,
        error: Error,
        retries: &mut Retries,
    ) -> Result<(), Halt> {
        let refusal = refusal::of_call(&error, &self.context.settings().submission);
        let reason = reason_for(refusal, &error);
        let lasted = retries.note(refusal);
        if let Some(limit) = self.retry_limit(refusal, &error)
            && lasted >= limit.grace
        {
            return Err(Outcome::new(limit.verdict, reason.code, reason.message).into());
        }
        self.report(Progress::Delayed(reason), &Objects::default())
            .await?;
        tokio::select! {
            () = retries.backoff.pause() => {}
            Ok(()) = self.orders.changed() => {}
        }
        self.check_for_stop()
    }

    /// Returns `None` for a refusal that is waited out however long it lasts.
    fn retry_limit(&self, refusal: Refusal, error: &Error) -> Option<RetryLimit> {
        let settings = self.context.settings();
        match refusal {
            Refusal::Fatal => Some(RetryLimit {
                grace: Duration::ZERO,
                verdict: Verdict::Aborted,
            }),
            Refusal::Doubtful => Some(RetryLimit {
                grace: settings.pod_issues.start_grace.0,
                verdict: Verdict::Aborted,
            }),
            Refusal::Quota => None,
            // A release that seemed to fail may have got through, so the run cannot be given back.
            Refusal::Recoverable if self.has_workloads() => None,
            Refusal::Recoverable if matches!(error, Error::Throttled(_)) => None,
            Refusal::Recoverable => Some(RetryLimit {
                grace: settings.submission.grace.0,
                verdict: Verdict::Returned,
            }),
        }
    }
}

fn reason_for(refusal: Refusal, error: &Error) -> Reason {
    match refusal {
        Refusal::Fatal | Refusal::Doubtful => Reason::new(
            ReasonCode::Refused,
            format!("The cluster refuses its objects: {error}"),
        ),
        Refusal::Quota => Reason::new(
            ReasonCode::NamespaceQuota,
            format!("Waiting for the namespace's quota: {error}"),
        ),
        Refusal::Recoverable => Reason::new(
            ReasonCode::ClusterUnavailable,
            format!("Waiting for the cluster to take its objects: {error}"),
        ),
    }
}
