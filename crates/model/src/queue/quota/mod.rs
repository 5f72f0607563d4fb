//! The arithmetic of quota: what a queue may still use, given what its cohorts lend and borrow.
//!
//! A queue or a cohort has an *account* for each limited resource of each pool. An account's quota
//! has two parts. The *kept* part is for its owner alone. The rest, up to the lending limit, is
//! added to the quota of the cohort above. The owner uses its kept part first, and then *draws* on
//! that cohort, up to its borrowing limit. What a cohort uses is what its members draw.
//!
//! For example, queues A and B have 8 GPUs each, and A lends at most 2. A keeps 6, B keeps none,
//! and their cohort has 10. While nothing runs, A can get 16 GPUs and B can get 10.
//!
//! A cohort deals with its own parent by the same rules. These are the balances that Kueue keeps
//! for hierarchical cohorts.

mod accounts;
pub mod balance;

use std::sync::Arc;

use accounts::Accounts;
pub use accounts::{Account, AccountId, FormerAllotment};

use super::Queue;
use super::cohort::Cohort;
use super::tree::{MemberId, Tree};
use crate::job::spec::JobSpec;
use crate::units::quantity::Quantity;
use crate::units::resources::Resources;

/// Every queue's and cohort's quota and use. A ledger is cheap to clone, so that the scheduler can
/// try an admission on a copy.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    accounts: Arc<Accounts>,
    /// What the account at the same index uses.
    used: Vec<Quantity>,
}

/// How much a charge adds to what one account uses.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub account: AccountId,
    pub amount: Quantity,
}

/// A resource of which a job needs more than it can get.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub resource: String,
    pub needed: Quantity,
    pub available: Quantity,
}

/// Whether a job may use quota that other queues of its cohort lend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Borrowing {
    Allowed,
    Forbidden,
}

impl Borrowing {
    /// Only a job that can be preempted may borrow, since a lender must get its quota back.
    pub fn for_job(spec: &JobSpec) -> Self {
        if spec.is_preemptible() {
            Self::Allowed
        } else {
            Self::Forbidden
        }
    }
}

impl Ledger {
    /// Makes a ledger in which nothing is in use.
    pub fn new<'a>(queues: impl IntoIterator<Item = &'a Queue>, cohorts: &[Cohort]) -> Self {
        Self::with_former_pools(queues, cohorts, [])
    }

    /// Makes a ledger that also has accounts for pools that a queue no longer lists, but still has
    /// runs in. Their quota is zero, so what those runs hold counts as borrowed.
    pub fn with_former_pools<'a>(
        queues: impl IntoIterator<Item = &'a Queue>,
        cohorts: &[Cohort],
        former: impl IntoIterator<Item = FormerAllotment<'a>>,
    ) -> Self {
        let queues: Vec<&Queue> = queues.into_iter().collect();
        let accounts = Accounts::new(&queues, cohorts, former);
        Self {
            used: vec![Quantity::ZERO; accounts.all.len()],
            accounts: Arc::new(accounts),
        }
    }

    pub fn tree(&self) -> &Tree {
        &self.accounts.tree
    }

    pub fn account(&self, id: AccountId) -> &Account {
        &self.accounts.all[id.0]
    }

    pub fn accounts_of(&self, member: MemberId) -> impl Iterator<Item = AccountId> {
        self.accounts.of(member)
    }

    /// Returns `None` if the resource is unlimited there.
    pub fn find(&self, member: MemberId, pool: &str, resource: &str) -> Option<AccountId> {
        self.accounts.find(member, pool, resource)
    }

    pub fn used(&self, id: AccountId) -> Quantity {
        self.used[id.0]
    }

    /// The account, and then each one above it.
    pub fn chain(&self, id: AccountId) -> impl Iterator<Item = AccountId> {
        std::iter::successors(Some(id), |id| self.account(*id).parent)
    }

    pub fn charge(&mut self, queue: MemberId, pool: &str, requests: &Resources) {
        self.change(queue, pool, requests, Quantity::plus);
    }

    pub fn refund(&mut self, queue: MemberId, pool: &str, requests: &Resources) {
        self.change(queue, pool, requests, Quantity::minus);
    }

    fn change(
        &mut self,
        queue: MemberId,
        pool: &str,
        requests: &Resources,
        apply: fn(Quantity, Quantity) -> Quantity,
    ) {
        for (resource, mut amount) in requests.iter() {
            let mut next = self.find(queue, pool, resource);
            while let Some(id) = next {
                let account = &self.accounts.all[id.0];
                let drawn_before = self.used[id.0].minus(account.kept());
                self.used[id.0] = apply(self.used[id.0], amount);
                let drawn = self.used[id.0].minus(account.kept());
                amount = drawn.max(drawn_before).minus(drawn.min(drawn_before));
                next = account.parent;
            }
        }
    }

    /// What the requests would add to the queue's own accounts.
    fn own_draws(
        &self,
        queue: MemberId,
        pool: &str,
        requests: &Resources,
    ) -> impl Iterator<Item = Draw> {
        let wanted = requests
            .iter()
            .filter(|(_, amount)| *amount > Quantity::ZERO);
        wanted.filter_map(move |(resource, amount)| {
            let account = self.find(queue, pool, resource)?;
            Some(Draw { account, amount })
        })
    }

    /// The draw, and then what it leads to in each account above, for as long as that is anything.
    fn upwards(&self, draw: Draw) -> impl Iterator<Item = Draw> {
        std::iter::successors(Some(draw), |draw| {
            let account = self.account(draw.account);
            let left_of_kept = account.kept().minus(self.used(draw.account));
            let amount = draw.amount.minus(left_of_kept);
            let account = account.parent.filter(|_| amount > Quantity::ZERO)?;
            Some(Draw { account, amount })
        })
    }

    /// What the requests would add to each account, from the queue's own up to the root's.
    pub fn draws(&self, queue: MemberId, pool: &str, requests: &Resources) -> Vec<Draw> {
        self.own_draws(queue, pool, requests)
            .flat_map(|draw| self.upwards(draw))
            .collect()
    }

    /// Returns how much more the account can get, borrowing included.
    pub fn available(&self, id: AccountId) -> Quantity {
        let account = self.account(id);
        let used = self.used(id);
        let Some(parent) = account.parent else {
            return account.quota.minus(used);
        };
        let available = account.kept().minus(used).plus(self.available(parent));
        match account.borrowing_limit {
            Some(limit) => available.min(account.quota.plus(limit).minus(used)),
            None => available,
        }
    }

    /// Whether the queue can get all that is requested.
    pub fn has_room(&self, queue: MemberId, pool: &str, requests: &Resources) -> bool {
        self.own_draws(queue, pool, requests)
            .all(|draw| draw.amount <= self.available(draw.account))
    }

    /// Whether the queue's own borrowing limit, or its lack of a cohort, keeps the requests out.
    pub fn exceeds_own_limit(&self, queue: MemberId, pool: &str, requests: &Resources) -> bool {
        self.own_draws(queue, pool, requests).any(|draw| {
            let account = self.account(draw.account);
            let may_borrow = match account.parent {
                Some(_) => account.borrowing_limit,
                None => Some(Quantity::ZERO),
            };
            let held = self.used(draw.account).plus(draw.amount);
            may_borrow.is_some_and(|limit| held > account.quota.plus(limit))
        })
    }

    /// Lists the resources of which the queue cannot get as much as is requested.
    pub fn shortages(&self, queue: MemberId, pool: &str, requests: &Resources) -> Vec<Shortage> {
        let mut shortages = Vec::new();
        for draw in self.own_draws(queue, pool, requests) {
            let available = self.available(draw.account);
            if available < draw.amount {
                shortages.push(Shortage {
                    resource: self.account(draw.account).resource.clone(),
                    needed: draw.amount,
                    available,
                });
            }
        }
        shortages
    }

    /// How far up the tree the requests would borrow. It is 0 if they fit the queue's own quota, 1
    /// if they fit that of its cohort, and so on.
    pub fn borrowing_height(&self, queue: MemberId, pool: &str, requests: &Resources) -> usize {
        let exceeds = |draw: &Draw| {
            self.used(draw.account).plus(draw.amount) > self.account(draw.account).quota
        };
        self.own_draws(queue, pool, requests)
            .map(|draw| self.upwards(draw).take_while(exceeds).count())
            .max()
            .unwrap_or(0)
    }

    /// The resources of which the member uses more than its quota in the pool.
    pub fn borrowed(&self, member: MemberId, pool: &str) -> impl Iterator<Item = &str> {
        self.accounts_of(member).filter_map(move |id| {
            let account = self.account(id);
            let is_borrowed = self.used(id) > account.quota && account.pool == pool;
            is_borrowed.then_some(account.resource.as_str())
        })
    }

    /// Returns the member's share of what its tree lends, by which fair sharing compares the members
    /// of a cohort. It is the largest fraction that it has borrowed of any resource, over all pools,
    /// divided by its weight.
    pub fn share(&self, member: MemberId) -> f64 {
        let weight = self.tree().member(member).weight;
        let excess = |id: AccountId| self.used(id).minus(self.account(id).quota);
        let mut largest = 0.0_f64;
        for id in self.accounts_of(member) {
            if excess(id) == Quantity::ZERO {
                continue;
            }
            let mut borrowed = Quantity::ZERO;
            let mut lendable = Quantity::ZERO;
            for other in self.accounts_of(member) {
                if self.account(other).resource == self.account(id).resource {
                    let cohorts = self.chain(other).skip(1);
                    let most = cohorts.map(|above| self.account(above).quota).max();
                    borrowed = borrowed.plus(excess(other));
                    lendable = lendable.plus(most.unwrap_or_default());
                }
            }
            largest = largest.max(borrowed.ratio(lendable.times(weight)));
        }
        largest
    }

    /// The quota of a queue, or of a cohort with all that is under it, over all pools.
    pub fn total_quota(&self, member: MemberId) -> Resources {
        let mut total = Resources::default();
        let mut add = |account: &Account, amount: Quantity| {
            total.add(&[(account.resource.as_str(), amount)].into_iter().collect());
        };
        for id in self.accounts_of(member) {
            add(self.account(id), self.account(id).quota);
        }
        let mut below = self.tree().member(member).children.clone();
        while let Some(inner) = below.pop() {
            for id in self.accounts_of(inner) {
                add(self.account(id), self.account(id).kept());
            }
            below.extend(&self.tree().member(inner).children);
        }
        total
    }

    /// Says why a job of this size could never be admitted, as the rest of a sentence about the
    /// job. Returns `None` if it could be. The ledger must have nothing in use.
    pub fn excess(
        &self,
        queue: &Queue,
        requests: &Resources,
        borrowing: Borrowing,
    ) -> Option<String> {
        for (name, most) in queue.user_quota.iter() {
            if let Some(needed) = requests.get(name)
                && needed > most
            {
                return Some(format!(
                    "needs {needed} {name}, and queue {} lets one user hold {most}; ask for less",
                    queue.name
                ));
            }
        }

        let is_held_to_own_quota = borrowing == Borrowing::Forbidden && queue.cohort.is_some();
        let mut obstacles = Vec::new();
        for allotment in queue.allotments() {
            if is_held_to_own_quota
                && let Some(obstacle) = self.excess_over_own(&queue.name, &allotment.pool, requests)
            {
                obstacles.push(obstacle);
                continue;
            }
            // One pool without an obstacle is enough for the job.
            let obstacle = self.excess_over_available(&queue.name, &allotment.pool, requests)?;
            obstacles.push(obstacle);
        }
        Some(format!(
            "needs {}; ask for less or choose another queue",
            obstacles.join("; ")
        ))
    }

    /// Describes the first resource of which the queue cannot get enough, even by borrowing.
    fn excess_over_available(
        &self,
        queue: &str,
        pool: &str,
        requests: &Resources,
    ) -> Option<String> {
        let shortages = self.shortages(self.tree().queue(queue)?, pool, requests);
        let shortage = shortages.first()?;
        Some(format!(
            "{} {}, and the most that queue {queue} can get in pool {pool} is {}",
            shortage.needed, shortage.resource, shortage.available
        ))
    }

    /// Describes the first resource of which a job that may not borrow needs more than the quota.
    fn excess_over_own(&self, queue: &str, pool: &str, requests: &Resources) -> Option<String> {
        for draw in self.own_draws(self.tree().queue(queue)?, pool, requests) {
            let Account {
                resource, quota, ..
            } = self.account(draw.account);
            if draw.amount > *quota {
                return Some(format!(
                    "{} {resource}, and with `preemptible: false` may not borrow above the {quota} \
                     of pool {pool}",
                    draw.amount
                ));
            }
        }
        None
    }
}
