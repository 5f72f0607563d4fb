//! Reservations, which let small jobs pass a blocked one without starving it.
//!
//! A reservation is a copy of the state at a later time, in which the blocked job has started. A
//! job that it binds is admitted only if it fits that state too. There are three cases:
//!
//! - If the blocked job fits before any further run has ended, what holds it back is other
//!   reservations or runs that are still stopping. It gets a reservation at once. That has no time,
//!   although `timed` makes it, so no job is short enough to be exempt.
//! - If the timeouts of running jobs show when the blocked job will fit, it gets a *timed*
//!   reservation at once. That does not bind jobs that will have ended by then.
//! - Otherwise others may pass freely until the blocked job is overdue. It then gets an *untimed*
//!   reservation, which holds its room as if it were running already.

use regatta_model::DateTime;
use regatta_model::queue::{Order, Queue};

use crate::nodes::NodeFit;
use crate::snapshot::Candidate;
use crate::state::{Allocation, ClusterState, Placement};

/// The time by which a run's timeout will have ended it. Endings sort by time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Ending {
    pub time: DateTime,
    /// The run's index in the snapshot.
    pub run: usize,
}

/// Whom a reservation keeps its room from.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// The blocked job lacks quota. Nodes would stand idle if they were kept for it, so it reserves
    /// only against its own queue and cohort.
    SharersOfQuota,
    /// The blocked job has its quota, and keeps nodes from all queues.
    AllQueues,
}

/// Room that is kept for a blocked job.
pub struct Reservation<'a> {
    pub job: &'a Candidate,
    /// The state in which the job has started.
    pub state: ClusterState<'a>,
    /// When that state will have come, if timeouts tell.
    starts_by: Option<DateTime>,
    /// Whether the job will hold more than its queue's own quota.
    borrows: bool,
    scope: Scope,
}

/// Whether the job has waited so long that others may no longer pass it freely.
pub fn is_overdue(queue: &Queue, job: &Candidate, now: DateTime) -> bool {
    queue.order == Order::Strict || now - job.submitted_at >= queue.reserve_after.as_delta()
}

impl<'a> Reservation<'a> {
    /// The reservation for a blocked job, if it is due one. `endings` is sorted, and its runs are
    /// indexes into `allocations`.
    pub fn for_blocked_job(
        after_evictions: &ClusterState<'a>,
        queue: &Queue,
        job: &'a Candidate,
        placements: &[Placement<'a>],
        endings: &[Ending],
        allocations: &[Allocation<'a>],
    ) -> Option<Self> {
        let with_quota = after_evictions.first_with_quota(job, placements);
        let scope = match with_quota {
            Some(_) => Scope::AllQueues,
            None => Scope::SharersOfQuota,
        };

        // Without quota, and with no run known to end, no later state can be shown to fit the job.
        if with_quota.is_some() || !endings.is_empty() {
            let timed = Self::timed(
                after_evictions,
                job,
                placements,
                endings,
                allocations,
                scope,
            );
            if timed.is_some() {
                return timed;
            }
        }
        if !is_overdue(queue, job, after_evictions.snapshot.now) {
            return None;
        }
        let placement = with_quota.unwrap_or(placements[0]);
        Some(Self::untimed(after_evictions, job, placement, scope))
    }

    /// Lets the runs end one by one, and reserves the first state that the job fits. If the job
    /// fits before any has ended, the reservation has no time, and so no job is short enough.
    fn timed(
        after_evictions: &ClusterState<'a>,
        job: &'a Candidate,
        placements: &[Placement<'a>],
        endings: &[Ending],
        allocations: &[Allocation<'a>],
        scope: Scope,
    ) -> Option<Self> {
        let mut state = after_evictions.clone_for_reservation();
        let mut starts_by = None;
        let mut endings = endings.iter();
        let allocation = loop {
            if let Some(allocation) = ClusterState::first_fit(&[&state], job, placements) {
                break allocation;
            }
            let ending = endings.next()?;
            state.release(&allocations[ending.run]);
            starts_by = Some(ending.time);
        };

        let borrows = state.would_borrow(job, allocation.placement.pool);
        state.take(&allocation);
        Some(Self {
            job,
            state,
            starts_by,
            borrows,
            scope,
        })
    }

    /// Counts the job as running beside all that is there, although it does not fit yet.
    fn untimed(
        after_evictions: &ClusterState<'a>,
        job: &'a Candidate,
        placement: Placement<'a>,
        scope: Scope,
    ) -> Self {
        let mut state = after_evictions.clone_for_reservation();
        let borrows = state.would_borrow(job, placement.pool);
        let node_fit = nodes_to_keep(&state, job, placement);
        state.take(&Allocation {
            job,
            placement,
            node_fit,
        });
        Self {
            job,
            state,
            starts_by: None,
            borrows,
            scope,
        }
    }

    /// Whether `job` has to fit this reservation's state in order to start in the pool.
    pub fn binds(&self, current: &ClusterState<'_>, job: &Candidate, pool: &str) -> bool {
        let snapshot = current.snapshot;
        // A job that will be over before the room is needed cannot delay the blocked one.
        if let Some(longest) = job.longest
            && let Some(starts_by) = self.starts_by
            && snapshot.now + longest.as_delta() <= starts_by
        {
            return false;
        }
        if self.job.queue == job.queue {
            return true;
        }
        if !snapshot.shares_quota(&self.job.queue, &job.queue) {
            return self.scope == Scope::AllQueues;
        }
        // A borrower cannot keep another queue of its cohort from that queue's own quota.
        !self.borrows || current.would_borrow(job, pool)
    }

    /// Whether this reservation keeps its room from the job's queue at all. Unlike [`Self::binds`],
    /// this makes no exception for a short job, or for one within its queue's own quota.
    pub fn applies_to_queue_of(&self, job: &Candidate) -> bool {
        self.scope == Scope::AllQueues
            || self
                .state
                .snapshot
                .shares_quota(&self.job.queue, &job.queue)
    }
}

/// The room on nodes that an untimed reservation keeps. If the pods do not fit yet, that is room on
/// every node that could take them, since nobody knows which will be free first.
fn nodes_to_keep<'a>(
    state: &ClusterState<'a>,
    job: &Candidate,
    placement: Placement<'a>,
) -> NodeFit {
    if !state.must_fit_nodes(job, placement.pool) {
        return NodeFit::default();
    }
    let Some(fitter) = ClusterState::node_fitter(&[state], placement) else {
        return NodeFit::default();
    };
    fitter
        .fit(&job.demand)
        .unwrap_or_else(|| fitter.claim_every_node(&job.demand))
}
