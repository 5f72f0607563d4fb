//! How each account of a ledger stands, in the terms in which people think of it.

use super::{AccountId, Ledger};
use crate::queue::tree::MemberId;
use crate::units::quantity::Quantity;

/// One resource of one pool, for a queue or for a cohort with all that is under it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balance {
    pub pool: String,
    pub resource: String,
    pub quota: Quantity,
    pub used: Quantity,
    /// The use above the quota that others' idle quota covers.
    pub borrowed: Quantity,
    /// The use above the quota that may have no lender, since the whole tree is above its own.
    pub uncovered: Quantity,
    /// A cohort lends from the idle quota of all its members, so one member's part is only known
    /// to lie between these two amounts.
    pub least_lent: Quantity,
    pub most_lent: Quantity,
}

/// What the accounts under one account add up to.
#[derive(Clone, Copy, Default)]
struct Below {
    kept: Quantity,
    used_of_kept: Quantity,
    /// What the cohort's direct members use above their quotas.
    excess: Quantity,
}

/// A ledger with the sums that balances need.
pub struct Balances<'a> {
    ledger: &'a Ledger,
    /// The index is that of the account.
    below: Vec<Below>,
}

impl<'a> Balances<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        let mut below = vec![Below::default(); ledger.used.len()];
        for id in (0..below.len()).map(AccountId) {
            let account = ledger.account(id);
            for cohort in ledger.chain(id).skip(1) {
                let sums = &mut below[cohort.0];
                sums.kept = sums.kept.plus(account.kept());
                sums.used_of_kept = sums.used_of_kept.plus(ledger.used(id).min(account.kept()));
            }
            if let Some(parent) = account.parent {
                below[parent.0].excess = below[parent.0].excess.plus(excess(ledger, id));
            }
        }
        Self { ledger, below }
    }

    pub fn of(&self, member: MemberId) -> Vec<Balance> {
        let accounts = self.ledger.accounts_of(member);
        accounts.map(|id| self.balance(id)).collect()
    }

    fn balance(&self, id: AccountId) -> Balance {
        let ledger = self.ledger;
        let account = ledger.account(id);
        let root = ledger.chain(id).last().unwrap_or(id);
        let uncovered = excess(ledger, id).min(excess(ledger, root));
        let most_lent = self.most_lent(id);
        let left_in_cohort = account.parent.map(|parent| ledger.available(parent));
        let not_to_be_had = self.on_offer(id).minus(left_in_cohort.unwrap_or_default());
        Balance {
            pool: account.pool.clone(),
            resource: account.resource.clone(),
            quota: account.quota.plus(self.below[id.0].kept),
            used: ledger.used(id).plus(self.below[id.0].used_of_kept),
            borrowed: excess(ledger, id).minus(uncovered),
            uncovered,
            least_lent: not_to_be_had.min(most_lent),
            most_lent,
        }
    }

    /// The idle quota that the account may lend.
    fn on_offer(&self, id: AccountId) -> Quantity {
        let account = self.ledger.account(id);
        account
            .quota
            .minus(self.ledger.used(id).max(account.kept()))
    }

    fn most_lent(&self, id: AccountId) -> Quantity {
        let Some(parent) = self.ledger.account(id).parent else {
            return Quantity::ZERO;
        };
        let wanted = self.below[parent.0].excess.plus(self.most_lent(parent));
        self.on_offer(id).min(wanted)
    }
}

fn excess(ledger: &Ledger, id: AccountId) -> Quantity {
    ledger.used(id).minus(ledger.account(id).quota)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::queue::Queue;

    /// Gives each member's GPUs as quota, used, borrowed, uncovered, least lent and most lent.
    fn gpus(queues: Value, used_by_first: u64) -> Vec<[u64; 6]> {
        let queues: Vec<Queue> = serde_json::from_value(queues).unwrap();
        let mut ledger = Ledger::new(&queues, &[]);
        let requests = [("gpu", Quantity::from_units(used_by_first))];
        ledger.charge(MemberId(0), "default", &requests.into_iter().collect());
        let balances = Balances::new(&ledger);
        let figures = |it: Balance| {
            let amounts = [
                it.quota,
                it.used,
                it.borrowed,
                it.uncovered,
                it.least_lent,
                it.most_lent,
            ];
            amounts.map(Quantity::units)
        };
        let members = ledger.tree().ids();
        members
            .flat_map(|id| balances.of(id))
            .map(figures)
            .collect()
    }

    fn queue(name: &str, lending_limit: &str) -> Value {
        json!({"name": name, "cohort": "lab", "quota": {"gpu": "8"}, "lendingLimit": {"gpu": lending_limit}})
    }

    #[test]
    fn what_one_queue_borrows_the_only_other_has_lent() {
        let found = gpus(json!([queue("a", "2"), queue("b", "6")]), 12);
        assert_eq!(
            found,
            [
                [8, 12, 4, 0, 0, 0],
                [8, 0, 0, 0, 4, 4],
                [16, 12, 0, 0, 0, 0]
            ]
        );
    }

    #[test]
    fn with_several_lenders_each_part_is_a_range() {
        let found = gpus(
            json!([queue("a", "8"), queue("b", "8"), queue("c", "1")]),
            12,
        );
        assert_eq!(found[1..3], [[8, 0, 0, 0, 3, 4], [8, 0, 0, 0, 0, 1]]);
    }

    #[test]
    fn without_a_lender_nothing_is_borrowed() {
        assert_eq!(
            gpus(json!([queue("a", "8"), queue("b", "0")]), 12)[0],
            [8, 12, 0, 4, 0, 0]
        );
        assert_eq!(
            gpus(json!([{"name": "a", "quota": {"gpu": "8"}}]), 12),
            [[8, 12, 0, 4, 0, 0]]
        );
    }
}
