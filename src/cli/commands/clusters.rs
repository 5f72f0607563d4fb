//! `regatta cluster`, which has a few actions beyond those that `setup.rs` gives every collection.

use std::io::Write;
use std::process::ExitCode;

use clap::Subcommand;
use regatta_client::Client;
use reqwest::Method;
use serde_json::{Value, json};

use super::setup;
use crate::cli::output::Output;

const NODE_COLUMNS: [&str; 4] = ["name", "state", "free", "capacity"];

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
        match self {
            Self::Common(action) => return action.run(client, &setup::CLUSTERS).await,
            Self::Nodes { name, output } => {
                let path = ["clusters", name.as_str(), "nodes"];
                let nodes: Vec<Value> = client.list(&path, &(), usize::MAX).await?;
                output.print_list(&nodes, &NODE_COLUMNS)?;
            }
            Self::Cordon { name } => update(client, &name, json!({"cordoned": true})).await?,
            Self::Uncordon { name } => update(client, &name, json!({"cordoned": false})).await?,
            Self::Token { name } => {
                let request = client.post(&["clusters", &name, "token"]);
                let cluster: Value = client.fetch(request).await?;
                let token = cluster["token"].as_str().unwrap_or_default();
                writeln!(std::io::stdout(), "{token}")?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn update(client: &Client, name: &str, patch: Value) -> anyhow::Result<()> {
    let request = client.request(Method::PATCH, &["clusters", name]);
    client.send(request.json(&patch)).await?;
    Ok(())
}
