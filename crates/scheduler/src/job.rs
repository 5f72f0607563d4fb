//! Jobs and runs, as far as the scheduler needs to know them.

use std::cmp::Reverse;
use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::job::demand::Demand;
use regatta_model::protocol::Domain;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use regatta_model::units::resources::Resources;

/// All that decides whether a job fits. Jobs that share one `Arc` of it get the same answer, so when
/// the first of 10,000 has to wait, a pass skips the other 9,999.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub queue: String,
    pub owner: String,
    /// What a run of the job is charged against quota.
    pub requests: Resources,
    /// What the job needs of a cluster and its nodes.
    pub demand: Demand,
    pub timeout: Option<Period>,
    /// The longest that a run can last: the job's timeout and grace period together.
    pub longest: Option<Period>,
    /// A protected job cannot be preempted, and so may not borrow.
    pub is_protected: bool,
}

impl Shape {
    pub(crate) fn pod_count(&self) -> u32 {
        self.demand.pod_sets.iter().map(|set| set.count).sum()
    }
}

/// A job, whether it waits or runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: String,
    /// Numbers rise in the order of submission.
    pub number: i64,
    pub priority: i32,
    pub submitted_at: DateTime,
    pub shape: Arc<Shape>,
}

/// A job's place in line: the highest priority goes first, and then the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub priority: Reverse<i32>,
    pub number: i64,
}

impl Job {
    pub fn place(&self) -> Place {
        Place {
            priority: Reverse(self.priority),
            number: self.number,
        }
    }
}

/// A job in its queue's line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WaitingJob {
    pub job: Job,
    /// The world holds only part of a long line. This marks a job that stands for others behind it
    /// that were left out: if it can start, they may be able to as well.
    pub hides_others: bool,
    /// The reason that the job was last given.
    pub reason: Option<Arc<Reason>>,
}

impl WaitingJob {
    pub fn new(job: Job) -> Self {
        Self {
            job,
            hides_others: false,
            reason: None,
        }
    }

    /// Whether an earlier pass has stopped other runs for this job.
    pub(crate) fn is_preempting(&self) -> bool {
        self.reason
            .as_ref()
            .is_some_and(|reason| reason.code == ReasonCode::Preempting)
    }
}

/// A run that has not ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunningJob {
    pub job: Job,
    pub attempt: i32,
    pub cluster: String,
    pub pool: String,
    /// The zones or racks that were chosen for the run's pods.
    pub domains: Vec<Domain>,
    pub admitted_at: DateTime,
    pub started_at: Option<DateTime>,
    /// A stopping run has been told to stop, but still holds its quota and nodes.
    pub is_stopping: bool,
    /// The run has failed and is kept for a shell, so stopping it loses no work.
    pub is_held: bool,
    /// It was admitted although its budget was spent, and makes way for any other job.
    pub is_over_budget: bool,
    /// How many of its pods have finished for good.
    pub finished_pods: u32,
    /// The quota that those pods have given back.
    pub given_back: Resources,
}

impl RunningJob {
    /// Until a run has started, its times count from its admission.
    pub(crate) fn began_at(&self) -> DateTime {
        self.started_at.unwrap_or(self.admitted_at)
    }

    /// When the run's timeout will have ended it.
    pub(crate) fn ends_by(&self) -> Option<DateTime> {
        Some(self.began_at() + self.job.shape.longest?.as_delta())
    }

    /// The priority that the run is preempted by.
    pub(crate) fn priority(&self) -> i32 {
        if self.is_over_budget {
            i32::MIN
        } else {
            self.job.priority
        }
    }

    /// Whether the scheduler may stop it, other than for being late to start.
    pub(crate) fn can_be_stopped(&self) -> bool {
        self.is_held || !self.job.shape.is_protected
    }

    /// Whether the run has several pods, and has not started yet.
    pub(crate) fn is_starting_gang(&self) -> bool {
        self.started_at.is_none() && self.job.shape.pod_count() > 1
    }
}
