//! The usage page: a chart by day, and a ranking of queues, users or labels.

mod scope;

use chrono::Days;
use maud::{Markup, html};
use regatta_model::queue::Queue;
use regatta_model::queue::usage::UsageRow;
use scope::{Measure, Period, Scope};

use super::error::PageResult;
use super::layout;
use super::parts::chart::{self, Column};
use super::parts::format::percent;
use super::parts::forms::{Choice, filter_menu};
use super::parts::{aria_current, empty_state, link, meter, table};
use super::request::PageRequest;

const MOST_COLUMNS: u64 = 125;
const GROUPS_SHOWN: usize = 200;

pub async fn page(request: PageRequest) -> PageResult {
    let reports = &request.app.usage;
    let caller = &request.caller;
    let scope = Scope::of(&request)?;
    let mut groups = reports
        .usage(caller, &scope.query(&scope.group_by))
        .await?
        .items;
    let days = reports.usage(caller, &scope.query("day")).await?.items;
    let measure = Measure::choose(&request, &groups)?;
    groups.sort_by(|a, b| measure.hours(b).total_cmp(&measure.hours(a)));
    let queues = request.queues().await?;
    let nothing = html! { "A job counts from its admission until its pods are gone." };
    let body = html! {
        .heading {
            h1 { "Usage" }
            nav.choices #periods data-live aria-label="Periods" { (presets(&request, scope.period)) }
        }
        (filter_form(&request, &scope, measure, &queues))
        #usage data-live {
            p #period {
                "From the start of " (scope.period.first.format("%a %-d %b %Y"))
                @if scope.period.last >= scope::today() {
                    " until now"
                } @else {
                    " to the end of " (scope.period.last.format("%a %-d %b %Y"))
                }
                ", in UTC."
            }
            @if groups.is_empty() {
                (empty_state("Nothing has run in this time", nothing))
            } @else {
                (chart_card(scope.period, measure, &days))
                (ranking(&scope, measure, &groups))
            }
        }
    };
    Ok(layout::page(Some(caller), "/usage", "Usage", body))
}

fn presets(request: &PageRequest, chosen: Period) -> Markup {
    html! {
        @for preset in Period::presets() {
            @let since = preset.period.first.to_string();
            @let until = preset.period.last.to_string();
            a href=(request.link_with(&[("since", Some(&since)), ("until", Some(&until)), ("days", None)]))
                aria-current=[aria_current(preset.period == chosen)] { (preset.name) }
        }
    }
}

fn filter_form(request: &PageRequest, scope: &Scope, measure: Measure, queues: &[Queue]) -> Markup {
    let measures = Measure::ALL.map(|measure| Choice::new(measure.key(), measure.title()));
    let groupings = [
        Choice::new("queue", "By queue"),
        Choice::new("user", "By user"),
    ];
    let mut queue_choices = vec![Choice::new("", "All queues")];
    queue_choices.extend(queues.iter().map(|queue| Choice::plain(&queue.name)));
    html! {
        form.filters #scope data-instant data-live {
            input type="date" name="since" value=(scope.period.first) min="1970-01-01" aria-label="First day";
            input type="date" name="until" value=(scope.period.last) min="1970-01-01" aria-label="Last day";
            (filter_menu("measure", "Measure", &measures, measure.key()))
            (filter_menu("queue", "Queue", &queue_choices, scope.queue.as_deref().unwrap_or_default()))
            (filter_menu("by", "Grouping", &groupings, request.query.get("by").map_or("queue", String::as_str)))
            input name="label" value=[request.parameter("label")] placeholder="or by the label…"
                aria-label="Label to group by";
        }
    }
}

fn chart_card(period: Period, measure: Measure, days: &[UsageRow]) -> Markup {
    let days_per_column = match period.days().div_ceil(MOST_COLUMNS) {
        1 => 1,
        more => more.next_multiple_of(7),
    };
    let label_format = if period.days() > 366 {
        "%b %Y"
    } else {
        "%-d %b"
    };
    let mut columns = Vec::new();
    for offset in (0..period.days()).step_by(days_per_column as usize) {
        let first = period.first + Days::new(offset);
        let covered = first..first + Days::new(days_per_column);
        let rows = days
            .iter()
            .filter(|row| row.day.is_some_and(|day| covered.contains(&day)));
        let totals = Totals::of(measure, rows);
        columns.push(Column {
            label: first.format(label_format).to_string(),
            description: format!("{}: {}", first.format("%a %-d %b %Y"), totals.in_words()),
            height: totals.requested,
            inner_height: totals.used.unwrap_or_default(),
        });
    }
    let totals = Totals::of(measure, days);
    html! {
        section.card #by-day {
            h2 {
                (measure.title())
                @if days_per_column > 1 { " every " (days_per_column) " days" } @else { " a day" }
            }
            p.legend {
                span { span.swatch.outer {} (hours(totals.requested)) " requested" }
                @if let Some(used) = totals.used {
                    span { span.swatch.inner {} (hours(used)) " used, by the runs that were measured" }
                }
            }
            (chart::columns(measure.title(), &columns))
        }
    }
}

struct Totals {
    requested: f64,
    used: Option<f64>,
}

impl Totals {
    fn of<'a>(measure: Measure, rows: impl IntoIterator<Item = &'a UsageRow>) -> Self {
        let mut totals = Self {
            requested: 0.0,
            used: None,
        };
        for row in rows {
            totals.requested += measure.hours(row);
            if let Some(used) = measure.used_hours(row) {
                *totals.used.get_or_insert_default() += used;
            }
        }
        totals
    }

    fn in_words(&self) -> String {
        let used = self.used.map(|used| format!(", {} used", hours(used)));
        format!(
            "{} requested{}",
            hours(self.requested),
            used.unwrap_or_default()
        )
    }
}

/// Ranks the groups, which must be sorted with the largest first.
fn ranking(scope: &Scope, measure: Measure, groups: &[UsageRow]) -> Markup {
    let largest = groups.first().map_or(0.0, |row| measure.hours(row));
    let (shown, rest) = groups.split_at(groups.len().min(GROUPS_SHOWN));
    let rows = html! {
        @for row in shown {
            @let name = group_name(row);
            tr {
                td.figure { (name) }
                td.stretch { (meter(&name, measure.hours(row) / largest)) }
                td.figure.number { (hours(measure.hours(row))) }
                td.figure.number { (measure.used_hours(row).map_or("–".to_owned(), hours)) }
                td.figure.number { (measure.efficiency(row).map_or("–".to_owned(), percent)) }
            }
        }
    };
    let file_name = format!("usage-{}-to-{}.csv", scope.period.first, scope.period.last);
    html! {
        section #ranking {
            .heading {
                h2 { (measure.title()) " by " (scope.group_by.replace(':', " ")) }
                a.button #csv download=(file_name) href=(csv_url(scope)) { "CSV" }
            }
            (table(&["Name", "", "Requested", "Used", "Efficiency"], rows))
            @if !rest.is_empty() {
                p { "The CSV also has the other " (rest.len()) ", with " (Totals::of(measure, rest).in_words()) "." }
            }
            p.hint { "Efficiency is used against requested, over only the runs that the agent has measured." }
        }
    }
}

fn csv_url(scope: &Scope) -> String {
    let query = scope.query(&scope.group_by);
    let parameters = [
        ("format", Some("csv".to_owned())),
        ("used", Some("true".to_owned())),
        ("groupBy", query.group_by),
        ("since", query.since.map(|time| time.to_rfc3339())),
        ("until", query.until.map(|time| time.to_rfc3339())),
        ("queue", query.queue),
    ];
    let given = parameters
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    link("/api/v1/usage", given)
}

fn group_name(row: &UsageRow) -> String {
    let day = row.day.map(|day| day.to_string());
    let names = [&row.queue, &row.user, &row.label, &day];
    let given: Vec<&str> = names.into_iter().flatten().map(String::as_str).collect();
    if given.is_empty() {
        "(none)".to_owned()
    } else {
        given.join(" · ")
    }
}

fn hours(hours: f64) -> String {
    format!("{hours:.2}")
}
