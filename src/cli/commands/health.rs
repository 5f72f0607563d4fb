//! `regatta health`, which says whether the server can do its work.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::health::{self, HealthCheck};
use serde::Deserialize;
use serde_json::Value;

use crate::cli::output::Output;
use crate::cli::table::{or_dash, table};

#[derive(clap::Args)]
pub struct Health {
    #[command(flatten)]
    output: Output,
}

impl Health {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let answer: Value = client.get(&["health"]).await?;
        let health = health::Health::deserialize(&answer)?;
        self.output
            .print(&answer, || Ok(checks_table(health.checks)))?;
        if health.healthy {
            Ok(ExitCode::SUCCESS)
        } else {
            Ok(ExitCode::FAILURE)
        }
    }
}

fn checks_table(checks: Vec<HealthCheck>) -> String {
    let rows = checks.into_iter().map(|check| {
        [
            check.name,
            check.healthy.to_string(),
            or_dash(check.trouble),
        ]
    });
    table(["CHECK", "HEALTHY", "TROUBLE"], rows)
}
