//! Choosing the fewest victims that make room for a job. The search works on copies, and changes
//! nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use regatta_model::DateTime;
use regatta_model::queue::quota::Ledger;
use regatta_model::queue::tree::MemberId;
use regatta_model::queue::{Queue, Reclaim};
use regatta_model::units::quantity::Quantity;

use super::candidates::Stoppable;
use crate::order::{Candidate, Score};
use crate::planner::Planner;
use crate::state::{Allocation, ClusterState, Placement};
use crate::world::World;
use crate::world::runs::{Moment, Run};

/// Up to this many runs, the job is tried after each one that is taken away. A try can take far
/// longer than that, so from there on it is tried after each further quarter.
const TRIED_ONE_BY_ONE: usize = 64;
/// Fair sharing chooses among this many of the first candidates of each queue.
const CHOICES_PER_QUEUE: usize = 8;

/// The runs to stop for a job, and what the job will hold once they have gone.
pub struct Preemption<'a> {
    pub victims: Vec<&'a Run>,
    pub allocation: Allocation,
}

/// What a search has come across.
#[derive(Clone, Copy, Default)]
pub struct Effort {
    pub candidates: usize,
    /// When the first run that is still within its `minRuntime` can be stopped.
    pub next_candidate_at: Option<DateTime>,
}

pub struct VictimSearch<'a, 'p> {
    pub(super) world: &'a World,
    pub(super) planner: &'p Planner<'a>,
    pub(super) job: Candidate<'a>,
    pub(super) queue: &'a Queue,
    pub effort: Effort,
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
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct VictimRank {
    is_working: bool,
    is_in_own_queue: bool,
    priority: i32,
    size: Reverse<Score>,
    admission: Reverse<Moment>,
}

/// The order in which fair sharing stops candidates. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FairShareRank {
    is_working: bool,
    /// Whether stopping the run leaves its side with a smaller share than the job's will have.
    overshoots: bool,
    share: Reverse<Score>,
    victim: VictimRank,
    queue: MemberId,
    index: usize,
}

/// Where the job is to fit, and how far up the tree it may then borrow.
#[derive(Clone, Copy)]
struct Goal<'g> {
    placement: &'g Placement,
    height: usize,
}

impl<'a, 'p> VictimSearch<'a, 'p> {
    pub fn new(planner: &'p Planner<'a>, job: Candidate<'a>) -> Self {
        Self {
            world: planner.world,
            planner,
            job,
            queue: planner.world.catalogue.queue(job.queue),
            effort: Effort::default(),
        }
    }

    /// Tries the grounds that the job's queue allows, until one makes room: taking back what was
    /// lent, a higher priority within the queue, and fair sharing.
    pub fn find_victims(&mut self, placement: &Placement) -> Option<Preemption<'a>> {
        let settings = self.queue.preemption;
        let may_reclaim = settings.reclaim != Reclaim::Never;
        let own = self.own_candidates();
        let anywhere = Goal {
            placement,
            height: usize::MAX,
        };
        let mut found = None;
        if may_reclaim {
            found = self.reclaim(placement, &own);
        }
        found = found.or_else(|| self.fewest_victims(anywhere, own));
        if found.is_none() && may_reclaim && settings.fair_share {
            found = self.share_fairly(anywhere);
        }
        // If the job fits without victims, it is a reservation that keeps it out.
        found.filter(|preemption| !preemption.victims.is_empty())
    }

    /// Takes back the queue's own quota, or else its cohort's from outside that cohort, and so on
    /// up. Borrowers are stopped first, and then lower priorities in the job's own queue.
    fn reclaim(&mut self, placement: &Placement, own: &[Stoppable<'a>]) -> Option<Preemption<'a>> {
        let cohorts_above = self.world.catalogue.tree().path(self.job.queue).count() - 1;
        let state = &self.planner.after_evictions;
        // Only stopping the queue's own runs can bring the job down.
        let lowest = if own.is_empty() {
            state.borrowing_height(self.job.request(), &placement.pool)
        } else {
            0
        };
        (lowest..cohorts_above).find_map(|height| {
            let pool = &placement.pool.name;
            let mut candidates = self.borrowing_candidates(pool, |level, _| level >= height);
            if candidates.is_empty() {
                return None;
            }
            candidates.extend(own);
            self.fewest_victims(Goal { placement, height }, candidates)
        })
    }

    /// Stops the latest runs, unless stopping the largest needs fewer victims.
    fn fewest_victims(
        &self,
        goal: Goal<'_>,
        mut candidates: Vec<Stoppable<'a>>,
    ) -> Option<Preemption<'a>> {
        if candidates.is_empty() {
            return None;
        }
        let mut in_order = |preference: Preference| {
            candidates.sort_by_cached_key(|candidate| self.rank(*candidate, preference));
            let mut left = candidates.iter().copied();
            self.choose_victims(goal, |ledger| {
                left.find(|candidate| self.is_still_candidate(ledger, *candidate))
            })
        };
        let cost = |choice: &Preemption<'_>| {
            let victims = choice.victims.iter();
            victims.filter(|run| !run.running.is_held).count()
        };
        let latest = in_order(Preference::Latest)?;
        if cost(&latest) > 1
            && let Some(largest) = in_order(Preference::Largest)
            && cost(&largest) < cost(&latest)
        {
            return Some(largest);
        }
        Some(latest)
    }

    /// Removes candidates from a copy of the state until the job fits, and then puts back those
    /// that prove unnecessary.
    fn choose_victims(
        &self,
        goal: Goal<'_>,
        mut next: impl FnMut(&Ledger) -> Option<Stoppable<'a>>,
    ) -> Option<Preemption<'a>> {
        let catalogue = &self.world.catalogue;
        let mut state = self.planner.after_evictions.clone();
        let mut removed: Vec<&Run> = Vec::new();
        let mut allocation = loop {
            if let Some(allocation) = self.fit(&state, goal) {
                break allocation;
            }
            let before = removed.len();
            let step = if before < TRIED_ONE_BY_ONE {
                1
            } else {
                before / 4
            };
            while removed.len() < before + step
                && let Some(candidate) = next(&state.ledger)
            {
                state.release(catalogue, &candidate.run.allocation);
                removed.push(candidate.run);
            }
            if removed.len() == before {
                return None;
            }
        };

        // A run that was removed late may have made earlier ones unnecessary.
        let mut victims = Vec::new();
        for run in removed.into_iter().rev() {
            state.take(catalogue, &run.allocation);
            if self.still_fits(&state, goal, &allocation, run) {
                continue;
            }
            if let Some(elsewhere) = self.fit(&state, goal) {
                allocation = elsewhere;
            } else {
                state.release(catalogue, &run.allocation);
                victims.push(run);
            }
        }
        Some(Preemption {
            victims,
            allocation,
        })
    }

    /// What the job would hold in this state, if it fits in a way that meets the goal.
    fn fit(&self, state: &ClusterState, goal: Goal<'_>) -> Option<Allocation> {
        let request = self.job.request();
        if state.borrowing_height(request, &goal.placement.pool) > goal.height {
            return None;
        }
        self.world.fit(state, request, goal.placement)
    }

    /// A quick check that an allocation is still good after a run has been put back.
    fn still_fits(
        &self,
        state: &ClusterState,
        goal: Goal<'_>,
        allocation: &Allocation,
        run: &Run,
    ) -> bool {
        let request = self.job.request();
        let pool = &goal.placement.pool;
        let is_taken = |node: usize| allocation.nodes.iter().any(|usage| usage.node == node);
        let has_slot = |cluster: usize| state.free_slots(self.world, cluster) > 0;
        !run.allocation.nodes.iter().any(|its| is_taken(its.node))
            && state.has_quota(request, pool)
            && state.borrowing_height(request, pool) <= goal.height
            && goal.placement.cluster.is_some_and(has_slot)
    }

    fn rank(&self, candidate: Stoppable<'a>, preference: Preference) -> VictimRank {
        let key = candidate.run.victim_key();
        let size = match preference {
            Preference::Latest => 0.0,
            Preference::Largest => self.useful_size(candidate.run),
        };
        VictimRank {
            is_working: key.is_working,
            is_in_own_queue: candidate.rivalry.is_none(),
            priority: key.priority,
            size: Reverse(Score::of(size)),
            admission: key.admission,
        }
    }

    /// How much of the job's needs the run holds. Each resource adds a fraction of at most 1.
    fn useful_size(&self, run: &Run) -> f64 {
        let mut size = 0.0;
        for (resource, wanted) in self.job.waiting.job.shape.requests.iter() {
            if wanted > Quantity::ZERO {
                let held = run.allocation.charge().get(resource).unwrap_or_default();
                size += held.ratio(wanted).min(1.0);
            }
        }
        size
    }

    /// Stops runs whose side of the tree has a larger share than the job's side will have with the
    /// job. The largest share therefore falls with each preemption, so queues cannot preempt one
    /// another for ever.
    fn share_fairly(&mut self, goal: Goal<'_>) -> Option<Preemption<'a>> {
        let pool = &goal.placement.pool.name;
        let with_job = self.with_job(&self.planner.after_evictions.ledger, pool);
        let candidates = self.borrowing_candidates(pool, |_, rivalry| {
            with_job.share(rivalry.other) > with_job.share(rivalry.own)
        });
        if candidates.is_empty() {
            return None;
        }
        // Each queue's candidates come in the order in which its runs are stopped.
        let mut by_queue: BTreeMap<MemberId, VecDeque<Stoppable<'a>>> = BTreeMap::new();
        for candidate in candidates {
            let of_queue = by_queue.entry(candidate.run.allocation.queue).or_default();
            of_queue.push_back(candidate);
        }
        self.choose_victims(goal, |ledger| {
            let best = self.next_by_share(ledger, pool, &by_queue)?;
            by_queue.get_mut(&best.queue)?.remove(best.index)
        })
    }

    fn next_by_share(
        &self,
        ledger: &Ledger,
        pool: &str,
        by_queue: &BTreeMap<MemberId, VecDeque<Stoppable<'a>>>,
    ) -> Option<FairShareRank> {
        let mut with_job = self.with_job(ledger, pool);
        let mut ranks = Vec::new();
        for (&queue, candidates) in by_queue {
            let live = candidates.iter().enumerate();
            let live = live.filter(|(_, it)| self.is_still_candidate(ledger, **it));
            for (index, &candidate) in live.take(CHOICES_PER_QUEUE) {
                let rivalry = candidate.rivalry?;
                let own_share = with_job.share(rivalry.own);
                let share = with_job.share(rivalry.other);
                if share <= own_share {
                    break;
                }
                let charge = candidate.run.allocation.charge();
                with_job.refund(queue, pool, charge);
                let overshoots = with_job.share(rivalry.other) < own_share;
                with_job.charge(queue, pool, charge);
                ranks.push(FairShareRank {
                    is_working: !candidate.run.running.is_held,
                    overshoots,
                    share: Reverse(Score::of(share)),
                    victim: self.rank(candidate, Preference::Latest),
                    queue,
                    index,
                });
            }
        }
        ranks.into_iter().min()
    }

    fn with_job(&self, ledger: &Ledger, pool: &str) -> Ledger {
        let mut ledger = ledger.clone();
        ledger.charge(self.job.queue, pool, &self.job.waiting.job.shape.requests);
        ledger
    }
}
