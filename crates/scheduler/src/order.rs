//! Whose job is decided next.
//!
//! Within a queue, the jobs of all shapes are merged by [`JobRank`]. Between queues, each cohort
//! puts forward the best of its members ([`Rank`]), level by level, and the best of the roots has
//! the turn. So shares are compared only among the members of one cohort.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use regatta_model::queue::tree::MemberId;
use regatta_model::queue::{Order, Queue};
use regatta_model::reason::Reason;

use crate::job::{Place, WaitingJob};
use crate::planner::Planner;
use crate::state::Request;
use crate::world::lines::Group;

/// Where a job stands in its line when its turn comes.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    /// No earlier job of the line is blocked.
    Front,
    BehindBlockedJob,
}

impl Position {
    /// Whether the queue's order forbids a job in this position to start, even if it fits.
    pub fn must_wait_in(self, queue: &Queue) -> bool {
        self == Self::BehindBlockedJob && queue.order == Order::Strict
    }
}

/// A number that is never negative. The bits of such a float sort as the float does.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score(u64);

impl Score {
    pub fn of(number: f64) -> Self {
        Self(if number > 0.0 { number.to_bits() } else { 0 })
    }
}

/// The order of the jobs in a line. Fields are compared from the top, and the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct JobRank {
    is_over_budget: bool,
    priority: Reverse<i32>,
    owners_use: Score,
    number: i64,
}

/// A job whose turn has come, or is the next of its shape.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub waiting: &'a WaitingJob,
    pub group: &'a Group,
    pub queue: MemberId,
    /// Its budget is spent, and lets it run below all others.
    pub is_over_budget: bool,
}

impl<'a> Candidate<'a> {
    pub fn request(&self) -> Request<'a> {
        Request {
            queue: self.queue,
            shape: &self.waiting.job.shape,
        }
    }

    fn rank(&mut self, planner: &Planner<'_>) -> JobRank {
        let job = &self.waiting.job;
        let accounting = &planner.accounting;
        let spent = accounting.spent_limit(planner.world, self.request());
        self.is_over_budget = spent.is_some_and(|limit| !limit.holds_back(&job.shape));
        let owners_use = accounting.use_of_user(self.queue, &job.shape.owner, planner.world.now);
        JobRank {
            is_over_budget: self.is_over_budget,
            priority: Reverse(job.priority),
            owners_use: Score::of(owners_use),
            number: job.number,
        }
    }
}

/// One queue's jobs that are yet to be decided, and what the pass has learnt from the earlier ones.
pub struct Line<'a> {
    pub id: MemberId,
    pub queue: &'a Queue,
    /// The next job of each shape.
    next: BTreeMap<JobRank, Candidate<'a>>,
    /// How many of the jobs that are left have had other runs stopped for them in an earlier pass.
    pub preempting_jobs: usize,
    /// The position of the job that is decided next.
    pub position: Position,
    /// The users whose later jobs must not pass one that waits for their quota, with its reason.
    pub held_users: BTreeMap<&'a str, Arc<Reason>>,
    /// The reasons of the jobs behind the blocked one, by whether they have quota.
    pub reasons_behind: BTreeMap<bool, Arc<Reason>>,
}

impl<'a> Line<'a> {
    fn new(planner: &Planner<'a>, id: MemberId) -> Self {
        let world = planner.world;
        let stored = &world.lines[id.0];
        let mut line = Self {
            id,
            queue: world.catalogue.queue(id),
            next: BTreeMap::new(),
            preempting_jobs: stored.preempting.len(),
            position: Position::Front,
            held_users: BTreeMap::new(),
            reasons_behind: BTreeMap::new(),
        };
        for group in stored.groups.values() {
            line.push_from(planner, group, Bound::Unbounded);
        }
        line
    }

    fn push_from(&mut self, planner: &Planner<'_>, group: &'a Group, start: Bound<Place>) {
        if let Some((_, waiting)) = group.jobs.range((start, Bound::Unbounded)).next() {
            let mut candidate = Candidate {
                waiting,
                group,
                queue: self.id,
                is_over_budget: false,
            };
            self.next.insert(candidate.rank(planner), candidate);
        }
    }

    /// Lets the job that follows this one in its shape take its turn.
    pub fn push_next_of_shape(&mut self, planner: &Planner<'_>, job: Candidate<'a>) {
        let start = Bound::Excluded(job.waiting.job.place());
        self.push_from(planner, job.group, start);
    }

    /// Returns the job that is next. An admission can worsen the rank of other jobs, but never
    /// improves one, so it is enough to check the first.
    pub fn peek(&mut self, planner: &Planner<'_>) -> Option<Candidate<'a>> {
        loop {
            let mut first = self.next.first_entry()?;
            let rank = first.get_mut().rank(planner);
            if rank == *first.key() {
                return Some(*first.get());
            }
            let candidate = first.remove();
            self.next.insert(rank, candidate);
        }
    }

    /// Removes the job that [`Self::peek`] has returned.
    pub fn pop(&mut self) {
        if let Some((_, job)) = self.next.pop_first()
            && job.waiting.is_preempting()
        {
            self.preempting_jobs -= 1;
        }
    }

    /// Leaves the rest of the line undecided in this pass.
    pub fn cut_short(&mut self) {
        self.next.clear();
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// Runs have been stopped for a job of the line, which must get that room before others do.
    Preempting,
    Ordinary,
    OverBudget,
}

/// The order of a cohort's members, each by the best job under it. Fields are compared from the top,
/// and the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    urgency: Urgency,
    /// Whether the job would take the member above its own quota, in every one of its pools.
    must_borrow: bool,
    recent_use: Score,
    share: Score,
    place: Place,
    /// The job's queue.
    line: MemberId,
}

/// Hands out turns to the lines until all are empty.
pub struct Turns<'a> {
    lines: BTreeMap<MemberId, Line<'a>>,
    /// The ranks of each cohort's members. Those of the roots are under `None`.
    by_cohort: BTreeMap<Option<MemberId>, BTreeSet<Rank>>,
    ranks: BTreeMap<MemberId, Rank>,
}

impl<'a> Turns<'a> {
    pub fn new(planner: &Planner<'a>) -> Self {
        let mut turns = Self {
            lines: BTreeMap::new(),
            by_cohort: BTreeMap::new(),
            ranks: BTreeMap::new(),
        };
        for &queue in &planner.scope.lines {
            if !planner.world.lines[queue.0].groups.is_empty() {
                turns.lines.insert(queue, Line::new(planner, queue));
                turns.rank_again(planner, queue);
            }
        }
        turns
    }

    /// The line that has the turn. Call [`Self::rank_again`] for it when its turn is over.
    pub fn next_line(&mut self) -> Option<&mut Line<'a>> {
        let best = self.by_cohort.get(&None)?.first()?;
        self.lines.get_mut(&best.line)
    }

    /// The queues that still have jobs to decide.
    pub fn unfinished(&self) -> impl Iterator<Item = MemberId> {
        let lines = self.lines.values();
        lines.filter_map(|line| (!line.next.is_empty()).then_some(line.id))
    }

    /// Ranks a queue and each cohort above it, after its next job or its share has changed.
    pub fn rank_again(&mut self, planner: &Planner<'_>, queue: MemberId) {
        let tree = planner.world.catalogue.tree();
        for member in tree.path(queue) {
            let best_line = if member == queue {
                Some(queue)
            } else {
                let members = self.by_cohort.get(&Some(member));
                members.and_then(|ranks| Some(ranks.first()?.line))
            };
            let rank = best_line.and_then(|line| self.rank(planner, member, line));
            let former = match rank {
                Some(rank) => self.ranks.insert(member, rank),
                None => self.ranks.remove(&member),
            };
            if former != rank {
                let siblings = self.by_cohort.entry(tree.member(member).parent);
                let siblings = siblings.or_default();
                if let Some(former) = former {
                    siblings.remove(&former);
                }
                siblings.extend(rank);
            }
        }
    }

    /// The member's rank, if it puts forward the next job of this line.
    fn rank(&mut self, planner: &Planner<'_>, member: MemberId, line: MemberId) -> Option<Rank> {
        let catalogue = &planner.world.catalogue;
        let line = self.lines.get_mut(&line)?;
        let job = line.peek(planner)?;
        let urgency = if line.preempting_jobs > 0 {
            Urgency::Preempting
        } else if job.is_over_budget {
            Urgency::OverBudget
        } else {
            Urgency::Ordinary
        };
        let mut rank = Rank {
            urgency,
            must_borrow: false,
            recent_use: Score::default(),
            share: Score::default(),
            place: job.waiting.job.place(),
            line: line.id,
        };
        if catalogue.tree().member(member).parent.is_none() {
            return Some(rank);
        }

        let state = &planner.after_evictions;
        let level = catalogue.tree().path(line.id).position(|id| id == member)?;
        rank.must_borrow = catalogue
            .pools_of(line.id)
            .iter()
            .all(|pool| state.borrowing_height(job.request(), pool) > level);
        rank.share = Score::of(state.ledger.share(member));
        if rank.must_borrow {
            let now = planner.world.now;
            rank.recent_use = Score::of(planner.accounting.use_in_cohort(catalogue, member, now));
        }
        Some(rank)
    }
}
