//! `regatta submit`, which submits the jobs in a file.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use regatta_client::Client;
use regatta_model::input;
use regatta_model::job::submission::Submission;
use serde_json::{Value, json};

use crate::cli::code::{self, Sending};
use crate::cli::follow::follow_new_job;
use crate::cli::input::read_file;
use crate::cli::job_fields::JobFlags;
use crate::cli::job_output::{elements, print_dry_run, print_submitted};
use crate::cli::output::Output;
use crate::cli::{project, slurm};

#[derive(clap::Args)]
pub struct Submit {
    /// A job, a Kubernetes manifest, or several of either. `-` reads stdin
    file: PathBuf,

    /// Print the Kubernetes objects instead of submitting anything
    #[arg(long)]
    dry_run: bool,
    /// Show the job's output, and exit with its exit code
    #[arg(short, long, conflicts_with = "dry_run")]
    follow: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Changes to the file's jobs")]
    flags: JobFlags,
}

impl Submit {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let mut changes = self.flags.to_json()?;
        let queue = changes
            .as_object_mut()
            .and_then(|fields| fields.remove("queue"));
        let bytes = self.body(client, &changes).await?;
        let request = client
            .post(&["jobs", "batch"])
            .query(&[("dryRun", self.dry_run)])
            .query(&[("queue", queue)])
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

    /// Returns the file as it is, unless there is something to add to its jobs. The server then
    /// parses it, so that it means the same from here as from curl.
    async fn body(&self, client: &Client, changes: &Value) -> anyhow::Result<Vec<u8>> {
        let bytes = read_file(&self.file)?;
        ensure!(
            !slurm::script::has_directives(&bytes),
            "this is a Slurm script; submit it with `regatta sbatch {}`",
            self.file.display()
        );
        let documents = input::parse(&bytes).unwrap_or_default();
        let Ok(submission) = Submission::batch(&documents) else {
            return Ok(bytes);
        };
        let defaults = project::defaults()?;
        let has_code = submission.jobs.iter().any(|job| job.code.is_some());
        if !has_code && defaults.is_none() && *changes == json!({}) {
            return Ok(bytes);
        }
        let folder = self.file.parent().unwrap_or(Path::new(""));
        let mut jobs = Vec::new();
        let mut as_written = project::jobs_as_written(&documents).into_iter();
        for spec in &submission.jobs {
            let mut job = project::given_fields(spec, folder);
            // A manifest describes its own pods, and would refuse an image or a command.
            if let Some(defaults) = &defaults
                && spec.manifest.is_none()
                && let Some(written) = as_written.next()
            {
                job = project::overlaid(&project::left_open(defaults, written, &job), &job)?;
            }
            jobs.push(project::overlaid(&job, changes)?);
        }
        code::send_all(client, &mut jobs, Sending::of(self.dry_run)).await?;
        Ok(serde_json::to_vec(&jobs)?)
    }
}
