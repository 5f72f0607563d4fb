//! Printing a job's log, and staying with a new job as if it ran in this terminal.

use std::convert::Infallible;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::Local;
use futures::StreamExt;
use regatta_client::Client;
use regatta_model::job::efficiency::Efficiency;
use regatta_model::job::log::{LogQuery, LogRecord, PlainText, RecordType};
use regatta_model::job::{Job, JobState};
use regatta_model::reason::ReasonCode;
use regatta_model::text::{printable, yaml};
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::job_output::note_warnings;
use super::output::{Format, note};
use super::waiting::{INTERRUPTED, exit_code, retry_message};

/// How many records that have already arrived are printed with one write.
const RECORDS_PER_WRITE: usize = 1024;
const REASON_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Shows the output of a job that has just been submitted, and returns its exit code. Ctrl-C
/// cancels the job.
pub async fn follow_new_job(client: &Client, job: &Value) -> anyhow::Result<ExitCode> {
    let id = job["id"]
        .as_str()
        .context("the server's answer holds no job")?;
    // The handler is installed before the user is told that Ctrl-C will work.
    let interrupts = signal(SignalKind::interrupt())?;
    note_warnings(job);
    note(format!("job {id} is submitted; Ctrl-C cancels it"));

    let query = LogQuery {
        run: Some("all".to_owned()),
        follow: true,
        ..LogQuery::default()
    };
    let code = tokio::select! {
    code = print_log(client, id, query, LogStyle::PLAIN) => code?,
    code = cancel_on_interrupt(client, id, interrupts) => code?,
    never = note_reasons(client, id) => match never {}, };
    if code != INTERRUPTED {
        note_efficiency(client, id).await;
    }
    Ok(ExitCode::from(code))
}

/// Returns what the job's latest run has used, in a sentence. An older server does not know.
pub async fn efficiency(client: &Client, id: &str) -> Option<String> {
    client
        .get::<Efficiency>(&["jobs", id, "efficiency"])
        .await
        .ok()?
        .summary
}

pub async fn note_efficiency(client: &Client, id: &str) {
    if let Some(sentence) = efficiency(client, id).await {
        note(sentence);
    }
}

/// Cancels the job at the first Ctrl-C, and returns at the second.
async fn cancel_on_interrupt(
    client: &Client,
    id: &str,
    mut interrupts: Signal,
) -> anyhow::Result<u8> {
    interrupts.recv().await;
    // The user has just been told to open a shell, and may need this terminal for that.
    let job = client.get::<Job>(&["jobs", id]).await;
    if job.is_ok_and(|job| job.held_until.is_some()) {
        note(format!(
            "job {id} stays held; `regatta exec {id}` opens a shell in it"
        ));
        return Ok(INTERRUPTED);
    }
    note("cancelling; Ctrl-C again leaves without waiting");
    client.send(client.post(&["jobs", id, "cancel"])).await?;
    interrupts.recv().await;
    Ok(INTERRUPTED)
}

/// Says why the job is not running, or what is wrong with its run, whenever that changes.
async fn note_reasons(client: &Client, id: &str) -> Infallible {
    let mut last_message = String::new();
    loop {
        tokio::time::sleep(REASON_POLL_INTERVAL).await;
        let Ok(job) = client.get::<Job>(&["jobs", id]).await else {
            continue;
        };
        let is_waiting = matches!(
            job.state,
            JobState::Queued | JobState::Starting | JobState::Suspended
        );
        let is_troubled = job.state == JobState::Running
            && matches!(
                job.reason.code,
                ReasonCode::HeldAfterFailure | ReasonCode::Stalled | ReasonCode::GpuIdle
            );
        if (is_waiting || is_troubled) && job.reason.message != last_message {
            note(&job.reason.message);
            if job.held_until.is_some() {
                note("Ctrl-C now leaves the job held");
            }
            last_message = job.reason.message;
        }
    }
}

/// Prints the log. If the query follows it, this returns the exit code that the log's end stands
/// for, and otherwise 0.
pub async fn print_log(
    client: &Client,
    id: &str,
    query: LogQuery,
    style: LogStyle,
) -> anyhow::Result<u8> {
    print_with(&mut LogPrinter::new(style, None), client, id, query).await
}

/// A job whose log is printed among others.
pub struct Labelled {
    pub id: String,
    pub label: String,
}

/// People get the label before each line, and scripts get the id in each record.
pub async fn print_labelled_log(
    client: &Client,
    job: &Labelled,
    query: LogQuery,
    style: LogStyle,
) -> anyhow::Result<()> {
    let mut printer = LogPrinter::new(style, Some(job));
    print_with(&mut printer, client, &job.id, query).await?;
    let mut rest = Vec::new();
    printer.plain_text.end_line(&mut rest);
    Ok(std::io::stdout().write_all(&rest)?)
}

async fn print_with(
    printer: &mut LogPrinter<'_>,
    client: &Client,
    id: &str,
    query: LogQuery,
) -> anyhow::Result<u8> {
    let is_following = query.follow;
    let records = client.log_records(id, query, |error| note(retry_message(error)));
    let mut batches = std::pin::pin!(records.ready_chunks(RECORDS_PER_WRITE));
    let mut code = 0;
    while let Some(batch) = batches.next().await {
        let last_record = printer.print(batch)?;
        if is_following
            && let Some(record) = last_record
            && record.kind == RecordType::End
        {
            code = exit_code_of_end(&record);
            if code != 0 {
                note(format!("job {id}: {}", record.text));
            }
        }
    }
    Ok(code)
}

fn exit_code_of_end(end: &LogRecord) -> u8 {
    // The end of a single run may come with no state of the job, and then its exit code decides.
    let state = match end.state {
        Some(state) => state,
        None if end.exit_code == Some(0) => JobState::Succeeded,
        None => JobState::Failed,
    };
    exit_code(state, end.exit_code)
}

#[derive(Clone, Copy)]
pub struct LogStyle {
    pub format: Format,
    pub has_timestamps: bool,
}

impl LogStyle {
    const PLAIN: Self = Self {
        format: Format::Table,
        has_timestamps: false,
    };
}

struct LogPrinter<'a> {
    style: LogStyle,
    latest_run: Option<i32>,
    /// The latest record's own prefix, and all that was printed before its line.
    open_source: Option<String>,
    open_prefix: String,
    job: Option<&'a Labelled>,
    /// This remembers a line that one record has left open for the next.
    plain_text: PlainText,
}

impl<'a> LogPrinter<'a> {
    fn new(style: LogStyle, job: Option<&'a Labelled>) -> Self {
        Self {
            style,
            latest_run: None,
            open_source: None,
            open_prefix: String::new(),
            job,
            plain_text: PlainText::default(),
        }
    }

    /// Prints a batch with one write, and returns its last record. If the batch holds an error, the
    /// records before it are still printed.
    fn print(
        &mut self,
        batch: Vec<regatta_client::Result<LogRecord>>,
    ) -> anyhow::Result<Option<LogRecord>> {
        let mut buffer = Vec::new();
        let last_record = self.write_batch(batch, &mut buffer);
        let mut stdout = std::io::stdout();
        stdout.write_all(&buffer)?;
        stdout.flush()?;
        last_record
    }

    fn write_batch(
        &mut self,
        batch: Vec<regatta_client::Result<LogRecord>>,
        buffer: &mut Vec<u8>,
    ) -> anyhow::Result<Option<LogRecord>> {
        let mut last_record = None;
        for record in batch {
            let record = record?;
            match self.style.format {
                Format::Json => writeln!(buffer, "{}", self.to_json(&record))?,
                Format::Yaml => write!(buffer, "---\n{}", yaml(&self.to_json(&record)))?,
                Format::Table => self.write_plain(&record, buffer)?,
            }
            last_record = Some(record);
        }
        Ok(last_record)
    }

    /// The mark goes to stderr, so that stdout stays what the program has printed.
    fn mark_new_run(&mut self, record: &LogRecord, buffer: &mut Vec<u8>) -> std::io::Result<()> {
        if record.kind != RecordType::End
            && self
                .latest_run
                .replace(record.run)
                .is_some_and(|run| run != record.run)
        {
            self.plain_text.end_line(buffer);
            std::io::stdout().write_all(&std::mem::take(buffer))?;
            note(format!("run {} begins", record.run));
        }
        Ok(())
    }

    fn to_json(&self, record: &LogRecord) -> Value {
        let mut fields = json!(record);
        if let Some(job) = self.job {
            fields["job"] = job.id.as_str().into();
        }
        fields
    }

    fn write_plain(&mut self, record: &LogRecord, buffer: &mut Vec<u8>) -> anyhow::Result<()> {
        self.mark_new_run(record, buffer)?;
        let mut prefix = String::new();
        if self.style.has_timestamps {
            prefix += &record
                .time
                .with_timezone(&Local)
                .format("%F %T%.3f ")
                .to_string();
        }
        if let Some(job) = self.job {
            prefix += &format!("[{}] ", printable(&job.label));
        }
        prefix += record.prefix.as_deref().unwrap_or_default();
        // The rest of a line has a time of its own, and must not begin a new line for that.
        if record.continuation && self.open_source == record.prefix {
            prefix.clone_from(&self.open_prefix);
        }
        self.open_source.clone_from(&record.prefix);
        self.open_prefix.clone_from(&prefix);
        let prefix = Some(prefix.as_str());
        match record.kind {
            RecordType::Text => {
                // Output that is not valid UTF-8 has its exact bytes in `base64`.
                let exact_bytes = match &record.base64 {
                    Some(encoded) => Some(STANDARD.decode(encoded)?),
                    None => None,
                };
                let bytes = exact_bytes.as_deref().unwrap_or(record.text.as_bytes());
                self.plain_text.text(buffer, record.run, prefix, bytes);
            }
            RecordType::Gap => self.plain_text.gap(buffer, prefix, &record.text),
            RecordType::End => {}
        }
        Ok(())
    }
}
