//! One pass over the waiting jobs, which admits each or gives it a reason to wait.
//!
//! [`decide`] is the loop, and `Planner::admit_or_explain` holds the steps for one job. The crate's
//! own documentation explains the terms and has an example.

use regatta_model::queue::{Order, Queue};
use regatta_model::reason::{Reason, ReasonCode};

use crate::backfill::{self, Reservation};
use crate::obstacles;
use crate::order::{Cached, Line, Position, Turns, WaitingJob};
use crate::placements::possible_placements;
use crate::planner::Planner;
use crate::snapshot::{Admission, Candidate, Decision, Decisions, Snapshot};
use crate::state::{Allocation, ClusterState, Placement};

/// Decides what becomes of the snapshot's jobs.
///
/// `is_time_up` is asked before each job, and is told whether the pass has anything to commit yet.
/// The pass may stop at any job, because no decision depends on a later one.
pub fn decide(snapshot: &Snapshot, mut is_time_up: impl FnMut(bool) -> bool) -> Decisions {
    let mut planner = Planner::new(snapshot);
    planner.review_running_jobs();

    let mut decisions = Decisions {
        waiting: vec![None; snapshot.waiting.len()],
        ..Decisions::default()
    };
    let mut has_admitted_or_parked = false;
    let mut turns = Turns::new(snapshot, &planner.after_evictions.ledger);
    while let Some(line) = turns.next_line(&planner.after_evictions.ledger) {
        let has_work_to_commit = has_admitted_or_parked || !planner.evictions.is_empty();
        if is_time_up(has_work_to_commit) {
            decisions.ran_out_of_time = true;
            break;
        }
        let Some(WaitingJob { index, job }) = line.pop() else {
            break;
        };

        let evictions_before = planner.evictions.len();
        let decision = planner.decide_job(line, job);
        let is_parked = is_parked(&decision);

        // Once this job is out of the way, one that the snapshot left out may be next.
        if job.hides_others {
            if starts_now_or_soon(&decision) {
                // The rest of the line must not take room ahead of the jobs that were left out.
                line.cut_short();
                decisions.cut_short.insert(job.queue.clone());
            } else if is_parked {
                decisions.cut_short.insert(job.queue.clone());
            }
        }
        if planner.evictions.len() > evictions_before {
            turns.rank_cohort_again(&planner.after_evictions.ledger);
        }
        if is_parked || matches!(decision, Decision::Admit(_)) {
            has_admitted_or_parked = true;
        }
        decisions.waiting[index] = Some(decision);
    }

    let mut queues_to_revisit = decisions.cut_short.clone();
    queues_to_revisit.extend(planner.queues_to_revisit.into_iter().map(str::to_owned));
    queues_to_revisit.extend(turns.unfinished_queues().map(str::to_owned));
    decisions.queues_to_revisit = queues_to_revisit;
    decisions.evictions = planner.evictions;
    decisions
}

/// A job that could run nowhere is parked: it leaves its line until its obstacle has gone.
fn is_parked(decision: &Decision) -> bool {
    match decision {
        Decision::Admit(_) => false,
        Decision::Wait(reason) => reason.code.parks(),
    }
}

fn starts_now_or_soon(decision: &Decision) -> bool {
    match decision {
        Decision::Admit(_) => true,
        Decision::Wait(reason) => reason.code.awaits_stopping_runs(),
    }
}

impl<'a> Planner<'a> {
    /// Decides one job, and notes what that means for the rest of its line and for the next pass.
    fn decide_job(&mut self, line: &mut Line<'a>, job: &'a Candidate) -> Decision {
        // An array or a sweep fills a line with equal jobs, which all wait for the same reason.
        if let Some(last) = &line.last_wait
            && last.job.has_same_shape(job)
        {
            return Decision::Wait(last.value.clone());
        }

        let position = line.position;
        let decision = self.admit_or_explain(line, job);
        if self.needs_another_pass(line.queue, job, position, &decision) {
            self.queues_to_revisit.insert(&job.queue);
        }

        // A job that has blocked the line, or has been promised room, has changed what the next one
        // will find. Its reason therefore cannot be reused.
        if let Decision::Wait(reason) = &decision
            && line.position == position
            && !reason.code.awaits_stopping_runs()
        {
            line.last_wait = Some(Cached {
                job,
                value: reason.clone(),
            });
        }
        decision
    }

    /// Takes one job through the steps of admission.
    fn admit_or_explain(&mut self, line: &mut Line<'a>, job: &'a Candidate) -> Decision {
        let queue = line.queue;

        // Step 1: a job that waits for something other than its turn blocks nobody.
        let mut placements = match self.placements(line, job) {
            Ok(placements) => placements,
            Err(reason) => return Decision::Wait(reason),
        };
        if let Some(reason) = self.wait_for_user_quota(line, job) {
            return Decision::Wait(reason);
        }

        // Step 2: the job starts in the first placement that has room for it.
        if queue.avoid_borrowing {
            placements.sort_by_key(|placement| self.current.would_borrow(job, placement.pool));
        }
        if !line.position.must_wait_in(queue) {
            for &placement in &placements {
                if let Some(admission) = self.try_admit(job, placement) {
                    return Decision::Admit(admission);
                }
            }
        }

        // Steps 3 and 4: the job has room made for it, or just waits.
        let reason = match line.position {
            Position::Front => self.wait_at_front(line, job, &placements),
            Position::BehindBlockedJob => self.wait_behind_blocked_job(queue, job, &placements),
        };
        Decision::Wait(reason)
    }

    /// The job's [`possible_placements`], reused from the previous job if that has the same needs.
    fn placements(
        &self,
        line: &mut Line<'a>,
        job: &'a Candidate,
    ) -> Result<Vec<Placement<'a>>, Reason> {
        if let Some(last) = &line.last_placements
            && last.job.has_same_needs(job)
        {
            return Ok(last.value.clone());
        }
        let placements = possible_placements(&self.empty, line.queue, job)?;
        line.last_placements = Some(Cached {
            job,
            value: placements.clone(),
        });
        Ok(placements)
    }

    /// The reason to wait, if the job's owner holds as much as one user may. Once such a job is
    /// overdue, its owner's smaller jobs wait too, so that they cannot starve it.
    fn wait_for_user_quota(&self, line: &mut Line<'a>, job: &'a Candidate) -> Option<Reason> {
        let queue = line.queue;
        let counts_against_user_quota = queue
            .user_quota
            .iter()
            .any(|(resource, _)| job.requests.get(resource).is_some());
        if counts_against_user_quota && let Some(reason) = line.held_users.get(job.owner.as_str()) {
            return Some(reason.clone());
        }

        let reason = obstacles::user_quota(&self.current, queue, job)
            .or_else(|| obstacles::user_quota(&self.after_evictions, queue, job))?;
        if backfill::is_overdue(queue, job, self.snapshot.now) {
            line.held_users.insert(&job.owner, reason.clone());
        }
        Some(reason)
    }

    /// Admits the job if it fits `current`, `after_evictions` and every reservation that binds it.
    /// It then takes its allocation in each of those states.
    fn try_admit(&mut self, job: &'a Candidate, placement: Placement<'a>) -> Option<Admission> {
        // Most jobs that have to wait lack quota, which is cheap to find out.
        if !self.current.has_quota(job, placement.pool) {
            return None;
        }

        let mut states = vec![&self.current, &self.after_evictions];
        let mut binding_reservations = Vec::new();
        for (index, reservation) in self.reservations.iter().enumerate() {
            if reservation.binds(&self.current, job, placement.pool) {
                states.push(&reservation.state);
                binding_reservations.push(index);
            }
        }
        let allocation = ClusterState::fit(&states, job, placement)?;

        self.current.take(&allocation);
        self.after_evictions.take(&allocation);
        for index in binding_reservations {
            self.reservations[index].state.take(&allocation);
        }
        Some(admission(self.snapshot, allocation))
    }

    /// Handles a job that cannot start and has no blocked job ahead of it. Either room is made for
    /// it, or it becomes the line's blocked job.
    fn wait_at_front(
        &mut self,
        line: &mut Line<'a>,
        job: &'a Candidate,
        placements: &[Placement<'a>],
    ) -> Reason {
        let queue = line.queue;
        // A job that fits at present is only held back by what was promised to others. Stopping
        // runs for it would be wrong.
        let fits_at_present = self.fits_at_present(job, placements);
        if !fits_at_present && let Some(reason) = self.make_room(queue, job, placements) {
            return reason;
        }

        line.position = Position::BehindBlockedJob;
        self.reserve(queue, job, placements);
        if fits_at_present {
            Reason::new(
                ReasonCode::Reserved,
                "There is room for it, but that is being kept for a job that comes first.",
            )
        } else {
            obstacles::does_not_fit(&self.current, job, placements)
        }
    }

    /// Handles a job that cannot start and stands behind a blocked one. It reserves nothing.
    fn wait_behind_blocked_job(
        &mut self,
        queue: &'a Queue,
        job: &'a Candidate,
        placements: &[Placement<'a>],
    ) -> Reason {
        if self.may_claim_own_quota(queue, job, placements)
            && !self.fits_at_present(job, placements)
            && let Some(reason) = self.make_room(queue, job, placements)
        {
            return reason;
        }
        obstacles::behind_blocked_job(&self.current, job, placements)
    }

    /// Whether room may be made for a job behind a blocked one. A queue in a cohort has a right to
    /// its own quota even while its first job waits to borrow, until that job has a reservation.
    fn may_claim_own_quota(
        &self,
        queue: &Queue,
        job: &Candidate,
        placements: &[Placement<'a>],
    ) -> bool {
        if queue.cohort.is_none() || queue.order != Order::BestEffort {
            return false;
        }
        let is_within_own_quota = placements
            .iter()
            .any(|placement| !self.after_evictions.would_borrow(job, placement.pool));
        is_within_own_quota
            && self
                .reservations
                .iter()
                .all(|reservation| reservation.job.queue != job.queue)
    }

    /// Whether the job would fit if nothing had been promised to others.
    fn fits_at_present(&self, job: &'a Candidate, placements: &[Placement<'a>]) -> bool {
        ClusterState::first_fit(&[&self.current], job, placements).is_some()
    }

    fn reserve(&mut self, queue: &Queue, job: &'a Candidate, placements: &[Placement<'a>]) {
        let endings = self.known_endings();
        let reservation = Reservation::for_blocked_job(
            &self.after_evictions,
            queue,
            job,
            placements,
            &endings,
            &self.allocations,
        );
        if let Some(reservation) = reservation {
            self.reservations.push(reservation);
        }
    }

    /// Whether the decision could change although nothing changes in the job's queue or cohort.
    ///
    /// Such a change marks the queue as dirty, which brings it into a pass anyway. So a job that
    /// waits only for quota costs nothing in the meantime, but one that waits for nodes, a cluster
    /// or the clock must be looked at in every pass.
    fn needs_another_pass(
        &self,
        queue: &Queue,
        job: &Candidate,
        position: Position,
        decision: &Decision,
    ) -> bool {
        let reason = match decision {
            // A gang has to be withdrawn if it does not start in time.
            Decision::Admit(_) => return job.is_gang(),
            Decision::Wait(reason) => reason,
        };
        match reason.code {
            ReasonCode::QueueHeld | ReasonCode::UserQuota => false,
            ReasonCode::Quota | ReasonCode::Queued | ReasonCode::Reserved => {
                !position.must_wait_in(queue) && self.has_unreserved_quota(queue, job)
            }
            // If the job waits for a stopping run's quota, the end of that run marks the queue as
            // dirty. If the run's cluster goes out of reach instead, nothing does, which matters
            // only where another cluster may then offer the job a way.
            ReasonCode::Next if self.snapshot.clusters.len() == 1 => queue
                .allotments()
                .iter()
                .any(|allotment| self.current.has_quota(job, &allotment.pool)),
            _ => true,
        }
    }

    /// Whether some pool has quota for the job that is not kept for another, whatever the nodes.
    fn has_unreserved_quota(&self, queue: &Queue, job: &Candidate) -> bool {
        queue
            .allotments()
            .iter()
            .any(|allotment| self.has_unreserved_quota_in(&allotment.pool, job))
    }

    fn has_unreserved_quota_in(&self, pool: &str, job: &Candidate) -> bool {
        if !self.current.has_quota(job, pool) || !self.after_evictions.has_quota(job, pool) {
            return false;
        }
        self.reservations
            .iter()
            .filter(|reservation| reservation.job.id != job.id)
            .filter(|reservation| reservation.binds(&self.current, job, pool))
            .all(|reservation| reservation.state.has_quota(job, pool))
    }
}

/// Puts an allocation into the form in which the caller records it.
fn admission(snapshot: &Snapshot, allocation: Allocation<'_>) -> Admission {
    let placement = allocation.placement;
    let cluster = &snapshot.clusters[placement.cluster];
    let queue = &snapshot.queues[&allocation.job.queue];
    let namespace = queue.namespace.as_ref().unwrap_or(&cluster.namespace);
    // Pods are kept off bad nodes only where the fit has shown that the other nodes can hold them.
    let has_checked_nodes = !allocation.node_fit.nodes.is_empty();
    Admission {
        cluster: cluster.name.clone(),
        namespace: namespace.clone(),
        pool: placement.pool.to_owned(),
        domains: allocation.node_fit.domains,
        excludes_bad_nodes: has_checked_nodes && !placement.excluded_nodes.is_empty(),
    }
}
