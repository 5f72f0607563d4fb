//! Small pieces of markup that several pages use.

pub mod chart;
pub mod format;
pub mod forms;

use format::{amount, resource_name};
use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::job::Job;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, is_gpu};

use super::request::PageRequest;
use crate::app::auth::authorize::{Action, Resource, authorize};

/// Builds a URL from a path and the parameters of its query.
pub fn link<K: AsRef<str>, V: AsRef<str>>(
    path: &str,
    query: impl IntoIterator<Item = (K, V)>,
) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(query)
        .finish();
    format!("{path}?{query}")
}

/// Makes any name fit to be one step of a path.
pub fn path_step(name: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
    encoded.replace('+', "%20")
}

pub fn is_administrator(caller: &Caller) -> bool {
    authorize(caller, Action::Change, Resource::Installation).is_ok()
}

/// Whether the caller may submit to any queue, which is also what lets them upload code.
pub fn may_submit(caller: &Caller) -> bool {
    authorize(caller, Action::Submit, Resource::Storage).is_ok()
}

pub fn queue_link(name: &str) -> Markup {
    html! {
        a href={ "/queues/" (name) } { (name) }
    }
}

pub fn set_url(owner: &str, name: &str) -> String {
    link("/set", [("owner", owner), ("name", name)])
}

pub fn job_id_link(id: &str) -> Markup {
    html! {
        a href={ "/jobs/" (id) } { (id) }
    }
}

pub fn job_link(job: &Job) -> Markup {
    html! {
        a href={ "/jobs/" (job.id) } { (job.name) }
    }
}

/// Shows a state as a word, which the style sheet colours.
pub fn badge(state: impl ToString) -> Markup {
    let state = state.to_string();
    html! {
        span.badge data-state=(state) { (state) }
    }
}

/// Stands in for content that is not there, and says what to do about it.
pub fn empty_state(title: &str, advice: Markup) -> Markup {
    html! {
        .empty {
            h2 { (title) }
            p { (advice) }
        }
    }
}

/// Shows text in which backticks enclose code.
pub fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 {
                code { (part) }
            } @else {
                (part)
            }
        }
    }
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! {
        .scroll tabindex="0" {
            table {
                thead {
                    tr {
                        @for heading in headings {
                            th scope="col" { (heading) }
                        }
                    }
                }
                tbody { (rows) }
            }
        }
    }
}

/// Offers the first and the next page of a list.
pub fn page_links(request: &PageRequest, next_cursor: Option<&str>) -> Markup {
    html! {
        nav.pages aria-label="Pages" {
            @if request.query.contains_key("cursor") {
                a.button #first-page href=(request.link_with(&[("cursor", None)])) { "First page" }
            }
            @if next_cursor.is_some() {
                a.button #next-page href=(request.link_with(&[("cursor", next_cursor)])) { "Next page" }
            }
        }
    }
}

/// Shows a named bar that is filled to `fraction`, and marks it if that is more than the whole.
pub fn bar(name: &str, fraction: f64, figure: Markup) -> Markup {
    html! {
        .bar data-over[fraction > 1.0] {
            span { (name) }
            (meter(name, fraction))
            span.figure { (figure) }
        }
    }
}

pub fn meter(name: &str, fraction: f64) -> Markup {
    let filled = if fraction > 0.0 {
        fraction.min(1.0)
    } else {
        0.0
    };
    html! {
        progress value=(format!("{filled:.3}")) aria-label=(name) {}
    }
}

/// Gives `used` as a part of `total`. Any use of nothing is more than the whole.
pub fn fraction_of(used: Quantity, total: Quantity) -> f64 {
    if total > Quantity::ZERO {
        used.ratio(total)
    } else if used > total {
        f64::INFINITY
    } else {
        0.0
    }
}

/// Shows how much of a resource is in use.
pub fn usage_bar(resource: &str, used: Quantity, total: Quantity) -> Markup {
    let figure = html! { (amount(resource, used)) " of " (amount(resource, total)) };
    bar(resource_name(resource), fraction_of(used, total), figure)
}

/// Sorts resources by how much people care for them.
pub fn resource_order(resource: &str) -> u8 {
    match resource {
        _ if is_gpu(resource) => 0,
        CPU => 1,
        MEMORY => 2,
        _ => 3,
    }
}

/// Gives the value of `aria-current` for a link, which is set only if it leads to the open page.
pub fn aria_current(is_current: bool) -> Option<&'static str> {
    is_current.then_some("page")
}
