//! Small pieces of markup and formatting that several pages use.

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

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

/// Formats the time from `start` to `end`, or to now, in its two largest units.
pub fn duration(start: DateTime, end: Option<DateTime>) -> String {
    let end = end.unwrap_or_else(Utc::now);
    let seconds = (end - start).num_seconds().max(0);
    if seconds < MINUTE {
        format!("{seconds}s")
    } else if seconds < HOUR {
        format!("{}m {}s", seconds / MINUTE, seconds % MINUTE)
    } else if seconds < DAY {
        format!("{}h {}m", seconds / HOUR, seconds % HOUR / MINUTE)
    } else {
        format!("{}d {}h", seconds / DAY, seconds % DAY / HOUR)
    }
}

/// Shows how long ago a time was, such as "3h ago".
pub fn ago(time: DateTime) -> Markup {
    let elapsed = duration(time, None);
    let largest_unit = elapsed.split(' ').next().unwrap_or_default();
    html! {
        time datetime=(time.to_rfc3339()) title=(time.format("%F %T UTC")) {
            (largest_unit) " ago"
        }
    }
}

/// Shows a time in UTC, which `live.js` rewrites in the reader's own zone.
pub fn local_time(time: DateTime) -> Markup {
    html! {
        time.local datetime=(time.to_rfc3339()) { (time.format("%F %T UTC")) }
    }
}

/// Formats an amount of a resource: bytes in GiB or MiB, and anything else as a plain number.
pub fn amount(resource: &str, quantity: Quantity) -> String {
    let in_units_of = |unit: u64| {
        let exact = quantity.ratio(Quantity::from_units(unit));
        (exact * 100.0).round() / 100.0
    };
    let is_bytes = matches!(resource, MEMORY | "ephemeral-storage");
    if !is_bytes {
        in_units_of(1).to_string()
    } else if quantity.units() >= GIB {
        format!("{} GiB", (in_units_of(GIB) * 10.0).round() / 10.0)
    } else {
        format!("{} MiB", in_units_of(MIB).round())
    }
}

pub fn resource_name(resource: &str) -> &str {
    match resource {
        CPU => "CPU",
        GPU => "GPU",
        MEMORY => "Memory",
        other => other,
    }
}

/// Formats an amount with the name of its resource, such as "2 GPU".
pub fn named_amount(resource: &str, quantity: Quantity) -> String {
    format!("{} {}", amount(resource, quantity), resource_name(resource))
}

/// Formats a set of resources, such as "2 CPU · 4 GiB".
pub fn size(resources: &Resources) -> String {
    let mut parts = Vec::new();
    for (resource, quantity) in resources.iter() {
        if resource == MEMORY {
            parts.push(amount(resource, quantity));
        } else {
            parts.push(named_amount(resource, quantity));
        }
    }
    parts.join(" · ")
}

/// Shows how much of a resource is in use.
pub fn usage_bar(resource: &str, used: Quantity, total: Quantity) -> Markup {
    let is_over = used > total;
    let fraction = if total > Quantity::ZERO {
        used.ratio(total).min(1.0)
    } else if is_over {
        1.0
    } else {
        0.0
    };
    let name = resource_name(resource);
    html! {
        .bar data-over[is_over] {
            span { (name) }
            progress value=(format!("{fraction:.3}")) aria-label=(name) {}
            span.figure { (amount(resource, used)) " of " (amount(resource, total)) }
        }
    }
}

/// Gives the value of `aria-current` for a link, which is set only if it leads to the open page.
pub fn aria_current(is_current: bool) -> Option<&'static str> {
    is_current.then_some("page")
}
