//! What becomes of a job when one of its runs ends.

use super::duration::Period;
use super::job::{JobState, Reason};
use super::run::{Outcome, Verdict};
use super::spec::Retry;

/// The runs that have ended badly so far, the latest included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setbacks {
    pub failures: i64,
    pub interruptions: i64,
    /// Gangs that were not ready in time.
    pub withdrawals: i64,
}

/// The reason code of a gang that was not ready in time.
pub const NOT_READY: &str = "not_ready";

/// How long a gang waits after it has been withdrawn this many times.
pub fn backoff(first: Period, withdrawals: i64) -> Period {
    let doublings = withdrawals.clamp(1, 32) as u32 - 1;
    Period(first.0.saturating_mul(1 << doublings).min(first.0.max(Period::seconds(3600).0)))
}

/// The job's next state, which is `queued` or final. `cancellation` is the reason of a cancel request, if one came.
pub fn after_run(
    outcome: &Outcome,
    retry: Retry,
    so_far: Setbacks,
    cancellation: Option<Reason>,
) -> (JobState, Reason) {
    if let Some(reason) = cancellation {
        return (JobState::Cancelled, reason);
    }
    let cause = outcome.reason.clone();
    let (spent, allowed, budget) = match outcome.verdict {
        Verdict::Succeeded => return (JobState::Succeeded, cause),
        Verdict::Cancelled => return (JobState::Cancelled, cause),
        Verdict::Preempted => return (JobState::Queued, cause),
        Verdict::Aborted => return (JobState::Failed, cause),
        Verdict::Failed => (so_far.failures, retry.limit, "retry.limit"),
        Verdict::Interrupted => (so_far.interruptions, retry.infrastructure, "retry.infrastructure"),
    };
    if spent <= i64::from(allowed) {
        let message = format!("Retry {spent} of {allowed} ({budget}). {}", cause.message);
        (JobState::Queued, Reason::new("retrying", message))
    } else if allowed == 0 {
        (JobState::Failed, cause)
    } else {
        let message = format!("{} No retries are left ({budget} is {allowed}).", cause.message);
        (JobState::Failed, Reason::new(&cause.code, message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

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
                let (state, _) = after_run(&Outcome::new(verdict, "x", "x"), Retry { limit, infrastructure }, so_far, None);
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
            let cancellation = Some(Reason::new("cancelled", "Cancelled."));
            let next = after_run(&Outcome::new(verdict, "x", "x"), Retry::default(), Setbacks::default(), cancellation);
            assert_eq!(next.0, JobState::Cancelled);
        }
    }
}
