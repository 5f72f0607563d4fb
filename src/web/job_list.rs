//! The list of jobs, with its filters.

use maud::{Markup, html};
use regatta_model::job::{Job, JobFilter, JobState};
use regatta_model::page::Paging;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::Queue;

use super::error::PageResult;
use super::layout;
use super::parts::{ago, badge, duration, empty_state, job_link, link, size};
use super::request::{PageRequest, WHOLE_LIST};

const JOBS_PER_PAGE: u32 = 50;
const NOT_ENDED: &str = "queued,starting,running,stopping,suspended";

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let filter = job_filter(&request)?;
    let paging = Paging {
        limit: Some(JOBS_PER_PAGE),
        cursor: request.parameter("cursor"),
    };
    let jobs = app.jobs.list_jobs(caller, &filter, &paging).await?;
    let queues = app.catalogue.list_queues(caller, WHOLE_LIST).await?;
    let body = html! {
        .heading {
            h1 { "Jobs" }
            .actions {
                button #cancel-selected type="button" disabled { "Cancel selected" }
                a.button.primary href="/submit" { "Submit a job" }
            }
        }
        (filter_form(&request, &queues.items))
        #jobs data-live="events" {
            @if !jobs.items.is_empty() {
                (job_table(&jobs.items))
            } @else if request.query.is_empty() {
                (no_jobs_yet())
            } @else {
                (no_matches())
            }
            (page_links(&request, jobs.next_cursor.as_deref()))
        }
    };
    Ok(layout::page(Some(caller), "/", "Jobs", body))
}

fn job_filter(request: &PageRequest) -> Result<JobFilter, ValidationErrors> {
    let states = comma_separated(request, "state")
        .iter()
        .map(|state| state.parse())
        .collect::<Result<_, String>>()
        .map_err(|message| ValidationErrors::of("state", message))?;
    Ok(JobFilter {
        state: states,
        label: comma_separated(request, "label"),
        name: request.parameter("name"),
        queue: request.parameter("queue"),
        owner: request.parameter("owner"),
        job_set: request.parameter("jobSet"),
        ..JobFilter::default()
    })
}

fn comma_separated(request: &PageRequest, parameter: &str) -> Vec<String> {
    match request.query.get(parameter) {
        Some(list) => list.split(',').map(|word| word.trim().to_owned()).collect(),
        None => Vec::new(),
    }
}

fn filter_form(request: &PageRequest, queues: &[Queue]) -> Markup {
    html! {
        form.filters role="search" data-instant {
            input #search type="search" name="name" value=[request.parameter("name")]
                placeholder="Search by name ( / )" aria-label="Name";
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                option value=(NOT_ENDED) selected[request.parameter_is("state", NOT_ENDED)] {
                    "not ended"
                }
                @for state in JobState::ALL {
                    option selected[request.parameter_is("state", state.as_str())] { (state) }
                }
            }
            select name="queue" aria-label="Queue" {
                option value="" { "Any queue" }
                @for queue in queues {
                    option selected[request.parameter_is("queue", &queue.name)] { (queue.name) }
                }
            }
            (text_filter(request, "owner", "Owner"))
            (text_filter(request, "jobSet", "Job set"))
            (text_filter(request, "label", "Label: key=value"))
        }
    }
}

fn text_filter(request: &PageRequest, name: &str, label: &str) -> Markup {
    html! {
        input name=(name) value=[request.parameter(name)] placeholder=(label) aria-label=(label);
    }
}

fn job_table(jobs: &[Job]) -> Markup {
    html! {
        .scroll {
            table.jobs {
                thead {
                    tr {
                        th {
                            input #select-all type="checkbox"
                                aria-label="Select all jobs that have not ended";
                        }
                        th { "Job" }
                        th { "State" }
                        @for heading in ["Queue", "Owner", "Size", "Submitted", "Ran for"] {
                            th.wide { (heading) }
                        }
                    }
                }
                tbody {
                    @for job in jobs {
                        (job_row(job))
                    }
                }
            }
        }
    }
}

fn job_row(job: &Job) -> Markup {
    html! {
        tr {
            td {
                @if !job.state.is_final() {
                    input id={ "select-" (job.id) } type="checkbox" name="job" value=(job.id)
                        aria-label={ "Select " (job.name) };
                }
            }
            td.name {
                (job_link(job))
                @if job.state != JobState::Succeeded {
                    small title=(job.reason.message) { (job.reason.message) }
                }
            }
            td {
                (badge(job.state))
                @if job.stale_since.is_some() {
                    " " (badge("unreachable"))
                }
            }
            td.wide { (job.queue) }
            td.wide { (job.owner) }
            td.wide.figure { (size(&job.requests)) }
            td.wide.figure { (ago(job.created_at)) }
            td.wide.figure {
                @if let Some(start) = job.started_at {
                    (duration(start, job.finished_at))
                }
            }
        }
    }
}

fn no_jobs_yet() -> Markup {
    let advice = html! {
        a href="/submit" { "Submit one here" }
        ", or try "
        code { "regatta run --image busybox -- echo hello" }
    };
    empty_state("No jobs yet", advice)
}

fn no_matches() -> Markup {
    let advice = html! {
        a href="/" { "Clear the filters" }
        " to see all that you may."
    };
    empty_state("No job matches", advice)
}

fn page_links(request: &PageRequest, next_cursor: Option<&str>) -> Markup {
    html! {
        nav.pages aria-label="Pages" {
            @if request.query.contains_key("cursor") {
                a.button href=(page_url(request, None)) { "Newest" }
            }
            @if next_cursor.is_some() {
                a.button #older href=(page_url(request, next_cursor)) { "Older" }
            }
        }
    }
}

/// Builds the URL of another page of the list, with the same filters.
fn page_url(request: &PageRequest, cursor: Option<&str>) -> String {
    let mut query = Vec::new();
    for (name, value) in &request.query {
        if name != "cursor" {
            query.push((name.as_str(), value.as_str()));
        }
    }
    if let Some(cursor) = cursor {
        query.push(("cursor", cursor));
    }
    link("/", query)
}
