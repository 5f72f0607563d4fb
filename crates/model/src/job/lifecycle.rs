//! What becomes of a job when one of its runs ends.

use super::JobState;
use super::run::{Outcome, Verdict};
use super::spec::Retry;
use crate::reason::{Reason, ReasonCode};
use crate::units::duration::Period;

/// The runs that have ended badly so far, the latest included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setbacks {
    pub failures: i64,
    pub interruptions: i64,
    /// Gangs that were not ready in time.
    pub withdrawals: i64,
    /// Leases that an executor gave back.
    pub returns: i64,
}

/// A job whose lease is returned more often than this has something wrong with it.
const MOST_RETURNS: u16 = 10;

/// The wait after the setback of this number.
fn backoff(first: Period, count: i64) -> Period {
    let doublings = count.clamp(1, 32) as u32 - 1;
    Period(
        first
            .0
            .saturating_mul(1 << doublings)
            .min(first.0.max(Period::seconds(3600).0)),
    )
}

pub struct Next {
    /// `queued`, or final.
    pub state: JobState,
    pub reason: Reason,
    /// How long it stays out of line.
    pub wait: Option<Period>,
}

/// `cancellation` is the reason of a cancel request, if one came. `requeue_backoff` is the queue's.
pub fn after_run(
    outcome: &Outcome,
    retry: &Retry,
    so_far: Setbacks,
    cancellation: Option<Reason>,
    requeue_backoff: Period,
) -> Next {
    let end = |state, reason| Next {
        state,
        reason,
        wait: None,
    };
    if let Some(reason) = cancellation {
        return end(JobState::Cancelled, reason);
    }
    let cause = outcome.reason.clone();
    let fail = |remark: &str| {
        end(
            JobState::Failed,
            Reason::new(
                outcome.reason.code.clone(),
                format!("{} {remark}", outcome.reason.message),
            ),
        )
    };
    let again = |code: ReasonCode, lead: String, wait: Option<Period>| {
        let when = wait
            .map(|wait| format!("It tries again after {wait}. "))
            .unwrap_or_default();
        Next {
            state: JobState::Queued,
            reason: Reason::new(code, format!("{lead}{when}{}", outcome.reason.message)),
            wait,
        }
    };
    let withdrawal =
        (cause.code == ReasonCode::NotReady).then(|| backoff(requeue_backoff, so_far.withdrawals));
    let (spent, allowed, budget, wait) = match outcome.verdict {
        Verdict::Succeeded => return end(JobState::Succeeded, cause),
        Verdict::Cancelled => return end(JobState::Cancelled, cause),
        Verdict::Aborted => return end(JobState::Failed, cause),
        Verdict::Preempted => return again(cause.code, String::new(), withdrawal),
        Verdict::Returned if so_far.returns > MOST_RETURNS.into() => {
            return fail(&format!(
                "It has been given back {MOST_RETURNS} times before, so it is not tried again."
            ));
        }
        Verdict::Returned => {
            return again(
                ReasonCode::Returned,
                String::new(),
                Some(backoff(requeue_backoff, so_far.returns)),
            );
        }
        Verdict::Failed if !retry.selects(outcome) => {
            return fail("Its `retry` does not select this failure.");
        }
        Verdict::Failed => (
            so_far.failures,
            retry.limit,
            "retry.limit",
            retry.backoff.map(|first| backoff(first, so_far.failures)),
        ),
        Verdict::Interrupted => (
            so_far.interruptions,
            retry.infrastructure,
            "retry.infrastructure",
            withdrawal,
        ),
    };
    if spent <= i64::from(allowed) {
        again(
            ReasonCode::Retrying,
            format!("Retry {spent} of {allowed} ({budget}). "),
            wait,
        )
    } else if allowed == 0 {
        end(JobState::Failed, cause)
    } else {
        fail(&format!("No retries are left ({budget} is {allowed})."))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MINUTE: Period = Period::seconds(60);

    #[test]
    fn a_returned_lease_spends_no_retry_but_backs_off_and_is_capped() {
        let (outcome, retry) = (
            Outcome::new(Verdict::Returned, ReasonCode::Failed, "x"),
            Retry {
                infrastructure: 0,
                ..Retry::default()
            },
        );
        let next = [1, 2, 10, 11].map(|returns| {
            let next = after_run(
                &outcome,
                &retry,
                Setbacks {
                    returns,
                    ..Setbacks::default()
                },
                None,
                MINUTE,
            );
            (next.state, next.wait.map_or(0, |wait| wait.0.as_secs()))
        });
        assert_eq!(
            next,
            [
                (JobState::Queued, 60),
                (JobState::Queued, 120),
                (JobState::Queued, 3600),
                (JobState::Failed, 0)
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_budget_is_spent_by_its_own_cause_alone(
            limit in 0..4u16,
            infrastructure in 0..4u16,
            interrupted in prop::collection::vec(any::<bool>(), 8),
        ) {
            let mut so_far = Setbacks::default();
            for interrupted in interrupted {
                let verdict = if interrupted { Verdict::Interrupted } else { Verdict::Failed };
                *(if interrupted { &mut so_far.interruptions } else { &mut so_far.failures }) += 1;
                let retry = Retry { limit, infrastructure, ..Retry::default() };
                let state = after_run(&Outcome::new(verdict, ReasonCode::Failed, "x"), &retry, so_far, None, MINUTE).state;
                let within = so_far.failures <= limit.into() && so_far.interruptions <= infrastructure.into();
                prop_assert_eq!(state, if within { JobState::Queued } else { JobState::Failed });
                if !within {
                    break;
                }
            }
        }
    }

    #[test]
    fn a_withdrawn_gang_waits_twice_as_long_each_time_up_to_an_hour() {
        assert_eq!(
            [1, 2, 3, 6, 7, 99].map(|count| backoff(Period::seconds(60), count).0.as_secs()),
            [60, 120, 240, 1920, 3600, 3600]
        );
    }

    #[test]
    fn a_cancelled_job_is_cancelled_however_its_run_ended() {
        for &verdict in Verdict::ALL {
            let cancellation = Some(Reason::new(ReasonCode::Cancelled, "Cancelled."));
            let next = after_run(
                &Outcome::new(verdict, ReasonCode::Failed, "x"),
                &Retry::default(),
                Setbacks::default(),
                cancellation,
                MINUTE,
            );
            assert_eq!(next.state, JobState::Cancelled);
        }
    }
}
