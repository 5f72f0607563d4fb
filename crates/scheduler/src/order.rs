//! Whose job is decided next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use regatta_model::queue::quota::Ledger;
use regatta_model::queue::{Allotment, Queue};
use regatta_model::reason::Reason;

use crate::snapshot::{Candidate, Snapshot};
use crate::state::Placement;

/// One queue's jobs that are yet to be decided.
pub struct Line<'a> {
    pub queue: &'a Queue,
    /// Each with its place in the snapshot.
    pub jobs: VecDeque<(usize, &'a Candidate)>,
    pub is_blocked: bool,
    /// How many of the jobs have already had others stopped for them.
    pub preempting: usize,
    pub users_held: BTreeMap<&'a str, Reason>,
    /// The last job that had to wait, since the next is often its like.
    pub last_wait: Option<(&'a Candidate, Reason)>,
    /// The last job whose sites were worked out, for the same reason.
    pub last_sites: Option<(&'a Candidate, Vec<Placement<'a>>)>,
}

/// The order of the lines of one cohort. The fields count from the top, and the least comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// What has been freed for a job goes to it first.
    is_ordinary: bool,
    would_borrow: bool,
    /// A share is never negative, so its bits sort as it does.
    share_bits: u64,
    place_in_snapshot: usize,
    place_in_group: usize,
}

impl<'a> Line<'a> {
    fn new(queue: &'a Queue) -> Self {
        Self {
            queue,
            jobs: VecDeque::new(),
            is_blocked: false,
            preempting: 0,
            users_held: BTreeMap::new(),
            last_wait: None,
            last_sites: None,
        }
    }

    /// It depends on nothing that other queues hold. A line with no job left has none.
    fn rank(&self, ledger: &Ledger, place_in_group: usize) -> Option<Rank> {
        let (place_in_snapshot, job) = *self.jobs.front()?;
        let is_in_cohort = self.queue.cohort.is_some();
        let borrows =
            |allotment: &Allotment| ledger.would_borrow(&job.queue, &allotment.pool, &job.requests);
        Some(Rank {
            is_ordinary: self.preempting == 0,
            would_borrow: is_in_cohort && self.queue.allotments().iter().all(borrows),
            share_bits: if is_in_cohort {
                ledger.share(&job.queue).to_bits()
            } else {
                0
            },
            place_in_snapshot,
            place_in_group,
        })
    }
}

/// The lines of one cohort, or the line of a queue that is in none.
struct Group<'a> {
    lines: Vec<Line<'a>>,
    ranks: BTreeSet<Rank>,
}

/// The order of the groups, by the first job of each.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupRank {
    is_ordinary: bool,
    place_in_snapshot: usize,
    group: usize,
}

#[derive(Clone, Copy)]
struct Turn {
    group: usize,
    place_in_group: usize,
}

pub struct Turns<'a> {
    groups: Vec<Group<'a>>,
    ranks: BTreeSet<GroupRank>,
    /// The line that has the turn. Neither it nor its group is ranked until the next turn.
    current: Option<Turn>,
}

impl<'a> Turns<'a> {
    pub fn new(snapshot: &'a Snapshot, ledger: &Ledger) -> Self {
        let mut lines = BTreeMap::new();
        for (index, job) in snapshot.waiting.iter().enumerate() {
            let Some(queue) = snapshot.queues.get(&job.queue) else {
                continue;
            };
            let line = lines.entry(&job.queue).or_insert_with(|| Line::new(queue));
            line.jobs.push_back((index, job));
            line.preempting += usize::from(job.is_preempting);
        }
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for line in lines.into_values() {
            grouped
                .entry(line.queue.cohort.as_ref().ok_or(&line.queue.name))
                .or_default()
                .push(line);
        }
        let groups = Vec::from_iter(grouped.into_values().map(|lines| Group {
            lines,
            ranks: BTreeSet::new(),
        }));
        let mut turns = Self {
            groups,
            ranks: BTreeSet::new(),
            current: None,
        };
        for group in 0..turns.groups.len() {
            turns.rank_lines(group, ledger);
            turns.rank_group(group);
        }
        turns
    }

    /// Ranks all lines of the current cohort again. That is needed after a preemption, which changes other queues' shares.
    pub fn rank_cohort_again(&mut self, ledger: &Ledger) {
        if let Some(turn) = self.current.take() {
            self.rank_lines(turn.group, ledger);
            self.rank_group(turn.group);
        }
    }

    pub fn next(&mut self, ledger: &Ledger) -> Option<&mut Line<'a>> {
        if let Some(turn) = self.current.take() {
            let group = &mut self.groups[turn.group];
            group
                .ranks
                .extend(group.lines[turn.place_in_group].rank(ledger, turn.place_in_group));
            self.rank_group(turn.group);
        }
        let group = self.ranks.pop_first()?.group;
        let place_in_group = self.groups[group].ranks.pop_first()?.place_in_group;
        self.current = Some(Turn {
            group,
            place_in_group,
        });
        Some(&mut self.groups[group].lines[place_in_group])
    }

    /// The queues that still have jobs to decide.
    pub fn unfinished(&self) -> impl Iterator<Item = &'a str> {
        let lines = self.groups.iter().flat_map(|group| &group.lines);
        lines
            .filter(|line| !line.jobs.is_empty())
            .map(|line| line.queue.name.as_str())
    }

    fn rank_lines(&mut self, group: usize, ledger: &Ledger) {
        let Group { lines, ranks } = &mut self.groups[group];
        *ranks = lines
            .iter()
            .enumerate()
            .filter_map(|(place, line)| line.rank(ledger, place))
            .collect();
    }

    fn rank_group(&mut self, group: usize) {
        if let Some(first) = self.groups[group].ranks.first() {
            self.ranks.insert(GroupRank {
                is_ordinary: first.is_ordinary,
                place_in_snapshot: first.place_in_snapshot,
                group,
            });
        }
    }
}
