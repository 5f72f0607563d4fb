//! What one pass leaves to the next, and which lines the next has to look at.
//!
//! A job that had to wait still has to while nothing is freed. So a pass takes only the lines that
//! have changed, those of the trees in which quota was freed, and, if room on nodes was freed, the
//! *contenders*: the lines with a job that has its quota and still waits. The blocked jobs of all
//! other lines keep their reservations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::queue::tree::MemberId;

use crate::backfill::BlockedJob;
use crate::world::World;

/// A search that has gone through more runs or nodes than this is *costly*. Its result is reused for
/// a while, so that a few large gangs cannot slow every pass.
pub(crate) const COSTLY: usize = 1000;
const COSTLY_RESULTS_LAST: TimeDelta = TimeDelta::seconds(60);

/// When, and from which state of the world, a costly result was worked out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    time: DateTime,
    holdings: u64,
}

impl Stamp {
    pub fn of(world: &World) -> Self {
        Self {
            time: world.now,
            holdings: world.versions.holdings,
        }
    }

    /// When the result should be worked out again. It need never be while the world stays the same.
    pub fn expiry(self, world: &World) -> Option<DateTime> {
        (self.holdings != world.versions.holdings).then_some(self.time + COSTLY_RESULTS_LAST)
    }

    pub fn has_expired(self, world: &World) -> bool {
        self.expiry(world).is_some_and(|time| time <= world.now)
    }
}

/// A new plan has the next pass look at everything. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The world's indexes that the plan was made with.
    indexes: Option<u64>,
    /// The blocked job of each line that has one.
    pub(crate) blocked: BTreeMap<MemberId, Arc<BlockedJob>>,
    pub(crate) contenders: BTreeSet<MemberId>,
    /// The lines that were promised the room of stopping runs. Every pass makes those promises anew.
    pub(crate) promised: BTreeSet<MemberId>,
    /// The lines that the last pass has not finished, or has given cause to decide again.
    pub(crate) unfinished: BTreeSet<MemberId>,
    /// The jobs, by number, for which a costly search has found no victims.
    pub(crate) fruitless_searches: BTreeMap<i64, Stamp>,
    /// When time alone may change a decision.
    wake_at: Option<DateTime>,
}

/// What a pass looks at.
#[derive(Clone)]
pub(crate) struct Scope {
    pub lines: BTreeSet<MemberId>,
    pub is_everything: bool,
}

impl Plan {
    /// Whether a pass could decide anything new.
    pub fn is_due(&self, world: &World) -> bool {
        let changes = &world.changes;
        self.is_out_of_date(world)
            || !changes.lines.is_empty()
            || !changes.trees.is_empty()
            || !self.unfinished.is_empty()
            || (changes.room && !self.contenders.is_empty())
    }

    pub fn wake_at(&self) -> Option<DateTime> {
        self.wake_at
    }

    /// Has the next pass look at a queue, such as one for which a decision could not be stored.
    pub fn revisit(&mut self, world: &World, queue: &str) {
        self.unfinished.extend(world.catalogue.tree().queue(queue));
    }

    pub(crate) fn wake_by(&mut self, time: DateTime) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    pub(crate) fn fits(&self, world: &World) -> bool {
        self.indexes == Some(world.versions.indexes)
    }

    fn is_out_of_date(&self, world: &World) -> bool {
        !self.fits(world)
            || world.changes.everything
            || self.wake_at.is_some_and(|time| time <= world.now)
    }

    /// The lines in which a decision may have changed since the last pass.
    pub(crate) fn scope(&self, world: &World) -> Scope {
        if self.is_out_of_date(world) {
            return Scope {
                lines: world.catalogue.queue_ids().collect(),
                is_everything: true,
            };
        }
        let changes = &world.changes;
        let mut lines = &changes.lines | &self.unfinished;
        lines.extend(&self.promised);
        for root in &changes.trees {
            lines.extend(world.catalogue.tree().queues_under(*root));
        }
        // A reservation that goes may let those start whom it has held back.
        let may_free_others = |queue: &MemberId| {
            let blocked = self.blocked.get(queue);
            self.promised.contains(queue) || blocked.is_some_and(|job| job.has_held_back_others)
        };
        if changes.room || lines.iter().any(may_free_others) {
            lines.extend(&self.contenders);
        }
        Scope {
            lines,
            is_everything: false,
        }
    }

    /// Forgets what was planned for the lines that are to be decided again. Returns those of their
    /// blocked jobs whose reservations are worth reusing.
    pub(crate) fn reopen(
        &mut self,
        world: &World,
        scope: &Scope,
    ) -> BTreeMap<MemberId, Arc<BlockedJob>> {
        if !self.fits(world) {
            *self = Self {
                indexes: Some(world.versions.indexes),
                ..Self::default()
            };
        }
        if scope.is_everything {
            self.wake_at = world.accounting.renews_at;
        }
        self.fruitless_searches
            .retain(|_, stamp| !stamp.has_expired(world));
        let mut reusable = BTreeMap::new();
        for queue in &scope.lines {
            self.contenders.remove(queue);
            self.promised.remove(queue);
            self.unfinished.remove(queue);
            if let Some(blocked) = self.blocked.remove(queue)
                && blocked.costly_stamp().is_some()
            {
                reusable.insert(*queue, blocked);
            }
        }
        reusable
    }
}
