//! Usage, as charts.

use chrono::{NaiveTime, TimeDelta, Utc};
use maud::{Markup, html};
use regatta_model::DateTime;
use regatta_model::queue::usage::{UsageQuery, UsageRow};

use super::layout;
use super::parts::{empty, link};
use super::request::{Shown, Visit};

type Measure = (&'static str, &'static str, fn(&UsageRow) -> f64);

const MEASURES: [Measure; 3] = [
    ("gpu", "GPU-hours", |row| row.gpu_hours),
    ("cpu", "CPU-hours", |row| row.cpu_hours),
    ("memory", "GiB-hours", |row| row.memory_gib_hours),
];
const GROUPS_SHOWN: usize = 20;

fn figure(hours: f64) -> String {
    format!("{hours:.0$}", if hours < 10.0 { 2 } else { 0 })
}

pub async fn page(visit: Visit) -> Shown {
    let days = [7, 30, 90]
        .into_iter()
        .find(|days| visit.get("days") == Some(days.to_string()))
        .unwrap_or(30);
    let group = visit
        .get("label")
        .map(|key| format!("label:{key}"))
        .or(visit.get("by"))
        .unwrap_or_else(|| "queue".to_owned());
    let since = (Utc::now() - TimeDelta::days(days - 1))
        .date_naive()
        .and_time(NaiveTime::MIN)
        .and_utc();
    let report = async |since, until| {
        let query = UsageQuery {
            group_by: Some(group.clone()),
            since: Some(since),
            until,
            ..UsageQuery::default()
        };
        visit
            .app
            .usage
            .usage(&visit.caller, &query)
            .await
            .map(|usage| usage.items)
    };
    let mut groups = report(since, None).await?;
    let usual = &MEASURES[usize::from(groups.iter().all(|row| row.gpu_hours == 0.0))];
    let &(key, title, measure) = MEASURES
        .iter()
        .find(|(key, ..)| {
            visit
                .query
                .get("measure")
                .is_some_and(|chosen| chosen == key)
        })
        .unwrap_or(usual);
    groups.sort_by(|a, b| measure(b).total_cmp(&measure(a)));
    let (step, mut periods) = (if days > 30 { 3 } else { 1 }, Vec::new());
    for start in (0..days)
        .step_by(step)
        .map(|day| since + TimeDelta::days(day))
    {
        periods.push((
            start,
            report(start, Some(start + TimeDelta::days(step as i64)))
                .await?
                .iter()
                .map(measure)
                .fold(0.0, |all, part| all + part),
        ));
    }
    let most = groups.first().map_or(0.0, measure).max(f64::MIN_POSITIVE);
    let body = html! {
        .heading { h1 { "Usage" } }
        form.filters data-instant {
            select name="measure" aria-label="Measure" { @for (own, title, _) in MEASURES { option value=(own) selected[own == key] { (title) } } }
            select name="days" aria-label="Range" { @for own in [7, 30, 90] { option value=(own) selected[own == days] { (own) " days" } } }
            select name="by" aria-label="Grouping" { @for own in ["queue", "user"] { option value=(own) selected[own == group] { "By " (own) } } }
            input name="label" value=[visit.get("label")] placeholder="or by the label…" aria-label="Label to group by";
        }
        #usage data-live="never" {
            @if groups.is_empty() {
                (empty("Nothing has run in this time", html! { "A job counts from its admission until its pods are gone." }))
            } @else {
                section.card { h2 { (title) @if step > 1 { " every " (step) " days" } @else { " a day" } } (columns(&periods, title)) }
                section.card {
                    .heading {
                        h2 { (title) " by " (group.replace(':', " ")) }
                        a.button download="usage.csv" href=(link("/api/v1/usage", [("format", "csv"), ("groupBy", &group), ("since", &since.to_rfc3339())])) { "CSV" }
                    }
                    @for row in groups.iter().take(GROUPS_SHOWN) {
                        @let name = row.queue.as_deref().or(row.user.as_deref()).or(row.label.as_deref()).unwrap_or("(none)");
                        .bar.ranked { span { (name) } progress value=(measure(row) / most) aria-label=(name) {} span.figure { (figure(measure(row))) } }
                    }
                }
            }
        }
    };
    Ok(layout::page(Some(&visit.caller), "/usage", "Usage", body))
}

fn columns(periods: &[(DateTime, f64)], title: &str) -> Markup {
    let most = periods
        .iter()
        .map(|(_, hours)| *hours)
        .fold(f64::MIN_POSITIVE, f64::max);
    let day = |index: usize| {
        periods
            .get(index)
            .map(|(start, _)| start.format("%-d %b").to_string())
            .unwrap_or_default()
    };
    html! {
        p.hint { (figure(periods.iter().map(|(_, hours)| hours).sum())) " in all. The highest bar is " (figure(most)) "." }
        svg.chart viewBox={ "0 0 " (periods.len() * 10) " 100" } preserveAspectRatio="none" role="img" aria-label={ (title) " over time" } {
            @for (index, (_, hours)) in periods.iter().enumerate() {
                rect x=(index * 10 + 1) width="8" y=(100.0 - hours / most * 100.0) height=(hours / most * 100.0) { title { (day(index)) ": " (figure(*hours)) } }
            }
        }
        .axis { @for index in [0, periods.len() / 2, periods.len() - 1] { span { (day(index)) } } }
    }
}
