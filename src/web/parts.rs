//! Small pieces that several pages use.

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};

pub fn link<K: AsRef<str>, V: AsRef<str>>(
    path: &str,
    query: impl IntoIterator<Item = (K, V)>,
) -> String {
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(query)
            .finish()
    )
}

pub fn badge(state: impl ToString) -> Markup {
    let state = state.to_string();
    html! { span.badge data-state=(state) { (state) } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { h2 { (title) } p { (advice) } } }
}

/// In its two largest units.
pub fn length(from: DateTime, to: Option<DateTime>) -> String {
    match (to.unwrap_or_else(Utc::now) - from).num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn ago(time: DateTime) -> Markup {
    let length = length(time, None);
    html! { time datetime=(time.to_rfc3339()) title=(time.format("%F %T UTC")) { (length.split(' ').next().unwrap_or_default()) " ago" } }
}

/// A script rewrites it in the reader's own zone.
pub fn moment(time: DateTime) -> Markup {
    html! { time.local datetime=(time.to_rfc3339()) { (time.format("%F %T UTC")) } }
}

pub fn amount(name: &str, amount: Quantity) -> String {
    let rounded = |unit: u64| (amount.ratio(Quantity::from_units(unit)) * 100.0).round() / 100.0;
    match name {
        MEMORY | "ephemeral-storage" if amount.units() >= 1 << 30 => {
            format!("{} GiB", (rounded(1 << 30) * 10.0).round() / 10.0)
        }
        MEMORY | "ephemeral-storage" => format!("{} MiB", rounded(1 << 20).round()),
        _ => rounded(1).to_string(),
    }
}

pub fn resource_name(name: &str) -> &str {
    match name {
        CPU => "CPU",
        GPU => "GPU",
        MEMORY => "Memory",
        other => other,
    }
}

pub fn size(resources: &Resources) -> String {
    let part = |(name, value)| {
        if name == MEMORY {
            amount(name, value)
        } else {
            format!("{} {}", amount(name, value), resource_name(name))
        }
    };
    Vec::from_iter(resources.iter().map(part)).join(" · ")
}

pub fn bar(name: &str, used: Quantity, whole: Quantity) -> Markup {
    let part = if whole > Quantity::ZERO {
        used.ratio(whole)
    } else {
        f64::from(u8::from(used > whole))
    };
    html! {
        .bar data-over[used > whole] {
            span { (resource_name(name)) }
            progress value=(format!("{:.3}", part.min(1.0))) aria-label=(resource_name(name)) {}
            span.figure { (amount(name, used)) " of " (amount(name, whole)) }
        }
    }
}

pub fn job_link(job: &Job) -> Markup {
    html! { a href={ "/jobs/" (job.id) } { (job.name) } }
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { .scroll tabindex="0" { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } } }
}
