//! Submitting a file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use regatta_client::Client;
use regatta_model::text::yaml;
use serde_json::Value;

use super::follow;
use super::output::{Output, note};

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
        // The server reads the bytes, so that a file means the same from here as from curl.
        let request = client
            .post(&["jobs", "batch"])
            .query(&[("dryRun", self.dry_run)])
            .query(&[("queue", &self.queue)]);
        let answer: Value = client.fetch(request.body(read(&self.file)?)).await?;
        if self.dry_run {
            return print_dry_run(&answer, &self.output);
        }
        match (answer["items"].as_array().map(Vec::as_slice), self.follow) {
            (Some([job]), true) => follow::attend(client, job).await,
            (Some([job]), false) => print_submitted(job, &self.output),
            (_, false) => print_submitted(&answer, &self.output),
            (_, true) => {
                print_submitted(&answer, &self.output)?;
                bail!(
                    "the jobs are submitted, but only one can be followed; use `regatta wait` or `regatta logs -f`"
                )
            }
        }
    }
}

pub fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file == Path::new("-") {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    Ok(bytes)
}

pub fn note_warnings(answer: &Value) {
    for warning in answer["warnings"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
    {
        note(format!("warning: {warning}"));
    }
}

/// Prints ids alone, so that `id=$(regatta submit job.yaml)` works.
pub fn print_submitted(answer: &Value, output: &Output) -> anyhow::Result<ExitCode> {
    let jobs = answer["items"]
        .as_array()
        .map_or(std::slice::from_ref(answer), Vec::as_slice);
    jobs.iter().take(10).for_each(note_warnings);
    for array in jobs
        .iter()
        .map(|job| &job["array"])
        .filter(|array| array.is_object())
        .take(10)
    {
        note(format!(
            "an array of {} jobs is in the job set {}; see `regatta jobset watch`",
            array["size"], array["jobSet"]
        ));
    }
    output.print(answer, || {
        Ok(jobs
            .iter()
            .filter_map(|job| job["id"].as_str())
            .map(|id| format!("{id}\n"))
            .collect())
    })?;
    Ok(ExitCode::SUCCESS)
}

pub fn print_dry_run(answer: &Value, output: &Output) -> anyhow::Result<ExitCode> {
    note_warnings(answer);
    output.print(answer, || {
        answer["objects"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|object| Ok(format!("---\n{}", yaml(object))))
            .collect()
    })?;
    Ok(ExitCode::SUCCESS)
}
