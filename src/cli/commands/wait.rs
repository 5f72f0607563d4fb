//! `regatta wait`, which waits for jobs, an array or a job set to end.

use std::process::ExitCode;
use std::time::Duration;

use regatta_client::Client;
use regatta_model::job::Job;
use regatta_model::units::duration::Period;
use serde_json::Value;

use crate::cli::job_names;
use crate::cli::job_output::{print_job, print_jobs, warn_if_array};
use crate::cli::job_set::{JobSetName, OwnedArray};
use crate::cli::output::{Output, note};
use crate::cli::waiting::{exit_code, wait_for_job, watch_job_set};

/// The code that the `timeout` program exits with when its time is up.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub struct Wait {
    #[arg(required_unless_present = "set", value_name = "ID", help = job_names::HELP)]
    pub ids: Vec<String>,
    /// Wait for the job's whole array, and any other jobs of that array's set
    #[arg(long)]
    array: bool,
    /// Wait for every job of one of your sets, and exit with 1 unless all succeed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["ids", "array"])]
    set: Option<String>,
    /// Give up after this long, with exit code 124
    #[arg(long)]
    timeout: Option<Period>,
    #[command(flatten)]
    output: Output,
}

impl Wait {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let limit = self.timeout.map_or(Duration::MAX, |timeout| timeout.0);
        let within_limit = tokio::time::timeout(limit, self.wait(client)).await;
        let Ok(outcome) = within_limit else {
            note("the time is up, and not every job has ended");
            return Ok(ExitCode::from(TIMED_OUT));
        };
        outcome
    }

    async fn wait(&self, client: &Client) -> anyhow::Result<ExitCode> {
        if let Some(name) = &self.set {
            let set = JobSetName { name, owner: None };
            watch_job_set(client, set, &self.output).await
        } else if self.array {
            let array = OwnedArray::of(client, &self.ids).await?;
            watch_job_set(client, array.set(), &self.output).await
        } else {
            self.wait_for_jobs(client).await
        }
    }

    async fn wait_for_jobs(&self, client: &Client) -> anyhow::Result<ExitCode> {
        // A misspelt id is reported now, and not after the jobs before it have ended.
        for id in &self.ids {
            warn_if_array(&client.get(&["jobs", id]).await?, "wait");
        }

        let mut ended = Vec::new();
        for id in &self.ids {
            let prefix = if self.ids.len() > 1 {
                format!("{} of {} have ended; ", ended.len(), self.ids.len())
            } else {
                String::new()
            };
            ended.push(wait_for_job(client, id, &prefix).await?);
        }
        match ended.as_slice() {
            [job] => print_job(job, &self.output)?,
            jobs => print_jobs(jobs, &self.output)?,
        }

        let jobs: Vec<Job> = serde_json::from_value(Value::Array(ended))?;
        for job in jobs {
            let code = exit_code(job.state, job.exit_code);
            if code != 0 {
                return Ok(ExitCode::from(code));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
