//! Changing, cancelling and deleting jobs.

use std::process::ExitCode;

use regatta_client::{Client, Error};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::output::{Output, note};
use super::run::without_blanks;
use super::show::print_jobs;

#[derive(clap::Args)]
pub struct Ids {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    output: Output,
}

impl Ids {
    pub async fn act(self, client: &Client, action: &str) -> anyhow::Result<ExitCode> {
        let (jobs, code) = self
            .each(async |id| client.fetch(client.post(&["jobs", id, action])).await)
            .await?;
        if !jobs.is_empty() {
            print_jobs(&jobs, self.ids.len() == 1, &self.output)?;
        }
        Ok(code)
    }

    pub async fn delete(self, client: &Client) -> anyhow::Result<ExitCode> {
        let delete = async |id: &str| {
            client
                .send(client.request(Method::DELETE, &["jobs", id]))
                .await
                .map(|_| json!(id))
        };
        let (deleted, code) = self.each(delete).await?;
        let lines = || {
            Ok(deleted
                .iter()
                .filter_map(Value::as_str)
                .map(|id| format!("deleted {id}\n"))
                .collect())
        };
        self.output.print(&json!({"deleted": deleted}), lines)?;
        Ok(code)
    }

    /// A refusal for one job does not keep the others from their turn.
    async fn each(
        &self,
        action: impl AsyncFn(&str) -> Result<Value, Error>,
    ) -> Result<(Vec<Value>, ExitCode), Error> {
        let (mut results, mut code) = (Vec::new(), ExitCode::SUCCESS);
        for id in &self.ids {
            match action(id).await {
                Ok(result) => results.push(result),
                Err(error @ Error::Refused(_)) => {
                    note(format!("{id}: {error}"));
                    code = ExitCode::FAILURE;
                }
                Err(error) => return Err(error),
            }
        }
        Ok((results, code))
    }
}

#[derive(clap::Args)]
pub struct Update {
    id: String,
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<String>,
    /// KEY=VALUE sets a label, and KEY- removes it
    #[arg(short, long = "label", value_parser = change)]
    labels: Vec<(String, Value)>,
    /// KEY=VALUE sets an annotation, and KEY- removes it
    #[arg(long = "annotation", value_parser = change)]
    annotations: Vec<(String, Value)>,
    /// 0 removes the limit
    #[arg(long)]
    timeout: Option<String>,
    /// Only while the job waits
    #[arg(short, long)]
    queue: Option<String>,
    #[command(flatten)]
    output: Output,
}

fn change(text: &str) -> Result<(String, Value), String> {
    match (text.split_once('='), text.strip_suffix('-')) {
        (Some((key, value)), _) => Ok((key.to_owned(), value.into())),
        (None, Some(key)) => Ok((key.to_owned(), Value::Null)),
        (None, None) => Err("write it as KEY=VALUE or KEY-".to_owned()),
    }
}

impl Update {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let [labels, annotations] = [self.labels, self.annotations].map(Map::from_iter);
        let patch = json!({"priority": self.priority, "labels": labels, "annotations": annotations, "timeout": self.timeout, "queue": self.queue});
        let job = client
            .fetch(
                client
                    .request(Method::PATCH, &["jobs", &self.id])
                    .json(&without_blanks(patch)),
            )
            .await?;
        print_jobs(&[job], true, &self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}
