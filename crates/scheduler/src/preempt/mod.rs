//! Making room for a job that does not fit at present.
//!
//! The job is first offered what the stopping runs will free. Failing that, victims are chosen: as
//! few as will do, and none unless they are enough. Either way the job does not start in this pass.
//! It takes its room in `after_evictions`, which keeps the jobs after it out of that room.

mod candidates;
mod search;

use regatta_model::queue::Reclaim;
use regatta_model::queue::tree::MemberId;
use regatta_model::reason::{Reason, ReasonCode};
use search::{Preemption, VictimSearch};

use crate::backfill::Start;
use crate::decisions::Eviction;
use crate::order::Candidate;
use crate::plan::{COSTLY, Stamp};
use crate::planner::Planner;
use crate::searches::View;
use crate::state::{Allocation, Placement};

impl<'a> Planner<'a> {
    /// Promises the job room, and stops runs for that if it is needed and allowed. Returns the
    /// job's reason to wait in the meantime, or `None` if no room can be made.
    pub fn make_room(&mut self, job: Candidate<'a>, placements: &[Placement]) -> Option<Reason> {
        // A job whose budget is spent gets only what nobody else wants.
        if job.is_over_budget {
            return None;
        }
        if let Some(allocation) = self.fit_after_evictions(job, placements) {
            self.expect_to_start(&allocation);
            if job.waiting.is_preempting() {
                return Some(preempting_reason());
            }
            let message = "It starts when the jobs that are stopping have gone.";
            return Some(Reason::new(ReasonCode::Next, message));
        }

        let preemption = self.search_for_victims(job, placements)?;
        for victim in preemption.victims {
            self.evict(victim, Eviction::of(&victim.running, &job.waiting.job));
        }
        self.expect_to_start(&preemption.allocation);
        Some(preempting_reason())
    }

    /// A job that borrows can make its side of the tree a victim for blocked jobs that have found
    /// none. That shows only in the next pass, when it is a run.
    pub fn revisit_possible_preemptors(&mut self) {
        let catalogue = &self.world.catalogue;
        let steps = |from, other| catalogue.tree().steps_to_meet(from, other);
        for (&queue, blocked) in &self.plan.blocked {
            let settings = catalogue.queue(queue).preemption;
            let is_victim = |(&borrower, &height): (&MemberId, &usize)| {
                borrower != queue
                    && steps(borrower, queue).is_some_and(|up| up <= height)
                    && (settings.fair_share || Some(blocked.height) < steps(queue, borrower))
            };
            if settings.reclaim != Reclaim::Never && self.new_borrowers.iter().any(is_victim) {
                self.plan.unfinished.insert(queue);
            }
        }
    }

    /// What the job would hold, if the runs that are already on their way out free enough for it.
    fn fit_after_evictions(
        &mut self,
        job: Candidate<'a>,
        placements: &[Placement],
    ) -> Option<Allocation> {
        let request = job.request();
        placements.iter().find_map(|placement| {
            let allocation = self.fit(View::AfterEvictions, request, placement, &[])?;
            // What has been freed for a job is that job's, whatever others have reserved.
            if job.waiting.is_preempting() {
                return Some(allocation);
            }
            self.keep_to_reservations(request, allocation, Start::AfterEvictions)
        })
    }

    /// Looks for victims in each of the placements in turn.
    fn search_for_victims(
        &mut self,
        job: Candidate<'a>,
        placements: &[Placement],
    ) -> Option<Preemption<'a>> {
        let world = self.world;
        let number = job.waiting.job.number;
        if let Some(stamp) = self.plan.fruitless_searches.get(&number) {
            if let Some(expiry) = stamp.expiry(world) {
                self.plan.wake_by(expiry);
            }
            self.plan.contenders.insert(job.queue);
            return None;
        }

        let mut search = VictimSearch::new(self, job);
        let found = placements
            .iter()
            .find_map(|placement| search.find_victims(placement));
        let effort = search.effort;
        if found.is_none() {
            if let Some(time) = effort.next_candidate_at {
                self.plan.wake_by(time);
            }
            // A change on the nodes could make the candidates enough.
            if effort.candidates > 0 {
                self.plan.contenders.insert(job.queue);
            }
            if effort.candidates > COSTLY {
                let stamp = Stamp::of(world);
                self.plan.fruitless_searches.insert(number, stamp);
            }
        }
        found
    }
}

fn preempting_reason() -> Reason {
    Reason::new(
        ReasonCode::Preempting,
        "Other jobs are being stopped to make room for it.",
    )
}
