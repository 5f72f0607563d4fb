//! The shape of the quota tree: which queues and cohorts lie under which cohort.
//!
//! Queues are the leaves. A queue without a cohort is a tree by itself, and a cohort that is only
//! named, and not defined, is a root with no settings.

use std::collections::HashMap;

use super::Queue;
use super::cohort::Cohort;

/// A queue or a cohort. The queues are numbered first, in the order in which they were given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub usize);

#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub parent: Option<MemberId>,
    pub children: Vec<MemberId>,
    pub weight: u32,
}

#[derive(Debug, Default)]
pub struct Tree {
    members: Vec<Member>,
    queues: HashMap<String, MemberId>,
    cohorts: HashMap<String, MemberId>,
}

impl Tree {
    pub fn new(queues: &[&Queue], cohorts: &[Cohort]) -> Self {
        let mut tree = Self::default();
        for queue in queues {
            let id = tree.add(&queue.name, queue.weight);
            tree.queues.insert(queue.name.clone(), id);
        }
        for cohort in cohorts {
            let id = tree.add(&cohort.name, cohort.weight);
            tree.cohorts.insert(cohort.name.clone(), id);
        }
        for queue in queues {
            tree.link(tree.queues[&queue.name], queue.cohort.as_deref());
        }
        for cohort in cohorts {
            tree.link(tree.cohorts[&cohort.name], cohort.parent.as_deref());
        }
        tree
    }

    fn add(&mut self, name: &str, weight: u32) -> MemberId {
        self.members.push(Member {
            name: name.to_owned(),
            parent: None,
            children: Vec::new(),
            weight,
        });
        MemberId(self.members.len() - 1)
    }

    fn link(&mut self, child: MemberId, cohort: Option<&str>) {
        let Some(name) = cohort else {
            return;
        };
        let parent = self.cohort(name).unwrap_or_else(|| self.add(name, 1));
        self.cohorts.insert(name.to_owned(), parent);
        // Validation refuses cycles. One that got in all the same must not hang the server.
        if !self.contains(child, parent) {
            self.members[child.0].parent = Some(parent);
            self.members[parent.0].children.push(child);
        }
    }

    pub fn member(&self, id: MemberId) -> &Member {
        &self.members[id.0]
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = MemberId> + use<> {
        (0..self.members.len()).map(MemberId)
    }

    pub fn queue(&self, name: &str) -> Option<MemberId> {
        self.queues.get(name).copied()
    }

    pub fn cohort(&self, name: &str) -> Option<MemberId> {
        self.cohorts.get(name).copied()
    }

    pub fn is_queue(&self, id: MemberId) -> bool {
        id.0 < self.queues.len()
    }

    /// Names a member in a sentence, as in "cohort science".
    pub fn title(&self, id: MemberId) -> String {
        let kind = if self.is_queue(id) { "queue" } else { "cohort" };
        format!("{kind} {}", self.member(id).name)
    }

    /// The member, and then each cohort above it.
    pub fn path(&self, id: MemberId) -> impl Iterator<Item = MemberId> {
        std::iter::successors(Some(id), |id| self.member(*id).parent)
    }

    pub fn root(&self, id: MemberId) -> MemberId {
        self.path(id).last().unwrap_or(id)
    }

    /// Whether `inner` is `outer`, or lies under it.
    pub fn contains(&self, outer: MemberId, inner: MemberId) -> bool {
        self.path(inner).any(|id| id == outer)
    }

    /// How many steps lead up from `from` to the first member that contains `other`. Returns `None`
    /// if the two are in different trees.
    pub fn steps_to_meet(&self, from: MemberId, other: MemberId) -> Option<usize> {
        self.path(from).position(|id| self.contains(id, other))
    }

    /// The queues under a cohort, or the queue itself.
    pub fn queues_under(&self, id: MemberId) -> Vec<MemberId> {
        let mut queues = Vec::new();
        let mut to_visit = vec![id];
        while let Some(id) = to_visit.pop() {
            if self.is_queue(id) {
                queues.push(id);
            }
            to_visit.extend(self.member(id).children.iter().rev());
        }
        queues
    }
}
