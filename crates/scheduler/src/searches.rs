//! Remembering a pass's searches for room on nodes.
//!
//! A thousand queues may each have a job of the same size, and a search through 10,000 nodes is the
//! slowest step of deciding one.

use std::sync::Arc;

use regatta_model::queue::tree::MemberId;

use crate::job::Shape;
use crate::nodes::{NodeFit, SpareRoom};
use crate::planner::Planner;
use crate::state::{Allocation, Placement, Request};

const MOST_REMEMBERED: usize = 64;

/// The state that a job is to fit.
#[derive(Clone, Copy, PartialEq)]
pub enum View {
    Current,
    AfterEvictions,
    Both,
}

/// What is to be put where.
struct Question {
    shape: Arc<Shape>,
    placement: Placement,
    must_fit: bool,
}

impl PartialEq for Question {
    fn eq(&self, other: &Self) -> bool {
        self.must_fit == other.must_fit
            && self.placement.cluster == other.placement.cluster
            && self.placement.avoids_bad_nodes == other.placement.avoids_bad_nodes
            && self.placement.pool.name == other.placement.pool.name
            && self.shape.demand == other.shape.demand
    }
}

struct Search {
    question: Question,
    view: View,
    keepers: Vec<MemberId>,
    found: Option<NodeFit>,
}

struct Explained {
    question: Question,
    why: Option<String>,
}

#[derive(Default)]
pub struct Searches {
    made: Vec<Search>,
    explained: Vec<Explained>,
}

impl Searches {
    /// A search that has failed still would.
    pub fn note_room_taken(&mut self) {
        self.made.retain(|search| search.found.is_none());
        self.explained.retain(|each| each.why.is_some());
    }
}

impl Planner<'_> {
    fn question(&self, request: Request<'_>, placement: &Placement) -> Question {
        Question {
            shape: request.shape.clone(),
            placement: placement.clone(),
            must_fit: self.world.must_fit_nodes(request.queue, &placement.pool),
        }
    }

    /// What the job would hold, if it fits, and leaves alone the nodes that the blocked jobs of the
    /// `keepers` have reserved.
    pub fn fit(
        &mut self,
        view: View,
        request: Request<'_>,
        placement: &Placement,
        keepers: &[MemberId],
    ) -> Option<Allocation> {
        let both = [&self.current, &self.after_evictions];
        let states = match view {
            View::Current => &both[..1],
            View::AfterEvictions => &both[1..],
            View::Both => &both[..],
        };
        if !self.world.has_quota_and_slot(states, request, placement) {
            return None;
        }
        let question = self.question(request, placement);
        let is_same =
            |it: &&Search| it.view == view && it.keepers == keepers && it.question == question;
        if let Some(search) = self.searches.made.iter().find(is_same) {
            return Some(Allocation::on(request, placement, search.found.clone()?));
        }

        let blocked = keepers.iter().map(|queue| &self.plan.blocked[queue]);
        let limits: Vec<&SpareRoom> = blocked.filter_map(|job| job.spare_nodes()).collect();
        let found = self.world.fit_nodes(states, request, placement, &limits);
        if self.searches.made.len() < MOST_REMEMBERED {
            self.searches.made.push(Search {
                question,
                view,
                keepers: keepers.to_vec(),
                found: found.clone(),
            });
        }
        Some(Allocation::on(request, placement, found?))
    }

    /// Says why the job's pods do not fit the nodes at present, if that is so.
    pub fn explain_nodes(&mut self, request: Request<'_>, placement: &Placement) -> Option<String> {
        let question = self.question(request, placement);
        let explained = &mut self.searches.explained;
        if let Some(known) = explained.iter().find(|it| it.question == question) {
            return known.why.clone();
        }
        let why = self.world.explain_nodes(&self.current, request, placement);
        if explained.len() < MOST_REMEMBERED {
            let why = why.clone();
            explained.push(Explained { question, why });
        }
        why
    }
}
