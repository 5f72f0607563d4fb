//! The arithmetic of quota: what a queue may still use, given what its cohort lends and borrows.
//!
//! A queue has an *account* in each of its pools. For each resource, the account's quota has two
//! parts. The *kept* part is for the queue alone. The rest, up to the lending limit, is *lendable*:
//! it goes into a common stock with the lendable quota of the cohort's other accounts in that pool.
//! A queue uses its kept part first, and then draws on the stock, up to its borrowing limit.
//!
//! For example, queues A and B have 8 GPUs each, and A lends at most 2. A keeps 6, B keeps none,
//! and the stock is 10. While nothing runs, A can get 16 GPUs and B can get 10.
//!
//! A queue without a cohort follows the same rules, as the only member of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Allotment, Queue};
use crate::job::spec::JobSpec;
use crate::units::quantity::Quantity;
use crate::units::resources::Resources;

/// One queue's share of one pool.
#[derive(Debug)]
struct Account {
    queue: String,
    cohort: Option<String>,
    weight: u32,
    allotment: Allotment,
}

impl Account {
    fn new(queue: &Queue, allotment: Allotment) -> Self {
        Self {
            queue: queue.name.clone(),
            cohort: queue.cohort.clone(),
            weight: queue.weight,
            allotment,
        }
    }

    /// Returns the part of the account's `quota` of a resource that is never lent.
    fn kept(&self, resource: &str, quota: Quantity) -> Quantity {
        match self.allotment.lending_limit.get(resource) {
            Some(limit) => quota.minus(limit),
            None => Quantity::ZERO,
        }
    }
}

/// What the accounts of one cohort in one pool have in common of one resource.
#[derive(Default)]
struct Stock {
    /// The sum of the quota that they do not keep.
    lendable: Quantity,
    /// The sum of what they use beyond the quota that they keep.
    drawn: Quantity,
}

/// What one queue has borrowed of one resource, and what it could, over all of its pools.
#[derive(Default)]
struct BorrowedPart {
    borrowed: Quantity,
    lendable: Quantity,
}

/// Every queue's quota and use. A ledger is cheap to clone, so that the scheduler can try an
/// admission on a copy.
#[derive(Clone, Debug)]
pub struct Ledger {
    /// The accounts are sorted by queue.
    accounts: Arc<[Account]>,
    /// What the account at the same index uses. Clones share the items that they have not changed.
    used: Vec<Arc<Resources>>,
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

/// What one run holds of a queue's quota.
pub struct Allocation<'a> {
    pub queue: &'a Queue,
    pub pool: &'a str,
    pub requests: &'a Resources,
}

impl Ledger {
    /// Makes a ledger in which nothing is in use.
    pub fn new<'a>(queues: impl IntoIterator<Item = &'a Queue>) -> Self {
        Self::with_former_pools(queues, [])
    }

    /// Makes a ledger that also has accounts for pools that a queue no longer lists, but still has
    /// runs in. Their quota is zero, so what those runs hold counts as borrowed.
    ///
    /// `held` has one allocation for each run. The runs are not charged yet.
    pub fn with_former_pools<'a>(
        queues: impl IntoIterator<Item = &'a Queue>,
        held: impl IntoIterator<Item = Allocation<'a>>,
    ) -> Self {
        let mut former_accounts: BTreeMap<(&str, &str), Account> = BTreeMap::new();
        for Allocation {
            queue,
            pool,
            requests,
        } in held
        {
            if queue.has_pool(pool) {
                continue;
            }
            let key = (queue.name.as_str(), pool);
            let account = former_accounts.entry(key).or_insert_with(|| {
                let allotment = Allotment {
                    pool: pool.to_owned(),
                    ..Allotment::default()
                };
                Account::new(queue, allotment)
            });
            // A resource that a quota does not list is unlimited, so each is listed with zero.
            account.allotment.quota.add(&requests.times(0));
        }

        let mut accounts = Vec::new();
        for queue in queues {
            for allotment in queue.allotments() {
                accounts.push(Account::new(queue, allotment));
            }
        }
        accounts.extend(former_accounts.into_values());
        accounts.sort_by(|a, b| a.queue.cmp(&b.queue));
        Self {
            used: accounts.iter().map(|_| Arc::default()).collect(),
            accounts: accounts.into(),
        }
    }

    pub fn charge(&mut self, queue: &str, pool: &str, requests: &Resources) {
        if let Some(index) = self.find(queue, pool) {
            Arc::make_mut(&mut self.used[index]).add(requests);
        }
    }

    pub fn refund(&mut self, queue: &str, pool: &str, requests: &Resources) {
        if let Some(index) = self.find(queue, pool) {
            Arc::make_mut(&mut self.used[index]).subtract(requests);
        }
    }

    /// Returns how much more of a resource the queue can get in the pool, borrowing included.
    /// `None` means that the resource is unlimited.
    pub fn available(&self, queue: &str, pool: &str, resource: &str) -> Option<Quantity> {
        let index = self.find(queue, pool)?;
        let account = &self.accounts[index];
        let quota = account.allotment.quota.get(resource)?;
        let used = self.amount_used(index, resource);

        let stock = self.stock(index, resource);
        let left_in_stock = stock.lendable.minus(stock.drawn);
        let left_of_kept = account.kept(resource, quota).minus(used);
        let available = left_of_kept.plus(left_in_stock);
        match account.allotment.borrowing_limit.get(resource) {
            Some(limit) => Some(available.min(quota.plus(limit).minus(used))),
            None => Some(available),
        }
    }

    /// Lists the resources of which the queue cannot get as much as is requested.
    pub fn shortages(&self, queue: &str, pool: &str, requests: &Resources) -> Vec<Shortage> {
        let mut shortages = Vec::new();
        for (resource, needed) in requests.iter() {
            if let Some(available) = self.available(queue, pool, resource)
                && available < needed
            {
                shortages.push(Shortage {
                    resource: resource.to_owned(),
                    needed,
                    available,
                });
            }
        }
        shortages
    }

    /// Returns what the queue would hold above its own quota if `extra` were added.
    pub fn borrowed(&self, queue: &str, pool: &str, extra: &Resources) -> Resources {
        let mut borrowed = Resources::default();
        let Some(index) = self.find(queue, pool) else {
            return borrowed;
        };
        for (resource, quota) in self.accounts[index].allotment.quota.iter() {
            let added = extra.get(resource).unwrap_or_default();
            let held = self.amount_used(index, resource).plus(added);
            if held > quota {
                borrowed.set(resource, held.minus(quota));
            }
        }
        borrowed
    }

    /// Whether these requests would take the queue above its own quota in something that they ask
    /// for.
    pub fn would_borrow(&self, queue: &str, pool: &str, requests: &Resources) -> bool {
        let borrowed = self.borrowed(queue, pool, requests);
        requests
            .iter()
            .any(|(resource, amount)| amount > Quantity::ZERO && borrowed.get(resource).is_some())
    }

    /// Returns the queue's share of what its cohort lends, by which fair sharing compares queues.
    /// It is the largest fraction that the queue has borrowed of any resource, divided by the
    /// queue's weight.
    pub fn share(&self, queue: &str) -> f64 {
        // Most queues borrow nothing, and for those the cohort need not be summed up.
        if !self.is_borrowing(queue) {
            return 0.0;
        }
        let mut weight = 1;
        let mut by_resource: BTreeMap<&str, BorrowedPart> = BTreeMap::new();
        for (index, account) in self.accounts_of(queue) {
            weight = account.weight;
            for (resource, quota) in account.allotment.quota.iter() {
                let borrowed = self.amount_used(index, resource).minus(quota);
                let lendable = self.stock(index, resource).lendable;
                let total = by_resource.entry(resource).or_default();
                total.borrowed = total.borrowed.plus(borrowed);
                total.lendable = total.lendable.plus(lendable);
            }
        }
        by_resource
            .values()
            .filter(|total| total.borrowed > Quantity::ZERO)
            .map(|total| total.borrowed.ratio(total.lendable.times(weight)))
            .fold(0.0, f64::max)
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
            if is_held_to_own_quota && let Some(obstacle) = excess_over_own(&allotment, requests) {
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
        let shortages = self.shortages(queue, pool, requests);
        let shortage = shortages.first()?;
        Some(format!(
            "{} {}, and the most that queue {queue} can get in pool {pool} is {}",
            shortage.needed, shortage.resource, shortage.available
        ))
    }

    /// Returns the queue's accounts, each with its index.
    fn accounts_of<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = (usize, &'a Account)> {
        let first = self
            .accounts
            .partition_point(|account| account.queue.as_str() < queue);
        (first..)
            .zip(&self.accounts[first..])
            .take_while(move |(_, account)| account.queue == queue)
    }

    /// Returns the index of the queue's account in the pool.
    fn find(&self, queue: &str, pool: &str) -> Option<usize> {
        self.accounts_of(queue)
            .find(|(_, account)| account.allotment.pool == pool)
            .map(|(index, _)| index)
    }

    fn amount_used(&self, index: usize, resource: &str) -> Quantity {
        self.used[index].get(resource).unwrap_or_default()
    }

    fn is_borrowing(&self, queue: &str) -> bool {
        for (index, account) in self.accounts_of(queue) {
            for (resource, quota) in account.allotment.quota.iter() {
                if self.amount_used(index, resource) > quota {
                    return true;
                }
            }
        }
        false
    }

    /// Sums up a resource over the accounts that share it with this one, itself included.
    fn stock(&self, own_index: usize, resource: &str) -> Stock {
        let own = &self.accounts[own_index];
        let candidates = if own.cohort.is_some() {
            0..self.accounts.len()
        } else {
            own_index..own_index + 1
        };
        let mut stock = Stock::default();
        for index in candidates {
            let account = &self.accounts[index];
            if account.cohort != own.cohort || account.allotment.pool != own.allotment.pool {
                continue;
            }
            let Some(quota) = account.allotment.quota.get(resource) else {
                continue;
            };
            let kept = account.kept(resource, quota);
            let used = self.amount_used(index, resource);
            stock.lendable = stock.lendable.plus(quota.minus(kept));
            stock.drawn = stock.drawn.plus(used.minus(kept));
        }
        stock
    }
}

/// Describes the first resource of which a job that may not borrow needs more than the quota.
fn excess_over_own(allotment: &Allotment, requests: &Resources) -> Option<String> {
    let pool = &allotment.pool;
    for (name, own) in allotment.quota.iter() {
        if let Some(needed) = requests.get(name)
            && needed > own
        {
            return Some(format!(
                "{needed} {name}, and with `preemptible: false` may not borrow above the {own} \
                 of pool {pool}"
            ));
        }
    }
    None
}
