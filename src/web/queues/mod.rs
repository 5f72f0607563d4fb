//! The page of queues: the quota tree, and a card for each queue.

pub mod accounts;
pub mod detail;
mod quota;
pub mod settings;

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::queue::{Queue, QueueStatus};

use super::error::PageResult;
use super::layout;
use super::parts::format::{ago, size};
use super::parts::{
    badge, empty_state, is_administrator, job_link, link, page_links, prose, queue_link,
};
use super::request::PageRequest;
use crate::app::Result;
use crate::app::catalogue::queues::MAX_WAITING_COUNTED;

const QUEUES_PER_PAGE: u32 = 24;
const WAITING_SHOWN: usize = 5;

pub async fn list(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let queues = app
        .catalogue
        .list_queues(caller, &request.paging(QUEUES_PER_PAGE))
        .await?;
    let statuses = app.catalogue.queue_statuses(caller, &queues.items).await?;
    let trees = app.scheduling.quota_trees(caller).await?;
    let mut cards = Vec::new();
    for (queue, status) in queues.items.iter().zip(&statuses) {
        let line = Line::of(&request, status, WAITING_SHOWN).await?;
        cards.push(html! {
            section.card id={ "queue-" (queue.name) } {
                h2 { (queue_link(&queue.name)) " " (badge(queue.state)) }
                (summary(queue, status))
                (quota::in_use(queue, status, &trees))
                (accounts::own_budgets(caller, status))
                @if !line.ids.is_empty() {
                    h3 { "Next in line" }
                    (line.list())
                }
            }
        });
    }
    let body = html! {
        .heading {
            h1 { "Queues" }
            @if is_administrator(caller) {
                a.button.primary href="/new-queue" { "Add a queue" }
            }
        }
        #queues data-live {
            @if cards.is_empty() {
                (empty_state("You have no role on any queue", html! { "Ask an administrator for one." }))
            }
            (quota::tree_card(&trees))
            .cards #cards {
                @for card in cards {
                    (card)
                }
            }
            (page_links(&request, queues.next_cursor.as_deref()))
        }
    };
    Ok(layout::page(Some(caller), "/queues", "Queues", body))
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
                " · in cohort " (cohort)
            }
        }
    }
}

/// The front of a queue's line.
#[derive(Default)]
struct Line {
    ids: Vec<String>,
    /// Those of the jobs that the caller may see.
    jobs: Vec<Job>,
}

impl Line {
    async fn of(request: &PageRequest, status: &QueueStatus, count: usize) -> Result<Self> {
        if status.waiting == 0 {
            return Ok(Self::default());
        }
        let app = &request.app;
        let ids = app
            .scheduling
            .next_in_line(&request.caller, status, count)
            .await?;
        let wanted: Vec<&str> = ids.iter().map(String::as_str).collect();
        let jobs = app.jobs.visible_among(&request.caller, &wanted).await?;
        Ok(Self { ids, jobs })
    }

    fn list(&self) -> Markup {
        html! {
            ol.line {
                @for id in &self.ids {
                    @if let Some(job) = self.jobs.iter().find(|job| job.id == *id) {
                        li {
                            (job_link(job))
                            small { (job.owner) " · " (size(&job.requests)) " · " (ago(job.created_at)) }
                            small.reason title=(job.reason.message) { (prose(&job.reason.message)) }
                        }
                    } @else {
                        li.hint { "Another user's job" }
                    }
                }
            }
        }
    }
}
