//! What the pages of one job share: the heading, the actions and the tabs.

pub mod charts;
pub mod log;
pub mod metric_curves;
pub mod outputs;
pub mod overview;
pub mod spec;
mod standing;

use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::job::{Job, JobState};

use super::layout;
use super::parts::forms::Choice;
use super::parts::{aria_current, badge, link};
use super::request::PageRequest;
use crate::app::Error;
use crate::app::auth::authorize::{Action, Resource, authorize};

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Log,
    Charts,
    Outputs,
    Spec,
}

impl Tab {
    const ALL: [Self; 5] = [
        Self::Overview,
        Self::Log,
        Self::Charts,
        Self::Outputs,
        Self::Spec,
    ];

    pub fn path(self, job: &Job) -> String {
        let suffix = match self {
            Self::Overview => "",
            Self::Log => "/log",
            Self::Charts => "/charts",
            Self::Outputs => "/outputs",
            Self::Spec => "/spec",
        };
        format!("/jobs/{}{suffix}", job.id)
    }

    fn title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Log => "Log",
            Self::Charts => "Charts",
            Self::Outputs => "Outputs",
            Self::Spec => "Spec",
        }
    }
}

/// Makes a whole page of one tab's content.
pub fn frame(caller: &Caller, job: &Job, open_tab: Tab, content: Markup) -> Markup {
    // The log has a stream of its own, and a browser allows only six connections to one host.
    let feed = (open_tab != Tab::Log).then(|| link("/api/v1/events", [("idPrefix", &job.id)]));
    let body = html! {
        .heading #title data-live data-feed=[feed] {
            h1 { (job.name) " " (state_badges(job)) }
            (actions(caller, job))
        }
        nav.tabs aria-label="Views of the job" {
            @for tab in Tab::ALL {
                a href=(tab.path(job)) aria-current=[aria_current(tab == open_tab)] {
                    (tab.title())
                }
            }
        }
        (content)
    };
    layout::page(Some(caller), "/", &job.name, body)
}

pub fn state_badges(job: &Job) -> Markup {
    html! {
        (badge(job.state))
        @if job.held_until.is_some() { " " (badge("held")) }
        @if job.stale_since.is_some() { " " (badge("unreachable")) }
    }
}

pub fn may_change(caller: &Caller, job: &Job) -> bool {
    job.owner == caller.name
        || authorize(caller, Action::Change, Resource::JobsIn(&job.queue)).is_ok()
}

/// Offers only what the caller may do. The API checks again when a button is pressed.
fn actions(caller: &Caller, job: &Job) -> Markup {
    let may_submit = authorize(caller, Action::Submit, Resource::Queue(&job.queue)).is_ok();
    let call = |action: &str| format!("POST /api/v1/jobs/{}/{action}", job.id);
    html! {
        .actions {
            @if may_change(caller, job) && !job.state.is_final() {
                // It is one button throughout, so that it keeps the keyboard's focus.
                @if job.state == JobState::Suspended {
                    button #pause data-call=(call("resume")) { "Resume" }
                } @else if job.state == JobState::Stopping {
                    button #pause aria-disabled="true" { "Stopping…" }
                } @else if job.held_until.is_some() {
                    button #release data-call=(call("release")) { "End the hold" }
                } @else if job.state == JobState::Queued || job.spec.is_preemptible() {
                    button #pause data-call=(call("suspend")) { "Suspend" }
                }
                button.danger #cancel data-call=(call("cancel"))
                    data-confirm={ "Cancel " (job.name) "?" } { "Cancel" }
            }
            @if may_submit {
                button #rerun data-call=(call("rerun")) data-then="job" { "Rerun" }
                a.button #edit href=(link("/submit", [("from", &job.id)])) { "Edit as new" }
            }
        }
    }
}

/// Gives the run that the parameter `run` names by its number. A job that waits counts as having one.
fn chosen_run(request: &PageRequest, job: &Job) -> Result<Option<i32>, Error> {
    let last = job.attempts.max(1);
    match request
        .query
        .get("run")
        .filter(|run| *run != "all")
        .map(|run| run.parse())
    {
        None => Ok(None),
        Some(Ok(run)) if (1..=last).contains(&run) => Ok(Some(run)),
        Some(_) => Err(Error::invalid(
            "run",
            format!("must be a number from 1 to {last}"),
        )),
    }
}

fn run_choices(job: &Job, first: Choice) -> Vec<Choice> {
    let numbered = (1..=job.attempts).map(|run| Choice::new(run, format!("Run {run}")));
    std::iter::once(first).chain(numbered).collect()
}
