//! Showing how the quota tree stands, and which jobs are next in a queue's line.

use std::cmp::Reverse;
use std::collections::HashSet;

use regatta_model::auth::Caller;
use regatta_model::queue::QueueStatus;
use regatta_model::queue::quota::balance::{Balance, Balances};
use regatta_model::queue::tree::{MemberId, Tree};
use regatta_model::reason::ReasonCode;

use super::Scheduling;
use super::lines::SHALLOW;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::threads::off_thread;
use crate::db::scheduling::admission::{self, JobRow};

/// A queue, or a cohort with those of its members that the caller may see.
pub struct QuotaBranch {
    pub name: String,
    pub is_queue: bool,
    pub balances: Vec<Balance>,
    pub members: Vec<QuotaBranch>,
}

impl QuotaBranch {
    pub fn find_queue(&self, name: &str) -> Option<&Self> {
        if self.is_queue {
            return (self.name == name).then_some(self);
        }
        let mut members = self.members.iter();
        members.find_map(|member| member.find_queue(name))
    }
}

impl Scheduling {
    /// Gives the trees of the queues on which the caller has a role.
    pub async fn quota_trees(&self, caller: &Caller) -> Result<Vec<QuotaBranch>> {
        let ledger = self.mirror_for(caller).await?.world.ledger().clone();
        let caller = caller.clone();
        off_thread(move || {
            let tree = ledger.tree();
            let roots = tree.ids().filter(|id| tree.member(*id).parent.is_none());
            visible_branches(&caller, tree, &Balances::new(&ledger), roots.collect())
        })
        .await
    }

    /// Gives the ids of a queue's first waiting jobs, whoever owns them, in the order of their turns.
    /// No rights are checked, so pass only a status that the caller has been shown.
    pub async fn next_in_line(
        &self,
        caller: &Caller,
        queue: &QueueStatus,
        count: usize,
    ) -> Result<Vec<String>> {
        let mut connection = self.searches.begin_keyed(&caller.name).await?;
        let depth = SHALLOW.jobs as i64;
        let mut rows =
            admission::heads(&mut connection, &[&queue.name], depth, count as i64, 0).await?;
        // Others pass these jobs. The scheduler may have told only the first of equal jobs so.
        let is_passed =
            |row: &&JobRow| matches!(row.reason.code, ReasonCode::UserQuota | ReasonCode::Budget);
        let passed: HashSet<i64> = rows.iter().filter(is_passed).map(|row| row.shape).collect();
        rows.sort_by_key(|row| {
            let owners_use = queue
                .recent_use
                .get(&row.owner)
                .copied()
                .unwrap_or_default();
            Turn {
                is_passed: passed.contains(&row.shape) || has_spent_budget(queue, &row.owner),
                priority: Reverse(row.priority),
                owners_use: owners_use.to_bits(),
                number: row.number,
            }
        });
        rows.dedup_by_key(|row| row.number);
        Ok(rows.into_iter().take(count).map(|row| row.id).collect())
    }
}

/// Such a user's jobs wait, or run below all others.
fn has_spent_budget(queue: &QueueStatus, user: &str) -> bool {
    let mut budgets = queue.budgets.iter();
    budgets.any(|budget| budget.user.as_deref() == Some(user) && budget.used >= budget.limit)
}

/// Fields are compared from the top, and the least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    is_passed: bool,
    priority: Reverse<i32>,
    /// The bits of a float that is not negative sort as the float does.
    owners_use: u64,
    number: i64,
}

fn visible_branches(
    caller: &Caller,
    tree: &Tree,
    balances: &Balances<'_>,
    mut ids: Vec<MemberId>,
) -> Vec<QuotaBranch> {
    ids.sort_by_key(|id| &tree.member(*id).name);
    let mut branches = Vec::new();
    for id in ids {
        let member = tree.member(id);
        let members = visible_branches(caller, tree, balances, member.children.clone());
        let is_visible = if tree.is_queue(id) {
            authorize(caller, Action::Read, Resource::Queue(&member.name)).is_ok()
        } else {
            !members.is_empty()
        };
        if is_visible {
            branches.push(QuotaBranch {
                name: member.name.clone(),
                is_queue: tree.is_queue(id),
                balances: balances.of(id),
                members,
            });
        }
    }
    branches
}
