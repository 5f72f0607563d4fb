//! Whose job is decided next.
//!
//! Each queue's waiting jobs form a [`Line`]. The lines of one cohort form a group, and a queue in
//! no cohort is a group by itself. Each turn goes to the best line ([`LineRank`]) of the best group
//! ([`GroupRank`]). Shares are compared only within a group, since only a cohort lends quota.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use regatta_model::queue::quota::Ledger;
use regatta_model::queue::{Order, Queue};
use regatta_model::reason::Reason;

use crate::snapshot::{Candidate, Snapshot};
use crate::state::Placement;

#[derive(Clone, Copy)]
pub struct WaitingJob<'a> {
    /// The job's index in [`Snapshot::waiting`].
    pub index: usize,
    pub job: &'a Candidate,
}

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

/// Something that was worked out for one job, and is kept because the next job is often alike.
pub struct Cached<'a, T> {
    pub job: &'a Candidate,
    pub value: T,
}

/// One queue's jobs that are yet to be decided, and what the pass has learnt from the earlier ones.
pub struct Line<'a> {
    pub queue: &'a Queue,
    jobs: VecDeque<WaitingJob<'a>>,
    /// How many of `jobs` have had other runs stopped for them in an earlier pass.
    preempting_jobs: usize,
    /// The position of the job that is decided next.
    pub position: Position,
    /// The users whose later jobs must not pass one that waits for their quota, with its reason.
    pub held_users: BTreeMap<&'a str, Reason>,
    pub last_wait: Option<Cached<'a, Reason>>,
    pub last_placements: Option<Cached<'a, Vec<Placement<'a>>>>,
}

impl<'a> Line<'a> {
    fn new(queue: &'a Queue) -> Self {
        Self {
            queue,
            jobs: VecDeque::new(),
            preempting_jobs: 0,
            position: Position::Front,
            held_users: BTreeMap::new(),
            last_wait: None,
            last_placements: None,
        }
    }

    fn push(&mut self, waiting: WaitingJob<'a>) {
        if waiting.job.is_preempting {
            self.preempting_jobs += 1;
        }
        self.jobs.push_back(waiting);
    }

    pub fn pop(&mut self) -> Option<WaitingJob<'a>> {
        let waiting = self.jobs.pop_front()?;
        if waiting.job.is_preempting {
            self.preempting_jobs -= 1;
        }
        Some(waiting)
    }

    /// Leaves the rest of the line undecided in this pass.
    pub fn cut_short(&mut self) {
        self.jobs.clear();
        self.preempting_jobs = 0;
    }

    /// The line's rank, which depends on nothing that other queues hold. An empty line has none.
    fn rank(&self, ledger: &Ledger, index_in_group: usize) -> Option<LineRank> {
        let next = self.jobs.front()?;
        let job = next.job;
        let urgency = if self.preempting_jobs > 0 {
            Urgency::Preempting
        } else {
            Urgency::Ordinary
        };
        let mut rank = LineRank {
            urgency,
            must_borrow: false,
            share_bits: 0,
            next_job: next.index,
            line: index_in_group,
        };
        if self.queue.cohort.is_some() {
            rank.must_borrow =
                self.queue.allotments().iter().all(|allotment| {
                    ledger.would_borrow(&job.queue, &allotment.pool, &job.requests)
                });
            rank.share_bits = ledger.share(&job.queue).to_bits();
        }
        Some(rank)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// Runs have been stopped for a job of the line, which must get that room before others do.
    Preempting,
    Ordinary,
}

/// The order of the lines in a group. Fields are compared from the top, and the least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LineRank {
    urgency: Urgency,
    /// Whether the line's next job would borrow in every one of its pools.
    must_borrow: bool,
    /// The queue's share of what its cohort lends. A share is never negative, so the bits of the
    /// float sort as the float does.
    share_bits: u64,
    /// The next job's index in the snapshot, which is sorted by priority and then by age.
    next_job: usize,
    /// The line's index in its group.
    line: usize,
}

/// The order of the groups, each by its best line. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupRank {
    urgency: Urgency,
    next_job: usize,
    /// The group's index in [`Turns::groups`].
    group: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum GroupName<'a> {
    Cohort(&'a str),
    LoneQueue(&'a str),
}

#[derive(Default)]
struct Group<'a> {
    lines: Vec<Line<'a>>,
    ranks: BTreeSet<LineRank>,
}

/// The indexes of the line that has the turn.
#[derive(Clone, Copy)]
struct Turn {
    group: usize,
    line: usize,
}

/// Hands out turns to the lines until all are empty.
pub struct Turns<'a> {
    groups: Vec<Group<'a>>,
    ranks: BTreeSet<GroupRank>,
    /// The turn changes the rank of its line and group, so neither is ranked until it is over.
    current: Option<Turn>,
}

impl<'a> Turns<'a> {
    pub fn new(snapshot: &'a Snapshot, ledger: &Ledger) -> Self {
        let mut lines: BTreeMap<&str, Line<'a>> = BTreeMap::new();
        for (index, job) in snapshot.waiting.iter().enumerate() {
            let Some(queue) = snapshot.queues.get(&job.queue) else {
                continue;
            };
            let line = lines
                .entry(job.queue.as_str())
                .or_insert_with(|| Line::new(queue));
            line.push(WaitingJob { index, job });
        }

        let mut groups: BTreeMap<GroupName<'a>, Group<'a>> = BTreeMap::new();
        for line in lines.into_values() {
            let queue = line.queue;
            let name = match &queue.cohort {
                Some(cohort) => GroupName::Cohort(cohort),
                None => GroupName::LoneQueue(&queue.name),
            };
            groups.entry(name).or_default().lines.push(line);
        }

        let mut turns = Self {
            groups: groups.into_values().collect(),
            ranks: BTreeSet::new(),
            current: None,
        };
        for group in 0..turns.groups.len() {
            turns.rank_lines(group, ledger);
            turns.rank_group(group);
        }
        turns
    }

    /// Ends the current turn, and returns the line that has the next. That line is never empty.
    pub fn next_line(&mut self, ledger: &Ledger) -> Option<&mut Line<'a>> {
        if let Some(turn) = self.current.take() {
            let group = &mut self.groups[turn.group];
            if let Some(rank) = group.lines[turn.line].rank(ledger, turn.line) {
                group.ranks.insert(rank);
            }
            self.rank_group(turn.group);
        }
        let group = self.ranks.pop_first()?.group;
        let line = self.groups[group].ranks.pop_first()?.line;
        self.current = Some(Turn { group, line });
        Some(&mut self.groups[group].lines[line])
    }

    /// Ends the current turn, and ranks all lines of its cohort again. That is needed after a
    /// preemption, which changes the shares of other queues.
    pub fn rank_cohort_again(&mut self, ledger: &Ledger) {
        if let Some(turn) = self.current.take() {
            self.rank_lines(turn.group, ledger);
            self.rank_group(turn.group);
        }
    }

    /// The names of the queues that still have jobs to decide.
    pub fn unfinished_queues(&self) -> impl Iterator<Item = &'a str> {
        self.groups
            .iter()
            .flat_map(|group| &group.lines)
            .filter(|line| !line.jobs.is_empty())
            .map(|line| line.queue.name.as_str())
    }

    fn rank_lines(&mut self, group: usize, ledger: &Ledger) {
        let group = &mut self.groups[group];
        group.ranks = group
            .lines
            .iter()
            .enumerate()
            .filter_map(|(index, line)| line.rank(ledger, index))
            .collect();
    }

    fn rank_group(&mut self, group: usize) {
        if let Some(best) = self.groups[group].ranks.first() {
            self.ranks.insert(GroupRank {
                urgency: best.urgency,
                next_job: best.next_job,
                group,
            });
        }
    }
}
