//! `regatta stats`, which shows what a job's tasks use.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::job::efficiency::{Efficiency, ResourceUse, TaskEfficiency};
use regatta_model::job::statistics::{Series, Statistics};
use regatta_model::text::printable;
use regatta_model::units::quantity::readable_bytes;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::curves::{Merge, draw};
use crate::cli::job_names;
use crate::cli::output::Output;
use crate::cli::table::{or_dash, table};

#[derive(clap::Args)]
pub struct Stats {
    #[arg(help = job_names::HELP)]
    pub id: String,
    /// An attempt's number [default: the latest]
    #[arg(long)]
    run: Option<i32>,
    #[command(flatten)]
    output: Output,
}

impl Stats {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let request = |route| {
            client
                .request(Method::GET, &["jobs", &self.id, route])
                .query(&[("run", self.run)])
        };
        let mut answer: Value = client.fetch(request("efficiency")).await?;
        let efficiency = Efficiency::deserialize(&answer)?;
        let source = efficiency.summary.is_some().then_some("agent");
        let statistics: Value = client
            .fetch(request("statistics").query(&[("source", source)]))
            .await?;
        answer["series"] = statistics["items"].clone();
        self.output.print(&answer, || {
            let series = Statistics::deserialize(&statistics)?.items;
            Ok(match &efficiency.summary {
                Some(summary) => format!(
                    "{}\n{}\n",
                    tasks_table(&efficiency.tasks, &series),
                    printable(summary)
                ),
                None if series.is_empty() => "Nothing has been measured yet.\n".to_owned(),
                None => series_table(&series),
            })
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn values_of(series: &Series) -> Vec<f64> {
    series.points.iter().map(|point| point.value).collect()
}

/// A curve's full height is the request, or the peak if that is higher.
fn tasks_table(tasks: &[TaskEfficiency], series: &[Series]) -> String {
    let mut rows = Vec::new();
    for task in tasks {
        let curve = |metric: &str, merge: Merge| {
            let found = series
                .iter()
                .find(|series| series.task == task.task && series.metric == metric);
            let shares = found.map(values_of).unwrap_or_default();
            draw(
                &shares,
                0.0..=shares.iter().copied().fold(1.0, f64::max),
                merge,
            )
        };
        let row = |resource: &str, used: ResourceUse, write: fn(f64) -> String, curve: String| {
            let requested = or_dash(used.requested.map(write));
            [
                task.task.clone(),
                resource.to_owned(),
                requested,
                write(used.mean),
                write(used.peak),
                curve,
            ]
        };
        let count = |amount: f64| format!("{amount:.2}");
        rows.push(row(
            "cpu",
            task.cpu,
            count,
            curve("cpu_usage_rate", Merge::Mean),
        ));
        rows.push(row(
            "memory",
            task.memory,
            readable_bytes,
            curve("memory_usage_rate", Merge::Peak),
        ));
        if let Some(gpu) = task.gpu {
            let bytes =
                |amount: Option<u64>| or_dash(amount.map(|bytes| readable_bytes(bytes as f64)));
            rows.push(row("gpu", gpu, count, curve("gpu_util", Merge::Mean)));
            rows.push([
                task.task.clone(),
                "gpu memory".to_owned(),
                bytes(task.gpu_memory_capacity),
                bytes(None),
                bytes(task.gpu_memory),
                curve("gpu_memory_util", Merge::Peak),
            ]);
        }
    }
    table(
        ["TASK", "RESOURCE", "REQUESTED", "MEAN", "PEAK", "OVER TIME"],
        rows,
    )
}

/// Shows what Prometheus has of a job without the agent.
fn series_table(all: &[Series]) -> String {
    let rows = all.iter().map(|series| {
        let values = values_of(series);
        let peak = values.iter().copied().fold(0.0, f64::max);
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        let write = |value: f64| match series.unit.as_str() {
            "ratio" => format!("{:.0}%", value * 100.0),
            "bytes" => readable_bytes(value),
            _ => format!("{}/s", readable_bytes(value)),
        };
        [
            series.task.clone(),
            series.metric.clone(),
            write(mean),
            write(peak),
            draw(&values, 0.0..=peak, Merge::Peak),
        ]
    });
    table(["TASK", "METRIC", "MEAN", "PEAK", "OVER TIME"], rows)
}
