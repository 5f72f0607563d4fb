//! The commands for clusters, beyond those that everything has.

use std::io::Write;
use std::process::ExitCode;

use clap::Subcommand;
use regatta_client::Client;
use reqwest::Method;
use serde_json::{Value, json};

use super::output::Output;
use super::setup;

#[derive(Subcommand)]
pub enum Action {
    #[command(flatten)]
    Common(setup::Action),
    /// List a cluster's nodes and what is free on them
    Nodes {
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Send it no new runs
    Cordon { name: String },
    /// Send it runs again
    Uncordon { name: String },
    /// Replace the token of its executor, and print the new one
    Token { name: String },
}

impl Action {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let cordon = |name: &str, cordoned| {
            client.send(
                client
                    .request(Method::PATCH, &["clusters", name])
                    .json(&json!({"cordoned": cordoned})),
            )
        };
        match self {
            Self::Common(action) => return action.run(client, &setup::CLUSTERS).await,
            Self::Nodes { name, output } => {
                let items = client
                    .list(&["clusters", &name, "nodes"], &(), usize::MAX)
                    .await?;
                output.print(&json!({"items": items}), || {
                    Ok(setup::columns(
                        &items,
                        &["name", "state", "free", "capacity"],
                    ))
                })?;
            }
            Self::Cordon { name } => drop(cordon(&name, true).await?),
            Self::Uncordon { name } => drop(cordon(&name, false).await?),
            Self::Token { name } => {
                let cluster: Value = client
                    .fetch(client.post(&["clusters", &name, "token"]))
                    .await?;
                writeln!(
                    std::io::stdout(),
                    "{}",
                    cluster["token"].as_str().unwrap_or_default()
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
