//! What a pass keeps track of, and what becomes of the running jobs whoever is waiting.
//!
//! `admit.rs`, `backfill.rs`, `preempt/` and `windows.rs` add more of the [`Planner`]'s methods.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::queue::QueueState;
use regatta_model::queue::tree::MemberId;
use regatta_model::reason::{Reason, ReasonCode};

use crate::accounting::Accounting;
use crate::backfill::BlockedJob;
use crate::decisions::{Decisions, Eviction};
use crate::plan::{Plan, Scope};
use crate::searches::Searches;
use crate::state::{Allocation, ClusterState};
use crate::world::World;
use crate::world::runs::Run;

pub struct Planner<'a> {
    pub world: &'a World,
    pub plan: &'a mut Plan,
    pub scope: &'a Scope,
    /// What is held at present, with the jobs that this pass has admitted.
    pub current: ClusterState,
    /// What will be held once the stopping and evicted runs have gone, and the jobs that were
    /// promised their room have started.
    pub after_evictions: ClusterState,
    /// What has been used, with the jobs that this pass has admitted.
    pub accounting: Accounting,
    /// The admissions and promises of this pass that have a timeout.
    pub new_endings: Vec<NewEnding>,
    /// Costly reservations of earlier passes, for the lines that may be blocked by the same job again.
    pub reusable: BTreeMap<MemberId, Arc<BlockedJob>>,
    /// Only one of those is worked out afresh in each pass.
    pub has_refreshed_one: bool,
    /// The lines outside the scope whose reservations have held a job back.
    pub outside_holders: BTreeSet<MemberId>,
    /// The queues whose shares have fallen since the turns were last ranked.
    pub victims_queues: BTreeSet<MemberId>,
    /// How far up the tree the jobs that this pass has admitted borrow, by their queues.
    pub new_borrowers: BTreeMap<MemberId, usize>,
    pub searches: Searches,
    pub decisions: Decisions,
}

pub struct NewEnding {
    pub time: DateTime,
    pub allocation: Allocation,
}

impl<'a> Planner<'a> {
    pub fn new(world: &'a World, plan: &'a mut Plan, scope: &'a Scope) -> Self {
        Self {
            reusable: plan.reopen(world, scope),
            world,
            plan,
            scope,
            current: world.held.clone(),
            after_evictions: world.held.clone(),
            accounting: world.accounting.clone(),
            new_endings: Vec::new(),
            has_refreshed_one: false,
            outside_holders: BTreeSet::new(),
            victims_queues: BTreeSet::new(),
            new_borrowers: BTreeMap::new(),
            searches: Searches::default(),
            decisions: Decisions::default(),
        }
    }

    /// Evicts the runs that have to go whoever is waiting, and takes them and the runs that are
    /// already stopping out of `after_evictions`.
    pub fn review_running_jobs(&mut self) {
        let world = self.world;
        for &queue in &self.scope.lines {
            if world.catalogue.queue(queue).state == QueueState::Draining {
                self.drain(queue);
            }
        }
        if self.scope.is_everything {
            self.review_windows();
        }
        for run in world.runs.in_transit.values() {
            if run.running.is_stopping {
                self.expect_to_leave(run);
            } else if !self.is_leaving(run) {
                self.withdraw_if_late(run);
            }
        }
    }

    fn drain(&mut self, queue: MemberId) {
        let world = self.world;
        let message = format!(
            "Queue {} is being drained.",
            world.catalogue.queue(queue).name
        );
        let reason = Reason::new(ReasonCode::Drained, message);
        for run in world.runs.by_queue[queue.0].values() {
            if run.running.can_be_stopped() && !self.is_leaving(run) {
                self.evict(run, Eviction::because(&run.running, reason.clone()));
            }
        }
    }

    fn withdraw_if_late(&mut self, gang: &Run) {
        let queue = self.world.catalogue.queue(gang.allocation.queue);
        // Under Kueue the waiting is Kueue's business, and a run that is out of reach may well have
        // started.
        if queue.kueue.is_some() || !self.is_reachable(gang) {
            return;
        }
        let deadline = gang.running.admitted_at + queue.ready_timeout.as_delta();
        if self.world.now < deadline {
            return self.plan.wake_by(deadline);
        }
        let message = format!(
            "Not all of its pods started within {}, so it was withdrawn.",
            queue.ready_timeout
        );
        let reason = Reason::new(ReasonCode::NotReady, message);
        self.evict(gang, Eviction::because(&gang.running, reason));
    }

    /// Sends the run back to its queue. It stays in `current`, since it takes time to stop.
    pub fn evict(&mut self, run: &Run, eviction: Eviction) {
        self.expect_to_leave(run);
        self.victims_queues.insert(run.allocation.queue);
        self.decisions
            .evictions
            .insert(run.id().to_owned(), eviction);
    }

    fn expect_to_leave(&mut self, run: &Run) {
        // A run that is out of reach may hold its room for ever, so no job is promised that room.
        if self.is_reachable(run) {
            self.searches = Searches::default();
            self.after_evictions
                .release(&self.world.catalogue, &run.allocation);
        }
    }

    fn is_reachable(&self, run: &Run) -> bool {
        let cluster = run.allocation.placement.cluster;
        cluster.is_some_and(|index| self.world.clusters[index].room.is_reachable())
    }

    pub fn is_leaving(&self, run: &Run) -> bool {
        run.running.is_stopping || self.decisions.evictions.contains_key(run.id())
    }

    /// Whether the run can be reached and is not on its way out. Only such a run can still free room.
    pub fn is_staying(&self, run: &Run) -> bool {
        self.is_reachable(run) && !self.is_leaving(run)
    }

    /// Counts a job that is about to start, now or once others have gone, in all that lies ahead.
    pub fn expect_to_start(&mut self, allocation: &Allocation) {
        let world = self.world;
        self.searches.note_room_taken();
        self.charge_reservations(allocation);
        self.after_evictions.take(&world.catalogue, allocation);
        self.accounting
            .admit(allocation.queue, &allocation.shape, world.now);
        if let Some(longest) = allocation.shape.longest {
            self.new_endings.push(NewEnding {
                time: world.now + longest.as_delta(),
                allocation: allocation.clone(),
            });
        }
    }
}
