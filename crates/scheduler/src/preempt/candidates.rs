//! Which runs a job may stop.
//!
//! Its own queue's runs may be stopped if they have a lower priority. Another queue's run may be
//! stopped only while it is *borrowing*: its queue is above its quota, and so is each cohort on the
//! way up to the one where the two queues meet. That is Kueue's rule for hierarchical cohorts.

use regatta_model::queue::Reclaim;
use regatta_model::queue::quota::Ledger;
use regatta_model::queue::tree::MemberId;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use super::search::VictimSearch;
use crate::world::runs::Run;

/// A run that may be stopped.
#[derive(Clone, Copy)]
pub struct Stoppable<'a> {
    pub run: &'a Run,
    /// It is `None` for a run of the job's own queue.
    pub rivalry: Option<Rivalry>,
}

/// The two members of one cohort that the job and a run of another queue lie under.
#[derive(Clone, Copy)]
pub struct Rivalry {
    pub own: MemberId,
    pub other: MemberId,
}

impl<'a> VictimSearch<'a, '_> {
    /// The runs of the job's own queue that have a lower priority.
    pub fn own_candidates(&mut self) -> Vec<Stoppable<'a>> {
        let mut candidates = Vec::new();
        if self.queue.preemption.within_queue {
            self.add_runs_of(self.job.queue, None, &mut candidates);
        }
        candidates
    }

    /// The runs that borrow in the pool, under those of the job's rivals that `is_fair_game` allows.
    /// It is told how many levels above the job's queue the rivalry is.
    pub fn borrowing_candidates(
        &mut self,
        pool: &str,
        is_fair_game: impl Fn(usize, Rivalry) -> bool,
    ) -> Vec<Stoppable<'a>> {
        let tree = self.world.catalogue.tree();
        let ledger = &self.planner.after_evictions.ledger;
        let wanted = &self.job.waiting.job.shape.requests;
        let borrows = |member: MemberId| {
            let mut borrowed = ledger.borrowed(member, pool);
            borrowed.any(|resource| requests(wanted, resource))
        };
        let mut candidates = Vec::new();
        for (level, own) in tree.path(self.job.queue).enumerate() {
            let cohort = tree.member(own).parent;
            for &other in cohort.iter().flat_map(|id| &tree.member(*id).children) {
                let rivalry = Rivalry { own, other };
                if other == own || !borrows(other) || !is_fair_game(level, rivalry) {
                    continue;
                }
                let mut borrowers = vec![other];
                while let Some(member) = borrowers.pop() {
                    if tree.is_queue(member) {
                        self.add_runs_of(member, Some(rivalry), &mut candidates);
                    }
                    let children = tree.member(member).children.iter().copied();
                    borrowers.extend(children.filter(|child| borrows(*child)));
                }
            }
        }
        candidates.retain(|candidate| candidate.run.allocation.pool() == pool);
        candidates
    }

    fn add_runs_of(
        &mut self,
        queue: MemberId,
        rivalry: Option<Rivalry>,
        candidates: &mut Vec<Stoppable<'a>>,
    ) {
        let world = self.world;
        let takes_any = rivalry.is_some() && self.queue.preemption.reclaim == Reclaim::Any;
        let min_runtime = world.catalogue.queue(queue).preemption.min_runtime;
        for (key, run) in &world.runs.by_queue[queue.0] {
            if !takes_any && key.priority >= self.job.waiting.job.priority {
                // The working runs come last, and in the order of their priorities.
                if key.is_working {
                    break;
                }
                continue;
            }
            let running = &run.running;
            if !running.can_be_stopped() || !self.planner.is_staying(run) {
                continue;
            }
            let of_age_at = min_runtime.map(|least| running.began_at() + least.as_delta());
            match of_age_at.filter(|time| *time > world.now && !running.is_held) {
                Some(time) => {
                    let next = &mut self.effort.next_candidate_at;
                    *next = Some(next.map_or(time, |earlier| earlier.min(time)));
                }
                None => {
                    self.effort.candidates += 1;
                    candidates.push(Stoppable { run, rivalry });
                }
            }
        }
    }

    /// Whether the run may still be stopped. Another queue's runs are safe as soon as it, or a cohort
    /// on the way, is back within its quota of all that both the run and the job request.
    pub fn is_still_candidate(&self, ledger: &Ledger, candidate: Stoppable<'a>) -> bool {
        let Some(rivalry) = candidate.rivalry else {
            return true;
        };
        let allocation = &candidate.run.allocation;
        let wanted = &self.job.waiting.job.shape.requests;
        let is_contested =
            |resource: &str| requests(wanted, resource) && requests(allocation.charge(), resource);
        for member in ledger.tree().path(allocation.queue) {
            if !ledger.borrowed(member, allocation.pool()).any(is_contested) {
                return false;
            }
            if member == rivalry.other {
                break;
            }
        }
        true
    }
}

fn requests(amounts: &Resources, resource: &str) -> bool {
    amounts
        .get(resource)
        .is_some_and(|amount| amount > Quantity::ZERO)
}
