//! The box that says how a job stands: why it waits or how it ended, and how far it has come.

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::job::explanation::{Explanation, Forecast, Holding, PoolStanding};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::ReasonCode;

use super::overview::task_log_url;
use crate::web::parts::format::{duration, local_time, named_amount};
use crate::web::parts::{job_id_link, meter, prose};
use crate::web::queues::accounts::budget_bar;

pub fn section(job: &Job, explanation: &Explanation) -> Markup {
    html! {
        section.why #why data-state=(job.state) {
            p.lead { (prose(&explanation.reason.message)) }
            (progress(job))
            ul {
                @if let Some(position) = explanation.position {
                    li { "It is number " (position) " in queue " (job.queue) "." }
                }
                @if job.state == JobState::Queued { (expected_start(&explanation.forecast)) }
                @if let Some(until) = job.held_until {
                    li {
                        "Until " (local_time(until)) ", "
                        code { "regatta exec " (job.id) }
                        " opens a shell in it."
                    }
                }
                @for awaited in &explanation.dependencies {
                    li {
                        "It waits until " (job_id_link(&awaited.job)) " has " (awaited.when)
                        ". That job is " (awaited.state) "."
                    }
                }
                @for pool in &explanation.pools {
                    (pool_obstacles(pool))
                }
                @if job.failure.is_none() {
                    @for task in &explanation.tasks {
                        li { (task) }
                    }
                }
                @for warning in &job.warnings {
                    li { (prose(warning)) }
                }
            }
            @if !explanation.budgets.is_empty() {
                details #budgets open[explanation.reason.code == ReasonCode::Budget] {
                    summary { "The budgets that it draws on" }
                    @for budget in &explanation.budgets {
                        (budget_bar(budget))
                    }
                }
            }
            @if let Some(failure) = &job.failure {
                @if !failure.last_lines.is_empty() {
                    pre.terminal data-ansi { (failure.last_lines.join("\n")) }
                    a href=(task_log_url(job, job.attempts, &failure.task)) {
                        "The whole log of " (failure.task)
                    }
                }
            }
        }
    }
}

/// Shows the bar that the job's program last drew. Its estimate counts only while the job runs.
fn progress(job: &Job) -> Markup {
    let Some(progress) = job
        .progress
        .as_ref()
        .filter(|_| job.state != JobState::Succeeded)
    else {
        return html! {};
    };
    let now = Utc::now();
    let is_going = job.state == JobState::Running && job.held_until.is_none();
    let end = progress.expected_end().filter(|end| is_going && *end > now);
    html! {
        #progress {
            (meter("Progress", f64::from(progress.percent) / 100.0))
            p {
                @if !is_going { "It had come to " }
                strong { (progress.percent) "%" }
                " ("
                @if !progress.label.is_empty() { (progress.label) ": " }
                (progress.done) " of " (progress.total) ")"
                @if end.is_some() { ", with about " strong { (duration(now, end)) } " left" }
                "."
            }
        }
    }
}

fn expected_start(forecast: &Forecast) -> Markup {
    let why = forecast.start_unknown.as_deref().unwrap_or_default();
    html! {
        @if let Some(start) = forecast.expected_start {
            li #expected-start {
                @if start.earliest > Utc::now() {
                    "It is expected to start in about "
                    strong { (duration(Utc::now(), Some(start.earliest))) }
                } @else {
                    "It is expected to start " strong { "soon" }
                }
                @if let Some(latest) = start.latest {
                    ", and by " (local_time(latest)) "."
                } @else {
                    ", but could take longer. " (prose(why))
                }
            }
        } @else if !why.is_empty() {
            li #expected-start { "Its start cannot be told. " (prose(why)) }
        }
    }
}

/// Lists what keeps the job out of one pool.
fn pool_obstacles(pool: &PoolStanding) -> Markup {
    html! {
        @for shortage in &pool.shortages {
            li {
                "Pool " (pool.pool) " is " (named_amount(&shortage.resource, shortage.short))
                " short. Held by: "
                @for (index, holding) in shortage.holders.iter().enumerate() {
                    @if index > 0 { ", " }
                    (held_by(holding))
                    " (" (named_amount(&shortage.resource, holding.amount)) ")"
                }
            }
        }
        @if let Some(nodes) = &pool.nodes {
            li { "In pool " (pool.pool) ", " (nodes) "." }
        }
    }
}

/// Names the job that holds a resource, or only its queue if the explanation names no job.
fn held_by(holding: &Holding) -> Markup {
    match (&holding.job, &holding.owner) {
        (Some(id), Some(owner)) => html! { (job_id_link(id)) " of " (owner) },
        _ => html! { "queue " (holding.queue) },
    }
}
