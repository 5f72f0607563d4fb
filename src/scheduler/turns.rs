//! Whose job is decided next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::snapshot::{Candidate, Snapshot};
use crate::model::job::Reason;
use crate::model::queue::{Allotment, Queue};
use crate::model::quota::Ledger;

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
}

impl Line<'_> {
    /// What has been freed for a job goes to it first. Within a cohort come jobs within their queue's own quota, and then
    /// the smallest share. Last of all, the order of the snapshot decides.
    fn rank(&self, ledger: &Ledger) -> Option<(bool, (bool, u64), usize)> {
        let ((index, job), mut standing) = (self.jobs.front()?, (false, 0));
        if self.queue.cohort.is_some() {
            let borrows = |allotment: &Allotment| ledger.would_borrow(&job.queue, &allotment.pool, &job.requests);
            // A share is never negative, so its bits sort as it does.
            standing = (self.queue.allotments().iter().all(borrows), ledger.share(&job.queue).to_bits());
        }
        Some((self.preempting == 0, standing, *index))
    }
}

pub struct Turns<'a> {
    /// The lines of each cohort, and of each queue that is in none.
    groups: Vec<Vec<Line<'a>>>,
    /// The first line of each group, by whether its job is an ordinary one and by that job's place.
    firsts: BTreeSet<(bool, usize, usize, usize)>,
    /// The groups that are not in `firsts`. A decision changes no other group's ranks.
    unranked: Vec<usize>,
}

impl<'a> Turns<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut lines = BTreeMap::new();
        for (index, job) in snapshot.waiting.iter().enumerate() {
            let Some(queue) = snapshot.queues.get(&job.queue) else { continue };
            let (jobs, is_blocked, preempting, users_held, last_wait) = Default::default();
            let line =
                lines.entry(&job.queue).or_insert(Line { queue, jobs, is_blocked, preempting, users_held, last_wait });
            line.jobs.push_back((index, job));
            line.preempting += usize::from(job.is_preempting);
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for line in lines.into_values() {
            groups.entry(line.queue.cohort.as_ref().ok_or(&line.queue.name)).or_default().push(line);
        }
        Self { unranked: (0..groups.len()).collect(), groups: groups.into_values().collect(), firsts: BTreeSet::new() }
    }

    pub fn next(&mut self, ledger: &Ledger) -> Option<&mut Line<'a>> {
        for group in self.unranked.drain(..) {
            let ranks =
                self.groups[group].iter().enumerate().filter_map(|(place, line)| Some((line.rank(ledger)?, place)));
            self.firsts.extend(ranks.min().map(|((is_ordinary, _, index), place)| (is_ordinary, index, group, place)));
        }
        let (.., group, place) = self.firsts.pop_first()?;
        self.unranked.push(group);
        Some(&mut self.groups[group][place])
    }
}
