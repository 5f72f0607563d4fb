//! The list of one owner's job sets.

pub mod results;

use maud::{Markup, html};
use regatta_model::job::JobState;
use regatta_model::job::set::JobSet;

use super::error::PageResult;
use super::layout;
use super::parts::format::{ago, duration};
use super::parts::forms::suggestions;
use super::parts::{empty_state, link, page_links, prose, set_url, table};
use super::request::PageRequest;

const SETS_PER_PAGE: u32 = 50;

pub async fn list(request: PageRequest) -> PageResult {
    let jobs = &request.app.jobs;
    let caller = &request.caller;
    let owner = request.typed("owner");
    let sets = jobs
        .list_job_sets(caller, owner.as_deref(), &request.paging(SETS_PER_PAGE))
        .await?;
    let owners = if request.is_refresh {
        Default::default()
    } else {
        jobs.recent_names(caller).await?.owners
    };
    let body = html! {
        .heading {
            h1 { "Job sets" }
            form.filters data-instant {
                input name="owner" value=[&owner] list="owners" placeholder={ "Owner: " (caller.name) }
                    aria-label="Owner";
                (suggestions("owners", owners))
            }
        }
        #sets data-live {
            @if sets.items.is_empty() {
                (empty_state("No job sets", prose("An array makes one, and so do jobs with the same `jobSet`.")))
            } @else {
                (set_table(&sets.items))
            }
            (page_links(&request, sets.next_cursor.as_deref()))
        }
    };
    Ok(layout::page(Some(caller), "/sets", "Job sets", body))
}

fn set_table(sets: &[JobSet]) -> Markup {
    let rows = html! {
        @for set in sets {
            tr id={ "set-" (set.name) } {
                td.name { a href=(set_url(&set.owner, &set.name)) { (set.name) } }
                td.sentence { (counts(set)) }
                td.figure { (ago(set.created_at)) }
                td.figure {
                    @if set.finished_at.is_some() { (duration(set.created_at, set.finished_at)) }
                }
            }
        }
    };
    table(&["Set", "Jobs", "Submitted", "Took"], rows)
}

/// Shows how many of a set's jobs are in each state, each count as a link to them.
fn counts(set: &JobSet) -> Markup {
    html! {
        @for state in JobState::ALL {
            @if let Some(count) = set.counts.get(state.as_str()) {
                @let filter = [("owner", set.owner.as_str()), ("jobSet", &set.name), ("state", state.as_str())];
                a.badge data-state=(state) href=(link("/", filter)) { (count) " " (state) } " "
            }
        }
    }
}
