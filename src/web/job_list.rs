//! The list of jobs.

use maud::{Markup, html};
use regatta_model::job::{Job, JobFilter, JobState};
use regatta_model::page::Paging;
use regatta_model::problem::ValidationErrors;

use super::layout;
use super::parts::{ago, badge, empty, job_link, length, link, size};
use super::request::{Shown, Visit, WHOLE_LIST};

const PAGE: u32 = 50;
const ACTIVE: &str = "queued,starting,running,stopping,suspended";

pub async fn page(visit: Visit) -> Shown {
    let words = |name| {
        Vec::from_iter(
            visit
                .query
                .get(name)
                .into_iter()
                .flat_map(|list| list.split(','))
                .map(|word| word.trim().to_owned()),
        )
    };
    let filter = JobFilter {
        state: words("state")
            .iter()
            .map(|state| state.parse())
            .collect::<Result<_, String>>()
            .map_err(|why| ValidationErrors::of("state", why))?,
        label: words("label"),
        name: visit.get("name"),
        queue: visit.get("queue"),
        owner: visit.get("owner"),
        job_set: visit.get("jobSet"),
        ..JobFilter::default()
    };
    let jobs = visit
        .app
        .jobs
        .list_jobs(
            &visit.caller,
            &filter,
            &Paging {
                limit: Some(PAGE),
                cursor: visit.get("cursor"),
            },
        )
        .await?;
    let queues = visit
        .app
        .catalogue
        .list_queues(&visit.caller, WHOLE_LIST)
        .await?
        .items;
    let filters = || {
        visit
            .query
            .iter()
            .filter(|(name, _)| *name != "cursor")
            .map(|(name, value)| (name.as_str(), value.as_str()))
    };
    let is_chosen =
        |name: &str, value: &str| visit.query.get(name).is_some_and(|chosen| chosen == value);
    let body = html! {
        .heading {
            h1 { "Jobs" }
            .actions {
                button #cancel-selected type="button" disabled { "Cancel selected" }
                a.button.primary href="/submit" { "Submit a job" }
            }
        }
        form.filters role="search" data-instant {
            input #search type="search" name="name" value=[visit.get("name")] placeholder="Search by name ( / )" aria-label="Name";
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                option value=(ACTIVE) selected[is_chosen("state", ACTIVE)] { "not ended" }
                @for state in JobState::ALL { option selected[is_chosen("state", state.as_str())] { (state) } }
            }
            select name="queue" aria-label="Queue" {
                option value="" { "Any queue" }
                @for queue in &queues { option selected[is_chosen("queue", &queue.name)] { (queue.name) } }
            }
            @for (name, label) in [("owner", "Owner"), ("jobSet", "Job set"), ("label", "Label: key=value")] {
                input name=(name) value=[visit.get(name)] placeholder=(label) aria-label=(label);
            }
        }
        #jobs data-live="events" {
            @if !jobs.items.is_empty() {
                .scroll { table.jobs {
                    thead { tr {
                        th { input #select-all type="checkbox" aria-label="Select all jobs that have not ended"; }
                        th { "Job" } th { "State" }
                        @for heading in ["Queue", "Owner", "Size", "Submitted", "Ran for"] { th.wide { (heading) } }
                    } }
                    tbody { @for job in &jobs.items { (row(job)) } }
                } }
            } @else if visit.query.is_empty() {
                (empty("No jobs yet", html! { a href="/submit" { "Submit one here" } ", or try " code { "regatta run --image busybox -- echo hello" } }))
            } @else {
                (empty("No job matches", html! { a href="/" { "Clear the filters" } " to see all that you may." }))
            }
            nav.pages aria-label="Pages" {
                @if visit.query.contains_key("cursor") { a.button href=(link("/", filters())) { "Newest" } }
                @if let Some(cursor) = &jobs.next_cursor { a.button #older href=(link("/", filters().chain([("cursor", cursor.as_str())]))) { "Older" } }
            }
        }
    };
    Ok(layout::page(Some(&visit.caller), "/", "Jobs", body))
}

fn row(job: &Job) -> Markup {
    html! {
        tr {
            td { @if !job.state.is_final() { input id={ "select-" (job.id) } type="checkbox" name="job" value=(job.id) aria-label={ "Select " (job.name) }; } }
            td.name { (job_link(job)) @if !matches!(job.state, JobState::Succeeded) { small title=(job.reason.message) { (job.reason.message) } } }
            td { (badge(job.state)) @if job.stale_since.is_some() { " " (badge("unreachable")) } }
            td.wide { (job.queue) }
            td.wide { (job.owner) }
            td.wide.figure { (size(&job.requests)) }
            td.wide.figure { (ago(job.created_at)) }
            td.wide.figure { @if let Some(start) = job.started_at { (length(start, job.finished_at)) } }
        }
    }
}
