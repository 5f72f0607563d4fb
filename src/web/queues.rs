//! Queues: what each holds, and who waits.

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::page::Paging;
use regatta_model::queue::{Queue, QueueStatus};

use super::layout;
use super::parts::{ago, amount, badge, bar, empty, job_link, link, size};
use super::request::{Shown, Visit};

const WAITING_SHOWN: i64 = 5;

pub async fn page(visit: Visit) -> Shown {
    let queues = visit
        .app
        .catalogue
        .list_queues(
            &visit.caller,
            &Paging {
                limit: Some(24),
                cursor: visit.get("cursor"),
            },
        )
        .await?;
    let mut cards = Vec::new();
    for (queue, status) in queues.items.iter().zip(
        visit
            .app
            .catalogue
            .queue_statuses(&visit.caller, &queues.items)
            .await?,
    ) {
        let waiting = if status.waiting > 0 {
            visit
                .app
                .jobs
                .next_in_line(&visit.caller, &queue.name, WAITING_SHOWN)
                .await?
        } else {
            Vec::new()
        };
        cards.push(card(queue, &status, &waiting));
    }
    let body = html! {
        .heading { h1 { "Queues" } }
        @if cards.is_empty() { (empty("You have no role on any queue", html! { "Ask an administrator for one." })) }
        .cards #queues data-live="timer" { @for card in cards { (card) } }
        nav.pages { @if let Some(cursor) = &queues.next_cursor { a.button href=(link("/queues", [("cursor", cursor)])) { "More" } } }
    };
    Ok(layout::page(Some(&visit.caller), "/queues", "Queues", body))
}

fn card(queue: &Queue, status: &QueueStatus, waiting: &[Job]) -> Markup {
    let (allotments, jobs) = (queue.allotments(), |state| {
        link("/", [("queue", queue.name.as_str()), ("state", state)])
    });
    html! {
        section.card {
            h2 { (queue.name) " " (badge(queue.state)) }
            p.hint {
                a href=(jobs("starting,running,stopping")) { (status.runs) " running" } " · "
                a href=(jobs("queued")) { (status.waiting) @if status.waiting >= 10_000 { "+" } " waiting" }
                @if let Some(cohort) = &queue.cohort { " · shares with cohort " (cohort) }
            }
            @for allotment in &allotments {
                @let used = status.used.get(&allotment.pool).cloned().unwrap_or_default();
                @if allotments.len() > 1 { h3 { "Pool " (allotment.pool) } }
                @for (name, quota) in allotment.quota.iter() {
                    @let held = used.get(name).unwrap_or_default();
                    (bar(name, held, quota))
                    @if held > quota { p.hint { (amount(name, held.minus(quota))) " borrowed" } }
                }
                @if allotment.quota.is_empty() { p { "No limit." @if !used.is_empty() { " It holds " (size(&used)) "." } } }
            }
            @if !waiting.is_empty() {
                h3 { "Next in line" }
                ol.line { @for job in waiting { li { (job_link(job)) small { (job.owner) " · " (size(&job.requests)) " · " (ago(job.created_at)) } } } }
            }
        }
    }
}
