//! What each queue and cohort has of each resource in each pool, before anything is used.

use std::cmp::Reverse;

use crate::queue::cohort::Cohort;
use crate::queue::tree::{MemberId, Tree};
use crate::queue::{Allotment, Queue};
use crate::units::quantity::Quantity;

/// An index into [`Accounts::all`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccountId(pub(super) usize);

/// One member's share of one resource in one pool.
#[derive(Debug)]
pub struct Account {
    pub member: MemberId,
    pub pool: String,
    pub resource: String,
    /// The account of the same resource and pool in the member's cohort.
    pub(super) parent: Option<AccountId>,
    /// A cohort's quota is its own, and all that its members lend.
    pub quota: Quantity,
    pub(super) borrowing_limit: Option<Quantity>,
    lending_limit: Option<Quantity>,
}

impl Account {
    /// The part of the quota that is never lent.
    pub(super) fn kept(&self) -> Quantity {
        match self.lending_limit {
            Some(limit) => self.quota.minus(limit),
            None => Quantity::ZERO,
        }
    }
}

#[derive(Debug, Default)]
pub struct Accounts {
    pub tree: Tree,
    pub all: Vec<Account>,
    by_member: Vec<Vec<AccountId>>,
}

/// A pool that a queue no longer lists, but still has runs in.
pub struct FormerAllotment<'a> {
    pub queue: &'a str,
    pub pool: &'a str,
    pub resource: &'a str,
}

impl Accounts {
    pub fn new<'a>(
        queues: &[&Queue],
        cohorts: &[Cohort],
        former: impl IntoIterator<Item = FormerAllotment<'a>>,
    ) -> Self {
        let tree = Tree::new(queues, cohorts);
        let mut accounts = Self {
            by_member: vec![Vec::new(); tree.ids().len()],
            all: Vec::new(),
            tree,
        };
        // The cohorts that are defined are numbered right after the queues.
        let of_queues = queues.iter().map(|queue| queue.allotments());
        let of_cohorts = cohorts.iter().map(Cohort::allotments);
        let allotments: Vec<Vec<Allotment>> = of_queues.chain(of_cohorts).collect();
        for (member, own) in allotments.iter().enumerate() {
            for allotment in own {
                accounts.allot(MemberId(member), allotment);
            }
        }
        for queue in 0..queues.len() {
            accounts.cover_limited_resources(MemberId(queue), &allotments);
        }
        for allotment in former {
            if let Some(queue) = accounts.tree.queue(allotment.queue) {
                accounts.open(queue, allotment.pool, allotment.resource);
            }
        }
        accounts.add_up();
        accounts
    }

    pub fn of(&self, member: MemberId) -> impl Iterator<Item = AccountId> {
        self.by_member[member.0].iter().copied()
    }

    pub fn find(&self, member: MemberId, pool: &str, resource: &str) -> Option<AccountId> {
        self.of(member).find(|id| {
            let account = &self.all[id.0];
            account.resource == resource && account.pool == pool
        })
    }

    fn allot(&mut self, member: MemberId, allotment: &Allotment) {
        for resource in allotment.resources() {
            let id = self.open(member, &allotment.pool, resource);
            let account = &mut self.all[id.0];
            account.quota = allotment.quota.get(resource).unwrap_or_default();
            account.borrowing_limit = allotment.borrowing_limit.get(resource);
            account.lending_limit = allotment.lending_limit.get(resource);
        }
    }

    /// A resource that a queue does not list is unlimited, which would get round the cohorts above
    /// it. So the queue has a quota of zero for whatever they list.
    fn cover_limited_resources(&mut self, queue: MemberId, allotments: &[Vec<Allotment>]) {
        let cohorts: Vec<MemberId> = self.tree.path(queue).skip(1).collect();
        let above = cohorts.iter().filter_map(|cohort| allotments.get(cohort.0));
        for allotment in above.flatten() {
            if allotments[queue.0]
                .iter()
                .any(|own| own.pool == allotment.pool)
            {
                for resource in allotment.resources() {
                    self.open(queue, &allotment.pool, resource);
                }
            }
        }
    }

    /// Finds an account, or opens it and those above it with a quota of zero.
    fn open(&mut self, member: MemberId, pool: &str, resource: &str) -> AccountId {
        if let Some(id) = self.find(member, pool, resource) {
            return id;
        }
        let cohort = self.tree.member(member).parent;
        let parent = cohort.map(|cohort| self.open(cohort, pool, resource));
        let id = AccountId(self.all.len());
        self.all.push(Account {
            member,
            pool: pool.to_owned(),
            resource: resource.to_owned(),
            parent,
            quota: Quantity::ZERO,
            borrowing_limit: None,
            lending_limit: None,
        });
        self.by_member[member.0].push(id);
        id
    }

    /// Adds what each member lends to its cohort's quota, from the leaves up.
    fn add_up(&mut self) {
        let mut order: Vec<usize> = (0..self.all.len()).collect();
        order.sort_by_cached_key(|id| Reverse(self.tree.path(self.all[*id].member).count()));
        for id in order {
            let account = &self.all[id];
            let lent = account.quota.minus(account.kept());
            if let Some(parent) = account.parent {
                self.all[parent.0].quota = self.all[parent.0].quota.plus(lent);
            }
        }
    }
}
