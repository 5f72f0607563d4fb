//! `regatta notify`, which shows and changes where the user's notifications go.

use std::path::Path;
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::text::yaml;
use reqwest::Method;
use serde_json::{Value, json};

use crate::cli::input::read_file;
use crate::cli::job_fields::occasions;
use crate::cli::output::Output;

#[derive(clap::Args)]
pub struct Notify {
    /// Your e-mail address. An empty one removes it
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// The URL of a Slack webhook, or `-` to read it from stdin. An empty one removes it
    #[arg(long, value_name = "URL")]
    slack: Option<String>,
    /// For jobs without --notify: any of start, end, fail, stall, hold and budget, or none
    #[arg(long, value_name = "OCCASIONS")]
    when: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Notify {
    pub async fn run(mut self, client: &Client) -> anyhow::Result<ExitCode> {
        if self.slack.as_deref() == Some("-") {
            self.slack = Some(
                String::from_utf8(read_file(Path::new("-"))?)?
                    .trim()
                    .to_owned(),
            );
        }
        let path = ["me", "notifications"];
        let settings: Value = if self.email.is_none() && self.slack.is_none() && self.when.is_none()
        {
            client.get(&path).await?
        } else {
            let when = self.when.as_deref().map(occasions);
            let patch = json!({"email": self.email, "slackUrl": self.slack, "when": when});
            client
                .fetch(client.request(Method::PATCH, &path).json(&patch))
                .await?
        };
        self.output.print(&settings, || Ok(yaml(&settings)))?;
        Ok(ExitCode::SUCCESS)
    }
}
