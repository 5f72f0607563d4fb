//! A job's first tab: why the job is in its state, its history, its details and its tasks.

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::job::event::Event;
use regatta_model::job::explanation::{Explanation, Holding, PoolStanding};
use regatta_model::job::run::{Run, Task};

use super::error::PageResult;
use super::job::{Tab, frame};
use super::parts::{badge, duration, link, local_time, named_amount, size, table};
use super::request::{PageRequest, WHOLE_LIST};

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let id = &request.id;
    let job = app.jobs.job(caller, id).await?;
    let explanation = app.scheduling.explain(caller, id).await?;
    let runs = app.jobs.runs(caller, id, WHOLE_LIST).await?;
    let events = app.jobs.events(caller, id, WHOLE_LIST).await?;
    let latest_run = Some(job.attempts);
    let tasks = app.jobs.tasks(caller, id, latest_run, WHOLE_LIST).await?;
    let content = html! {
        #overview data-live="events" {
            (explanation_section(&job, &explanation))
            .columns {
                section.card {
                    h2 { "Timeline" }
                    (timeline(&job, &runs.items, &events.items))
                }
                section.card {
                    h2 { "Details" }
                    (details(&job))
                }
            }
            @if !tasks.items.is_empty() {
                section {
                    h2 { "Tasks" }
                    (task_table(&job, &tasks.items))
                }
            }
        }
    };
    Ok(frame(caller, &job, Tab::Overview, content))
}

fn explanation_section(job: &Job, explanation: &Explanation) -> Markup {
    html! {
        section.why data-state=(job.state) {
            p.lead { (explanation.reason.message) }
            ul {
                @if let Some(position) = explanation.position {
                    li { "It is number " (position) " in queue " (job.queue) "." }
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
                    li { (warning) }
                }
            }
            @if let Some(failure) = &job.failure {
                @if !failure.last_lines.is_empty() {
                    pre.terminal data-ansi { (failure.last_lines.join("\n")) }
                    a href=(task_log_url(job, &failure.task)) {
                        "The whole log of " (failure.task)
                    }
                }
            }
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

fn timeline(job: &Job, runs: &[Run], events: &[Event]) -> Markup {
    html! {
        ol.timeline {
            @for event in events {
                @if let Some(run) = run_begun_by(event, runs) {
                    (run_heading(job, run))
                }
                li data-state=(event.state) {
                    strong { (event.kind) }
                    (local_time(event.time))
                    p { (event.reason.message) }
                }
            }
        }
    }
}

fn run_begun_by<'a>(event: &Event, runs: &'a [Run]) -> Option<&'a Run> {
    if event.kind != "admitted" {
        return None;
    }
    runs.iter().find(|run| run.attempt == event.attempt)
}

fn run_heading(job: &Job, run: &Run) -> Markup {
    let log_url = link(&Tab::Log.path(job), [("run", run.attempt.to_string())]);
    html! {
        li.run {
            a href=(log_url) { "Run " (run.attempt) }
            " on " (run.cluster) ", " (duration(run.created_at, run.finished_at))
            @if let Some(outcome) = &run.outcome {
                ", " (outcome.verdict)
            }
        }
    }
}

fn details(job: &Job) -> Markup {
    html! {
        dl {
            dt { "Id" }
            dd { code { (job.id) } }
            dt { "Owner" }
            dd { (filter_link("owner", &job.owner)) }
            dt { "Queue" }
            dd { (filter_link("queue", &job.queue)) ", priority " (job.priority.0) }
            @if let Some(job_set) = &job.job_set {
                dt { "Job set" }
                dd { (filter_link("jobSet", job_set)) }
            }
            dt { "Size" }
            dd { (size(&job.requests)) }
            @if let Some(image) = &job.spec.image {
                dt { "Image" }
                dd { code { (image) } }
            }
            @if let Some(framework) = &job.spec.framework {
                dt { "Framework" }
                dd { (framework) }
            }
            @if let Some(start) = job.started_at {
                dt { "Ran for" }
                dd { (duration(start, job.finished_at)) }
            }
            @if let Some(exit_code) = job.exit_code {
                dt { "Exit code" }
                dd { (exit_code) }
            }
            @if let Some(original) = &job.rerun_of {
                dt { "Rerun of" }
                dd { (job_id_link(original)) }
            }
            @if !job.labels.is_empty() {
                dt { "Labels" }
                dd {
                    @for (key, value) in &job.labels {
                        (filter_link("label", &format!("{key}={value}"))) " "
                    }
                }
            }
            (endpoint_details(job))
        }
    }
}

fn endpoint_details(job: &Job) -> Markup {
    html! {
        @for endpoint in &job.endpoints {
            dt { "Port " (endpoint.name) }
            dd {
                code { (endpoint.address) }
                @if let Some(url) = &endpoint.url {
                    @if url.starts_with("http") {
                        " "
                        a href=(url) rel="noreferrer" { (url) }
                    }
                }
            }
        }
    }
}

fn task_table(job: &Job, tasks: &[Task]) -> Markup {
    let rows = html! {
        @for task in tasks {
            tr {
                td { a href=(task_log_url(job, &task.name)) { (task.name) } }
                td { (badge(task.state)) }
                td { (task.node.as_deref().unwrap_or_default()) }
                td { code { (task.pod) } }
                td { (task.message) }
            }
        }
    };
    table(&["Task", "State", "Node", "Pod", "Status"], rows)
}

fn job_id_link(id: &str) -> Markup {
    html! {
        a href={ "/jobs/" (id) } { (id) }
    }
}

/// Links to the list of the jobs that have the same value.
fn filter_link(parameter: &str, value: &str) -> Markup {
    html! {
        a href=(link("/", [(parameter, value)])) { (value) }
    }
}

fn task_log_url(job: &Job, task: &str) -> String {
    link(&Tab::Log.path(job), [("task", task)])
}
