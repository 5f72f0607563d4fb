//! The commands that change jobs: `cancel`, `suspend`, `resume`, `preempt`, `release`, `delete` and `update`.

use std::process::ExitCode;

use regatta_client::{Client, Error};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::cli::job_fields::without_blanks;
use crate::cli::job_output::{print_job, print_jobs};
use crate::cli::output::{Output, note};

#[derive(Clone, Copy)]
pub enum JobAction {
    Cancel,
    Suspend,
    Resume,
    Preempt,
    Release,
}

impl JobAction {
    /// The last segment of the action's path in the API.
    fn route(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Suspend => "suspend",
            Self::Resume => "resume",
            Self::Preempt => "preempt",
            Self::Release => "release",
        }
    }
}

#[derive(clap::Args)]
pub struct Ids {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Stop {
    /// As a manager of the queue, stop runs with `preemptible: false` too
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    ids: Ids,
}

impl Stop {
    pub async fn act(self, client: &Client, action: JobAction) -> anyhow::Result<ExitCode> {
        self.ids.act_with(client, action, self.force).await
    }
}

impl Ids {
    pub async fn act(self, client: &Client, action: JobAction) -> anyhow::Result<ExitCode> {
        self.act_with(client, action, false).await
    }

    async fn act_with(
        self,
        client: &Client,
        action: JobAction,
        force: bool,
    ) -> anyhow::Result<ExitCode> {
        let mut jobs: Vec<Value> = Vec::new();
        for id in &self.ids {
            let request = client
                .post(&["jobs", id, action.route()])
                .query(&[("force", force.then_some(true))]);
            match client.fetch(request).await {
                Ok(job) => jobs.push(job),
                Err(error) => note_if_refused(id, error)?,
            }
        }
        // Scripts get a bare job only if a single one was named, however many were refused.
        match jobs.as_slice() {
            [] => {}
            [job] if self.ids.len() == 1 => print_job(job, &self.output)?,
            several => print_jobs(several, &self.output)?,
        }
        Ok(self.exit_code(jobs.len()))
    }

    pub async fn delete(self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut deleted = Vec::new();
        for id in &self.ids {
            let request = client.request(Method::DELETE, &["jobs", id]);
            match client.send(request).await {
                Ok(_) => deleted.push(id),
                Err(error) => note_if_refused(id, error)?,
            }
        }
        self.output.print(&json!({"deleted": deleted}), || {
            Ok(deleted.iter().map(|id| format!("deleted {id}\n")).collect())
        })?;
        Ok(self.exit_code(deleted.len()))
    }

    /// The command succeeds only if the server has accepted it for every job.
    fn exit_code(&self, accepted: usize) -> ExitCode {
        if accepted == self.ids.len() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        }
    }
}

/// The server's refusal for one job is only noted, so that the other jobs still have their turn.
/// Any other error ends the command.
fn note_if_refused(id: &str, error: Error) -> Result<(), Error> {
    if !matches!(error, Error::Refused(_)) {
        return Err(error);
    }
    note(format!("{id}: {error}"));
    Ok(())
}

#[derive(clap::Args)]
pub struct Update {
    id: String,
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<String>,
    /// KEY=VALUE sets a label, and KEY- removes it
    #[arg(short, long = "label", value_parser = change)]
    labels: Vec<Change>,
    /// KEY=VALUE sets an annotation, and KEY- removes it
    #[arg(long = "annotation", value_parser = change)]
    annotations: Vec<Change>,
    /// 0 removes the limit
    #[arg(long)]
    timeout: Option<String>,
    /// Only while the job waits
    #[arg(short, long)]
    queue: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Update {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let patch = without_blanks(json!({
            "priority": self.priority,
            "labels": merge_patch(&self.labels),
            "annotations": merge_patch(&self.annotations),
            "timeout": self.timeout,
            "queue": self.queue,
        }));
        let request = client.request(Method::PATCH, &["jobs", &self.id]);
        let job: Value = client.fetch(request.json(&patch)).await?;
        print_job(&job, &self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A change to one label or annotation.
#[derive(Clone)]
struct Change {
    key: String,
    /// `None` removes the key.
    value: Option<String>,
}

/// Reads `KEY=VALUE` or `KEY-`.
fn change(text: &str) -> Result<Change, String> {
    if let Some((key, value)) = text.split_once('=') {
        return Ok(Change {
            key: key.to_owned(),
            value: Some(value.to_owned()),
        });
    }
    let Some(key) = text.strip_suffix('-') else {
        return Err("write it as KEY=VALUE or KEY-".to_owned());
    };
    Ok(Change {
        key: key.to_owned(),
        value: None,
    })
}

/// In a merge patch, a null removes its key.
fn merge_patch(changes: &[Change]) -> Map<String, Value> {
    changes
        .iter()
        .map(|change| (change.key.clone(), json!(change.value)))
        .collect()
}
