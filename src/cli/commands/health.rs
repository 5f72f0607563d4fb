//! Whether the server can do its work.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::health::{self, HealthCheck};
use serde::Deserialize;
use serde_json::Value;

use super::output::{Output, or_dash, table};

#[derive(clap::Args)]
pub struct Health {
    #[command(flatten)]
    output: Output,
}

impl Health {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let answer: Value = client.get(&["health"]).await?;
        let health = health::Health::deserialize(&answer)?;
        let row = |check: HealthCheck| {
            [
                check.name,
                check.healthy.to_string(),
                or_dash(check.trouble),
            ]
        };
        let header = ["CHECK", "HEALTHY", "TROUBLE"];
        self.output.print(&answer, || {
            Ok(table(Some(header), health.checks.into_iter().map(row)))
        })?;
        Ok(if health.healthy {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}
