//! One pass over the waiting jobs, which admits each or gives it a reason to wait.
//!
//! [`decide`] is the loop, and `Planner::admit_or_explain` holds the steps for one job. The crate's
//! own documentation explains the terms and has an example.

use std::sync::Arc;

use regatta_model::queue::Order;
use regatta_model::reason::{Reason, ReasonCode};

use crate::decisions::{Admission, Admitted, Decisions, Wait};
use crate::order::{Candidate, Line, Position, Turns};
use crate::plan::{Plan, Scope};
use crate::planner::Planner;
use crate::searches::View;
use crate::state::{Allocation, Placement};
use crate::world::World;
use crate::world::lines::ShapeKey;
use crate::{backfill, obstacles, windows};

/// Decides what becomes of the jobs that the world's changes may affect, and brings the plan up to
/// date. If the decisions are not carried out, the plan must be replaced by a new one.
///
/// `is_time_up` is asked before each turn, and is shown the decisions so far. The pass may stop at
/// any job, because no decision depends on a later one.
pub fn decide(
    world: &World,
    plan: &mut Plan,
    mut is_time_up: impl FnMut(&Decisions) -> bool,
) -> Decisions {
    let mut scope = plan.scope(world);
    loop {
        let mut planner = Planner::new(world, plan, &scope);
        planner.take_turns(&mut is_time_up);
        let holders = planner.outside_holders;
        let decisions = planner.decisions;
        if holders.is_empty() || decisions.ran_out_of_time {
            return decisions;
        }
        // A job that a standing reservation has held back may well come before that one's job.
        let tree = world.catalogue.tree();
        for holder in holders {
            scope.lines.extend(tree.queues_under(tree.root(holder)));
        }
        scope.lines.extend(&plan.contenders);
    }
}

/// Like [`decide`], for these lines and no others.
pub(crate) fn decide_within(world: &World, plan: &mut Plan, scope: &Scope) -> Decisions {
    let mut planner = Planner::new(world, plan, scope);
    planner.take_turns(|_| false);
    planner.decisions
}

/// What becomes of one waiting job.
enum Decision {
    Admit(Allocation),
    Wait(Arc<Reason>),
}

impl<'a> Planner<'a> {
    fn take_turns(&mut self, mut is_time_up: impl FnMut(&Decisions) -> bool) {
        self.review_running_jobs();
        let mut turns = Turns::new(self);
        while let Some(line) = turns.next_line() {
            if is_time_up(&self.decisions) {
                self.decisions.ran_out_of_time = true;
                break;
            }
            if let Some(job) = line.peek(self) {
                self.decide_job(line, job);
            }
            // Ranking the lines again costs more than deciding such a job.
            while let Some(job) = line.peek(self)
                && self.waits_whoever_goes_first(line, job)
            {
                self.decide_job(line, job);
            }

            let queue = line.id;
            turns.rank_again(self, queue);
            for queue in std::mem::take(&mut self.victims_queues) {
                turns.rank_again(self, queue);
            }
        }
        self.plan.unfinished.extend(turns.unfinished());
        self.revisit_possible_preemptors();
    }

    fn waits_whoever_goes_first(&self, line: &Line<'a>, job: Candidate<'a>) -> bool {
        line.position == Position::BehindBlockedJob
            && !self.has_quota_anywhere(job)
            && !self.may_claim_own_quota(line, job)
    }

    fn has_quota_anywhere(&self, job: Candidate<'a>) -> bool {
        let pools = self.world.catalogue.pools_of(job.queue);
        pools
            .iter()
            .any(|pool| self.current.has_quota(job.request(), pool))
    }

    /// Decides the line's next job, and notes what that means for the rest of the line.
    fn decide_job(&mut self, line: &mut Line<'a>, job: Candidate<'a>) {
        let position = line.position;
        let has_preempting_jobs = line.preempting_jobs > 0;
        let has_quota = self.has_quota_anywhere(job);
        line.pop();

        let reason = match self.admit_or_explain(line, job, has_quota) {
            Decision::Admit(allocation) => {
                self.admit(job, allocation);
                return self.go_on_after_start(line, job);
            }
            Decision::Wait(reason) => reason,
        };
        let waits_for_own_line = position.must_wait_in(line.queue)
            || matches!(
                reason.code,
                ReasonCode::QueueHeld | ReasonCode::UserQuota | ReasonCode::Budget
            );
        if has_quota && !waits_for_own_line {
            self.plan.contenders.insert(line.id);
        }

        // A job that has blocked the line, or has been promised room, has changed what the next one
        // will find. Any other's reason holds for the rest of its shape.
        let is_promised_room = reason.code.awaits_stopping_runs();
        let holds_for_rest = line.position == position && !is_promised_room && !has_preempting_jobs;
        if is_promised_room {
            self.plan.promised.insert(line.id);
            self.go_on_after_start(line, job);
        } else if !holds_for_rest {
            line.push_next_of_shape(self, job);
        }
        self.decisions.waits.push(Wait {
            queue: line.id,
            shape: ShapeKey::of(&job.waiting.job.shape),
            first: job.waiting.job.place(),
            holds_for_rest,
            reason,
        });
    }

    /// Once a job is out of the way, one that the world does not hold may be next. The rest of the
    /// line must not take room ahead of that one.
    fn go_on_after_start(&mut self, line: &mut Line<'a>, job: Candidate<'a>) {
        if job.waiting.hides_others {
            line.cut_short();
            self.decisions.cut_short.insert(line.queue.name.clone());
        } else {
            line.push_next_of_shape(self, job);
        }
    }

    /// Takes one job through the steps of admission.
    fn admit_or_explain(
        &mut self,
        line: &mut Line<'a>,
        job: Candidate<'a>,
        has_quota: bool,
    ) -> Decision {
        let world = self.world;
        let request = job.request();

        // Step 1: a job that waits for something other than its turn blocks nobody.
        let possible = job.group.placements.get(world, request, has_quota);
        let open = possible.and_then(|all| windows::open_placements(world, request.shape, all));
        let mut placements = match open {
            Ok(placements) => placements,
            Err(reason) => return Decision::Wait(reason),
        };
        if let Some(limit) = self.accounting.spent_limit(world, request)
            && limit.holds_back(request.shape)
        {
            return Decision::Wait(Arc::new(limit.reason(world, request.shape)));
        }
        if let Some(reason) = self.wait_for_user_quota(line, job) {
            return Decision::Wait(reason);
        }

        // Step 2: the job starts in the first placement that has room for it.
        if line.queue.avoid_borrowing {
            let mut sorted = placements.to_vec();
            sorted.sort_by_key(|placement| self.current.borrowing_height(request, &placement.pool));
            placements = sorted.into();
        }
        if has_quota && !line.position.must_wait_in(line.queue) {
            for placement in placements.iter() {
                if let Some(allocation) = self.fit_now(job, placement) {
                    return Decision::Admit(allocation);
                }
            }
        }

        // Steps 3 and 4: the job has room made for it, or just waits.
        Decision::Wait(match line.position {
            Position::Front => Arc::new(self.wait_at_front(line, job, &placements)),
            Position::BehindBlockedJob => self.wait_behind_blocked_job(line, job, &placements),
        })
    }

    /// The reason to wait, if the job's owner holds as much as one user may. Once such a job is
    /// overdue, its owner's smaller jobs wait too, so that they cannot starve it.
    fn wait_for_user_quota(&self, line: &mut Line<'a>, job: Candidate<'a>) -> Option<Arc<Reason>> {
        let queue = line.queue;
        let request = job.request();
        let owner = request.shape.owner.as_str();
        let mut limited = queue.user_quota.iter();
        if !limited.any(|(resource, _)| request.shape.requests.get(resource).is_some()) {
            return None;
        }
        if let Some(reason) = line.held_users.get(owner) {
            return Some(reason.clone());
        }

        let reason = obstacles::user_quota(&self.current, queue, request)
            .or_else(|| obstacles::user_quota(&self.after_evictions, queue, request))?;
        let reason = Arc::new(reason);
        if backfill::is_overdue(queue, &job.waiting.job, self.world.now) {
            line.held_users.insert(owner, reason.clone());
        }
        Some(reason)
    }

    /// What the job would hold, if it fits `current`, `after_evictions` and every reservation that
    /// binds it.
    fn fit_now(&mut self, job: Candidate<'a>, placement: &Placement) -> Option<Allocation> {
        let allocation = self.fit(View::Both, job.request(), placement, &[])?;
        self.keep_to_reservations(job.request(), allocation, backfill::Start::Now)
    }

    fn admit(&mut self, job: Candidate<'a>, allocation: Allocation) {
        let world = self.world;
        let height = self
            .current
            .borrowing_height(job.request(), &allocation.placement.pool);
        if height > 0 {
            let highest = self.new_borrowers.entry(job.queue).or_default();
            *highest = height.max(*highest);
        }
        self.expect_to_start(&allocation);
        self.current.take(&world.catalogue, &allocation);

        let placement = &allocation.placement;
        let index = placement.cluster.expect("a job fits only a known cluster");
        let cluster = &world.clusters[index].room;
        let namespace = world.catalogue.queue(job.queue).namespace.as_ref();
        let admission = Admission {
            cluster: cluster.name.clone(),
            namespace: namespace.unwrap_or(&cluster.namespace).clone(),
            pool: placement.pool.name.clone(),
            // Pods are kept off bad nodes only where the fit has shown that the others can hold them.
            excludes_bad_nodes: placement.avoids_bad_nodes && !allocation.nodes.is_empty(),
            domains: allocation.domains,
            is_over_budget: job.is_over_budget,
        };
        self.decisions.admitted.push(Admitted {
            job: job.waiting.job.clone(),
            admission,
            nodes: allocation.nodes,
        });
    }

    /// Handles a job that cannot start and has no blocked job ahead of it. Either room is made for
    /// it, or it becomes the line's blocked job.
    fn wait_at_front(
        &mut self,
        line: &mut Line<'a>,
        job: Candidate<'a>,
        placements: &Arc<[Placement]>,
    ) -> Reason {
        // A job that fits at present is only held back by what was promised to others. Stopping
        // runs for it would be wrong.
        let fits_at_present = self.fits_at_present(job, placements);
        if !fits_at_present && let Some(reason) = self.make_room(job, placements) {
            return reason;
        }

        line.position = Position::BehindBlockedJob;
        if !job.is_over_budget {
            self.block(job, placements);
        }
        if fits_at_present {
            Reason::new(
                ReasonCode::Reserved,
                "There is room for it, but that is being kept for a job that comes first.",
            )
        } else {
            obstacles::does_not_fit(self, job.request(), placements)
        }
    }

    /// Handles a job that cannot start and stands behind a blocked one. It reserves nothing.
    fn wait_behind_blocked_job(
        &mut self,
        line: &mut Line<'a>,
        job: Candidate<'a>,
        placements: &[Placement],
    ) -> Arc<Reason> {
        if self.may_claim_own_quota(line, job)
            && !self.has_reservation(line.id)
            && !self.fits_at_present(job, placements)
            && let Some(reason) = self.make_room(job, placements)
        {
            return Arc::new(reason);
        }
        let with_quota = self.current.first_with_quota(job.request(), placements);
        let has_quota = with_quota.is_some();
        let reason = line
            .reasons_behind
            .entry(has_quota)
            .or_insert_with(|| Arc::new(obstacles::behind_blocked_job(line.queue, has_quota)));
        reason.clone()
    }

    /// Whether room may be made for a job behind a blocked one. A queue in a cohort has a right to
    /// its own quota even while its first job waits to borrow, until that job has a reservation.
    fn may_claim_own_quota(&self, line: &Line<'a>, job: Candidate<'a>) -> bool {
        let pools = self.world.catalogue.pools_of(line.id);
        line.queue.cohort.is_some()
            && line.queue.order == Order::BestEffort
            && pools
                .iter()
                .any(|pool| self.after_evictions.borrowing_height(job.request(), pool) == 0)
    }

    /// Whether the job would fit if nothing had been promised to others.
    fn fits_at_present(&mut self, job: Candidate<'a>, placements: &[Placement]) -> bool {
        let fits = |placement| {
            self.fit(View::Current, job.request(), placement, &[])
                .is_some()
        };
        placements.iter().any(fits)
    }
}
