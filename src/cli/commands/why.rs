//! `regatta why`, which says why a job waits, or why it ended as it did.

use std::fmt::{self, Write};
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::job::Job;
use regatta_model::job::explanation::{Explanation, LastOutput, PoolStanding};
use regatta_model::text::printable;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::job_names;
use crate::cli::output::Output;
use crate::cli::table::{elapsed, local_time_with_zone};

const EXCEPTION_ENDINGS: [&str; 3] = ["Error", "Exception", "Interrupt"];

#[derive(clap::Args)]
pub struct Why {
    #[arg(help = job_names::HELP)]
    pub id: String,
    #[command(flatten)]
    output: Output,
}

impl Why {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let answer: Value = client.get(&["jobs", &self.id, "explain"]).await?;
        let explanation = Explanation::deserialize(&answer)?;
        let job: Job = client.get(&["jobs", &self.id]).await?;
        self.output.print(&answer, || {
            let mut text = describe(&explanation)?;
            if let Some(line) = job
                .failure
                .as_ref()
                .and_then(|failure| exception_in(&failure.last_lines))
            {
                writeln!(text, "  Its last error: {}", printable(line.trim()))?;
            }
            Ok(text)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Finds a line such as `[rank0]: KeyError: 'lr'`. A launcher may print an error of its own after the
/// program's, which says less.
fn exception_in(lines: &[String]) -> Option<&String> {
    let is_exception = |line: &&String| {
        let mut labels = line.split(": ").take(2).map(str::trim_end);
        labels.any(|label| {
            let is_name = label
                .chars()
                .all(|letter| letter.is_alphanumeric() || "._".contains(letter));
            is_name
                && EXCEPTION_ENDINGS
                    .iter()
                    .any(|ending| label.ends_with(ending))
        })
    };
    let exceptions = lines.iter().rev().filter(is_exception);
    exceptions.min_by_key(|line| line.contains("ChildFailedError"))
}

fn describe(explanation: &Explanation) -> anyhow::Result<String> {
    let reason = printable(&explanation.reason.message);
    let mut text = format!("The job is {}. {reason}\n", explanation.state);
    for awaited in &explanation.dependencies {
        writeln!(
            text,
            "  It waits until {} has {}; that job is {}.",
            awaited.job, awaited.when, awaited.state
        )?;
    }
    if let Some(position) = explanation.position {
        writeln!(text, "  It is number {position} in its queue.")?;
    }
    if let Some(forecast) = explanation.forecast.describe(local_time_with_zone) {
        writeln!(text, "  {}", printable(&forecast))?;
    }
    if let Some(part) = explanation.recent_use {
        let percent = part * 100.0;
        writeln!(
            text,
            "  Its owner has had {percent:.0}% of the queue's recent use, and the least goes first."
        )?;
    }
    for budget in &explanation.budgets {
        writeln!(text, "  {}", printable(&budget.to_string()))?;
    }
    for standing in &explanation.pools {
        write_standing(&mut text, standing)?;
    }
    for task in &explanation.tasks {
        writeln!(text, "  Task {}", printable(task))?;
    }
    for LastOutput { task, time } in &explanation.last_output {
        let task = printable(task);
        match time {
            Some(time) => writeln!(
                text,
                "  Task {task} last printed {} ago.",
                elapsed(*time, None)
            )?,
            None => writeln!(text, "  Task {task} has printed nothing.")?,
        }
    }
    Ok(text)
}

/// Writes what the job lacks in one pool, and who holds it.
fn write_standing(text: &mut String, standing: &PoolStanding) -> fmt::Result {
    let pool = &standing.pool;
    for shortage in &standing.shortages {
        writeln!(
            text,
            "  In pool {pool} it needs {} {}; {} is available, so it is {} short.",
            shortage.needed, shortage.resource, shortage.available, shortage.short
        )?;
        for holding in &shortage.holders {
            // The server names a job only to readers who have a role on its queue.
            let running_job = match (&holding.job, &holding.owner) {
                (Some(job), Some(owner)) => format!("{job} of {owner}"),
                _ => "a job".to_owned(),
            };
            writeln!(
                text,
                "    {} is held by {running_job} in queue {}.",
                holding.amount, holding.queue
            )?;
        }
    }
    if let Some(why) = &standing.nodes {
        writeln!(text, "  In pool {pool}, {}.", printable(why))?;
    }
    Ok(())
}
