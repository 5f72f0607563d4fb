//! Reservations, which let small jobs pass a blocked one without starving it.
//!
//! A reservation says what will be *spare* of the quota and the nodes that a blocked job needs, at
//! the time when it starts. A job that the reservation binds may take no more than that. There are
//! three cases:
//!
//! - If the blocked job fits before any further run has ended, what holds it back is other
//!   reservations or runs that are still stopping. Its reservation has no time, so no job is short
//!   enough to be exempt.
//! - If the timeouts of running jobs show when the blocked job will fit, it gets a *timed*
//!   reservation at once. That does not bind jobs that will have ended by then.
//! - Otherwise others may pass freely until the blocked job is overdue. It then gets an *untimed*
//!   reservation, which holds its room as if it were running already.
//!
//! A reservation is worked out only when some job that it might bind would otherwise start. Runs
//! that end in the meantime make it stricter than it need be, but never too lax.

use std::ops::Bound;
use std::sync::Arc;

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::queue::quota::Draw;
use regatta_model::queue::tree::MemberId;
use regatta_model::queue::{Order, Queue};

use crate::job::Job;
use crate::nodes::SpareRoom;
use crate::order::Candidate;
use crate::plan::Stamp;
use crate::planner::Planner;
use crate::reservation::Reservation;
use crate::searches::View;
use crate::state::{Allocation, Placement, Request};

/// The first job of a line that lacks quota or room, and cannot preempt.
#[derive(Clone, Debug)]
pub struct BlockedJob {
    pub job: Job,
    pub queue: MemberId,
    pub placements: Arc<[Placement]>,
    /// With its quota, it keeps nodes from all queues. Without, nodes would stand idle for it, so it
    /// keeps them only from its own queue, and from the others of its tree it keeps only quota.
    has_quota: bool,
    /// How far up the tree it has to borrow.
    pub height: usize,
    /// It is `None` until it is needed.
    outlook: Option<Outlook>,
    pub has_held_back_others: bool,
}

#[derive(Clone, Debug)]
pub struct Outlook {
    /// The job has none while it is neither overdue nor known to fit at some time.
    pub reservation: Option<Reservation>,
    /// It is set if working this out was costly.
    pub stamp: Option<Stamp>,
}

impl BlockedJob {
    pub fn request(&self) -> Request<'_> {
        Request {
            queue: self.queue,
            shape: &self.job.shape,
        }
    }

    pub fn costly_stamp(&self) -> Option<Stamp> {
        self.outlook.as_ref()?.stamp
    }

    pub fn spare_nodes(&self) -> Option<&SpareRoom> {
        Some(&self.reservation()?.spare_nodes)
    }

    fn reservation(&self) -> Option<&Reservation> {
        self.outlook.as_ref()?.reservation.as_ref()
    }
}

/// When a job would start.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Now,
    /// It is not known how long the stopping runs will take, so no job is short enough to be exempt.
    AfterEvictions,
}

/// A job that fits, and is to be checked against the reservations.
struct Newcomer<'r> {
    request: Request<'r>,
    placement: &'r Placement,
    height: usize,
    draws: Vec<Draw>,
    ends_by: Option<DateTime>,
}

/// Whether the job has waited so long that others may no longer pass it freely.
pub fn is_overdue(queue: &Queue, job: &Job, now: DateTime) -> bool {
    queue.order == Order::Strict || now - job.submitted_at >= queue.reserve_after.as_delta()
}

impl<'a> Planner<'a> {
    /// Makes this the blocked job of its line.
    pub fn block(&mut self, job: Candidate<'a>, placements: &Arc<[Placement]>) {
        let state = &self.after_evictions;
        let request = job.request();
        let heights = placements
            .iter()
            .map(|placement| state.borrowing_height(request, &placement.pool));
        let mut blocked = BlockedJob {
            job: job.waiting.job.clone(),
            queue: job.queue,
            placements: placements.clone(),
            has_quota: state.first_with_quota(request, placements).is_some(),
            height: heights.min().unwrap_or_default(),
            outlook: None,
            has_held_back_others: false,
        };
        if let Some(former) = self.reusable.remove(&job.queue)
            && former.job == blocked.job
            && former.has_quota == blocked.has_quota
            && let Some(stamp) = former.costly_stamp()
        {
            if stamp.has_expired(self.world) && !self.has_refreshed_one {
                self.has_refreshed_one = true;
            } else {
                blocked.outlook = Arc::unwrap_or_clone(former).outlook;
            }
        }
        self.plan.blocked.insert(job.queue, Arc::new(blocked));
    }

    /// Whether the line has a blocked job with a reservation.
    pub fn has_reservation(&mut self, queue: MemberId) -> bool {
        self.work_out(queue);
        let blocked = self.plan.blocked.get(&queue);
        blocked.is_some_and(|blocked| blocked.reservation().is_some())
    }

    /// Checks an allocation against every reservation that binds its job. The allocation that is
    /// returned may be on other nodes.
    pub fn keep_to_reservations(
        &mut self,
        request: Request<'_>,
        allocation: Allocation,
        start: Start,
    ) -> Option<Allocation> {
        let world = self.world;
        let placement = &allocation.placement;
        let ledger = &self.after_evictions.ledger;
        let longest = request.shape.longest.filter(|_| start == Start::Now);
        let newcomer = Newcomer {
            request,
            placement,
            height: self.current.borrowing_height(request, &placement.pool),
            draws: ledger.draws(request.queue, allocation.pool(), allocation.charge()),
            ends_by: longest.map(|longest| world.now + longest.as_delta()),
        };
        let mut keepers_of_nodes = Vec::new();
        let mut asked = Bound::Unbounded;
        while let Some(queue) = self.next_rival(&newcomer, asked) {
            asked = Bound::Excluded(queue);
            self.work_out(queue);
            let blocked = &self.plan.blocked[&queue];
            let Some(reservation) = blocked.reservation() else {
                continue;
            };
            if reservation.is_after(newcomer.ends_by) {
                continue;
            }
            let keeps_nodes = (blocked.has_quota || queue == request.queue)
                && reservation.cluster == placement.cluster;
            if !reservation.has_quota_for(&newcomer.draws)
                || (keeps_nodes && reservation.spare_slots == 0)
            {
                self.note_holding_back(&[queue]);
                return None;
            }
            if keeps_nodes {
                keepers_of_nodes.push(queue);
            }
        }

        let is_kept = |node: usize| {
            let keepers = keepers_of_nodes.iter();
            let mut limits = keepers.filter_map(|queue| self.plan.blocked[queue].spare_nodes());
            limits.any(|limit| limit.contains_key(&node))
        };
        if !allocation.nodes.iter().any(|usage| is_kept(usage.node)) {
            return Some(allocation);
        }
        let view = match start {
            Start::Now => View::Both,
            Start::AfterEvictions => View::AfterEvictions,
        };
        let elsewhere = self.fit(view, request, placement, &keepers_of_nodes);
        if elsewhere.is_none() {
            self.note_holding_back(&keepers_of_nodes);
        }
        elsewhere
    }

    fn next_rival(&self, newcomer: &Newcomer<'_>, after: Bound<MemberId>) -> Option<MemberId> {
        let mut later = self.plan.blocked.range((after, Bound::Unbounded));
        let rival = later.find(|(_, blocked)| self.may_delay(newcomer, blocked));
        rival.map(|(queue, _)| *queue)
    }

    /// Whether the blocked job's reservation has to be asked at all.
    fn may_delay(&self, newcomer: &Newcomer<'_>, blocked: &BlockedJob) -> bool {
        let queue = newcomer.request.queue;
        if blocked.queue == queue {
            return true;
        }
        let tree = self.world.catalogue.tree();
        // A job that lacks quota and has to borrow is no rival of one within its own quota. This is
        // the most common case in a large tree, and the cheapest to tell.
        if newcomer.height == 0 && blocked.height > 0 && !blocked.has_quota {
            return false;
        }
        let Some(steps) = tree.steps_to_meet(blocked.queue, queue) else {
            return blocked.has_quota && shares_cluster(newcomer, blocked);
        };
        // A borrower cannot keep another member of a cohort from that member's own quota.
        let own_steps = tree.steps_to_meet(queue, blocked.queue).unwrap_or_default();
        if blocked.height >= steps && newcomer.height < own_steps {
            return false;
        }
        if blocked.has_quota {
            return true;
        }
        // If the accounts that both draw on have enough for both, their order does not matter.
        let ledger = &self.after_evictions.ledger;
        newcomer.draws.iter().any(|draw| {
            let account = ledger.account(draw.account);
            let wanted = blocked.job.shape.requests.get(&account.resource);
            tree.contains(account.member, blocked.queue)
                && wanted.is_some_and(|it| ledger.available(draw.account) < draw.amount.plus(it))
        })
    }

    /// Works out the reservation of the line's blocked job, unless that is known.
    fn work_out(&mut self, queue: MemberId) {
        let Some(blocked) = self.plan.blocked.get(&queue) else {
            return;
        };
        let definition = self.world.catalogue.queue(queue);
        let is_overdue = is_overdue(definition, &blocked.job, self.world.now);
        if blocked.reservation().is_some() || (blocked.outlook.is_some() && !is_overdue) {
            return;
        }
        let outlook = self.look_ahead(blocked, is_overdue);
        if let Some(blocked) = self.plan.blocked.get_mut(&queue) {
            Arc::make_mut(blocked).outlook = Some(outlook);
        }
    }

    fn note_holding_back(&mut self, queues: &[MemberId]) {
        let world = self.world;
        for queue in queues {
            let Some(blocked) = self.plan.blocked.get_mut(queue) else {
                continue;
            };
            if !blocked.has_held_back_others {
                Arc::make_mut(blocked).has_held_back_others = true;
            }
            if let Some(expiry) = blocked.costly_stamp().and_then(|stamp| stamp.expiry(world)) {
                self.plan
                    .wake_by(expiry.max(world.now + TimeDelta::seconds(1)));
            }
            if !self.scope.lines.contains(queue) {
                self.outside_holders.insert(*queue);
            }
        }
    }

    /// Takes an allocation out of what is spare in every reservation that its run may outlast.
    pub fn charge_reservations(&mut self, allocation: &Allocation) {
        let ledger = &self.after_evictions.ledger;
        let draws = ledger.draws(allocation.queue, allocation.pool(), allocation.charge());
        let longest = allocation.shape.longest;
        let ends_by = longest.map(|longest| self.world.now + longest.as_delta());
        let all = self.plan.blocked.values_mut();
        for blocked in all.chain(self.reusable.values_mut()) {
            if blocked
                .reservation()
                .is_some_and(|it| !it.is_after(ends_by))
                && let Some(outlook) = &mut Arc::make_mut(blocked).outlook
                && let Some(reservation) = &mut outlook.reservation
            {
                reservation.charge(allocation, &draws);
            }
        }
    }
}

fn shares_cluster(newcomer: &Newcomer<'_>, blocked: &BlockedJob) -> bool {
    let mut placements = blocked.placements.iter();
    placements.any(|placement| placement.cluster == newcomer.placement.cluster)
}
