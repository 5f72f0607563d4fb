//! The list of jobs, with its filters.

use std::collections::BTreeSet;

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::job::{Job, JobFilter, JobState};
use regatta_model::page::Page;

use super::error::PageResult;
use super::job::{may_change, state_badges};
use super::layout;
use super::parts::format::{ago, count_of, duration, size, time_run};
use super::parts::forms::{Choice, filter_menu, suggestions};
use super::parts::{empty_state, job_link, may_submit, meter, page_links};
use super::request::PageRequest;
use crate::app::{Error, RecentNames, Result};

const JOBS_PER_PAGE: u32 = 50;
const NOT_ENDED: &str = "queued,starting,running,stopping,suspended";
const MOST_GUESSES: usize = 5;

pub async fn page(request: PageRequest) -> PageResult {
    let app = &request.app;
    let caller = &request.caller;
    let Page {
        items: mut jobs,
        next_cursor,
    } = find_jobs(&request).await?;
    let mut unseen = 0;
    if let Some(held) = &request.held_rows {
        let ids: Vec<&str> = held.split(',').take(JOBS_PER_PAGE as usize).collect();
        unseen = jobs
            .iter()
            .filter(|job| !ids.contains(&job.id.as_str()))
            .count();
        jobs = app.jobs.visible_among(caller, &ids).await?;
    }
    let filters = if request.is_refresh {
        html! {}
    } else {
        filter_form(&request).await?
    };
    let list = if !jobs.is_empty() {
        job_table(caller, &jobs)
    } else if request.query.is_empty() {
        no_jobs_yet(caller)
    } else {
        no_matches(&request, &app.jobs.recent_names(caller).await?)
    };
    let body = html! {
        .heading {
            h1 { "Jobs" }
            .actions {
                button #cancel-selected type="button" aria-disabled="true" hidden[!may_submit(caller)] {
                    "Cancel selected"
                }
                @if may_submit(caller) {
                    a.button.primary href="/submit" { "Submit a job" }
                }
            }
        }
        (filters)
        #jobs data-live data-feed="/api/v1/events" {
            (list)
            (page_links(&request, next_cursor.as_deref()))
            @if unseen > 0 {
                p #unseen role="status" {
                    (count_of(unseen, "more job")) " will show once you have finished choosing."
                }
            }
        }
    };
    Ok(layout::page(Some(caller), "/", "Jobs", body))
}

/// The search is for a part of a name or, if no name has it, for the start of an id.
async fn find_jobs(request: &PageRequest) -> Result<Page<Job>> {
    let states: std::result::Result<_, String> = comma_separated(request, "state")
        .iter()
        .map(|state| state.parse())
        .collect();
    let mut filter = JobFilter {
        state: states.map_err(|message| Error::invalid("state", message))?,
        label: comma_separated(request, "label"),
        name: request.typed("name"),
        queue: request.typed("queue"),
        owner: request.typed("owner"),
        job_set: request.parameter("jobSet"),
        ..JobFilter::default()
    };
    let jobs = &request.app.jobs;
    let paging = request.paging(JOBS_PER_PAGE);
    let by_name = jobs.list_jobs(&request.caller, &filter, &paging).await?;
    if !by_name.items.is_empty() || filter.name.is_none() {
        return Ok(by_name);
    }
    filter.id_prefix = filter.name.take();
    jobs.list_jobs(&request.caller, &filter, &paging).await
}

fn comma_separated(request: &PageRequest, parameter: &str) -> Vec<String> {
    let list = request.parameter(parameter).unwrap_or_default();
    let words = list
        .split(',')
        .map(str::trim)
        .filter(|word| !word.is_empty());
    words.map(str::to_owned).collect()
}

async fn filter_form(request: &PageRequest) -> Result<Markup> {
    let names = request.app.jobs.recent_names(&request.caller).await?;
    let mut states = vec![
        Choice::new("", "Any state"),
        Choice::new(NOT_ENDED, "not ended"),
    ];
    states.extend(JobState::ALL.iter().map(Choice::plain));
    let mut queues = vec![Choice::new("", "Any queue")];
    queues.extend(
        request
            .queues()
            .await?
            .iter()
            .map(|queue| Choice::plain(&queue.name)),
    );
    let chosen = |name: &str| request.parameter(name).unwrap_or_default();
    Ok(html! {
        form.filters role="search" data-instant {
            input #search type="search" name="name" value=(chosen("name"))
                placeholder="Search by name or id ( / )" aria-label="Name or id";
            (filter_menu("state", "State", &states, &chosen("state")))
            (filter_menu("queue", "Queue", &queues, &chosen("queue")))
            input name="owner" value=(chosen("owner")) list="owners" placeholder="Owner" aria-label="Owner";
            input name="jobSet" value=(chosen("jobSet")) list="job-sets" placeholder="Job set"
                aria-label="Job set";
            input name="label" value=(chosen("label")) placeholder="Label: key=value" aria-label="Label";
            (suggestions("owners", &names.owners))
            (suggestions("job-sets", &names.job_sets))
        }
    })
}

fn may_cancel(caller: &Caller, job: &Job) -> bool {
    !job.state.is_final() && may_change(caller, job)
}

fn job_table(caller: &Caller, jobs: &[Job]) -> Markup {
    html! {
        .scroll {
            table.jobs {
                thead {
                    tr {
                        th.tick {
                            @if jobs.iter().any(|job| may_cancel(caller, job)) {
                                input #select-all type="checkbox" aria-label="Select all jobs that you can cancel";
                            }
                        }
                        th { "Job" }
                        th.state { "State" }
                        @for heading in ["Queue", "Owner", "Size", "Submitted", "Ran for"] {
                            th.wide.size[heading == "Size"] { (heading) }
                        }
                    }
                }
                tbody {
                    @for job in jobs {
                        (job_row(caller, job))
                    }
                }
            }
        }
    }
}

fn job_row(caller: &Caller, job: &Job) -> Markup {
    let reason = (job.state != JobState::Succeeded).then(|| job.reason.message.clone());
    let remarks: Vec<String> = [job.parameters_as_text(), reason]
        .into_iter()
        .flatten()
        .collect();
    let remark = remarks.join(" · ");
    let size = size(&job.requests);
    html! {
        tr id=(job.id) {
            td.tick {
                @if may_cancel(caller, job) {
                    input id={ "select-" (job.id) } type="checkbox" name="job" value=(job.id)
                        data-name=(job.name) aria-label={ "Select " (job.name) };
                }
            }
            td.name {
                (job_link(job))
                small title=(remark) { (remark) }
            }
            td { (state_badges(job)) (progress(job)) }
            td.wide title=(job.queue) { (job.queue) }
            td.wide title=(job.owner) { (job.owner) }
            td.wide.figure title=(size) { (size) }
            td.wide.figure { (ago(job.created_at)) }
            td.wide.figure { (time_run(job).unwrap_or_default()) }
        }
    }
}

fn progress(job: &Job) -> Markup {
    let is_going = job.state == JobState::Running && job.held_until.is_none();
    html! {
        @if let Some(progress) = job.progress.as_ref().filter(|_| is_going) {
            @let end = progress.expected_end().filter(|end| *end > Utc::now());
            small.progress title=[end.map(|_| format!("About {} left", duration(Utc::now(), end)))] {
                (meter("Progress", f64::from(progress.percent) / 100.0))
                (progress.percent) "%"
            }
        }
    }
}

fn no_jobs_yet(caller: &Caller) -> Markup {
    if !may_submit(caller) {
        let advice =
            html! { "To submit one, ask a queue's manager for the role " code { "submit" } "." };
        return empty_state("No jobs yet", advice);
    }
    let advice = html! {
        a href="/submit" { "Submit one here" }
        ", or try "
        code { "regatta run --image busybox -- echo hello" }
    };
    empty_state("No jobs yet", advice)
}

fn no_matches(request: &PageRequest, names: &RecentNames) -> Markup {
    let advice = html! {
        (guesses(request, "owner", &names.owners))
        (guesses(request, "jobSet", &names.job_sets))
        a href="/" { "Clear the filters" }
        " to see all that you may."
    };
    empty_state("No job matches", advice)
}

/// Offers the known names that hold what was typed into a filter which needs a whole name.
fn guesses(request: &PageRequest, filter: &str, known: &BTreeSet<String>) -> Markup {
    let Some(typed) = request
        .parameter(filter)
        .filter(|typed| !known.contains(typed))
    else {
        return html! {};
    };
    let part = typed.trim().to_lowercase();
    let similar = known
        .iter()
        .filter(|name| name.to_lowercase().contains(&part));
    let similar: Vec<&String> = similar.take(MOST_GUESSES).collect();
    html! {
        @for (index, name) in similar.iter().enumerate() {
            @if index == 0 { "Did you mean " } @else { " or " }
            a href=(request.link_with(&[(filter, Some(name))])) { (name) }
        }
        @if !similar.is_empty() { "? " }
    }
}
