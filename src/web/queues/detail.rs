//! The page of one queue: its quota, budgets, users' shares, line and grants.

use chrono::{TimeDelta, Utc};
use maud::{Markup, html};
use regatta_model::queue::usage::{UsageQuery, UsageRow};
use regatta_model::queue::{Queue, QueueStatus};

use super::accounts::{Share, budget_bar, share_bars};
use super::{Line, quota, summary};
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::web::error::PageResult;
use crate::web::grants::{self, Subject};
use crate::web::layout;
use crate::web::parts::{badge, is_administrator, link};
use crate::web::request::PageRequest;

const WAITING_SHOWN: usize = 10;

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let queue = app.catalogue.queue(caller, &request.id).await?;
    let statuses = app
        .catalogue
        .queue_statuses(caller, std::slice::from_ref(&queue))
        .await?;
    let status = &statuses[0];
    let trees = app.scheduling.quota_trees(caller).await?;
    let line = Line::of(&request, status, WAITING_SHOWN).await?;
    let shares = shares(&request, &queue, status).await?;
    let is_manager = authorize(caller, Action::Change, Resource::Queue(&queue.name)).is_ok();
    let grants = if is_manager {
        grants::section(&request, Subject::Queue(&queue.name)).await?
    } else {
        html! {}
    };
    let body = html! {
        #queue data-live {
            .heading {
                h1 { (queue.name) " " (badge(queue.state)) }
                .actions {
                    a.button href=(link("/usage", [("queue", queue.name.as_str()), ("by", "user")])) { "Usage" }
                    @if is_manager {
                        a.button href=(link("/secrets", [("queue", &queue.name)])) { "Secrets" }
                    }
                    @if is_administrator(caller) {
                        a.button #settings href={ "/queues/" (queue.name) "/settings" } { "Settings" }
                    }
                }
            }
            .columns {
                div {
                    section.card #quota {
                        h2 { "Quota" }
                        (summary(&queue, status))
                        (quota::in_use(&queue, status, &trees))
                    }
                    @if !status.budgets.is_empty() {
                        section.card #budgets {
                            h2 { "Budgets" }
                            @for budget in &status.budgets {
                                (budget_bar(budget))
                            }
                        }
                    }
                }
                div {
                    section.card #line {
                        h2 { "Next in line" }
                        @if line.ids.is_empty() { p { "No job is in line." } } @else { (line.list()) }
                    }
                    @if let Some(shares) = shares {
                        section.card #shares {
                            h2 { "Each user's share" }
                            (shares)
                        }
                    }
                }
            }
        }
        (grants)
    };
    Ok(layout::page(Some(caller), "/queues", &queue.name, body))
}

/// Where users take turns, these are the shares that the scheduler goes by. Elsewhere they come
/// from the usage report, which needs the right to see everyone's jobs.
async fn shares(
    request: &PageRequest,
    queue: &Queue,
    status: &QueueStatus,
) -> Result<Option<Markup>> {
    if let Some(half_life) = queue.usage_half_life {
        let shares = status.recent_use.iter().map(|(user, part)| Share {
            user: user.clone(),
            part: *part,
        });
        return Ok(Some(html! {
            p.hint { "Whoever has used least goes first. Past use counts half after " (half_life) "." }
            (share_bars(shares.collect()))
        }));
    }
    if authorize(&request.caller, Action::Read, Resource::JobsIn(&queue.name)).is_err() {
        return Ok(None);
    }
    let query = UsageQuery {
        group_by: Some("user".to_owned()),
        since: Some(Utc::now() - TimeDelta::days(7)),
        queue: Some(queue.name.clone()),
        ..UsageQuery::default()
    };
    let rows = request
        .app
        .usage
        .usage(&request.caller, &query)
        .await?
        .items;
    let has_gpus = rows.iter().any(|row| row.gpu_hours > 0.0);
    let hours = |row: &UsageRow| {
        if has_gpus {
            row.gpu_hours
        } else {
            row.cpu_hours
        }
    };
    let total: f64 = rows.iter().map(hours).sum();
    let shares = rows.iter().filter(|row| hours(row) > 0.0).map(|row| Share {
        user: row.user.clone().unwrap_or_default(),
        part: hours(row) / total,
    });
    Ok(Some(html! {
        p.hint { "Of the " (if has_gpus { "GPU" } else { "CPU" }) "-hours of the past 7 days." }
        (share_bars(shares.collect()))
    }))
}
