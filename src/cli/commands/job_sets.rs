//! The commands for job sets.

use std::process::ExitCode;
use std::time::Duration;

use clap::Subcommand;
use regatta_client::{Client, Error};
use reqwest::Method;
use serde_json::{Value, json};

use super::output::{Output, note};
use super::progress::Progress;
use super::run::Fields;
use super::setup::columns;
use super::submit::print_submitted;

const COLUMNS: [&str; 4] = ["name", "owner", "total", "counts"];

#[derive(clap::Args)]
pub struct Set {
    pub name: String,
    /// Another user's set
    #[arg(long)]
    pub owner: Option<String>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Subcommand)]
pub enum Action {
    List {
        #[arg(long)]
        owner: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Count its jobs by state
    Get(Set),
    /// Show the counts as they change until every job has ended, and exit with 1 unless all have succeeded
    Watch(Set),
    Cancel(Set),
    /// Change the priority of its jobs that have not ended
    Update {
        #[command(flatten)]
        set: Set,
        #[arg(long, allow_negative_numbers = true)]
        priority: String,
    },
    /// Submit its failed jobs again, with changes if any are given
    Rerun {
        #[arg(id = "set", value_name = "NAME")]
        name: String,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        fields: Box<Fields>,
    },
}

impl Set {
    async fn call(
        &self,
        client: &Client,
        method: Method,
        action: Option<&str>,
        body: Value,
    ) -> Result<Value, Error> {
        let path = Vec::from_iter(["jobsets", &self.name].into_iter().chain(action));
        let request = client
            .request(method, &path)
            .query(&[("owner", &self.owner)]);
        client
            .fetch(if body.is_null() {
                request
            } else {
                request.json(&body)
            })
            .await
    }

    fn print(&self, set: &Value) -> anyhow::Result<ExitCode> {
        self.output
            .print(set, || Ok(columns(std::slice::from_ref(set), &COLUMNS)))
            .map(|()| ExitCode::SUCCESS)
    }

    pub async fn watch(&self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut progress = Progress::default();
        loop {
            match self.call(client, Method::GET, None, Value::Null).await {
                Ok(set) if !set["finishedAt"].is_null() => {
                    drop(progress);
                    self.print(&set)?;
                    return Ok(if set["counts"]["succeeded"] == set["total"] {
                        ExitCode::SUCCESS
                    } else {
                        ExitCode::FAILURE
                    });
                }
                Ok(set) => {
                    let counts = set["counts"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .map(|(state, count)| format!("{count} {state}"));
                    progress.show(format!(
                        "{} of {} jobs",
                        Vec::from_iter(counts).join(", "),
                        set["total"]
                    ));
                }
                Err(error @ Error::Unreachable(_)) if !progress.is_blank() => {
                    note(format!("{error}; trying again"))
                }
                Err(error) => return Err(error.into()),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

impl Action {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        match self {
            Self::List { owner, output } => {
                let items = client
                    .list(&["jobsets"], &[("owner", owner)], usize::MAX)
                    .await?;
                output
                    .print(&json!({"items": items}), || Ok(columns(&items, &COLUMNS)))
                    .map(|()| ExitCode::SUCCESS)
            }
            Self::Get(set) => set.print(&set.call(client, Method::GET, None, Value::Null).await?),
            Self::Watch(set) => set.watch(client).await,
            Self::Cancel(set) => set.print(
                &set.call(client, Method::POST, Some("cancel"), Value::Null)
                    .await?,
            ),
            Self::Update { set, priority } => set.print(
                &set.call(client, Method::PATCH, None, json!({"priority": priority}))
                    .await?,
            ),
            Self::Rerun {
                name,
                output,
                fields,
            } => print_submitted(
                &client
                    .fetch(
                        client
                            .post(&["jobsets", &name, "rerun"])
                            .json(&fields.to_json()?),
                    )
                    .await?,
                &output,
            ),
        }
    }
}
