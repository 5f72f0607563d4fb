//! The route for a job's stored log. It gives an excerpt of each container's, with a time on
//! each line.

use std::collections::VecDeque;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use chrono::SecondsFormat;
use regatta_model::job::log::{LogQuery, LogRecord, RecordType};
use regatta_model::job::run::Task;
use regatta_model::names::OBJECT_PREFIX;
use regatta_model::units::quantity::Quantity;
use serde_json::{Value, json};

use super::paging::all_pages;
use super::{Call, Code, Failure, Result, job_view, jobs, times};
use crate::app::shared::memory;

/// One response holds every container's text and is built in memory, so they share this limit.
const MAX_RESPONSE_BYTES: u64 = 32 << 20;
/// The text is in memory three times: as lines, as one string and as the answer.
const COPIES_OF_TEXT: usize = 3;
const DEFAULT_LINES: usize = 1000;
const MAX_LINES: i64 = 1_000_000;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn get(call: Call) -> Result<Response> {
    let target = Target::read(&call)?;
    let job = jobs::find(&call, &target.job).await?;
    let attempt = match target.attempt {
        Some(attempt) if (1..=job.attempts).contains(&attempt) => attempt,
        _ => job.attempts,
    };
    let mut namespace = String::new();
    let mut tasks = Vec::new();
    if let Some(details) = jobs::load_run(&call, &job, attempt).await? {
        namespace = details.run.namespace;
        tasks = details.tasks;
    }
    if target.scope == Scope::OnePod {
        tasks.retain(|task| task.pod == target.name);
    }
    let excerpts = read_excerpts(&call, &job.id, &tasks).await?;
    let event_list = event_lines(&call, &job.id).await?;
    let event_bytes: usize = event_list.iter().map(String::len).sum();
    memory::reserve(COPIES_OF_TEXT * event_bytes).await?;
    let write = move || {
        let mut body = json!({
            "jobID": job_view::id(&job),
            "name": format!("{namespace}/{}", target.name),
            "type": call.query("type").unwrap_or("pod"),
        });
        body["taskList"] = excerpts.into_iter().map(container_log).collect();
        body["eventList"] = event_list.into();
        Json(body).into_response()
    };
    Ok(memory::compute(write).await?)
}

/// The job or pod whose log a request asks for.
struct Target {
    /// The name as the request gives it.
    name: String,
    scope: Scope,
    /// The id or alias of the job.
    job: String,
    /// The attempt that a pod's name gives.
    attempt: Option<i32>,
}

#[derive(PartialEq, Eq)]
enum Scope {
    WholeJob,
    OnePod,
}

impl Target {
    fn read(call: &Call) -> Result<Self> {
        if let Some(job) = call.query("jobID") {
            return Ok(Self::whole_job(job));
        }
        let Some(name) = call.query("name") else {
            let message = "Name a job in `jobID`, or one of its pods in `name`.";
            return Err(Failure::new(Code::InvalidUri, message));
        };
        let kind = call.query("type").unwrap_or("pod");
        if !matches!(kind, "pod" | "deploy" | "deployment") {
            let message = "`type` must be pod or deployment.";
            return Err(Failure::new(Code::InvalidUri, message));
        }
        Ok(Self::one_pod(name).unwrap_or_else(|| Self::whole_job(name)))
    }

    fn whole_job(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            scope: Scope::WholeJob,
            job: name.to_owned(),
            attempt: None,
        }
    }

    /// Only the pods of jobs can be read, and their names hold the job's id and the attempt.
    fn one_pod(name: &str) -> Option<Self> {
        let (id, rest) = name.strip_prefix(OBJECT_PREFIX)?.split_once('-')?;
        let attempt = rest.split('-').next()?;
        Some(Self {
            name: name.to_owned(),
            scope: Scope::OnePod,
            job: format!("j{id}"),
            attempt: attempt.parse().ok(),
        })
    }
}

/// The end of a log that an excerpt is taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Head,
    Tail,
}

/// How much of each container's log is given.
#[derive(Clone, Copy)]
struct Limits {
    end: End,
    lines: usize,
    bytes: usize,
}

impl Limits {
    fn read(call: &Call, container_count: usize) -> Result<Self> {
        let from_tail = call.query("readFromTail").unwrap_or("false");
        let end = match from_tail.to_lowercase().as_str() {
            "0" | "f" | "false" | "no" => End::Head,
            _ => End::Tail,
        };
        let lines = match call.query_number::<i64>("lineLimit")? {
            Some(lines @ 1..=MAX_LINES) => lines as usize,
            _ => DEFAULT_LINES,
        };
        let share = MAX_RESPONSE_BYTES / container_count.max(1) as u64;
        let bytes = match call.query("sizeLimit").and_then(parse_size) {
            Some(size) if size > 0 => size.min(share),
            _ => share,
        };
        Ok(Self {
            end,
            lines,
            bytes: bytes as usize,
        })
    }
}

/// Reads a size such as `100KB` or `1MiB`, by spelling it as a Kubernetes quantity first.
fn parse_size(text: &str) -> Option<u64> {
    let text = text
        .trim_end_matches(['B', 'b'])
        .replace('K', "k")
        .replace("ki", "Ki");
    let quantity: Quantity = text.parse().ok()?;
    Some(quantity.units())
}

/// Gives each container's excerpt, with the id that PaddleFlow has for the container.
async fn read_excerpts(
    call: &Call,
    job_id: &str,
    tasks: &[Task],
) -> Result<Vec<(String, Excerpt)>> {
    let container_count: usize = tasks.iter().map(|task| task.containers.len()).sum();
    let limits = Limits::read(call, container_count)?;
    let mut excerpts = Vec::new();
    for task in tasks {
        for container in &task.containers {
            let excerpt = read_excerpt(call, job_id, task, &container.name, limits).await?;
            let id = format!("{}_{}/{}", task.pod, task.uid, container.name);
            excerpts.push((id, excerpt));
        }
    }
    Ok(excerpts)
}

fn container_log((id, excerpt): (String, Excerpt)) -> Value {
    let content: String = excerpt.lines.into_iter().collect();
    let mut log = json!({
        "taskID": id,
        "logInfo": {"hasNextPage": excerpt.has_more, "truncated": excerpt.has_gap},
    });
    // The text is moved in afterwards, because `json!` would copy it.
    log["logInfo"]["logContent"] = content.into();
    log
}

async fn read_excerpt(
    call: &Call,
    job_id: &str,
    task: &Task,
    container: &str,
    limits: Limits,
) -> Result<Excerpt> {
    let tail = match limits.end {
        End::Head => None,
        // One line more than is wanted shows whether any are left out.
        End::Tail => Some(limits.lines as u32 + 1),
    };
    let query = LogQuery {
        run: Some(task.attempt.to_string()),
        task: Some(task.pod.clone()),
        container: Some(container.to_owned()),
        tail,
        ..LogQuery::default()
    };
    let mut reader = call
        .app
        .logs
        .read_logs(&call.caller, job_id, &query)
        .await?;
    let mut excerpt = Excerpt::new(limits);
    let mut counted_bytes = 0;
    while !reader.is_done() && !excerpt.is_complete() {
        for piece in reader.next(READ_TIMEOUT).await? {
            excerpt.push(piece.to_record());
        }
        // An excerpt from the tail also shrinks, so only what exceeds its largest size is new.
        if excerpt.bytes > counted_bytes {
            memory::reserve(COPIES_OF_TEXT * (excerpt.bytes - counted_bytes)).await?;
            counted_bytes = excerpt.bytes;
        }
    }
    Ok(excerpt)
}

/// The first or last lines of a container's log that fit within the limits.
struct Excerpt {
    limits: Limits,
    lines: VecDeque<String>,
    bytes: usize,
    /// Whether the limits have left lines out.
    has_more: bool,
    /// Whether the stored log itself lacks lines.
    has_gap: bool,
}

impl Excerpt {
    fn new(limits: Limits) -> Self {
        Self {
            limits,
            lines: VecDeque::new(),
            bytes: 0,
            has_more: false,
            has_gap: false,
        }
    }

    /// An excerpt from the head ends at the first line that does not fit.
    fn is_complete(&self) -> bool {
        self.limits.end == End::Head && self.has_more
    }

    fn has_room_for(&self, record: &LogRecord, text: &str) -> bool {
        let has_room_for_line = record.continuation || self.lines.len() < self.limits.lines;
        has_room_for_line && self.bytes + text.len() <= self.limits.bytes
    }

    fn push(&mut self, record: LogRecord) {
        self.has_gap |= record.kind == RecordType::Gap;
        let text = with_time(&record);
        if self.limits.end == End::Tail {
            while !self.has_room_for(&record, &text)
                && let Some(oldest) = self.lines.pop_front()
            {
                self.bytes -= oldest.len();
                self.has_more = true;
            }
        }
        if self.is_complete() || !self.has_room_for(&record, &text) {
            self.has_more = true;
            return;
        }
        self.bytes += text.len();
        if record.continuation
            && let Some(last) = self.lines.back_mut()
        {
            last.push_str(&text);
        } else {
            self.lines.push_back(text);
        }
    }
}

/// Puts a record's time before its text, unless the record continues a line.
fn with_time(record: &LogRecord) -> String {
    let time = record.time.to_rfc3339_opts(SecondsFormat::Nanos, true);
    if record.kind == RecordType::Gap {
        format!("{time} [regatta: {}]\n", record.text)
    } else if record.continuation {
        record.text.clone()
    } else {
        format!("{time} {}", record.text)
    }
}

/// Writes the job's events as PaddleFlow writes those of Kubernetes.
async fn event_lines(call: &Call, job_id: &str) -> Result<Vec<String>> {
    let Call { app, caller, .. } = call;
    let events = all_pages(async |page| app.jobs.events(caller, job_id, &page).await).await?;
    let mut lines = Vec::new();
    for event in events {
        lines.push(format!(
            "type: {}\treason: {}\teventsTime: {}\tmessage: {}",
            event.kind,
            event.reason.code,
            times::format(event.time),
            event.reason.message
        ));
    }
    Ok(lines)
}
