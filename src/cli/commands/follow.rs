//! The commands that stay with a job: its log, and its end.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use futures::StreamExt;
use regatta_client::{Client, Error};
use regatta_model::DateTime;
use regatta_model::job::log::{LogQuery, LogRecord, PlainText, RecordType};
use regatta_model::job::{Job, JobState};
use regatta_model::text::yaml;
use regatta_model::units::duration::Period;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use super::job_sets::Set;
use super::output::{Format, Output, note};
use super::progress::Progress;
use super::{show, submit};

/// What a shell reports for a command that was interrupted, and what `timeout` exits with.
const INTERRUPTED: u8 = 130;
const TIMED_OUT: u8 = 124;
const POLL: Duration = Duration::from_secs(1);

fn exit_code(state: JobState, code: Option<i32>) -> u8 {
    match state {
        JobState::Succeeded => 0,
        JobState::Cancelled => INTERRUPTED,
        _ => code
            .and_then(|code| u8::try_from(code).ok())
            .filter(|code| *code != 0)
            .unwrap_or(1),
    }
}

#[derive(clap::Args)]
pub struct Logs {
    id: String,
    /// Stay until the job ends, and exit with its exit code
    #[arg(short, long)]
    follow: bool,
    /// Only the last lines
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<u32>,
    /// An attempt's number, or `all` [default: the latest]
    #[arg(long)]
    run: Option<String>,
    #[arg(long)]
    task: Option<String>,
    #[arg(short, long)]
    container: Option<String>,
    /// An RFC 3339 time, or how long ago, such as 10m
    #[arg(long, value_parser = moment)]
    since: Option<DateTime>,
    #[arg(long, value_parser = moment)]
    until: Option<DateTime>,
    /// Only lines that hold this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    output: Output,
}

pub fn moment(text: &str) -> Result<DateTime, String> {
    let ago = |_| {
        text.parse::<Period>()
            .map(|period| chrono::Utc::now() - period.as_delta())
    };
    text.parse()
        .or_else(ago)
        .map_err(|_| "write a time like 2026-01-31T12:00:00Z, or how long ago, like 10m".to_owned())
}

impl Logs {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let Self {
            id,
            follow,
            tail,
            run,
            task,
            container,
            since,
            until,
            search,
            output,
        } = self;
        let query = LogQuery {
            run,
            task,
            container,
            tail,
            since,
            until,
            search,
            follow,
            ..LogQuery::default()
        };
        let code = print_log(client, &id, query, output.format).await?;
        Ok(if follow {
            code.into()
        } else {
            ExitCode::SUCCESS
        })
    }
}

/// Returns the exit code that the log's end stands for.
async fn print_log(
    client: &Client,
    id: &str,
    query: LogQuery,
    format: Format,
) -> anyhow::Result<u8> {
    let (follow, mut plain, mut code) = (query.follow, PlainText::default(), 0);
    let records = client.log_records(id, query, |error| note(format!("{error}; trying again")));
    let mut batches = std::pin::pin!(records.ready_chunks(1024));
    while let Some(batch) = batches.next().await {
        let (mut out, mut end) = (Vec::new(), None);
        let written = batch.into_iter().try_for_each(|record| {
            let record = record?;
            write_record(&record, format, &mut plain, &mut out)?;
            end = Some(record).filter(|record| record.kind == RecordType::End);
            anyhow::Ok(())
        });
        let mut stdout = std::io::stdout();
        stdout.write_all(&out).and_then(|()| stdout.flush())?;
        written?;
        if let Some(end) = end.filter(|_| follow) {
            let of_run = if end.exit_code == Some(0) {
                JobState::Succeeded
            } else {
                JobState::Failed
            };
            code = exit_code(end.state.unwrap_or(of_run), end.exit_code);
            if code != 0 {
                note(format!("job {id}: {}", end.text));
            }
        }
    }
    Ok(code)
}

fn write_record(
    record: &LogRecord,
    format: Format,
    plain: &mut PlainText,
    out: &mut Vec<u8>,
) -> anyhow::Result<()> {
    match (format, record.kind) {
        (Format::Json, _) => writeln!(out, "{}", json!(record))?,
        (Format::Yaml, _) => write!(out, "---\n{}", yaml(&json!(record)))?,
        (Format::Table, RecordType::Text) => {
            let exact = record
                .base64
                .as_ref()
                .map(|encoded| base64::engine::general_purpose::STANDARD.decode(encoded))
                .transpose()?;
            plain.text(
                out,
                record.run,
                record.prefix.as_deref(),
                exact.as_deref().unwrap_or(record.text.as_bytes()),
            );
        }
        (Format::Table, RecordType::Gap) => plain.gap(out, record.prefix.as_deref(), &record.text),
        (Format::Table, RecordType::End) => {}
    }
    Ok(())
}

/// Stays with a job that has just been submitted, as if it ran in this terminal.
pub async fn attend(client: &Client, job: &Value) -> anyhow::Result<ExitCode> {
    let id = job["id"]
        .as_str()
        .context("the server's answer holds no job")?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    submit::note_warnings(job);
    note(format!("job {id} is submitted; Ctrl-C cancels it"));
    let interruption = async {
        interrupts.recv().await;
        note("cancelling; Ctrl-C again leaves without waiting");
        client.send(client.post(&["jobs", id, "cancel"])).await?;
        interrupts.recv().await;
        anyhow::Ok(INTERRUPTED)
    };
    let query = LogQuery {
        run: Some("all".to_owned()),
        follow: true,
        ..LogQuery::default()
    };
    let code = tokio::select! {
        code = print_log(client, id, query, Format::Table) => code?,
        code = interruption => code?,
        never = narrate_waits(client, id) => never,
    };
    Ok(code.into())
}

/// Says why the job is not running, whenever that changes.
async fn narrate_waits(client: &Client, id: &str) -> u8 {
    let mut said = String::new();
    loop {
        tokio::time::sleep(2 * POLL).await;
        if let Ok(job) = client.get::<Job>(&["jobs", id]).await
            && matches!(
                job.state,
                JobState::Queued | JobState::Starting | JobState::Suspended
            )
            && job.reason.message != said
        {
            note(&job.reason.message);
            said = job.reason.message;
        }
    }
}

#[derive(clap::Args)]
pub struct Wait {
    #[arg(required_unless_present = "set", value_name = "ID")]
    ids: Vec<String>,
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
        tokio::time::timeout(limit, self.wait(client))
            .await
            .unwrap_or_else(|_| {
                note("the time is up, and not every job has ended");
                Ok(TIMED_OUT.into())
            })
    }

    async fn wait(self, client: &Client) -> anyhow::Result<ExitCode> {
        if let Some(name) = self.set {
            return Set {
                name,
                owner: None,
                output: self.output,
            }
            .watch(client)
            .await;
        }
        if self.array {
            let [id] = &self.ids[..] else {
                anyhow::bail!("--array takes one job; name any one of the array")
            };
            let job: Job = client.get(&["jobs", id]).await?;
            let place = job
                .array
                .with_context(|| format!("job {id} is not part of an array; leave out --array"))?;
            return Set {
                name: place.job_set,
                owner: Some(job.owner),
                output: self.output,
            }
            .watch(client)
            .await;
        }
        // An id that is misspelt is reported now, not after the jobs before it have ended.
        for id in &self.ids {
            client.get::<Value>(&["jobs", id]).await?;
        }
        let mut ended = Vec::new();
        for id in &self.ids {
            let lead = if self.ids.len() > 1 {
                format!("{} of {} have ended; ", ended.len(), self.ids.len())
            } else {
                String::new()
            };
            ended.push(wait_for(client, id, &lead).await?);
        }
        show::print_jobs(&ended, ended.len() == 1, &self.output)?;
        let jobs: Vec<Job> = serde_json::from_value(ended.into())?;
        Ok(jobs
            .iter()
            .map(|job| exit_code(job.state, job.exit_code))
            .find(|code| *code != 0)
            .unwrap_or(0)
            .into())
    }
}

async fn wait_for(client: &Client, id: &str, lead: &str) -> anyhow::Result<Value> {
    let (mut pause, mut progress) = (POLL / 10, Progress::default());
    loop {
        match client.get::<Value>(&["jobs", id]).await {
            Ok(job) if !job["finishedAt"].is_null() => return Ok(job),
            Ok(job) => {
                let [state, message] = [&job["state"], &job["reason"]["message"]]
                    .map(|text| text.as_str().unwrap_or_default());
                progress.show(format!("{lead}job {id} is {state}: {message}"));
            }
            Err(error @ Error::Unreachable(_)) => note(format!("{error}; trying again")),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(POLL);
    }
}
