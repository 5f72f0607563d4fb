//! The arithmetic of quota: what a queue may still use, given what its cohort lends and borrows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Allotment, Queue};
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
    /// The part of the quota that is never lent.
    fn kept(&self, resource: &str, quota: Quantity) -> Quantity {
        quota.minus(self.allotment.lending_limit.get(resource).unwrap_or(quota))
    }
}

/// Every queue's quota and use. Cheap to clone, so that admissions can be tried on paper.
#[derive(Clone, Debug)]
pub struct Ledger {
    /// Sorted by queue.
    accounts: Arc<[Account]>,
    /// By account. Clones share what they have not changed.
    used: Vec<Arc<Resources>>,
}

/// A resource of which a job needs more than it can get.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub resource: String,
    pub needed: Quantity,
    pub available: Quantity,
}

impl Ledger {
    /// With nothing in use.
    pub fn new<'a>(queues: impl IntoIterator<Item = &'a Queue>) -> Self {
        Self::with_former_pools(queues, [])
    }

    /// What a queue still holds in a pool that has been taken off its list counts as borrowed there.
    pub fn with_former_pools<'a>(
        queues: impl IntoIterator<Item = &'a Queue>,
        held: impl IntoIterator<Item = (&'a Queue, &'a str, &'a Resources)>,
    ) -> Self {
        let accounts_of = |queue: &'a Queue| {
            queue.allotments().into_iter().map(|allotment| Account {
                queue: queue.name.clone(),
                cohort: queue.cohort.clone(),
                weight: queue.weight,
                allotment,
            })
        };
        let mut former = BTreeMap::<_, (&Queue, Resources)>::new();
        for (queue, pool, requests) in held
            .into_iter()
            .filter(|(queue, pool, _)| !queue.lists(pool))
        {
            former
                .entry((&queue.name, pool))
                .or_insert((queue, Resources::default()))
                .1
                .add(&requests.times(0));
        }
        let former = former
            .into_iter()
            .map(|((_, pool), (queue, quota))| Account {
                queue: queue.name.clone(),
                cohort: queue.cohort.clone(),
                weight: queue.weight,
                allotment: Allotment {
                    pool: pool.to_owned(),
                    quota,
                    ..Allotment::default()
                },
            });
        let mut accounts: Vec<_> = queues
            .into_iter()
            .flat_map(accounts_of)
            .chain(former)
            .collect();
        accounts.sort_by(|a, b| a.queue.cmp(&b.queue));
        Self {
            used: accounts.iter().map(|_| Arc::default()).collect(),
            accounts: accounts.into(),
        }
    }

    fn accounts_of<'a>(&'a self, queue: &'a str) -> impl Iterator<Item = (usize, &'a Account)> {
        let first = self
            .accounts
            .partition_point(|account| account.queue.as_str() < queue);
        (first..)
            .zip(&self.accounts[first..])
            .take_while(move |(_, account)| account.queue == queue)
    }

    fn find(&self, queue: &str, pool: &str) -> Option<usize> {
        self.accounts_of(queue)
            .find(|(_, account)| account.allotment.pool == pool)
            .map(|(index, _)| index)
    }

    fn amount_used(&self, index: usize, resource: &str) -> Quantity {
        self.used[index].get(resource).unwrap_or_default()
    }

    /// The accounts that share a pool's resource with this one, itself included, each with its quota.
    fn partners<'a>(
        &'a self,
        own: usize,
        resource: &'a str,
    ) -> impl Iterator<Item = (usize, Quantity)> + 'a {
        let Account {
            cohort, allotment, ..
        } = &self.accounts[own];
        let among = if cohort.is_some() {
            0..self.accounts.len()
        } else {
            own..own + 1
        };
        let partners = among.map(|index| (index, &self.accounts[index]));
        let partners = partners.filter(move |(_, other)| {
            other.cohort == *cohort && other.allotment.pool == allotment.pool
        });
        partners
            .filter_map(move |(index, other)| Some((index, other.allotment.quota.get(resource)?)))
    }

    fn lendable(&self, own: usize, resource: &str) -> Quantity {
        self.partners(own, resource)
            .fold(Quantity::ZERO, |all, (index, quota)| {
                all.plus(quota.minus(self.accounts[index].kept(resource, quota)))
            })
    }

    pub fn charge(&mut self, queue: &str, pool: &str, requests: &Resources) {
        self.find(queue, pool)
            .into_iter()
            .for_each(|index| Arc::make_mut(&mut self.used[index]).add(requests));
    }

    pub fn refund(&mut self, queue: &str, pool: &str, requests: &Resources) {
        self.find(queue, pool)
            .into_iter()
            .for_each(|index| Arc::make_mut(&mut self.used[index]).subtract(requests));
    }

    /// `None` for a resource that is unlimited.
    pub fn available(&self, queue: &str, pool: &str, resource: &str) -> Option<Quantity> {
        let own = self.find(queue, pool)?;
        let (account, used) = (&self.accounts[own], self.amount_used(own, resource));
        let quota = account.allotment.quota.get(resource)?;
        let drawn_by = |(index, quota)| {
            self.amount_used(index, resource)
                .minus(self.accounts[index].kept(resource, quota))
        };
        let drawn = self
            .partners(own, resource)
            .map(drawn_by)
            .fold(Quantity::ZERO, Quantity::plus);
        let available = account
            .kept(resource, quota)
            .minus(used)
            .plus(self.lendable(own, resource).minus(drawn));
        Some(
            account
                .allotment
                .borrowing_limit
                .get(resource)
                .map_or(available, |limit| {
                    available.min(quota.plus(limit).minus(used))
                }),
        )
    }

    pub fn shortages(&self, queue: &str, pool: &str, requests: &Resources) -> Vec<Shortage> {
        let short = |(resource, needed): (&str, Quantity)| {
            let available = self
                .available(queue, pool, resource)
                .filter(|available| *available < needed)?;
            Some(Shortage {
                resource: resource.to_owned(),
                needed,
                available,
            })
        };
        requests.iter().filter_map(short).collect()
    }

    /// The resources of which the queue would hold more than its own quota, with `extra` added.
    pub fn borrowed(&self, queue: &str, pool: &str, extra: &Resources) -> Resources {
        let Some(index) = self.find(queue, pool) else {
            return Resources::default();
        };
        let above = |(name, quota)| {
            (
                name,
                self.amount_used(index, name)
                    .plus(extra.get(name).unwrap_or_default())
                    .minus(quota),
            )
        };
        self.accounts[index]
            .allotment
            .quota
            .iter()
            .map(above)
            .filter(|(_, amount)| *amount > Quantity::ZERO)
            .collect()
    }

    /// Whether these requests would take the queue above its own quota in something that they ask for.
    pub fn would_borrow(&self, queue: &str, pool: &str, requests: &Resources) -> bool {
        self.borrowed(queue, pool, requests)
            .iter()
            .any(|(name, _)| {
                requests
                    .get(name)
                    .is_some_and(|amount| amount > Quantity::ZERO)
            })
    }

    /// The largest part that the queue has borrowed of any resource that its cohort lends, divided by its weight.
    pub fn share(&self, queue: &str) -> f64 {
        if self.accounts_of(queue).all(|(index, own)| {
            own.allotment
                .quota
                .iter()
                .all(|(name, quota)| self.amount_used(index, name) <= quota)
        }) {
            return 0.0;
        }
        let (mut totals, mut weight) = (BTreeMap::<&str, (Quantity, Quantity)>::new(), 1);
        for (index, account) in self.accounts_of(queue) {
            weight = account.weight;
            for (name, quota) in account.allotment.quota.iter() {
                let (borrowed, lendable) = totals.entry(name).or_default();
                (*borrowed, *lendable) = (
                    borrowed.plus(self.amount_used(index, name).minus(quota)),
                    lendable.plus(self.lendable(index, name)),
                );
            }
        }
        let borrowing = totals
            .values()
            .filter(|(borrowed, _)| *borrowed > Quantity::ZERO);
        borrowing
            .map(|(borrowed, lendable)| borrowed.ratio(lendable.times(weight)))
            .fold(0.0, f64::max)
    }

    /// Why a job of this size could never be admitted, as the rest of a sentence about it. Nothing must be in use.
    pub fn excess(&self, queue: &Queue, requests: &Resources, may_borrow: bool) -> Option<String> {
        if let Some((name, most)) = queue
            .user_quota
            .iter()
            .find(|(name, most)| requests.get(name).is_some_and(|wanted| wanted > *most))
        {
            return Some(format!(
                "needs {} {name}, and queue {} lets one user hold {most}; ask for less",
                requests.get(name)?,
                queue.name
            ));
        }
        let by_pool = queue.allotments().into_iter().map(|Allotment { pool, quota, .. }| {
            let above_own = quota
                .iter()
                .find_map(|(name, own)| Some((name, requests.get(name).filter(|needed| *needed > own)?, own)));
            if let Some((name, needed, own)) = above_own.filter(|_| !may_borrow && queue.cohort.is_some()) {
                return Some(format!(
                    "{needed} {name}, and with `preemptible: false` may not borrow above the {own} of pool {pool}"
                ));
            }
            let Shortage { resource, needed, available } =
                self.shortages(&queue.name, &pool, requests).into_iter().next()?;
            Some(format!(
                "{needed} {resource}, and the most that queue {} can get in pool {pool} is {available}",
                queue.name
            ))
        });
        Some(format!(
            "needs {}; ask for less or choose another queue",
            by_pool.collect::<Option<Vec<_>>>()?.join("; ")
        ))
    }
}
