//! The commands that change jobs: `cancel`, `suspend`, `resume`, `preempt`, `release`, `delete` and `update`.

use std::process::ExitCode;

use regatta_client::{Client, Error};
use regatta_model::job::Job;
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::cli::job_fields::without_blanks;
use crate::cli::job_names;
use crate::cli::job_output::{print_job, print_jobs, warn_if_array};
use crate::cli::job_set::{OwnedArray, print_job_set};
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
    #[arg(required = true, value_name = "ID", help = job_names::HELP)]
    pub ids: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
#[command(mut_arg("ids", |ids| ids.required(false).required_unless_present_any(["owner", "queue"])))]
pub struct Cancel {
    /// Cancel the job's whole array
    #[arg(long)]
    array: bool,
    /// Cancel all jobs of this user that have not ended
    #[arg(long, value_name = "USER", conflicts_with_all = ["ids", "array"])]
    owner: Option<String>,
    /// Cancel all jobs of this queue that you can see. With --owner, only that user's
    #[arg(short, long, conflicts_with_all = ["ids", "array"])]
    queue: Option<String>,
    /// Say why. The jobs' owners see this
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    pub ids: Ids,
}

impl Cancel {
    pub async fn run(mut self, client: &Client) -> anyhow::Result<ExitCode> {
        let reason = [("reason", self.reason.as_deref())];
        if self.array {
            let Ids { ids, output } = self.ids;
            let array = OwnedArray::of(client, &ids).await?;
            let request = array.set().request(client, Method::POST, &["cancel"]);
            let set: Value = client
                .fetch(request.query(&[("array", &ids[0])]).query(&reason))
                .await?;
            print_job_set(&set, &output)?;
            return Ok(ExitCode::SUCCESS);
        }
        if !self.ids.ids.is_empty() {
            return self
                .ids
                .act_with(client, JobAction::Cancel, &reason, Naming::ByUser)
                .await;
        }
        // Those that wait go first, so that none starts in the room that another leaves.
        for states in ["queued,suspended", "starting,running,stopping"] {
            let filter = [
                ("owner", self.owner.as_deref()),
                ("queue", self.queue.as_deref()),
                ("state", Some(states)),
            ];
            let note_id = |job: Job| self.ids.ids.push(job.id);
            client
                .for_each(&["jobs"], &filter, usize::MAX, note_id)
                .await?;
        }
        if self.ids.ids.is_empty() {
            note("there is no such job that has not ended");
        }
        self.ids
            .act_with(client, JobAction::Cancel, &reason, Naming::ByFilter)
            .await
    }
}

/// How the jobs were chosen.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    ByUser,
    ByFilter,
}

#[derive(clap::Args)]
pub struct Stop {
    /// As a manager of the queue, stop runs with `preemptible: false` too
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub ids: Ids,
}

impl Stop {
    pub async fn act(self, client: &Client, action: JobAction) -> anyhow::Result<ExitCode> {
        let query = [("force", self.force.then_some("true"))];
        self.ids
            .act_with(client, action, &query, Naming::ByUser)
            .await
    }
}

impl Ids {
    pub async fn act(self, client: &Client, action: JobAction) -> anyhow::Result<ExitCode> {
        self.act_with(client, action, &[], Naming::ByUser).await
    }

    async fn act_with(
        self,
        client: &Client,
        action: JobAction,
        query: &[(&str, Option<&str>)],
        naming: Naming,
    ) -> anyhow::Result<ExitCode> {
        let mut jobs: Vec<Value> = Vec::new();
        for id in &self.ids {
            let request = client.post(&["jobs", id, action.route()]).query(query);
            match client.fetch(request).await {
                Ok(job) => jobs.push(job),
                Err(error) => note_if_refused(id, error)?,
            }
        }
        if matches!(action, JobAction::Cancel) && naming == Naming::ByUser {
            for job in &jobs {
                warn_if_array(job, "cancel");
            }
        }
        // Scripts get a bare job only if a single one was named, however many were refused.
        match jobs.as_slice() {
            [] => {}
            [job] if self.ids.len() == 1 && naming == Naming::ByUser => {
                print_job(job, &self.output)?
            }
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
    #[arg(help = job_names::HELP)]
    pub id: String,
    /// An integer, or very-low, low, normal, high or very-high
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
