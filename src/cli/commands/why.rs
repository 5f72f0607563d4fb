//! `regatta why`, which says why a job waits, or why it ended as it did.

use std::fmt::{self, Write};
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::job::explanation::{Explanation, LastOutput, PoolStanding};
use regatta_model::text::printable;
use serde::Deserialize;
use serde_json::Value;

use crate::cli::output::Output;
use crate::cli::table::elapsed;

#[derive(clap::Args)]
pub struct Why {
    id: String,
    #[command(flatten)]
    output: Output,
}

impl Why {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let answer: Value = client.get(&["jobs", &self.id, "explain"]).await?;
        self.output.print(&answer, || {
            let explanation = Explanation::deserialize(&answer)?;
            describe(&explanation)
        })?;
        Ok(ExitCode::SUCCESS)
    }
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
