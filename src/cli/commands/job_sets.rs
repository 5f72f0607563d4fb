//! `regatta jobset`, which acts on all jobs of a set at once.

use std::process::ExitCode;

use clap::Subcommand;
use regatta_client::Client;
use reqwest::Method;
use serde_json::{Value, json};

use crate::cli::code::{self, Sending};
use crate::cli::job_fields::JobFields;
use crate::cli::job_output::print_submitted;
use crate::cli::job_set::{COLUMNS, JobSetName, print_job_set};
use crate::cli::output::Output;
use crate::cli::waiting::watch_job_set;

#[derive(clap::Args)]
pub struct Set {
    /// The name of the set
    name: String,
    /// Another user's set
    #[arg(long)]
    owner: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Set {
    fn full_name(&self) -> JobSetName<'_> {
        JobSetName {
            name: &self.name,
            owner: self.owner.as_deref(),
        }
    }
}

#[derive(Subcommand)]
pub enum Action {
    /// List job sets, with their counts
    List {
        /// Another user's sets
        #[arg(long)]
        owner: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Count its jobs by state
    Get(Set),
    /// Show the counts as they change until every job has ended, and exit with 1 unless all have succeeded
    Watch(Set),
    /// Cancel its jobs that have not ended
    Cancel(Set),
    /// Change the priority of its jobs that have not ended
    Update {
        #[command(flatten)]
        set: Set,
        /// An integer, or very-low, low, normal, high or very-high
        #[arg(long, allow_negative_numbers = true)]
        priority: String,
    },
    /// Submit its failed jobs again, with changes if any are given
    Rerun {
        /// The name of one of your sets
        #[arg(id = "set", value_name = "NAME")]
        name: String,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        fields: Box<JobFields>,
    },
}

impl Action {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { owner, output } => {
                let query = [("owner", owner)];
                let sets: Vec<Value> = client.list(&["jobsets"], &query, usize::MAX).await?;
                output.print_list(&sets, &COLUMNS)?;
            }
            Self::Get(set) => {
                let answer = set.full_name().get(client).await?;
                print_job_set(&answer, &set.output)?;
            }
            Self::Watch(set) => return watch_job_set(client, set.full_name(), &set.output).await,
            Self::Cancel(set) => {
                let request = set.full_name().request(client, Method::POST, &["cancel"]);
                let answer: Value = client.fetch(request).await?;
                print_job_set(&answer, &set.output)?;
            }
            Self::Update { set, priority } => {
                let patch = json!({"priority": priority});
                let request = set.full_name().request(client, Method::PATCH, &[]);
                let answer: Value = client.fetch(request.json(&patch)).await?;
                print_job_set(&answer, &set.output)?;
            }
            Self::Rerun {
                name,
                output,
                fields,
            } => {
                let mut changes = fields.to_json()?;
                code::send_all(client, std::slice::from_mut(&mut changes), Sending::Real).await?;
                let request = client.post(&["jobsets", &name, "rerun"]).json(&changes);
                let answer: Value = client.fetch(request).await?;
                print_submitted(&answer, &output)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
