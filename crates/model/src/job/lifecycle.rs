//! Decides what becomes of a job when one of its runs ends.
//!
//! A job has two budgets of retries. The program's own failures spend `retry.limit`, and
//! interruptions by the infrastructure spend `retry.infrastructure`. A run that was preempted or
//! given back spends neither.

use super::JobState;
use super::run::{Outcome, Verdict};
use super::spec::Retry;
use crate::reason::{Reason, ReasonCode};
use crate::units::duration::Period;

/// Counts a job's runs that have ended badly so far, the latest included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setbacks {
    pub failures: i64,
    pub interruptions: i64,
    /// How many gangs were withdrawn because they were not ready in time.
    pub withdrawals: i64,
    /// How many leases an executor has given back.
    pub returns: i64,
}

/// A job whose lease is returned more often than this has something wrong with it.
const MOST_RETURNS: u16 = 10;

/// A wait stops doubling at this length, unless the first wait was longer already.
const LONGEST_BACKOFF: Period = Period::seconds(3600);

/// Returns the wait after setback number `count`. It starts at `first` and doubles each time.
fn backoff(first: Period, count: i64) -> Period {
    let doublings = count.clamp(1, 32) as u32 - 1;
    let doubled = Period(first.0.saturating_mul(1 << doublings));
    let longest = first.max(LONGEST_BACKOFF);
    doubled.min(longest)
}

/// Where a job goes after a run.
pub struct Next {
    /// The state is either `queued` or final.
    pub state: JobState,
    pub reason: Reason,
    /// How long a queued job waits before it may be admitted again.
    pub wait: Option<Period>,
}

impl Next {
    fn end(state: JobState, reason: Reason) -> Self {
        Self {
            state,
            reason,
            wait: None,
        }
    }

    /// Fails the job, with a remark after the cause that says why it is not tried again.
    fn give_up(cause: &Reason, remark: &str) -> Self {
        let message = format!("{} {remark}", cause.message);
        Self::end(JobState::Failed, Reason::new(cause.code.clone(), message))
    }

    /// Queues the job again. Its message gives the `preface`, then the wait, and then the cause.
    fn requeue(code: ReasonCode, preface: &str, cause: &Reason, wait: Option<Period>) -> Self {
        let message = match wait {
            Some(wait) => format!("{preface}It tries again after {wait}. {}", cause.message),
            None => format!("{preface}{}", cause.message),
        };
        Self {
            state: JobState::Queued,
            reason: Reason::new(code, message),
            wait,
        }
    }
}

/// One of a job's two budgets of retries.
struct Budget {
    /// The field of the job that sets the budget.
    field: &'static str,
    allowed: u16,
    /// The count includes the retry that is being decided on.
    spent: i64,
}

impl Budget {
    fn retry_or_fail(self, cause: &Reason, wait: Option<Period>) -> Next {
        let Self {
            field,
            allowed,
            spent,
        } = self;
        if spent <= i64::from(allowed) {
            let preface = format!("Retry {spent} of {allowed} ({field}). ");
            Next::requeue(ReasonCode::Retrying, &preface, cause, wait)
        } else if allowed == 0 {
            Next::end(JobState::Failed, cause.clone())
        } else {
            let remark = format!("No retries are left ({field} is {allowed}).");
            Next::give_up(cause, &remark)
        }
    }
}

/// Decides where a job goes after a run with this outcome.
///
/// `cancellation` is the reason of a request to cancel the job, if one came. `requeue_backoff` is
/// the setting of the job's queue.
pub fn after_run(
    outcome: &Outcome,
    retry: &Retry,
    so_far: Setbacks,
    cancellation: Option<Reason>,
    requeue_backoff: Period,
) -> Next {
    if let Some(reason) = cancellation {
        // The run's own sentence repeats the cancellation's, and may add what was not stored.
        let says_more = outcome.reason.message.starts_with(&reason.message);
        let reason = if says_more {
            outcome.reason.clone()
        } else {
            reason
        };
        return Next::end(JobState::Cancelled, reason);
    }
    let cause = &outcome.reason;
    let withdrawal_wait = match cause.code {
        ReasonCode::NotReady => Some(backoff(requeue_backoff, so_far.withdrawals)),
        _ => None,
    };
    match outcome.verdict {
        Verdict::Succeeded => Next::end(JobState::Succeeded, cause.clone()),
        Verdict::Cancelled => Next::end(JobState::Cancelled, cause.clone()),
        Verdict::Aborted => Next::end(JobState::Failed, cause.clone()),
        Verdict::Preempted => Next::requeue(cause.code.clone(), "", cause, withdrawal_wait),
        Verdict::Returned if so_far.returns > i64::from(MOST_RETURNS) => {
            let remark = format!(
                "It has been given back {MOST_RETURNS} times before, so it is not tried again."
            );
            Next::give_up(cause, &remark)
        }
        Verdict::Returned => {
            let wait = backoff(requeue_backoff, so_far.returns);
            Next::requeue(ReasonCode::Returned, "", cause, Some(wait))
        }
        Verdict::Failed if !retry.selects(outcome) => {
            Next::give_up(cause, "Its `retry` does not select this failure.")
        }
        Verdict::Failed => {
            let budget = Budget {
                field: "retry.limit",
                allowed: retry.limit,
                spent: so_far.failures,
            };
            let wait = retry.backoff.map(|first| backoff(first, so_far.failures));
            budget.retry_or_fail(cause, wait)
        }
        Verdict::Interrupted => {
            let budget = Budget {
                field: "retry.infrastructure",
                allowed: retry.infrastructure,
                spent: so_far.interruptions,
            };
            budget.retry_or_fail(cause, withdrawal_wait)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MINUTE: Period = Period::seconds(60);

    fn outcome_with(verdict: Verdict) -> Outcome {
        Outcome::new(verdict, ReasonCode::Failed, "x")
    }

    #[test]
    fn a_returned_lease_spends_no_retry_but_backs_off_and_is_capped() {
        let outcome = outcome_with(Verdict::Returned);
        let retry = Retry {
            infrastructure: 0,
            ..Retry::default()
        };
        for (returns, state, wait_seconds) in [
            (1, JobState::Queued, Some(60)),
            (2, JobState::Queued, Some(120)),
            (10, JobState::Queued, Some(3600)),
            (11, JobState::Failed, None),
        ] {
            let so_far = Setbacks {
                returns,
                ..Setbacks::default()
            };
            let next = after_run(&outcome, &retry, so_far, None, MINUTE);
            assert_eq!(next.state, state, "return {returns}");
            assert_eq!(
                next.wait,
                wait_seconds.map(Period::seconds),
                "return {returns}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_budget_is_spent_by_its_own_cause_alone(
            limit in 0..4u16,
            infrastructure in 0..4u16,
            runs in prop::collection::vec(any::<bool>(), 8),
        ) {
            let retry = Retry { limit, infrastructure, ..Retry::default() };
            let mut so_far = Setbacks::default();
            for was_interrupted in runs {
                let verdict = if was_interrupted {
                    so_far.interruptions += 1;
                    Verdict::Interrupted
                } else {
                    so_far.failures += 1;
                    Verdict::Failed
                };
                let next = after_run(&outcome_with(verdict), &retry, so_far, None, MINUTE);
                let is_overspent = so_far.failures > i64::from(limit)
                    || so_far.interruptions > i64::from(infrastructure);
                if is_overspent {
                    prop_assert_eq!(next.state, JobState::Failed);
                    break;
                }
                prop_assert_eq!(next.state, JobState::Queued);
            }
        }
    }

    #[test]
    fn a_withdrawn_gang_waits_twice_as_long_each_time_up_to_an_hour() {
        let waits = [1, 2, 3, 6, 7, 99].map(|count| backoff(MINUTE, count));
        assert_eq!(waits, [60, 120, 240, 1920, 3600, 3600].map(Period::seconds));
    }

    #[test]
    fn a_cancelled_job_is_cancelled_however_its_run_ended() {
        for &verdict in Verdict::ALL {
            let cancellation = Some(Reason::new(ReasonCode::Cancelled, "Cancelled."));
            let next = after_run(
                &outcome_with(verdict),
                &Retry::default(),
                Setbacks::default(),
                cancellation,
                MINUTE,
            );
            assert_eq!(next.state, JobState::Cancelled);
        }
    }
}
