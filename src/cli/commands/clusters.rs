//! `regatta cluster`, which has a few actions beyond those that `setup.rs` gives every collection.

use std::io::Write;
use std::process::ExitCode;

use clap::Subcommand;
use regatta_client::Client;
use regatta_model::units::quantity::{Quantity, readable_bytes};
use regatta_model::units::resources::{CPU, GPU, MEMORY};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::setup;
use crate::cli::output::Output;
use crate::cli::table::fields_table;

const NODE_COLUMNS: [&str; 5] = ["name", "state", "free", "capacity", "setAside"];

#[derive(Subcommand)]
pub enum Action {
    #[command(flatten)]
    Common(setup::Action),
    /// List a cluster's nodes and what is free on them
    Nodes {
        /// The cluster
        name: String,
        #[command(flatten)]
        output: Output,
    },
    /// Put a node that is set aside back into use
    Restore {
        /// The cluster
        name: String,
        /// The node
        node: String,
    },
    /// Send it no new runs
    Cordon {
        /// The cluster
        name: String,
    },
    /// Send it runs again
    Uncordon {
        /// The cluster
        name: String,
    },
    /// Replace the token of its executor, and print the new one
    Token {
        /// The cluster
        name: String,
    },
}

impl Action {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        match self {
            Self::Common(setup::Action::List { output }) => {
                let clusters = setup::CLUSTERS.list(client).await?;
                print_briefly(&clusters, setup::CLUSTERS.columns, &output)?;
            }
            Self::Common(action) => return action.run(client, &setup::CLUSTERS).await,
            Self::Nodes { name, output } => {
                let path = ["clusters", name.as_str(), "nodes"];
                let nodes: Vec<Value> = client.list(&path, &(), usize::MAX).await?;
                print_briefly(&nodes, &NODE_COLUMNS, &output)?;
            }
            Self::Restore { name, node } => {
                let request = client.post(&["clusters", &name, "restore"]);
                client.send(request.json(&json!({"node": node}))).await?;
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

/// People get CPUs, memory and devices, without all else that nodes report.
fn print_briefly(items: &[Value], columns: &[&str], output: &Output) -> anyhow::Result<()> {
    output.print(&json!({"items": items}), || {
        let mut items = items.to_vec();
        for item in &mut items {
            for field in ["capacity", "free"] {
                shorten_amounts(&mut item[field]);
            }
        }
        Ok(fields_table(&items, columns))
    })
}

fn shorten_amounts(amounts: &mut Value) {
    let Value::Object(amounts) = amounts else {
        return;
    };
    amounts.retain(|name, _| [CPU, MEMORY, GPU].contains(&name.as_str()) || name.contains('/'));
    if let Some(memory) = amounts.get_mut(MEMORY)
        && let Ok(bytes) = Quantity::deserialize(&*memory)
    {
        *memory = readable_bytes(bytes.units() as f64).into();
    }
}

async fn update(client: &Client, name: &str, patch: Value) -> anyhow::Result<()> {
    let request = client.request(Method::PATCH, &["clusters", name]);
    client.send(request.json(&patch)).await?;
    Ok(())
}
