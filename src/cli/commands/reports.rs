//! Why a job waits, and what has been used.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::job::explanation::{Explanation, Short};
use regatta_model::queue::usage::{self, UsageQuery, UsageRow};
use regatta_model::text::printable;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::follow::moment;
use super::output::{Output, or_dash, table};

#[derive(clap::Args)]
pub struct Why {
    id: String,
    #[command(flatten)]
    output: Output,
}

impl Why {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let answer: Value = client.get(&["jobs", &self.id, "explain"]).await?;
        self.output
            .print(&answer, || describe(&Explanation::deserialize(&answer)?))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(explanation: &Explanation) -> anyhow::Result<String> {
    let mut text = format!(
        "The job is {}. {}\n",
        explanation.state,
        printable(&explanation.reason.message)
    );
    for awaited in &explanation.dependencies {
        writeln!(
            text,
            "  It waits until {} has {}; that job is {}.",
            awaited.job, awaited.when, awaited.state
        )?;
    }
    explanation
        .position
        .iter()
        .try_for_each(|position| writeln!(text, "  It is number {position} in its queue."))?;
    for pool in &explanation.pools {
        for Short {
            resource,
            needed,
            available,
            short,
            holders,
        } in &pool.shortages
        {
            writeln!(
                text,
                "  In pool {} it needs {needed} {resource}; {available} is available, so it is {short} short.",
                pool.pool
            )?;
            for holder in holders {
                let who = holder
                    .job
                    .as_ref()
                    .zip(holder.owner.as_ref())
                    .map_or("a job".to_owned(), |(job, owner)| {
                        format!("{job} of {owner}")
                    });
                writeln!(
                    text,
                    "    {} is held by {who} in queue {}.",
                    holder.amount, holder.queue
                )?;
            }
        }
        pool.nodes
            .iter()
            .try_for_each(|why| writeln!(text, "  In pool {}, {}.", pool.pool, printable(why)))?;
    }
    explanation
        .tasks
        .iter()
        .try_for_each(|task| writeln!(text, "  Task {}", printable(task)))?;
    Ok(text)
}

#[derive(clap::Args)]
pub struct Usage {
    /// Any of queue, user and label:KEY, with commas [default: queue,user]
    #[arg(long, value_name = "GROUPS")]
    by: Option<String>,
    /// An RFC 3339 time, or how long ago [default: 30d]
    #[arg(long, value_parser = moment)]
    since: Option<DateTime>,
    #[arg(long, value_parser = moment)]
    until: Option<DateTime>,
    #[arg(short, long)]
    queue: Option<String>,
    #[arg(long)]
    user: Option<String>,
    #[arg(long)]
    csv: bool,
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
        };
        let answer: Value = client
            .fetch(client.request(Method::GET, &["usage"]).query(&query))
            .await?;
        let report = usage::Usage::deserialize(&answer)?;
        if self.csv {
            std::io::stdout().write_all(report.to_csv().as_bytes())?;
            return Ok(ExitCode::SUCCESS);
        }
        let row = |row: UsageRow| {
            let [cpu, memory, gpu] = [row.cpu_hours, row.memory_gib_hours, row.gpu_hours]
                .map(|hours| format!("{hours:.2}"));
            [
                or_dash(row.queue),
                or_dash(row.user),
                or_dash(row.label),
                row.runs.to_string(),
                cpu,
                memory,
                gpu,
            ]
        };
        let header = [
            "QUEUE",
            "USER",
            "LABEL",
            "RUNS",
            "CPU-HOURS",
            "GIB-HOURS",
            "GPU-HOURS",
        ];
        self.output.print(&answer, || {
            Ok(table(Some(header), report.items.into_iter().map(row)))
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
