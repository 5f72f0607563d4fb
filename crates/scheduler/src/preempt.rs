//! Making room for a job that does not fit at present.
//!
//! The job is first offered what the stopping runs will free. Failing that, victims are chosen: as
//! few as will do, and none unless they are enough. Either way the job does not start in this pass.
//! It takes its room in `after_evictions`, which keeps the jobs after it out of that room.

use std::cmp::Reverse;

use regatta_model::queue::{Queue, Reclaim};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use crate::planner::Planner;
use crate::snapshot::{Candidate, Eviction};
use crate::state::{Allocation, ClusterState, Placement};

/// The runs to stop for a job, and what the job will hold once they have gone.
struct Preemption<'a> {
    /// The runs' indexes in the snapshot.
    victims: Vec<usize>,
    allocation: Allocation<'a>,
}

enum SearchOutcome<'a> {
    /// The queue's rules allow the job to stop no run.
    NoCandidates,
    /// The job may stop some runs, but no choice among them makes room for it.
    NotEnough,
    Found(Preemption<'a>),
}

impl<'a> Planner<'a> {
    /// Promises the job room, and stops runs for that if it is needed and allowed. Returns the
    /// job's reason to wait in the meantime, or `None` if no room can be made.
    pub fn make_room(
        &mut self,
        queue: &'a Queue,
        job: &'a Candidate,
        placements: &[Placement<'a>],
    ) -> Option<Reason> {
        if let Some(allocation) = self.fit_after_evictions(job, placements) {
            self.after_evictions.take(&allocation);
            for reservation in &mut self.reservations {
                reservation.state.take(&allocation);
            }
            if job.is_preempting {
                return Some(preempting_reason());
            }
            let message = "It starts when the jobs that are stopping have gone.";
            return Some(Reason::new(ReasonCode::Next, message));
        }

        match self.search_for_victims(queue, job, placements) {
            SearchOutcome::NoCandidates => None,
            SearchOutcome::NotEnough => {
                // A change on the nodes could make the candidates enough, and marks no queue dirty.
                self.queues_to_revisit.insert(&job.queue);
                None
            }
            SearchOutcome::Found(preemption) => {
                self.queues_to_revisit.insert(&job.queue);
                for run in preemption.victims {
                    let eviction = Eviction::of(self.allocations[run].job, job);
                    self.evict(run, eviction);
                }
                // Unlike above, the reservations are not charged. `evict` does not release the
                // victims from their states, so the room that passes to this job would count twice.
                // This is not exact: the job may take more than its victims hold, and a timed
                // reservation has already released the victims that would have ended by its time.
                self.after_evictions.take(&preemption.allocation);
                Some(preempting_reason())
            }
        }
    }

    /// What the job would hold, if the runs that are already on their way out free enough for it.
    fn fit_after_evictions(
        &self,
        job: &'a Candidate,
        placements: &[Placement<'a>],
    ) -> Option<Allocation<'a>> {
        let mut states = vec![&self.after_evictions];
        // What has been freed for a job is that job's, whatever others have reserved.
        if !job.is_preempting {
            for reservation in &self.reservations {
                if reservation.applies_to_queue_of(job) {
                    states.push(&reservation.state);
                }
            }
        }
        ClusterState::first_fit(&states, job, placements)
    }

    /// Looks for victims in each of the placements in turn.
    fn search_for_victims(
        &self,
        queue: &'a Queue,
        job: &'a Candidate,
        placements: &[Placement<'a>],
    ) -> SearchOutcome<'a> {
        let snapshot = self.after_evictions.snapshot;
        let mut outcome = SearchOutcome::NoCandidates;
        let mut stoppable = Vec::new();
        for run in self.staying_runs() {
            let allocation = &self.allocations[run];
            let is_held = snapshot.running[run].is_held;
            if !is_held && snapshot.is_too_young_to_stop(&snapshot.running[run]) {
                // Time alone will make a candidate of it, and marks no queue dirty.
                outcome = SearchOutcome::NotEnough;
            } else if is_held || !allocation.job.is_protected {
                stoppable.push(StoppableRun {
                    run,
                    allocation,
                    is_held,
                });
            }
        }

        for &placement in placements {
            let search = VictimSearch {
                after_evictions: &self.after_evictions,
                stoppable: &stoppable,
                job,
                queue,
                placement,
            };
            if !search.has_candidates() {
                continue;
            }
            // If the job fits without victims, it is a reservation that keeps it out.
            if let Some(preemption) = search.find_victims()
                && !preemption.victims.is_empty()
            {
                return SearchOutcome::Found(preemption);
            }
            outcome = SearchOutcome::NotEnough;
        }
        outcome
    }
}

fn preempting_reason() -> Reason {
    Reason::new(
        ReasonCode::Preempting,
        "Other jobs are being stopped to make room for it.",
    )
}

/// The grounds on which runs are stopped. They are tried in this order.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    /// Stops runs of borrowing queues, and then lower priorities in the job's own queue. The job
    /// must end up within its queue's own quota.
    Reclaim,
    /// Stops only runs of a lower priority in the job's own queue.
    WithinQueue,
    /// Stops runs of queues whose share is larger than that of the job's queue would be.
    FairShare,
}

/// Which of two candidates with the same priority is stopped first.
#[derive(Clone, Copy)]
enum Preference {
    /// The run that was admitted last loses the least work.
    Latest,
    /// Large runs make room with the fewest victims.
    Largest,
}

/// The order in which candidates are stopped. Fields are compared from the top, and the least goes
/// first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct VictimRank {
    is_working: bool,
    is_in_own_queue: bool,
    priority: i32,
    /// A size is never negative, so the bits of the float sort as the float does.
    size_bits: Reverse<u64>,
    /// The run's index in the snapshot, which is in the order of admission.
    run: Reverse<usize>,
}

/// The order in which fair sharing stops candidates. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FairShareRank {
    is_working: bool,
    /// Whether stopping the run leaves its queue with a smaller share than the job's will have.
    overshoots: bool,
    /// The share of the run's queue, as the bits of a positive float.
    share_bits: Reverse<u64>,
    /// The run's index among the candidates, which are sorted by [`VictimRank`].
    candidate: usize,
}

/// A run that is not protected, can be reached, and is not on its way out already.
#[derive(Clone, Copy)]
struct StoppableRun<'a, 's> {
    /// The run's index in the snapshot.
    run: usize,
    allocation: &'s Allocation<'a>,
    is_held: bool,
}

/// The search for one job's victims in one placement. It works on copies, and changes nothing.
struct VictimSearch<'a, 's> {
    after_evictions: &'s ClusterState<'a>,
    stoppable: &'s [StoppableRun<'a, 's>],
    job: &'a Candidate,
    queue: &'a Queue,
    placement: Placement<'a>,
}

impl<'a, 's> VictimSearch<'a, 's> {
    /// Whether the job may stop any run at all. This is much cheaper than the search itself.
    fn has_candidates(&self) -> bool {
        let may_reclaim = self.may_reclaim();
        self.stoppable.iter().any(|stoppable| {
            let allocation = stoppable.allocation;
            if self.is_in_own_queue(allocation) {
                return self.may_stop(allocation, Policy::WithinQueue);
            }
            may_reclaim
                && self.may_stop(allocation, Policy::Reclaim)
                && self.borrows_what_job_needs(self.after_evictions, allocation)
        })
    }

    /// Tries each policy that the job's queue allows, until one makes room.
    fn find_victims(&self) -> Option<Preemption<'a>> {
        if self.may_reclaim()
            && let Some(preemption) = self.fewest_victims(Policy::Reclaim)
        {
            return Some(preemption);
        }
        if let Some(preemption) = self.fewest_victims(Policy::WithinQueue) {
            return Some(preemption);
        }
        if self.may_reclaim() && self.queue.preemption.fair_share {
            return self.choose_victims(Policy::FairShare, Preference::Latest);
        }
        None
    }

    /// Stops the latest runs, unless stopping the largest needs fewer victims.
    fn fewest_victims(&self, policy: Policy) -> Option<Preemption<'a>> {
        let latest = self.choose_victims(policy, Preference::Latest)?;
        let running = &self.after_evictions.snapshot.running;
        let cost = |choice: &Preemption<'_>| {
            choice
                .victims
                .iter()
                .filter(|run| !running[**run].is_held)
                .count()
        };
        if cost(&latest) > 1
            && let Some(largest) = self.choose_victims(policy, Preference::Largest)
            && cost(&largest) < cost(&latest)
        {
            return Some(largest);
        }
        Some(latest)
    }

    /// Removes candidates from a copy of the state until the job fits, and then puts back those
    /// that prove unnecessary.
    fn choose_victims(&self, policy: Policy, preference: Preference) -> Option<Preemption<'a>> {
        let mut candidates = self.candidates(policy, preference);
        let mut state = self.after_evictions.clone();
        let mut removed = Vec::new();
        while self.fit(&state, policy).is_none() {
            let next = match policy {
                Policy::Reclaim | Policy::WithinQueue => self.next_in_order(&state, &candidates)?,
                Policy::FairShare => self.next_by_share(&state, &candidates)?,
            };
            let candidate = candidates.remove(next);
            state.release(candidate.allocation);
            removed.push(candidate);
        }

        // A run that was removed late may have made earlier ones unnecessary.
        let mut victims = Vec::new();
        for candidate in removed.into_iter().rev() {
            state.take(candidate.allocation);
            if self.fit(&state, policy).is_none() {
                state.release(candidate.allocation);
                victims.push(candidate.run);
            }
        }
        let allocation = self.fit(&state, policy)?;
        Some(Preemption {
            victims,
            allocation,
        })
    }

    /// What the job would hold in this state, if it fits in a way that the policy accepts.
    fn fit(&self, state: &ClusterState<'a>, policy: Policy) -> Option<Allocation<'a>> {
        if policy == Policy::Reclaim && state.would_borrow(self.job, self.placement.pool) {
            return None;
        }
        ClusterState::fit(&[state], self.job, self.placement)
    }

    /// The runs that the policy allows the job to stop, in the order in which they are tried.
    fn candidates(&self, policy: Policy, preference: Preference) -> Vec<StoppableRun<'a, 's>> {
        let mut candidates: Vec<_> = self
            .stoppable
            .iter()
            .copied()
            .filter(|stoppable| self.may_stop(stoppable.allocation, policy))
            .collect();
        candidates.sort_by_key(|candidate| {
            let allocation = candidate.allocation;
            let size = match preference {
                Preference::Latest => 0.0,
                Preference::Largest => self.useful_size(allocation.job),
            };
            VictimRank {
                is_working: !candidate.is_held,
                is_in_own_queue: self.is_in_own_queue(allocation),
                priority: allocation.job.priority,
                size_bits: Reverse(size.to_bits()),
                run: Reverse(candidate.run),
            }
        });
        candidates
    }

    /// How much of the job's needs `other` holds. Each resource adds a fraction of at most 1.
    fn useful_size(&self, other: &Candidate) -> f64 {
        let mut size = 0.0;
        for (resource, wanted) in self.job.requests.iter() {
            if wanted > Quantity::ZERO {
                let held = other.requests.get(resource).unwrap_or_default();
                size += held.ratio(wanted).min(1.0);
            }
        }
        size
    }

    /// The index of the first candidate that may still be stopped. Another queue's runs are safe
    /// as soon as that queue is back within its quota.
    fn next_in_order(
        &self,
        state: &ClusterState<'a>,
        candidates: &[StoppableRun<'a, 's>],
    ) -> Option<usize> {
        candidates.iter().position(|candidate| {
            self.is_in_own_queue(candidate.allocation)
                || self.borrows_what_job_needs(state, candidate.allocation)
        })
    }

    /// The index of the candidate that fair sharing stops next.
    ///
    /// Its queue must have a larger share than the job's queue will have with the job. The largest
    /// share therefore falls with each preemption, so queues cannot preempt one another for ever.
    fn next_by_share(
        &self,
        state: &ClusterState<'a>,
        candidates: &[StoppableRun<'a, 's>],
    ) -> Option<usize> {
        let mut with_job = state.ledger.clone();
        with_job.charge(&self.job.queue, self.placement.pool, &self.job.requests);
        let own_share = with_job.share(&self.job.queue);

        let mut ranks = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            let allocation = candidate.allocation;
            if !self.borrows_what_job_needs(state, allocation) {
                continue;
            }
            let victim = allocation.job;
            let share = with_job.share(&victim.queue);
            if share > own_share {
                let mut without_victim = with_job.clone();
                without_victim.refund(&victim.queue, allocation.placement.pool, &victim.requests);
                ranks.push(FairShareRank {
                    is_working: !candidate.is_held,
                    overshoots: without_victim.share(&victim.queue) < own_share,
                    share_bits: Reverse(share.to_bits()),
                    candidate: index,
                });
            }
        }
        let best = ranks.into_iter().min()?;
        Some(best.candidate)
    }

    fn may_reclaim(&self) -> bool {
        self.queue.cohort.is_some() && self.queue.preemption.reclaim != Reclaim::Never
    }

    fn is_in_own_queue(&self, allocation: &Allocation<'_>) -> bool {
        allocation.job.queue == self.job.queue
    }

    /// Whether the policy and the settings of the job's queue allow the job to stop this run.
    fn may_stop(&self, allocation: &Allocation<'_>, policy: Policy) -> bool {
        let settings = &self.queue.preemption;
        let has_lower_priority = allocation.job.priority < self.job.priority;
        if self.is_in_own_queue(allocation) {
            return policy != Policy::FairShare && settings.within_queue && has_lower_priority;
        }
        if policy == Policy::WithinQueue {
            return false;
        }
        let queues = &self.after_evictions.snapshot.queues;
        let is_in_cohort = queues
            .get(&allocation.job.queue)
            .is_some_and(|other| other.cohort == self.queue.cohort);
        is_in_cohort
            && allocation.placement.pool == self.placement.pool
            && (has_lower_priority || settings.reclaim == Reclaim::Any)
    }

    /// Whether the run's queue is above its quota in a resource that both the run and the job
    /// request.
    fn borrows_what_job_needs(
        &self,
        state: &ClusterState<'_>,
        allocation: &Allocation<'_>,
    ) -> bool {
        let victim = allocation.job;
        let pool = allocation.placement.pool;
        let borrowed = state
            .ledger
            .borrowed(&victim.queue, pool, &Resources::default());
        borrowed
            .iter()
            .any(|(resource, _)| requests(self.job, resource) && requests(victim, resource))
    }
}

fn requests(job: &Candidate, resource: &str) -> bool {
    job.requests
        .get(resource)
        .is_some_and(|amount| amount > Quantity::ZERO)
}
