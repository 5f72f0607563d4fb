//! Times, amounts and numbers as pages write them.

use chrono::Utc;
use maud::{Markup, html};
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};

use super::resource_order;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Formats the time from `start` to `end`, or to now, in its two largest units.
pub fn duration(start: DateTime, end: Option<DateTime>) -> String {
    let end = end.unwrap_or_else(Utc::now);
    length_of_time((end - start).num_seconds().max(0))
}

/// Formats how long a job has run, if it has.
pub fn time_run(job: &Job) -> Option<String> {
    job.seconds_run(Utc::now()).map(length_of_time)
}

pub fn length_of_time(seconds: i64) -> String {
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

/// Shows a time in UTC, which `patch.js` rewrites in the reader's own zone.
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
        "amd.com/gpu" => "AMD GPU",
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
    let mut amounts: Vec<_> = resources.iter().collect();
    amounts.sort_by_key(|(resource, _)| resource_order(resource));
    for (resource, quantity) in amounts {
        if resource == MEMORY {
            parts.push(amount(resource, quantity));
        } else {
            parts.push(named_amount(resource, quantity));
        }
    }
    parts.join(" · ")
}

/// Formats a count with its noun, such as "1 job" or "3 jobs".
pub fn count_of(count: impl ToString, noun: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 {noun}"),
        other => format!("{other} {noun}s"),
    }
}

pub fn file_size(bytes: f64) -> String {
    let mut number = bytes;
    for unit in ["B", "KiB", "MiB", "GiB"] {
        if number < 1024.0 {
            return format!("{} {unit}", (number * 10.0).round() / 10.0);
        }
        number /= 1024.0;
    }
    format!("{number:.1} TiB")
}

/// Formats a metric's value with five significant digits.
pub fn significant(value: f64) -> String {
    if value != 0.0 && !(1e-4..1e9).contains(&value.abs()) {
        return format!("{value:.3e}");
    }
    let decimals = (4.0 - value.abs().log10().floor()).clamp(0.0, 8.0) as i32;
    let scale = 10_f64.powi(decimals);
    ((value * scale).round() / scale).to_string()
}

pub fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}
