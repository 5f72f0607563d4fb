//! `regatta queue`, which can also show how a queue stands.

use std::fmt::Write;
use std::process::ExitCode;

use clap::Subcommand;
use futures::{StreamExt, TryStreamExt, stream};
use regatta_client::Client;
use regatta_model::queue::QueueStatus;
use regatta_model::text::printable;
use regatta_model::units::resources::Resources;
use serde::Deserialize;
use serde_json::{Value, json};

use super::setup;
use crate::cli::output::{Format, Output};

const STATUSES_AT_ONCE: usize = 2;

#[derive(Subcommand)]
pub enum Action {
    #[command(flatten)]
    Common(setup::Action),
    /// Show what a queue's jobs hold, what is left of its budgets, and whose turn it is
    Status {
        /// The queue
        name: String,
        #[command(flatten)]
        output: Output,
    },
}

impl Action {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        match self {
            Self::Common(setup::Action::List { output }) => {
                let mut queues = setup::QUEUES.list(client).await?;
                if output.format == Format::Table {
                    let each = stream::iter(queues).map(|queue| with_use(client, queue));
                    queues = each.buffered(STATUSES_AT_ONCE).try_collect().await?;
                }
                output.print_list(&queues, setup::QUEUES.columns)?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Common(action) => action.run(client, &setup::QUEUES).await,
            Self::Status { name, output } => {
                let answer: Value = client.get(&["queues", &name, "status"]).await?;
                output.print(&answer, || describe(&QueueStatus::deserialize(&answer)?))?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

async fn with_use(client: &Client, mut queue: Value) -> anyhow::Result<Value> {
    let name = queue["name"].as_str().unwrap_or_default();
    let status: QueueStatus = client.get(&["queues", name, "status"]).await?;
    let mut used = Resources::default();
    for in_pool in status.used.values() {
        used.add(in_pool);
    }
    queue["running"] = status.runs.into();
    queue["waiting"] = status.waiting.into();
    queue["used"] = json!(used);
    Ok(queue)
}

fn describe(status: &QueueStatus) -> anyhow::Result<String> {
    let mut text = format!(
        "Queue {} has {} running and {} waiting.\n",
        status.name, status.runs, status.waiting
    );
    for (pool, used) in &status.used {
        writeln!(text, "  In pool {pool} its jobs hold {used}.")?;
    }
    for budget in &status.budgets {
        writeln!(text, "  {}", printable(&budget.to_string()))?;
    }
    let mut users: Vec<_> = status.recent_use.iter().collect();
    users.sort_by(|one, other| one.1.total_cmp(other.1));
    for (user, part) in users {
        let percent = part * 100.0;
        writeln!(
            text,
            "  {} has had {percent:.0}% of its recent use.",
            printable(user)
        )?;
    }
    Ok(text)
}
