//! What the pages of one job share: the heading, the actions and the tabs.

use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::job::{Job, JobState};

use super::layout;
use super::parts::{aria_current, badge, link};
use crate::app::auth::authorize::{Action, Resource, authorize};

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Overview,
    Log,
    Spec,
}

impl Tab {
    const ALL: [Self; 3] = [Self::Overview, Self::Log, Self::Spec];

    pub fn path(self, job: &Job) -> String {
        let suffix = match self {
            Self::Overview => "",
            Self::Log => "/log",
            Self::Spec => "/spec",
        };
        format!("/jobs/{}{suffix}", job.id)
    }

    fn title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Log => "Log",
            Self::Spec => "Spec and objects",
        }
    }
}

/// Makes a whole page of one tab's content.
pub fn frame(caller: &Caller, job: &Job, open_tab: Tab, content: Markup) -> Markup {
    let body = html! {
        .heading #title data-live="events" {
            h1 { (job.name) " " (badge(job.state)) }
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

/// Offers only what the caller may do. The API checks again when a button is pressed.
fn actions(caller: &Caller, job: &Job) -> Markup {
    let may_change = job.owner == caller.name
        || authorize(caller, Action::Change, Resource::JobsIn(&job.queue)).is_ok();
    let may_submit = authorize(caller, Action::Submit, Resource::Queue(&job.queue)).is_ok();
    let is_suspended = job.state == JobState::Suspended;
    let call = |action: &str| format!("POST /api/v1/jobs/{}/{action}", job.id);
    html! {
        .actions {
            @if may_change && is_suspended {
                button #resume data-call=(call("resume")) { "Resume" }
            }
            @if may_change && !job.state.is_final() {
                @if !is_suspended {
                    button #suspend data-call=(call("suspend")) { "Suspend" }
                }
                button.danger #cancel data-call=(call("cancel")) data-confirm="Cancel this job?" {
                    "Cancel"
                }
            }
            @if may_submit {
                button #rerun data-call=(call("rerun")) data-then="job" { "Rerun" }
                a.button href=(link("/submit", [("from", &job.id)])) { "Edit as new" }
            }
        }
    }
}
