//! Choosing the runs to stop so that a job fits: as few as will do, and none unless that is enough.

use std::cmp::Reverse;

use regatta_model::queue::{Queue, Reclaim};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use crate::snapshot::Candidate;
use crate::state::{Allocation, ClusterState, Placement};

/// Which runs of other queues may be taken.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Those that borrow, if the job ends up within its queue's own quota.
    Reclaim,
    OwnQueue,
    /// Those of queues with a larger share.
    FairShare,
}

pub struct Search<'a, 'w> {
    /// Without the runs that are already stopping.
    pub world: &'w ClusterState<'a>,
    /// The runs that may be stopped at all, by their place in the order of admission.
    pub stoppable: &'w [(usize, &'w Allocation<'a>)],
    pub job: &'a Candidate,
    pub queue: &'a Queue,
    pub site: Placement<'a>,
}

impl<'a> Search<'a, '_> {
    pub fn has_candidates(&self) -> bool {
        let reclaims =
            self.queue.cohort.is_some() && self.queue.preemption.reclaim != Reclaim::Never;
        self.stoppable
            .iter()
            .any(|(_, claim)| match claim.job.queue == self.job.queue {
                true => self.may_take(claim, Reach::OwnQueue),
                false => {
                    reclaims
                        && self.may_take(claim, Reach::Reclaim)
                        && self.borrows_ours(self.world, claim)
                }
            })
    }

    /// The victims, and what the job will then hold.
    pub fn run(&self) -> Option<(Vec<usize>, Allocation<'a>)> {
        let reclaims =
            self.queue.cohort.is_some() && self.queue.preemption.reclaim != Reclaim::Never;
        let reaches = [
            (Reach::Reclaim, reclaims),
            (Reach::OwnQueue, true),
            (
                Reach::FairShare,
                reclaims && self.queue.preemption.fair_share,
            ),
        ];
        reaches
            .into_iter()
            .filter(|(_, is_on)| *is_on)
            .find_map(|(reach, _)| self.within(reach))
    }

    /// The latest runs lose the least work, and the largest are the fewest. Fewer wins.
    fn within(&self, reach: Reach) -> Option<(Vec<usize>, Allocation<'a>)> {
        let latest = self.take(reach, |_| 0)?;
        let size = |other: &Candidate| {
            let parts = self
                .job
                .requests
                .iter()
                .filter(|(_, wanted)| *wanted > Quantity::ZERO);
            parts
                .map(|(name, wanted)| {
                    other
                        .requests
                        .get(name)
                        .unwrap_or_default()
                        .ratio(wanted)
                        .min(1.0)
                })
                .sum::<f64>()
                .to_bits()
        };
        let largest = (latest.0.len() > 1 && reach != Reach::FairShare)
            .then(|| self.take(reach, size))
            .flatten();
        Some(
            largest
                .filter(|largest| largest.0.len() < latest.0.len())
                .unwrap_or(latest),
        )
    }

    fn take(
        &self,
        reach: Reach,
        size: impl Fn(&Candidate) -> u64,
    ) -> Option<(Vec<usize>, Allocation<'a>)> {
        let fit = |world: &ClusterState<'a>| {
            let stays_within = reach != Reach::Reclaim
                || !world
                    .ledger
                    .would_borrow(&self.job.queue, self.site.pool, &self.job.requests);
            stays_within.then(|| ClusterState::fit(&[world], self.job, self.site))?
        };
        let mut candidates: Vec<_> = self
            .stoppable
            .iter()
            .filter(|(_, claim)| self.may_take(claim, reach))
            .collect();
        candidates.sort_by_key(|(order, claim)| {
            (
                claim.job.queue == self.job.queue,
                claim.job.priority,
                Reverse((size(claim.job), *order)),
            )
        });
        let (mut world, mut taken) = (self.world.clone(), Vec::new());
        while fit(&world).is_none() {
            let next = match reach {
                Reach::FairShare => self.fairest(&world, &candidates)?,
                _ => candidates.iter().position(|(_, claim)| {
                    claim.job.queue == self.job.queue || self.borrows_ours(&world, claim)
                })?,
            };
            let victim = candidates.remove(next);
            world.release(victim.1);
            taken.push(victim);
        }
        // The last taken may have made earlier ones unnecessary.
        let mut victims = Vec::new();
        for (order, claim) in taken.into_iter().rev() {
            world.take(claim);
            if fit(&world).is_none() {
                world.release(claim);
                victims.push(*order);
            }
        }
        Some((victims, fit(&world)?))
    }

    fn may_take(&self, claim: &Allocation<'_>, reach: Reach) -> bool {
        let is_lower = claim.job.priority < self.job.priority;
        if claim.job.queue == self.job.queue {
            return is_lower && self.queue.preemption.within_queue && reach != Reach::FairShare;
        }
        let is_partner = self
            .world
            .snapshot
            .queues
            .get(&claim.job.queue)
            .is_some_and(|other| other.cohort == self.queue.cohort);
        reach != Reach::OwnQueue
            && is_partner
            && claim.site.pool == self.site.pool
            && (is_lower || self.queue.preemption.reclaim == Reclaim::Any)
    }

    /// Whether the run's queue is above its quota in something that both the run and the job ask for.
    fn borrows_ours(&self, world: &ClusterState<'_>, claim: &Allocation<'_>) -> bool {
        let asks = |job: &Candidate, name: &str| {
            job.requests
                .get(name)
                .is_some_and(|amount| amount > Quantity::ZERO)
        };
        world
            .ledger
            .borrowed(&claim.job.queue, claim.site.pool, &Resources::default())
            .iter()
            .any(|(name, _)| asks(self.job, name) && asks(claim.job, name))
    }

    /// A run of the queue with the largest share: one that leaves that queue no worse off than ours will be, or else
    /// one whose queue is now better off than ours will be. Either way the largest share falls, so this cannot cycle.
    fn fairest(
        &self,
        world: &ClusterState<'a>,
        candidates: &[&(usize, &Allocation<'a>)],
    ) -> Option<usize> {
        let mut ledger = world.ledger.clone();
        ledger.charge(&self.job.queue, self.site.pool, &self.job.requests);
        let ours = ledger.share(&self.job.queue);
        let ranked = candidates
            .iter()
            .enumerate()
            .filter(|(_, (_, claim))| self.borrows_ours(world, claim))
            .filter_map(|(place, (_, claim))| {
                let (before, mut without) = (ledger.share(&claim.job.queue), ledger.clone());
                without.refund(&claim.job.queue, claim.site.pool, &claim.job.requests);
                (ours < before).then(|| (ours > without.share(&claim.job.queue), before, place))
            });
        ranked
            .min_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)).then(a.2.cmp(&b.2)))
            .map(|(.., place)| place)
    }
}
