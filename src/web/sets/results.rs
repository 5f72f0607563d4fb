//! The page of one job set: its jobs' parameters and results, and their curves over each other.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use regatta_model::auth::Caller;
use regatta_model::job::JobState;
use regatta_model::job::metrics::{JobResult, Metrics, SetMetricsQuery};
use regatta_model::job::set::JobSet;

use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::{Error, SetName};
use crate::web::error::PageResult;
use crate::web::job::metric_curves::{self, JobSeries};
use crate::web::layout;
use crate::web::parts::chart::swatch;
use crate::web::parts::format::significant;
use crate::web::parts::{badge, link, path_step};
use crate::web::request::PageRequest;

/// The curves are those of the table's first rows.
const JOBS_DRAWN: usize = 30;
/// Each job may have metrics of its own names, which would make the table grow as a square.
const MOST_METRICS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Column<'a> {
    Job,
    State,
    Parameter(&'a str),
    Metric(&'a str),
}

/// What a cell sorts by. Numbers come before words.
#[derive(PartialEq, PartialOrd)]
enum SortKey<'a> {
    Number(f64),
    Word(&'a str),
    /// A name that may end in a number, so that `run-10` follows `run-9`.
    Numbered {
        stem: &'a str,
        number: Option<u64>,
    },
}

impl<'a> Column<'a> {
    /// Reads the parameter `sort`, which is `job`, `state`, `parameter:NAME` or `metric:NAME`.
    fn parse(text: &'a str) -> Result<Self, Error> {
        match text.split_once(':') {
            Some(("parameter", name)) => Ok(Self::Parameter(name)),
            Some(("metric", name)) => Ok(Self::Metric(name)),
            None if text == "job" => Ok(Self::Job),
            None if text == "state" => Ok(Self::State),
            _ => Err(Error::invalid(
                "sort",
                "must be job, state, parameter:NAME or metric:NAME",
            )),
        }
    }

    fn as_parameter(self) -> String {
        match self {
            Self::Job => "job".to_owned(),
            Self::State => "state".to_owned(),
            Self::Parameter(name) => format!("parameter:{name}"),
            Self::Metric(name) => format!("metric:{name}"),
        }
    }

    fn title(self) -> &'a str {
        match self {
            Self::Job => "Job",
            Self::State => "State",
            Self::Parameter(name) | Self::Metric(name) => name,
        }
    }

    fn key(self, result: &JobResult) -> Option<SortKey<'_>> {
        match self {
            Self::Job => {
                let stem = result.name.trim_end_matches(|c: char| c.is_ascii_digit());
                let number = result.name[stem.len()..].parse().ok();
                Some(SortKey::Numbered { stem, number })
            }
            Self::State => Some(SortKey::Word(result.state.as_str())),
            Self::Metric(name) => result.metrics.get(name)?.map(SortKey::Number),
            Self::Parameter(name) => {
                let text = result.parameters.get(name)?;
                let number = text.parse().ok().filter(|number: &f64| number.is_finite());
                Some(number.map_or(SortKey::Word(text), SortKey::Number))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Sorting<'a> {
    column: Column<'a>,
    is_descending: bool,
}

impl Sorting<'_> {
    /// Empty cells come last in either direction.
    fn compare(self, one: &JobResult, other: &JobResult) -> Ordering {
        match (self.column.key(one), self.column.key(other)) {
            (Some(one), Some(other)) => {
                let order = one.partial_cmp(&other).unwrap_or(Ordering::Equal);
                if self.is_descending {
                    order.reverse()
                } else {
                    order
                }
            }
            (one, other) => one.is_none().cmp(&other.is_none()),
        }
    }
}

pub async fn page(request: PageRequest) -> PageResult {
    let jobs = &request.app.jobs;
    let caller = &request.caller;
    let name = request
        .parameter("name")
        .ok_or_else(|| Error::invalid("name", "is required"))?;
    let owner = request.parameter("owner");
    let set = jobs
        .job_set(
            caller,
            SetName {
                owner: owner.as_deref(),
                name: &name,
            },
        )
        .await?;
    let column = request
        .query
        .get("sort")
        .map(|text| Column::parse(text))
        .transpose()?;
    let is_descending = request.parameter_is("order", "descending");
    let sorting = column.map(|column| Sorting {
        column,
        is_descending,
    });
    // The database sorts by a metric too, so that the best jobs are among those of a large set that it gives.
    let sort = match column {
        Some(Column::Metric(metric)) => Some(metric.to_owned()),
        _ => None,
    };
    let query = SetMetricsQuery {
        owner,
        sort,
        descending: is_descending,
    };
    let mut results = jobs.metrics_of_set(caller, &name, &query).await?;
    if let Some(sorting) = sorting {
        results
            .items
            .sort_by(|one, other| sorting.compare(one, other));
    }
    let mut drawn = Vec::new();
    for result in results
        .items
        .iter()
        .filter(|result| !result.metrics.is_empty())
        .take(JOBS_DRAWN)
    {
        let metrics = jobs.metrics(caller, &result.job).await?;
        drawn.push(Drawn { result, metrics });
    }
    let feed = link(
        "/api/v1/events",
        [("owner", &set.owner), ("jobSet", &set.name)],
    );
    let body = html! {
        #set data-live data-feed=(feed) {
            .heading {
                h1 { (set.name) " " (super::counts(&set)) }
                (actions(caller, &set))
            }
            (curve_cards(&drawn))
            p.hint #about-rows {
                "Metrics are each job's last values. Choose a heading to sort by it."
                @if drawn.len() == JOBS_DRAWN { " The curves are those of the first " (JOBS_DRAWN) " rows." }
                @if results.truncated { " Only " (results.items.len()) " of the " (set.total) " jobs are listed." }
            }
            (result_table(&request, sorting, &results.items, &drawn))
        }
    };
    Ok(layout::page(Some(caller), "/sets", &set.name, body))
}

fn actions(caller: &Caller, set: &JobSet) -> Markup {
    let path = format!("/api/v1/jobsets/{}", path_step(&set.name));
    let may_cancel = authorize(caller, Action::Change, Resource::Account(&set.owner)).is_ok();
    html! {
        .actions {
            @if may_cancel && set.finished_at.is_none() {
                button.danger #cancel data-call={ "POST " (link(&format!("{path}/cancel"), [("owner", &set.owner)])) }
                    data-confirm={ "Cancel all jobs of " (set.name) " that have not ended?" } { "Cancel all" }
            }
            @if set.owner == caller.name && set.counts.contains_key(JobState::Failed.as_str()) {
                button #rerun data-call={ "POST " (path) "/rerun" }
                    data-done="The failed jobs have been submitted again." { "Rerun the failed" }
            }
        }
    }
}

/// A job that has curves. Its place among these is its colour.
struct Drawn<'a> {
    result: &'a JobResult,
    metrics: Metrics,
}

fn curve_cards(drawn: &[Drawn<'_>]) -> Markup {
    let mut by_metric: BTreeMap<&str, Vec<JobSeries<'_>>> = BTreeMap::new();
    for (colour, job) in drawn.iter().enumerate() {
        for series in &job.metrics.items {
            by_metric.entry(&series.name).or_default().push(JobSeries {
                job: &job.result.job,
                label: &job.result.name,
                colour,
                series,
            });
        }
    }
    html! {
        .charts #curves {
            @for (metric, all) in by_metric.iter().take(MOST_METRICS) {
                section.card id={ "metric-" (metric) } {
                    h3 { (metric) }
                    (metric_curves::draw(metric, all))
                }
            }
        }
    }
}

fn result_table(
    request: &PageRequest,
    sorting: Option<Sorting<'_>>,
    results: &[JobResult],
    drawn: &[Drawn<'_>],
) -> Markup {
    let parameters: BTreeSet<&String> = results
        .iter()
        .flat_map(|result| result.parameters.keys())
        .collect();
    let metrics: BTreeSet<&String> = results
        .iter()
        .flat_map(|result| result.metrics.keys())
        .collect();
    let mut columns = vec![Column::Job, Column::State];
    columns.extend(parameters.into_iter().map(|name| Column::Parameter(name)));
    columns.extend(
        metrics
            .iter()
            .take(MOST_METRICS)
            .map(|name| Column::Metric(name)),
    );
    html! {
        @if metrics.len() > MOST_METRICS {
            p.hint #more-metrics { "Only the first " (MOST_METRICS) " of " (metrics.len()) " metrics are shown." }
        }
        .scroll #results tabindex="0" {
            table {
                thead {
                    tr {
                        @for column in &columns {
                            (heading(request, sorting, *column))
                        }
                    }
                }
                tbody {
                    @for result in results {
                        @let colour = drawn.iter().position(|job| job.result.job == result.job);
                        tr id=(result.job) data-curve=[colour.map(|_| &result.job)] {
                            @for column in &columns {
                                (cell(*column, result, colour))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn heading(request: &PageRequest, sorting: Option<Sorting<'_>>, column: Column<'_>) -> Markup {
    let own = sorting.filter(|sorting| sorting.column == column);
    let order = own.map(|own| {
        if own.is_descending {
            "descending"
        } else {
            "ascending"
        }
    });
    let next_order = own.filter(|own| !own.is_descending).map(|_| "descending");
    let url = request.link_with(&[
        ("sort", Some(&column.as_parameter())),
        ("order", next_order),
    ]);
    html! {
        th.number[matches!(column, Column::Metric(_))] scope="col" aria-sort=[order] {
            a href=(url) data-in-place { (column.title()) }
        }
    }
}

fn cell(column: Column<'_>, result: &JobResult, colour: Option<usize>) -> Markup {
    html! {
        @match column {
            Column::Job => td.figure {
                @if let Some(colour) = colour { (swatch(colour)) }
                a href={ "/jobs/" (result.job) } { (result.name) }
            },
            Column::State => td { (badge(result.state)) },
            Column::Parameter(name) => td.value { (result.parameters.get(name).map_or("", String::as_str)) },
            Column::Metric(name) => td.figure.number {
                @match result.metrics.get(name) {
                    Some(Some(value)) => (significant(*value)),
                    Some(None) => span.error { "not finite" },
                    None => "–",
                }
            },
        }
    }
}
