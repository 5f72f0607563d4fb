//! `regatta metrics`, which shows the metrics of a job, or compares those of a set.

use std::collections::BTreeSet;
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::job::Job;
use regatta_model::job::metrics::{self, JobResult, MetricSeries, SetMetrics, SetMetricsQuery};
use regatta_model::text::shorten;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::curves::{Merge, draw};
use crate::cli::job_names;
use crate::cli::output::{Output, note};
use crate::cli::table::{align, or_dash, table};

const PARAMETER_WIDTH: usize = 60;

#[derive(clap::Args)]
pub struct Metrics {
    #[arg(required_unless_present = "set", conflicts_with_all = ["set", "sort", "owner"], help = job_names::HELP)]
    pub id: Option<String>,
    /// Compare the jobs of this set
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// Order them by this metric's latest value, the least first
    #[arg(long, value_name = "METRIC")]
    sort: Option<String>,
    /// Put the largest first
    #[arg(long, requires = "sort")]
    descending: bool,
    /// Another user's set
    #[arg(long)]
    owner: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Metrics {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let Some(set) = &self.set else {
            return show_job(client, &self.id.unwrap_or_default(), &self.output).await;
        };
        let query = SetMetricsQuery {
            owner: self.owner,
            sort: self.sort,
            descending: self.descending,
        };
        let request = client.request(Method::GET, &["jobsets", set, "metrics"]);
        let answer: Value = client.fetch(request.query(&query)).await?;
        let results = SetMetrics::deserialize(&answer)?;
        self.output
            .print(&answer, || Ok(results_table(&results.items)))?;
        if results.truncated {
            note(format!(
                "these are the first {} jobs of the set",
                results.items.len()
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn show_job(client: &Client, id: &str, output: &Output) -> anyhow::Result<ExitCode> {
    let answer: Value = client.get(&["jobs", id, "metrics"]).await?;
    let found = metrics::Metrics::deserialize(&answer)?.items;
    output.print(&answer, || Ok(series_table(&found)))?;
    let wanted = client.get::<Job>(&["jobs", id]).await?.spec.metrics;
    if wanted.is_empty() {
        note(
            "the job names no metrics; submit it with `--metric NAME`, or `metrics: [NAME]` in its file",
        );
    }
    for name in wanted
        .iter()
        .filter(|name| found.iter().all(|series| series.name != **name))
    {
        note(format!(
            "no line of its log has `{name}=NUMBER` or `{name}: NUMBER`"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes five significant digits.
fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.4e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

fn series_table(all: &[MetricSeries]) -> String {
    let rows = all.iter().filter_map(|series| {
        let latest = series.points.last()?;
        let values: Vec<f64> = series
            .points
            .iter()
            .map(|point| point.value.unwrap_or(f64::NAN))
            .collect();
        let scale = series.min.unwrap_or(0.0)..=series.max.unwrap_or(0.0);
        Some([
            series.name.clone(),
            latest
                .value
                .map_or_else(|| or_dash(latest.not_finite), number),
            or_dash(series.min.map(number)),
            or_dash(series.max.map(number)),
            or_dash(latest.epoch),
            or_dash(latest.step),
            draw(&values, scale, Merge::Mean),
        ])
    });
    table(
        ["METRIC", "LATEST", "MIN", "MAX", "EPOCH", "STEP", "CURVE"],
        rows,
    )
}

fn results_table(results: &[JobResult]) -> String {
    let parameters: BTreeSet<&String> = results
        .iter()
        .flat_map(|result| result.parameters.keys())
        .collect();
    let names: BTreeSet<&String> = results
        .iter()
        .flat_map(|result| result.metrics.keys())
        .collect();
    let mut header = ["ID", "NAME", "STATE"].map(str::to_owned).to_vec();
    header.extend(parameters.iter().chain(&names).map(|name| (*name).clone()));
    let commands: Vec<Vec<&str>> = results
        .iter()
        .filter_map(|result| Some(result.parameters.get("command")?.split(' ').collect()))
        .collect();
    let own_words = |name: &str, value: &str| match name {
        "command" => without_shared_start(value, &commands),
        _ => value.to_owned(),
    };
    let mut rows = vec![header];
    for result in results {
        let mut row = vec![
            result.job.clone(),
            result.name.clone(),
            result.state.to_string(),
        ];
        for name in &parameters {
            row.push(or_dash(
                result
                    .parameters
                    .get(*name)
                    .map(|value| shorten(&own_words(name, value), PARAMETER_WIDTH)),
            ));
        }
        for name in &names {
            row.push(or_dash(
                result
                    .metrics
                    .get(*name)
                    .map(|value| value.map_or("not finite".to_owned(), number)),
            ));
        }
        rows.push(row);
    }
    align(&rows)
}

/// Leaves out the words with which all commands begin, but for the last, which may be a flag's name.
fn without_shared_start(command: &str, all: &[Vec<&str>]) -> String {
    let words: Vec<&str> = command.split(' ').collect();
    let is_shared = |place: &usize| {
        all.iter()
            .all(|other| other.get(*place) == words.get(*place))
    };
    match (0..words.len()).take_while(is_shared).count() {
        0 | 1 => command.to_owned(),
        shared => format!("… {}", words[shared - 1..].join(" ")),
    }
}
