//! Quota in use, for one queue and for the whole tree.

use std::collections::BTreeSet;

use maud::{Markup, html};
use regatta_model::queue::quota::balance::Balance;
use regatta_model::queue::{Queue, QueueStatus};
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::Resources;

use crate::app::scheduling::standing::QuotaBranch;
use crate::web::parts::format::{amount, resource_name, size};
use crate::web::parts::{fraction_of, meter, queue_link, resource_order, usage_bar};

const MOST_TREE_COLUMNS: usize = 3;

/// Shows all that a queue holds, also where it has no quota, and in pools that it no longer lists.
pub fn in_use(queue: &Queue, status: &QueueStatus, trees: &[QuotaBranch]) -> Markup {
    let branch = trees.iter().find_map(|tree| tree.find_queue(&queue.name));
    let balances = branch.map_or(&[][..], |branch| &branch.balances);
    let mut pools: Vec<String> = queue
        .allotments()
        .into_iter()
        .map(|allotment| allotment.pool)
        .collect();
    pools.extend(
        status
            .used
            .keys()
            .filter(|pool| !queue.has_pool(pool))
            .cloned(),
    );
    html! {
        @for pool in &pools {
            @let used = status.used.get(pool).cloned().unwrap_or_default();
            @if pools.len() > 1 {
                h3 { "Pool " (pool) }
            }
            @if queue.has_pool(pool) {
                (in_pool(balances.iter().filter(|balance| balance.pool == *pool).collect(), &used))
            } @else {
                p { "It is no longer one of the queue's pools. Runs still hold " (size(&used)) " in it." }
            }
        }
    }
}

fn in_pool(mut balances: Vec<&Balance>, used: &Resources) -> Markup {
    balances.sort_by_key(|balance| resource_order(&balance.resource));
    let has_quota = |resource: &str| balances.iter().any(|balance| balance.resource == resource);
    let unlimited: Resources = used
        .iter()
        .filter(|(resource, held)| !has_quota(resource) && *held > Quantity::ZERO)
        .collect();
    html! {
        @for balance in &balances {
            (usage_bar(&balance.resource, balance.used, balance.quota))
            @if let Some(remark) = remark(balance) {
                p.hint.remark { (remark) }
            }
        }
        @if !unlimited.is_empty() {
            p { "It holds " (size(&unlimited)) ", with no limit." }
        } @else if balances.is_empty() {
            p { "It has no limit." }
        }
    }
}

fn remark(balance: &Balance) -> Option<String> {
    let lent_words = if balance.least_lent == balance.most_lent {
        ""
    } else {
        "up to "
    };
    let parts = [
        ("", balance.borrowed, "borrowed"),
        ("", balance.uncovered, "over its quota"),
        (lent_words, balance.most_lent, "lent"),
    ];
    let remarks: Vec<String> = parts
        .into_iter()
        .filter(|(_, quantity, _)| *quantity > Quantity::ZERO)
        .map(|(before, quantity, after)| {
            format!("{before}{} {after}", amount(&balance.resource, quantity))
        })
        .collect();
    (!remarks.is_empty()).then(|| remarks.join(", "))
}

/// Shows the cohorts with all that is under them. Without any, there is no card.
pub fn tree_card(trees: &[QuotaBranch]) -> Markup {
    let cohorts: Vec<&QuotaBranch> = trees.iter().filter(|tree| !tree.is_queue).collect();
    // A root has an account for whatever is limited under it.
    let balances = cohorts.iter().flat_map(|cohort| &cohort.balances);
    let limited: BTreeSet<&str> = balances.map(|balance| balance.resource.as_str()).collect();
    let mut resources = Vec::from_iter(limited);
    resources.sort_by_key(|resource| resource_order(resource));
    resources.truncate(MOST_TREE_COLUMNS);
    html! {
        @if !cohorts.is_empty() {
            section.card #tree {
                h2 { "Quota tree" }
                p.hint { "The members of a cohort lend each other the quota that they do not use." }
                .branch {
                    span {}
                    @for resource in &resources {
                        strong { (resource_name(resource)) }
                    }
                }
                ul.tree {
                    @for cohort in cohorts {
                        (tree_item(cohort, &resources))
                    }
                }
            }
        }
    }
}

fn tree_item(branch: &QuotaBranch, resources: &[&str]) -> Markup {
    html! {
        li {
            .branch {
                @if branch.is_queue {
                    span { (queue_link(&branch.name)) }
                } @else {
                    span { strong { (branch.name) } }
                }
                @for resource in resources {
                    (tree_cell(branch, resource))
                }
            }
            @if !branch.members.is_empty() {
                ul {
                    @for member in &branch.members {
                        (tree_item(member, resources))
                    }
                }
            }
        }
    }
}

fn tree_cell(branch: &QuotaBranch, resource: &str) -> Markup {
    let of_pools = branch
        .balances
        .iter()
        .filter(|balance| balance.resource == resource);
    let Some(sum) = of_pools.cloned().reduce(add) else {
        return html! { div.hint { "no limit" } };
    };
    html! {
        div data-over[sum.used > sum.quota] {
            (meter(resource_name(resource), fraction_of(sum.used, sum.quota)))
            small.figure {
                (amount(resource, sum.used)) " of " (amount(resource, sum.quota))
                @if let Some(remark) = remark(&sum) { ", " (remark) }
            }
        }
    }
}

fn add(one: Balance, other: Balance) -> Balance {
    Balance {
        quota: one.quota.plus(other.quota),
        used: one.used.plus(other.used),
        borrowed: one.borrowed.plus(other.borrowed),
        uncovered: one.uncovered.plus(other.uncovered),
        least_lent: one.least_lent.plus(other.least_lent),
        most_lent: one.most_lent.plus(other.most_lent),
        ..one
    }
}
