//! `regatta outputs` and `regatta download`, which get a job's files back.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::HumanBytes;
use regatta_client::Client;
use regatta_model::job::spec::OutputPattern;
use regatta_model::storage::{Placed, ResultFile, ResultKind, TASKS_FOLDER, without_clashes};
use regatta_model::text::quoted;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::cli::fetching::Fetcher;
use crate::cli::job_names;
use crate::cli::output::{Output, note};
use crate::cli::progress::byte_bar;
use crate::cli::table::{local_time, table};

const FILES_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Which {
    #[arg(help = job_names::HELP)]
    pub id: String,
    /// The job's checkpoints, in place of its outputs
    #[arg(long)]
    checkpoints: bool,
}

impl Which {
    fn kind(&self) -> ResultKind {
        if self.checkpoints {
            ResultKind::Checkpoint
        } else {
            ResultKind::Output
        }
    }

    async fn list(&self, client: &Client) -> anyhow::Result<Vec<ResultFile>> {
        let query = [("kind", self.kind())];
        Ok(client
            .list(&["jobs", &self.id, "outputs"], &query, usize::MAX)
            .await?)
    }
}

#[derive(clap::Args)]
pub struct Outputs {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    output: Output,
}

impl Outputs {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let results = self.which.list(client).await?;
        let rows = results.iter().map(|result| {
            [
                result.file.path.clone(),
                HumanBytes(result.file.size).to_string(),
                result.task.clone(),
                result.attempt.to_string(),
                local_time(result.stored_at),
            ]
        });
        let header = ["PATH", "SIZE", "TASK", "RUN", "STORED"];
        self.output
            .print(&json!({"items": results}), || Ok(table(header, rows)))?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Download {
    #[command(flatten)]
    pub which: Which,
    /// Only these files and folders
    paths: Vec<String>,
    /// Where the files go
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    to: PathBuf,
    /// The job's code, in place of its outputs
    #[arg(long, conflicts_with_all = ["checkpoints", "paths"])]
    code: bool,
}

impl Download {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        if self.code {
            self.download_code(client).await?;
            return Ok(ExitCode::SUCCESS);
        }
        // The job is read first, so that one which has ended has all of its files in the list.
        let job: Value = client.get(&["jobs", &self.which.id]).await?;
        let kind = self.which.kind();
        let results = self.which.list(client).await?;
        if kind == ResultKind::Output && job["finishedAt"].is_string() {
            note_unmatched_patterns(&job, &results);
        }
        let wanted = without_clashes(self.select(results)?);
        if !wanted.is_empty() {
            self.download_results(client, &wanted).await?;
        }
        // A job that has failed or been cancelled keeps that reason's code, and only adds the loss.
        let reason = job["reason"]["message"].as_str().unwrap_or_default();
        ensure!(
            !reason.contains(regatta_agent::NOT_STORED),
            "some are missing: {reason}"
        );
        ensure!(
            !wanted.is_empty(),
            "the job has stored no {kind}s; see `regatta get {}`",
            self.which.id
        );
        if job["finishedAt"].is_null() {
            note("the job has not ended, so these are what it has stored so far");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn select(&self, mut results: Vec<ResultFile>) -> anyhow::Result<Vec<ResultFile>> {
        let is_below = |result: &ResultFile, path: &str| {
            std::path::Path::new(&result.file.path).starts_with(path.trim_start_matches("./"))
        };
        for path in &self.paths {
            let is_known = results.iter().any(|result| is_below(result, path));
            ensure!(
                is_known,
                "the job has stored no {}; see `regatta outputs`",
                quoted(path)
            );
        }
        if !self.paths.is_empty() {
            results.retain(|result| self.paths.iter().any(|path| is_below(result, path)));
        }
        Ok(results)
    }

    async fn download_results(&self, client: &Client, wanted: &[Placed]) -> anyhow::Result<()> {
        let unusable = || format!("cannot use {} as a folder", self.to.display());
        std::fs::create_dir_all(&self.to).with_context(unusable)?;
        let bytes = wanted.iter().map(|placed| placed.result.file.size).sum();
        let fetcher = Fetcher {
            client,
            job: &self.which.id,
            kind: self.which.kind(),
            folder: &self.to,
            bar: byte_bar("Downloading", bytes),
        };
        let fetch = async |placed: &Placed| {
            fetcher
                .fetch(placed)
                .await
                .with_context(|| format!("cannot download {}", placed.path))
        };
        stream::iter(wanted)
            .map(fetch)
            .buffer_unordered(FILES_AT_ONCE)
            .try_collect::<()>()
            .await?;
        drop(fetcher);

        if wanted
            .iter()
            .any(|placed| placed.path != placed.result.file.path)
        {
            note(format!(
                "files that differ between tasks are in {TASKS_FOLDER}/TASK"
            ));
        }
        let plural = if wanted.len() == 1 { "" } else { "s" };
        note(format!(
            "{} file{plural}, {}, in {}",
            wanted.len(),
            HumanBytes(bytes),
            self.to.display()
        ));
        Ok(())
    }

    async fn download_code(&self, client: &Client) -> anyhow::Result<()> {
        let is_empty = self
            .to
            .read_dir()
            .map_or(true, |mut entries| entries.next().is_none());
        ensure!(
            is_empty,
            "{} has files that the code could overwrite; name a new folder with --to",
            self.to.display()
        );
        let request = client.request(Method::GET, &["jobs", &self.which.id, "code", "archive"]);
        let body = client
            .send(request)
            .await?
            .bytes_stream()
            .map_err(std::io::Error::other);
        let mut archive = tar::Archive::new(SyncIoBridge::new(StreamReader::new(body)));
        archive.set_preserve_mtime(false);
        let folder = self.to.clone();
        Ok(tokio::task::spawn_blocking(move || archive.unpack(folder)).await??)
    }
}

fn note_unmatched_patterns(job: &Value, results: &[ResultFile]) {
    let patterns = job["spec"]["outputs"].as_array().into_iter().flatten();
    for text in patterns.filter_map(Value::as_str) {
        if let Ok(pattern) = OutputPattern::new(text)
            && !results
                .iter()
                .any(|result| pattern.matches(&result.file.path))
        {
            note(format!("no stored file matches {}", quoted(text)));
        }
    }
}
