//! `regatta submit`, which submits the jobs in a file.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use regatta_client::Client;
use serde_json::Value;

use crate::cli::follow::follow_new_job;
use crate::cli::input::read_file;
use crate::cli::job_output::{elements, print_dry_run, print_submitted};
use crate::cli::output::Output;

#[derive(clap::Args)]
pub struct Submit {
    /// A job, a Kubernetes manifest, or several of either. `-` reads stdin
    file: PathBuf,
    /// Use this queue, whatever the file names
    #[arg(short, long)]
    queue: Option<String>,
    /// Print the Kubernetes objects instead of submitting anything
    #[arg(long)]
    dry_run: bool,
    /// Show the job's output, and exit with its exit code
    #[arg(short, long, conflicts_with = "dry_run")]
    follow: bool,
    #[command(flatten)]
    output: Output,
}

impl Submit {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        // The server parses the bytes, so that a file means the same from here as from curl.
        let bytes = read_file(&self.file)?;
        let request = client
            .post(&["jobs", "batch"])
            .query(&[("dryRun", self.dry_run)])
            .query(&[("queue", &self.queue)])
            .body(bytes);
        let answer: Value = client.fetch(request).await?;
        if self.dry_run {
            print_dry_run(&answer, &self.output)?;
            return Ok(ExitCode::SUCCESS);
        }

        match elements(&answer["items"]) {
            [job] if self.follow => return follow_new_job(client, job).await,
            [job] => print_submitted(job, &self.output)?,
            _ => {
                print_submitted(&answer, &self.output)?;
                ensure!(
                    !self.follow,
                    "the jobs are submitted, but only one can be followed; use `regatta wait` or \
                     `regatta logs -f`"
                );
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
