//! `regatta usage`, which reports the resources that runs have held, and have really used.

use std::io::Write;
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::queue::usage::{self, UsageQuery, UsageRow};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::arguments::moment;
use crate::cli::output::Output;
use crate::cli::table::{align, or_dash};

#[derive(clap::Args)]
pub struct Usage {
    /// Any of queue, user, label:KEY and day (in UTC), with commas [default: queue,user]
    #[arg(long, value_name = "GROUPS")]
    by: Option<String>,
    /// A date such as 2026-01-31, a time, or how long ago [default: 30d]
    #[arg(long, value_parser = moment)]
    since: Option<DateTime>,
    /// The end of the period, written as for --since [default: now]
    #[arg(long, value_parser = moment)]
    until: Option<DateTime>,
    /// Only this queue
    #[arg(short, long)]
    queue: Option<String>,
    /// Only this user
    #[arg(long)]
    user: Option<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
    /// Add columns to the CSV for what was really used, and for the period
    #[arg(long, requires = "csv")]
    used: bool,
    #[command(flatten)]
    output: Output,
}

impl Usage {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let query = UsageQuery {
            group_by: self.by,
            since: self.since,
            until: self.until,
            queue: self.queue,
            user: self.user,
            format: None,
            used: false,
        };
        let request = client.request(Method::GET, &["usage"]).query(&query);
        let answer: Value = client.fetch(request).await?;
        let report = usage::Usage::deserialize(&answer)?;
        if self.csv {
            std::io::stdout().write_all(report.to_csv(self.used).as_bytes())?;
        } else {
            self.output
                .print(&answer, || Ok(usage_table(report.items)))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn usage_table(items: Vec<UsageRow>) -> String {
    let header = [
        "QUEUE",
        "USER",
        "LABEL",
        "RUNS",
        "CPU-HOURS",
        "GIB-HOURS",
        "GPU-HOURS",
        "CPU USED",
        "GIB USED",
        "GPU USED",
    ];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    if items.iter().any(|item| item.day.is_some()) {
        rows[0].insert(0, "DAY".to_owned());
    }
    for item in items {
        let mut row = Vec::from_iter(item.day.map(|day| day.to_string()));
        row.extend([
            or_dash(item.queue),
            or_dash(item.user),
            or_dash(item.label),
            item.runs.to_string(),
            format!("{:.2}", item.cpu_hours),
            format!("{:.2}", item.memory_gib_hours),
            format!("{:.2}", item.gpu_hours),
            used(item.used_cpu_hours, item.cpu_efficiency),
            used(item.used_memory_gib_hours, item.memory_efficiency),
            used(item.used_gpu_hours, item.gpu_efficiency),
        ]);
        rows.push(row);
    }
    align(&rows)
}

fn used(hours: Option<f64>, efficiency: Option<f64>) -> String {
    or_dash(
        hours
            .zip(efficiency)
            .map(|(hours, share)| format!("{hours:.2} ({:.0}%)", share * 100.0)),
    )
}
