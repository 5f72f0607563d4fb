//! Looking ahead to when a blocked job will fit, and what will then be spare beside it.

use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::queue::quota::Draw;
use regatta_model::units::quantity::Quantity;

use crate::backfill::{BlockedJob, Outlook};
use crate::nodes::SpareRoom;
use crate::plan::{COSTLY, Stamp};
use crate::planner::Planner;
use crate::state::{Allocation, ClusterState};

/// What the accounts of one resource will have left, from the queue's own up to the root's.
type Chain = Vec<Draw>;

#[derive(Clone, Debug)]
pub struct Reservation {
    /// When the job will have room, if timeouts tell.
    starts_by: Option<DateTime>,
    spare_quota: Vec<Chain>,
    pub cluster: Option<usize>,
    pub spare_slots: u32,
    pub spare_nodes: Arc<SpareRoom>,
}

impl Reservation {
    /// Whether a run that ends by this time is over before the room is needed.
    pub fn is_after(&self, ends_by: Option<DateTime>) -> bool {
        ends_by.is_some() && ends_by <= self.starts_by
    }

    pub fn has_quota_for(&self, draws: &[Draw]) -> bool {
        self.spare_quota.iter().flatten().all(|spare| {
            let mut draws = draws.iter();
            draws.all(|draw| draw.account != spare.account || draw.amount <= spare.amount)
        })
    }

    pub fn charge(&mut self, allocation: &Allocation, draws: &[Draw]) {
        for chain in &mut self.spare_quota {
            // What is drawn from an account may also be missing in those below it.
            let mut taken = Quantity::ZERO;
            for spare in chain.iter_mut().rev() {
                if let Some(draw) = draws.iter().find(|draw| draw.account == spare.account) {
                    taken = draw.amount;
                }
                spare.amount = spare.amount.minus(taken);
            }
        }
        if allocation.placement.cluster != self.cluster {
            return;
        }
        self.spare_slots = self.spare_slots.saturating_sub(1);
        for usage in &allocation.nodes {
            if self.spare_nodes.contains_key(&usage.node)
                && let Some(spare) = Arc::make_mut(&mut self.spare_nodes).get_mut(&usage.node)
            {
                spare.subtract(&usage.resources);
            }
        }
    }
}

/// A run, or a job that this pass has admitted, with the time by which its timeout will have ended it.
#[derive(Clone, Copy)]
struct Ending<'e> {
    time: DateTime,
    allocation: &'e Allocation,
}

/// The state as it will be once some of the runs have reached their timeouts.
struct Future<'e, I> {
    planner: &'e Planner<'e>,
    state: ClusterState,
    /// The endings that have been looked at, earliest first. The first `released` have happened.
    seen: Vec<Ending<'e>>,
    released: usize,
    unseen: I,
}

impl<'e, I: Iterator<Item = Ending<'e>>> Future<'e, I> {
    fn new(planner: &'e Planner<'e>, endings: I) -> Self {
        Self {
            planner,
            state: planner.after_evictions.clone(),
            seen: Vec::new(),
            released: 0,
            unseen: endings,
        }
    }

    /// Moves to just after so many endings, or after the last if there are fewer.
    fn move_to(&mut self, count: usize) {
        let catalogue = &self.planner.world.catalogue;
        let missing = count.saturating_sub(self.seen.len());
        self.seen.extend(self.unseen.by_ref().take(missing));
        while self.released < count.min(self.seen.len()) {
            let ending = self.seen[self.released];
            self.state.release(catalogue, ending.allocation);
            self.released += 1;
        }
        while self.released > count {
            self.released -= 1;
            let ending = self.seen[self.released];
            self.state.take(catalogue, ending.allocation);
        }
    }

    /// Moves to the first state that is good enough, and says whether there is one. A check can take
    /// far longer than an ending, so this goes ahead in growing steps and then bisects.
    fn move_to_first(&mut self, is_enough: impl Fn(&ClusterState) -> bool) -> bool {
        let mut too_early = None;
        while !is_enough(&self.state) {
            let before = self.released;
            too_early = Some(before);
            self.move_to(before + 1 + before / 4);
            if self.released == before {
                return false;
            }
        }
        let mut enough = self.released;
        while let Some(early) = too_early.filter(|early| early + 1 < enough) {
            self.move_to(early.midpoint(enough));
            if is_enough(&self.state) {
                enough = self.released;
            } else {
                too_early = Some(self.released);
            }
        }
        self.move_to(enough);
        // Runs that end at the same time free their room together.
        while let Some(time) = self.time() {
            let count = self.released;
            self.move_to(count + 1);
            if self.released == count || self.time() != Some(time) {
                self.move_to(count);
                break;
            }
        }
        true
    }

    fn time(&self) -> Option<DateTime> {
        Some(self.seen[self.released.checked_sub(1)?].time)
    }

    fn reservation(&self, blocked: &BlockedJob) -> Option<Reservation> {
        let world = self.planner.world;
        let allocation = world.first_fit(&self.state, blocked.request(), &blocked.placements)?;
        Some(Reservation {
            starts_by: self.time(),
            ..self.planner.reserve(&self.state, &allocation)
        })
    }
}

impl Planner<'_> {
    pub fn look_ahead(&self, blocked: &BlockedJob, is_overdue: bool) -> Outlook {
        let mut reservation = self.reserve_by_own_runs(blocked);
        let mut work = 0;
        if reservation.is_none() {
            let mut future = Future::new(self, self.all_endings());
            let fits = |state: &ClusterState| {
                let fit = self
                    .world
                    .first_fit(state, blocked.request(), &blocked.placements);
                fit.is_some()
            };
            if future.move_to_first(fits) {
                reservation = future.reservation(blocked);
            }
            work = future.seen.len();
        }
        if reservation.is_none() && is_overdue {
            reservation = Some(self.reserve_untimed(blocked));
        }
        work += reservation.as_ref().map_or(0, |it| it.spare_nodes.len());
        Outlook {
            reservation,
            stamp: (work > COSTLY).then(|| Stamp::of(self.world)),
        }
    }

    /// A job that its own queue's limit holds back has to wait for that queue's runs, so the endings
    /// of a whole large cluster need not be gone through.
    fn reserve_by_own_runs(&self, blocked: &BlockedJob) -> Option<Reservation> {
        let requests = &blocked.job.shape.requests;
        let exceeds_own_limit = |state: &ClusterState| {
            blocked.placements.iter().all(|placement| {
                let ledger = &state.ledger;
                ledger.exceeds_own_limit(blocked.queue, &placement.pool.name, requests)
            })
        };
        let runs = &self.world.runs;
        let own_runs = &runs.by_queue[blocked.queue.0];
        let is_worth_it = runs.by_ending.len() > COSTLY && own_runs.len() < COSTLY;
        if !is_worth_it || !exceeds_own_limit(&self.after_evictions) {
            return None;
        }
        let mut endings: Vec<Ending<'_>> = self
            .new_endings()
            .filter(|ending| ending.allocation.queue == blocked.queue)
            .collect();
        for run in own_runs.values().filter(|run| self.is_staying(run)) {
            endings.extend(run.running.ends_by().map(|time| Ending {
                time,
                allocation: &run.allocation,
            }));
        }
        endings.sort_by_key(|ending| ending.time);
        let mut future = Future::new(self, endings.into_iter());
        future.move_to_first(|state| !exceeds_own_limit(state));
        future.reservation(blocked)
    }

    fn new_endings(&self) -> impl Iterator<Item = Ending<'_>> {
        self.new_endings.iter().map(|ending| Ending {
            time: ending.time,
            allocation: &ending.allocation,
        })
    }

    /// The endings of all that is held in `after_evictions`, earliest first.
    fn all_endings(&self) -> impl Iterator<Item = Ending<'_>> {
        let mut new: Vec<Ending<'_>> = self.new_endings().collect();
        new.sort_by_key(|ending| ending.time);
        let mut new = new.into_iter().peekable();
        let staying = self.world.runs.by_ending.iter();
        let mut old = staying
            .filter(|(_, run)| self.is_staying(run))
            .map(|(moment, run)| Ending {
                time: moment.time,
                allocation: &run.allocation,
            })
            .peekable();
        std::iter::from_fn(move || match new.peek() {
            Some(next) => old
                .next_if(|it| it.time <= next.time)
                .or_else(|| new.next()),
            None => old.next(),
        })
    }

    /// Counts the job as running beside all that is there, although it does not fit yet. If its pods
    /// do not fit, it takes room on every node that could hold them, since nobody knows which will
    /// be free first.
    fn reserve_untimed(&self, blocked: &BlockedJob) -> Reservation {
        let world = self.world;
        let state = &self.after_evictions;
        let request = blocked.request();
        let with_quota = state.first_with_quota(request, &blocked.placements);
        let placement = with_quota.unwrap_or(&blocked.placements[0]);
        let demand = &request.shape.demand;
        let mut allocation = Allocation::new(request, placement.clone());
        if world.must_fit_nodes(request.queue, &placement.pool)
            && let Some(fitter) = world.node_fitter(&[state], placement, demand)
        {
            allocation.nodes = match fitter.fit(demand) {
                Some(node_fit) => node_fit.nodes,
                None => fitter.claim_every_node(demand),
            };
        }
        self.reserve(state, &allocation)
    }

    /// What is spare in the state once the allocation has been taken.
    fn reserve(&self, state: &ClusterState, allocation: &Allocation) -> Reservation {
        let world = self.world;
        let placement = &allocation.placement;
        let mut ledger = state.ledger.clone();
        ledger.charge(allocation.queue, allocation.pool(), allocation.charge());
        let mut spare_quota = Vec::new();
        for (resource, amount) in allocation.charge().iter() {
            if amount > Quantity::ZERO
                && let Some(own) = ledger.find(allocation.queue, allocation.pool(), resource)
            {
                let spare = |account| Draw {
                    account,
                    amount: ledger.available(account),
                };
                spare_quota.push(ledger.chain(own).map(spare).collect());
            }
        }
        let fitter = world.node_fitter(&[state], placement, &allocation.shape.demand);
        let spare_nodes = fitter.map(|fitter| fitter.spare_beside(&allocation.nodes));
        let free_slots = placement.cluster.map(|at| state.free_slots(world, at));
        Reservation {
            starts_by: None,
            spare_quota,
            cluster: placement.cluster,
            spare_slots: free_slots.unwrap_or_default().saturating_sub(1),
            spare_nodes: Arc::new(spare_nodes.unwrap_or_default()),
        }
    }
}
