//! `regatta run` and `regatta rerun`, which make a job from flags.

use std::process::ExitCode;

use regatta_client::Client;
use serde_json::Value;

use crate::cli::code::{self, Sending};
use crate::cli::follow::follow_new_job;
use crate::cli::job_fields::JobFields;
use crate::cli::job_names;
use crate::cli::job_output::{note_warnings, print_dry_run, print_submitted};
use crate::cli::output::{Output, note};
use crate::cli::session::interactive::attach_to_new_job;
use crate::cli::{project, session};

#[derive(clap::Args)]
pub struct Run {
    /// Print the job's id and return at once
    #[arg(short, long)]
    detach: bool,
    /// Print the Kubernetes objects instead of running anything
    #[arg(long)]
    dry_run: bool,
    /// Pass this input on to the command. The job ends when this command does
    #[arg(short, long, conflicts_with = "detach")]
    interactive: bool,
    /// Give the command a terminal too. Without a command, this opens a shell
    #[arg(short, long, conflicts_with = "detach")]
    tty: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub fields: JobFields,
}

impl Run {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut spec = self.fields.to_json()?;
        let is_interactive = self.interactive || self.tty;
        if is_interactive {
            spec["interactive"] = true.into();
            if spec["command"].is_null() {
                spec["command"] = session::shell().into();
            }
        }
        if let Some(defaults) = project::defaults()? {
            spec = project::overlaid(&defaults, &spec)?;
        }
        code::send_all(
            client,
            std::slice::from_mut(&mut spec),
            Sending::of(self.dry_run),
        )
        .await?;
        let request = client
            .post(&["jobs"])
            .query(&[("dryRun", self.dry_run)])
            .json(&spec);
        let answer: Value = client.fetch(request).await?;
        if self.dry_run {
            print_dry_run(&answer, &self.output)?;
            return Ok(ExitCode::SUCCESS);
        }
        // An array is many jobs, so there is no one log to follow.
        if self.detach || answer["array"].is_object() {
            print_submitted(&answer, &self.output)?;
            return Ok(ExitCode::SUCCESS);
        }
        if is_interactive {
            note_warnings(&answer);
            let id = answer["id"].as_str().unwrap_or_default();
            return attach_to_new_job(client, id, self.tty).await;
        }
        follow_new_job(client, &answer).await
    }
}

#[derive(clap::Args)]
pub struct Rerun {
    #[arg(help = job_names::HELP)]
    pub id: String,
    /// Show the new job's output, and exit with its exit code
    #[arg(short, long)]
    follow: bool,
    /// Start from the old job's checkpoints
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub fields: JobFields,
}

impl Rerun {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut changes = self.fields.to_json()?;
        if self.resume {
            changes["resumeFrom"] = self.id.as_str().into();
        }
        code::send_all(client, std::slice::from_mut(&mut changes), Sending::Real).await?;
        let request = client.post(&["jobs", &self.id, "rerun"]).json(&changes);
        let job: Value = client.fetch(request).await?;
        if job["spec"]["code"].is_string() && changes["code"].is_null() {
            note("it uses the code of the old job; --code sends the present one");
        }
        if job["spec"]["interactive"] == true {
            return attach_to_new_job(client, job["id"].as_str().unwrap_or_default(), true).await;
        }
        if self.follow {
            return follow_new_job(client, &job).await;
        }
        print_submitted(&job, &self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}
