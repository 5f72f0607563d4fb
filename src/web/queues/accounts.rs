//! A queue's budgets, and each user's share of its use.

use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::queue::QueueStatus;
use regatta_model::queue::budget::{BudgetStanding, hours};

use crate::web::parts::bar;
use crate::web::parts::format::{local_time, percent};

/// Shows the budgets that the caller's own jobs would draw on.
pub fn own_budgets(caller: &Caller, status: &QueueStatus) -> Markup {
    let is_own =
        |budget: &&BudgetStanding| budget.user.as_ref().is_none_or(|user| *user == caller.name);
    let own: Vec<&BudgetStanding> = status.budgets.iter().filter(is_own).collect();
    html! {
        @if !own.is_empty() {
            h3 { "Budgets" }
            @for budget in own {
                (budget_bar(budget))
            }
        }
    }
}

pub fn budget_bar(budget: &BudgetStanding) -> Markup {
    let name = match &budget.user {
        Some(user) => format!("{user} in {}", budget.of),
        None => budget.of.clone(),
    };
    let is_spent = budget.used >= budget.limit;
    let fraction = if is_spent {
        f64::INFINITY
    } else {
        budget.used / budget.limit
    };
    let figure = html! { (hours(budget.used)) " of " (hours(budget.limit)) " " (budget.unit) };
    html! {
        .budget {
            (bar(&name, fraction, figure))
            p.hint.spent[is_spent] {
                @if is_spent { "It is spent. " }
                @if budget.set_aside > 0.0 { "Running jobs may use " (hours(budget.set_aside)) " more. " }
                "It renews on " (local_time(budget.renews_at)) "."
            }
        }
    }
}

pub struct Share {
    pub user: String,
    /// The parts of all users add up to 1.
    pub part: f64,
}

pub fn share_bars(mut shares: Vec<Share>) -> Markup {
    shares.sort_by(|one, other| other.part.total_cmp(&one.part));
    html! {
        @for share in &shares {
            .ranked { (bar(&share.user, share.part, html! { (percent(share.part)) })) }
        }
        @if shares.is_empty() {
            p { "Nobody has used it lately." }
        }
    }
}
