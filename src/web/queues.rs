//! The page of queues: how much of its quota each one uses, and which jobs are next in line.

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::page::Paging;
use regatta_model::queue::{Allotment, Queue, QueueStatus};

use super::error::PageResult;
use super::layout;
use super::parts::{ago, amount, badge, empty_state, job_link, link, size, usage_bar};
use super::request::PageRequest;
use crate::app::catalogue::queues::MAX_WAITING_COUNTED;

const QUEUES_PER_PAGE: u32 = 24;
const WAITING_SHOWN: i64 = 5;

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let paging = Paging {
        limit: Some(QUEUES_PER_PAGE),
        cursor: request.parameter("cursor"),
    };
    let queues = app.catalogue.list_queues(caller, &paging).await?;
    let statuses = app.catalogue.queue_statuses(caller, &queues.items).await?;
    let mut cards = Vec::new();
    for (queue, status) in queues.items.iter().zip(statuses) {
        let waiting = if status.waiting > 0 {
            app.jobs
                .next_in_line(caller, &queue.name, WAITING_SHOWN)
                .await?
        } else {
            Vec::new()
        };
        cards.push(queue_card(queue, &status, &waiting));
    }
    let body = html! {
        .heading {
            h1 { "Queues" }
        }
        @if cards.is_empty() {
            (no_queues())
        }
        .cards #queues data-live="timer" {
            @for card in cards {
                (card)
            }
        }
        nav.pages {
            @if let Some(cursor) = &queues.next_cursor {
                a.button href=(link("/queues", [("cursor", cursor)])) { "More" }
            }
        }
    };
    Ok(layout::page(Some(caller), "/queues", "Queues", body))
}

fn no_queues() -> Markup {
    let advice = html! { "Ask an administrator for one." };
    empty_state("You have no role on any queue", advice)
}

fn queue_card(queue: &Queue, status: &QueueStatus, waiting: &[Job]) -> Markup {
    let allotments = queue.allotments();
    html! {
        section.card {
            h2 { (queue.name) " " (badge(queue.state)) }
            (summary(queue, status))
            @for allotment in &allotments {
                @if allotments.len() > 1 {
                    h3 { "Pool " (allotment.pool) }
                }
                (quota_in_use(allotment, status))
            }
            @if !waiting.is_empty() {
                (next_in_line(waiting))
            }
        }
    }
}

fn summary(queue: &Queue, status: &QueueStatus) -> Markup {
    let jobs_url = |states: &str| link("/", [("queue", queue.name.as_str()), ("state", states)]);
    let may_be_more = status.waiting >= MAX_WAITING_COUNTED;
    html! {
        p.hint {
            a href=(jobs_url("starting,running,stopping")) { (status.runs) " running" }
            " · "
            a href=(jobs_url("queued")) {
                (status.waiting)
                @if may_be_more { "+" }
                " waiting"
            }
            @if let Some(cohort) = &queue.cohort {
                " · shares with cohort " (cohort)
            }
        }
    }
}

fn quota_in_use(allotment: &Allotment, status: &QueueStatus) -> Markup {
    let used = status
        .used
        .get(&allotment.pool)
        .cloned()
        .unwrap_or_default();
    html! {
        @for (resource, quota) in allotment.quota.iter() {
            @let held = used.get(resource).unwrap_or_default();
            (usage_bar(resource, held, quota))
            @if held > quota {
                p.hint { (amount(resource, held.minus(quota))) " borrowed" }
            }
        }
        @if allotment.quota.is_empty() {
            p {
                "No limit."
                @if !used.is_empty() {
                    " It holds " (size(&used)) "."
                }
            }
        }
    }
}

fn next_in_line(waiting: &[Job]) -> Markup {
    html! {
        h3 { "Next in line" }
        ol.line {
            @for job in waiting {
                li {
                    (job_link(job))
                    small { (job.owner) " · " (size(&job.requests)) " · " (ago(job.created_at)) }
                }
            }
        }
    }
}
