//! The usage page: a chart of usage over time, and a ranking of queues, users or labels.

use chrono::{NaiveTime, TimeDelta, Utc};
use maud::{Markup, html};
use regatta_model::DateTime;
use regatta_model::queue::usage::{UsageQuery, UsageRow};

use super::error::{PageError, PageResult};
use super::layout;
use super::parts::{empty_state, link};
use super::request::PageRequest;

const RANGES_IN_DAYS: [i64; 3] = [7, 30, 90];
const DEFAULT_DAYS: i64 = 30;
const GROUPS_SHOWN: usize = 20;

/// The resource whose hours are shown.
#[derive(Clone, Copy, PartialEq)]
enum Measure {
    Gpu,
    Cpu,
    Memory,
}

impl Measure {
    const ALL: [Self; 3] = [Self::Gpu, Self::Cpu, Self::Memory];

    /// Takes the visitor's choice. Without one, GPUs are shown if any were used, and else CPUs.
    fn choose(request: &PageRequest, groups: &[UsageRow]) -> Self {
        for measure in Self::ALL {
            if request.parameter_is("measure", measure.key()) {
                return measure;
            }
        }
        if groups.iter().all(|row| row.gpu_hours == 0.0) {
            Self::Cpu
        } else {
            Self::Gpu
        }
    }

    fn key(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Gpu => "GPU-hours",
            Self::Cpu => "CPU-hours",
            Self::Memory => "GiB-hours",
        }
    }

    fn hours(self, row: &UsageRow) -> f64 {
        match self {
            Self::Gpu => row.gpu_hours,
            Self::Cpu => row.cpu_hours,
            Self::Memory => row.memory_gib_hours,
        }
    }
}

/// The time that the page covers, and how usage is grouped.
struct Scope {
    days: i64,
    /// The midnight, in UTC, with which the first day begins. The last day is today.
    since: DateTime,
    group_by: String,
}

impl Scope {
    fn of(request: &PageRequest) -> Self {
        let days = RANGES_IN_DAYS
            .into_iter()
            .find(|days| request.parameter_is("days", &days.to_string()))
            .unwrap_or(DEFAULT_DAYS);
        let first_day = (Utc::now() - TimeDelta::days(days - 1)).date_naive();
        let group_by = match (request.parameter("label"), request.parameter("by")) {
            (Some(key), _) => format!("label:{key}"),
            (None, Some(grouping)) => grouping,
            (None, None) => "queue".to_owned(),
        };
        Self {
            days,
            since: first_day.and_time(NaiveTime::MIN).and_utc(),
            group_by,
        }
    }

    fn days_per_column(&self) -> i64 {
        if self.days > 30 { 3 } else { 1 }
    }
}

/// One column of the chart.
struct Column {
    start: DateTime,
    hours: f64,
}

impl Column {
    fn day(&self) -> String {
        self.start.format("%-d %b").to_string()
    }
}

pub async fn page(request: PageRequest) -> PageResult {
    let scope = Scope::of(&request);
    let mut groups = load_groups(&request, &scope, scope.since, None).await?;
    let measure = Measure::choose(&request, &groups);
    groups.sort_by(|a, b| measure.hours(b).total_cmp(&measure.hours(a)));
    let columns = load_columns(&request, &scope, measure).await?;
    let body = html! {
        .heading {
            h1 { "Usage" }
        }
        (filter_form(&request, &scope, measure))
        #usage data-live="never" {
            @if groups.is_empty() {
                (nothing_has_run())
            } @else {
                (chart_card(&scope, measure, &columns))
                (ranking_card(&scope, measure, &groups))
            }
        }
    };
    Ok(layout::page(Some(&request.caller), "/usage", "Usage", body))
}

async fn load_groups(
    request: &PageRequest,
    scope: &Scope,
    since: DateTime,
    until: Option<DateTime>,
) -> Result<Vec<UsageRow>, PageError> {
    let query = UsageQuery {
        group_by: Some(scope.group_by.clone()),
        since: Some(since),
        until,
        ..UsageQuery::default()
    };
    let usage = request.app.usage.usage(&request.caller, &query).await?;
    Ok(usage.items)
}

async fn load_columns(
    request: &PageRequest,
    scope: &Scope,
    measure: Measure,
) -> Result<Vec<Column>, PageError> {
    let width = TimeDelta::days(scope.days_per_column());
    let end = scope.since + TimeDelta::days(scope.days);
    let mut columns = Vec::new();
    let mut start = scope.since;
    while start < end {
        // `Iterator::sum` would give -0.0 for no rows, and the chart would show the sign.
        let mut hours = 0.0;
        for row in load_groups(request, scope, start, Some(start + width)).await? {
            hours += measure.hours(&row);
        }
        columns.push(Column { start, hours });
        start += width;
    }
    Ok(columns)
}

fn filter_form(request: &PageRequest, scope: &Scope, chosen: Measure) -> Markup {
    html! {
        form.filters data-instant {
            select name="measure" aria-label="Measure" {
                @for measure in Measure::ALL {
                    option value=(measure.key()) selected[measure == chosen] { (measure.title()) }
                }
            }
            select name="days" aria-label="Range" {
                @for days in RANGES_IN_DAYS {
                    option value=(days) selected[days == scope.days] { (days) " days" }
                }
            }
            select name="by" aria-label="Grouping" {
                @for group in ["queue", "user"] {
                    option value=(group) selected[group == scope.group_by] { "By " (group) }
                }
            }
            input name="label" value=[request.parameter("label")] placeholder="or by the label…"
                aria-label="Label to group by";
        }
    }
}

fn nothing_has_run() -> Markup {
    let advice = html! { "A job counts from its admission until its pods are gone." };
    empty_state("Nothing has run in this time", advice)
}

/// Draws usage over time. There is always at least one column.
fn chart_card(scope: &Scope, measure: Measure, columns: &[Column]) -> Markup {
    let total: f64 = columns.iter().map(|column| column.hours).sum();
    // The heights are divided by this, so it must not be zero.
    let highest = columns
        .iter()
        .map(|column| column.hours)
        .fold(f64::MIN_POSITIVE, f64::max);
    let labelled_columns = [0, columns.len() / 2, columns.len() - 1];
    html! {
        section.card {
            h2 {
                (measure.title())
                @if scope.days_per_column() > 1 {
                    " every " (scope.days_per_column()) " days"
                } @else {
                    " a day"
                }
            }
            p.hint {
                (format_hours(total)) " in all. The highest bar is " (format_hours(highest)) "."
            }
            svg.chart viewBox={ "0 0 " (columns.len() * 10) " 100" } preserveAspectRatio="none"
                role="img" aria-label={ (measure.title()) " over time" }
            {
                @for (index, column) in columns.iter().enumerate() {
                    @let height = column.hours / highest * 100.0;
                    rect x=(index * 10 + 1) width="8" y=(100.0 - height) height=(height) {
                        title { (column.day()) ": " (format_hours(column.hours)) }
                    }
                }
            }
            .axis {
                @for index in labelled_columns {
                    span { (columns[index].day()) }
                }
            }
        }
    }
}

/// Ranks the groups, which must be sorted with the largest first.
fn ranking_card(scope: &Scope, measure: Measure, groups: &[UsageRow]) -> Markup {
    let largest = groups
        .first()
        .map_or(0.0, |row| measure.hours(row))
        .max(f64::MIN_POSITIVE);
    let since = scope.since.to_rfc3339();
    let csv_query = [
        ("format", "csv"),
        ("groupBy", scope.group_by.as_str()),
        ("since", since.as_str()),
    ];
    html! {
        section.card {
            .heading {
                h2 { (measure.title()) " by " (scope.group_by.replace(':', " ")) }
                a.button download="usage.csv" href=(link("/api/v1/usage", csv_query)) { "CSV" }
            }
            @for row in groups.iter().take(GROUPS_SHOWN) {
                @let name = group_name(row);
                @let hours = measure.hours(row);
                .bar.ranked {
                    span { (name) }
                    progress value=(hours / largest) aria-label=(name) {}
                    span.figure { (format_hours(hours)) }
                }
            }
        }
    }
}

fn group_name(row: &UsageRow) -> &str {
    row.queue
        .as_deref()
        .or(row.user.as_deref())
        .or(row.label.as_deref())
        .unwrap_or("(none)")
}

fn format_hours(hours: f64) -> String {
    if hours < 10.0 {
        format!("{hours:.2}")
    } else {
        format!("{hours:.0}")
    }
}
