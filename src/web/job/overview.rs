//! A job's first tab: why the job is in its state, its history, its details and its tasks.

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::job::event::Event;
use regatta_model::job::run::{Run, Task};
use regatta_model::reason::ReasonCode;
use regatta_model::storage::Tree;

use super::{Tab, frame, standing};
use crate::app::Error;
use crate::web::error::PageResult;
use crate::web::parts::format::{count_of, duration, local_time, size, time_run};
use crate::web::parts::{badge, job_id_link, link, prose, queue_link, set_url, table};
use crate::web::request::{PageRequest, WHOLE_LIST};

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let id = &request.id;
    let job = app.jobs.job(caller, id).await?;
    let explanation = app.scheduling.explain(caller, id).await?;
    let runs = app.jobs.runs(caller, id, WHOLE_LIST).await?.items;
    let events = app.jobs.events(caller, id, WHOLE_LIST).await?;
    let tasks = app
        .jobs
        .tasks(caller, id, Some(job.attempts), WHOLE_LIST)
        .await?;
    let latest_run = runs.iter().find(|run| run.attempt == job.attempts);
    let code = code_of(&request, &job).await?;
    let content = html! {
        #standing data-live { (standing::section(&job, &explanation)) }
        .columns {
            section.card #history data-live {
                h2 { "Timeline" }
                (timeline(&job, &runs, &events.items))
                @if events.next_cursor.is_some() {
                    p.hint { "These are only its first " (events.items.len()) " events." }
                }
            }
            div {
                section.card #details data-live {
                    h2 { "Details" }
                    (details(&job))
                }
                @if let Some(tree) = &code {
                    (code_card(&job, tree))
                }
            }
        }
        section #tasks data-live {
            @if !tasks.items.is_empty() {
                h2 { "Tasks" }
                (task_table(&job, latest_run, &tasks.items))
            }
        }
    };
    Ok(frame(caller, &job, Tab::Overview, content))
}

/// Gives the job's code if the caller may see it. It can be large and never changes, so a refresh
/// goes without.
async fn code_of(request: &PageRequest, job: &Job) -> Result<Option<Tree>, Error> {
    if request.is_refresh || job.spec.code.is_none() {
        return Ok(None);
    }
    match request.app.blobs.code(&request.caller, &job.id).await {
        Ok(tree) => Ok(Some(tree)),
        Err(Error::Forbidden(_) | Error::NotFound(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

fn code_card(job: &Job, tree: &Tree) -> Markup {
    let git = tree.git.clone().unwrap_or_default();
    html! {
        section.card #code {
            h2 { "Code" }
            dl {
                @if let Some(commit) = &git.commit {
                    dt { "Commit" }
                    dd {
                        code { (commit) }
                        @if git.dirty { ", with changes that were not committed" }
                    }
                }
                @if let Some(branch) = &git.branch {
                    dt { "Branch" }
                    dd { (branch) }
                }
                @if let Some(remote) = &git.remote {
                    dt { "Remote" }
                    dd { (remote) }
                }
                dt { "As sent" }
                dd {
                    a href={ "/api/v1/jobs/" (job.id) "/code/archive" } download={ (job.id) ".tar" } {
                        "Download " (count_of(tree.files.len(), "file"))
                    }
                }
            }
        }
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
                    p { (prose(&event.reason.message)) }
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
                @if outcome.reason.code == ReasonCode::Suspended { ", suspended" } @else { ", " (outcome.verdict) }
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
            dd { (queue_link(&job.queue)) ", priority " (job.priority.0) }
            @if let Some(job_set) = &job.job_set {
                dt { "Job set" }
                dd { a href=(set_url(&job.owner, job_set)) { (job_set) } }
            }
            @if let Some(parameters) = job.parameters_as_text() {
                dt { "Parameters" }
                dd { code { (parameters) } }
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
            @if let Some(time) = time_run(job) {
                dt { "Ran for" }
                dd { (time) }
            }
            @if let Some(timeout) = job.spec.timeout {
                dt { "Time limit" }
                dd {
                    (timeout)
                    @if let Some(since) = job.running_since {
                        ", of which " (duration(Utc::now(), Some(since + timeout.as_delta()))) " is left"
                    }
                }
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

fn task_table(job: &Job, run: Option<&Run>, tasks: &[Task]) -> Markup {
    let outcome = run.and_then(|run| run.outcome.as_ref());
    let rows = html! {
        @for task in tasks {
            @let was_stopped = task.was_stopped(outcome);
            tr id={ "task-" (task.uid) } {
                td.figure { a href=(task_log_url(job, task.attempt, &task.name)) { (task.name) } }
                td {
                    @if was_stopped { (badge("stopped")) } @else { (badge(task.state)) }
                }
                td.figure { (task.node.as_deref().unwrap_or_default()) }
                td.figure { code { (task.pod) } }
                td.sentence {
                    @if was_stopped { "It was stopped with its run." } @else { (task.message) }
                }
            }
        }
    };
    table(&["Task", "State", "Node", "Pod", "Status"], rows)
}

/// Links to the list of the jobs that have the same value.
fn filter_link(parameter: &str, value: &str) -> Markup {
    html! {
        a href=(link("/", [(parameter, value)])) { (value) }
    }
}

pub fn task_log_url(job: &Job, run: i32, task: &str) -> String {
    link(
        &Tab::Log.path(job),
        [("run", run.to_string().as_str()), ("task", task)],
    )
}
