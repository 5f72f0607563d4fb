//! One job: why it stands as it does, its history, and what it is made of.

use maud::{Markup, html};
use regatta_model::job::event::Event;
use regatta_model::job::explanation::Explanation;
use regatta_model::job::run::{Run, Task};
use regatta_model::job::{Job, JobState};
use regatta_model::text::yaml;
use serde_json::json;

use super::layout;
use super::parts::{amount, badge, length, link, moment, resource_name, size, table};
use super::request::{Shown, Visit, WHOLE_LIST};
use crate::app::auth::authorize::{Action, Resource, authorize};

/// The heading, the actions and the tabs, around one tab's content.
pub fn frame(visit: &Visit, job: &Job, tab: &str, content: Markup) -> Markup {
    let may_change = job.owner == visit.caller.name
        || authorize(&visit.caller, Action::Change, Resource::JobsIn(&job.queue)).is_ok();
    let call = |action: &str| format!("POST /api/v1/jobs/{}/{action}", job.id);
    let body = html! {
        .heading #title data-live="events" {
            h1 { (job.name) " " (badge(job.state)) }
            .actions {
                @if may_change && job.state == JobState::Suspended { button #resume data-call=(call("resume")) { "Resume" } }
                @if may_change && !job.state.is_final() {
                    @if job.state != JobState::Suspended { button #suspend data-call=(call("suspend")) { "Suspend" } }
                    button.danger #cancel data-call=(call("cancel")) data-confirm="Cancel this job?" { "Cancel" }
                }
                @if authorize(&visit.caller, Action::Submit, Resource::Queue(&job.queue)).is_ok() {
                    button #rerun data-call=(call("rerun")) data-then="job" { "Rerun" }
                    a.button href=(link("/submit", [("from", &job.id)])) { "Edit as new" }
                }
            }
        }
        nav.tabs aria-label="Views of the job" {
            @for (path, name) in [("", "Overview"), ("/log", "Log"), ("/spec", "Spec and objects")] {
                a href={ "/jobs/" (job.id) (path) } aria-current=[(path == tab).then_some("page")] { (name) }
            }
        }
        (content)
    };
    layout::page(Some(&visit.caller), "/", &job.name, body)
}

pub async fn overview(visit: Visit) -> Shown {
    let Visit {
        app, caller, id, ..
    } = &visit;
    let (job, explanation) = (
        app.jobs.job(caller, id).await?,
        app.scheduling.explain(caller, id).await?,
    );
    let (runs, events) = (
        app.jobs.runs(caller, id, WHOLE_LIST).await?.items,
        app.jobs.events(caller, id, WHOLE_LIST).await?.items,
    );
    let tasks = app
        .jobs
        .tasks(caller, id, Some(job.attempts), WHOLE_LIST)
        .await?
        .items;
    let content = html! {
        #overview data-live="events" {
            (why(&job, &explanation))
            .columns {
                section.card { h2 { "Timeline" } (timeline(&job, &runs, &events)) }
                section.card { h2 { "Details" } (details(&job)) }
            }
            @if !tasks.is_empty() { section { h2 { "Tasks" } (task_table(&job, &tasks)) } }
        }
    };
    Ok(frame(&visit, &job, "", content))
}

fn why(job: &Job, explanation: &Explanation) -> Markup {
    html! {
        section.why data-state=(job.state) {
            p.lead { (explanation.reason.message) }
            ul {
                @if let Some(position) = explanation.position { li { "It is number " (position) " in queue " (job.queue) "." } }
                @for awaited in &explanation.dependencies {
                    li { "It waits until " a href={ "/jobs/" (awaited.job) } { (awaited.job) } " has " (awaited.when) ". That job is " (awaited.state) "." }
                }
                @for pool in &explanation.pools {
                    @for short in &pool.shortages {
                        li {
                            "Pool " (pool.pool) " is " (amount(&short.resource, short.short)) " " (resource_name(&short.resource)) " short. Held by: "
                            @for (index, holder) in short.holders.iter().enumerate() {
                                @if index > 0 { ", " }
                                @match holder.job.as_ref().zip(holder.owner.as_ref()) {
                                    Some((id, owner)) => { a href={ "/jobs/" (id) } { (id) } " of " (owner) },
                                    None => { "queue " (holder.queue) },
                                }
                                " (" (amount(&short.resource, holder.amount)) " " (resource_name(&short.resource)) ")"
                            }
                        }
                    }
                    @if let Some(nodes) = &pool.nodes { li { "In pool " (pool.pool) ", " (nodes) "." } }
                }
                @for task in explanation.tasks.iter().filter(|_| job.failure.is_none()) { li { (task) } }
                @for warning in &job.warnings { li { (warning) } }
            }
            @if let Some(failure) = job.failure.as_ref().filter(|failure| !failure.last_lines.is_empty()) {
                pre.terminal data-ansi { (failure.last_lines.join("\n")) }
                a href=(link(&format!("/jobs/{}/log", job.id), [("task", &failure.task)])) { "The whole log of " (failure.task) }
            }
        }
    }
}

fn timeline(job: &Job, runs: &[Run], events: &[Event]) -> Markup {
    html! {
        ol.timeline {
            @for event in events {
                @if let Some(run) = runs.iter().find(|run| event.kind == "admitted" && run.attempt == event.attempt) {
                    li.run {
                        a href=(link(&format!("/jobs/{}/log", job.id), [("run", run.attempt.to_string())])) { "Run " (run.attempt) }
                        " on " (run.cluster) ", " (length(run.created_at, run.finished_at))
                        @if let Some(outcome) = &run.outcome { ", " (outcome.verdict) }
                    }
                }
                li data-state=(event.state) { strong { (event.kind) } (moment(event.time)) p { (event.reason.message) } }
            }
        }
    }
}

fn details(job: &Job) -> Markup {
    let filtered =
        |name: &str, value: &str| html! { a href=(link("/", [(name, value)])) { (value) } };
    html! {
        dl {
            dt { "Id" } dd { code { (job.id) } }
            dt { "Owner" } dd { (filtered("owner", &job.owner)) }
            dt { "Queue" } dd { (filtered("queue", &job.queue)) ", priority " (job.priority.0) }
            @if let Some(set) = &job.job_set { dt { "Job set" } dd { (filtered("jobSet", set)) } }
            dt { "Size" } dd { (size(&job.requests)) }
            @if let Some(image) = &job.spec.image { dt { "Image" } dd { code { (image) } } }
            @if let Some(framework) = &job.spec.framework { dt { "Framework" } dd { (framework) } }
            @if let Some(start) = job.started_at { dt { "Ran for" } dd { (length(start, job.finished_at)) } }
            @if let Some(code) = job.exit_code { dt { "Exit code" } dd { (code) } }
            @if let Some(old) = &job.rerun_of { dt { "Rerun of" } dd { a href={ "/jobs/" (old) } { (old) } } }
            @if !job.labels.is_empty() { dt { "Labels" } dd { @for (key, value) in &job.labels { (filtered("label", &format!("{key}={value}"))) " " } } }
            @for endpoint in &job.endpoints {
                dt { "Port " (endpoint.name) }
                dd {
                    code { (endpoint.address) }
                    @if let Some(url) = endpoint.url.as_ref().filter(|url| url.starts_with("http")) { " " a href=(url) rel="noreferrer" { (url) } }
                }
            }
        }
    }
}

fn task_table(job: &Job, tasks: &[Task]) -> Markup {
    let rows = html! {
        @for task in tasks {
            tr {
                td { a href=(link(&format!("/jobs/{}/log", job.id), [("task", &task.name)])) { (task.name) } }
                td { (badge(task.state)) }
                td { (task.node.as_deref().unwrap_or_default()) }
                td { code { (task.pod) } }
                td { (task.message) }
            }
        }
    };
    table(&["Task", "State", "Node", "Pod", "Status"], rows)
}

pub async fn spec(visit: Visit) -> Shown {
    let job = visit.app.jobs.job(&visit.caller, &visit.id).await?;
    let objects = visit.app.jobs.objects(&visit.caller, &visit.id).await;
    let content = html! {
        .columns {
            section.card { h2 { "Spec" } pre #spec tabindex="0" { (yaml(&json!(job.spec))) } }
            section.card #objects {
                h2 { "Kubernetes objects" }
                @match objects {
                    Ok(rendered) => @for object in &rendered.objects { pre tabindex="0" { (yaml(&json!(object))) } },
                    Err(error) => p { "They cannot be rendered by today's settings: " (error) },
                }
            }
        }
    };
    Ok(frame(&visit, &job, "/spec", content))
}
