//! The waiting jobs of one queue, grouped by shape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regatta_model::reason::Reason;

use crate::job::{Job, Place, Shape, WaitingJob};
use crate::placements::PlacementCache;

/// The address of a shape. A group keeps its shape alive, so no other shape can take its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ShapeKey(usize);

impl ShapeKey {
    pub fn of(shape: &Arc<Shape>) -> Self {
        Self(Arc::as_ptr(shape).addr())
    }
}

/// The jobs of one shape in a line. There is at least one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub jobs: BTreeMap<Place, WaitingJob>,
    pub placements: PlacementCache,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Line {
    pub groups: BTreeMap<ShapeKey, Group>,
    /// The jobs for which other runs have been stopped.
    pub preempting: BTreeSet<Place>,
}

impl Line {
    pub fn insert(&mut self, waiting: WaitingJob) {
        let place = waiting.job.place();
        if waiting.is_preempting() {
            self.preempting.insert(place);
        }
        let group = self.groups.entry(ShapeKey::of(&waiting.job.shape));
        group.or_default().jobs.insert(place, waiting);
    }

    pub fn remove(&mut self, job: &Job) -> Option<WaitingJob> {
        let key = ShapeKey::of(&job.shape);
        let group = self.groups.get_mut(&key)?;
        let removed = group.jobs.remove(&job.place())?;
        if group.jobs.is_empty() {
            self.groups.remove(&key);
        }
        self.preempting.remove(&job.place());
        Some(removed)
    }

    pub fn set_reason(&mut self, job: &Job, reason: &Arc<Reason>) {
        let group = self.groups.get_mut(&ShapeKey::of(&job.shape));
        let Some(waiting) = group.and_then(|group| group.jobs.get_mut(&job.place())) else {
            return;
        };
        waiting.reason = Some(reason.clone());
        if waiting.is_preempting() {
            self.preempting.insert(job.place());
        } else {
            self.preempting.remove(&job.place());
        }
    }

    /// The jobs come in no order.
    pub fn jobs(&self) -> impl Iterator<Item = &WaitingJob> {
        self.groups.values().flat_map(|group| group.jobs.values())
    }
}

impl FromIterator<WaitingJob> for Line {
    fn from_iter<Jobs: IntoIterator<Item = WaitingJob>>(jobs: Jobs) -> Self {
        let mut line = Self::default();
        for waiting in jobs {
            line.insert(waiting);
        }
        line
    }
}
