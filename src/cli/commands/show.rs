//! `regatta list` and `regatta get`, which show jobs.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::job::event::Event;
use regatta_model::job::run::Task;
use regatta_model::job::spec::Command;
use regatta_model::text::{printable, shorten};
use serde::Deserialize;
use serde_json::Value;

use crate::cli::arguments::moment;
use crate::cli::follow::efficiency;
use crate::cli::job_names;
use crate::cli::job_output::{print_jobs, progress_of};
use crate::cli::output::{Format, Output};
use crate::cli::table::{align, elapsed, local_time, or_dash, table};

const MOST_TASKS: usize = 1000;
const COMMAND_WIDTH: usize = 200;

#[derive(clap::Args)]
pub struct List {
    /// One state, or several with commas
    #[arg(short, long)]
    state: Option<String>,
    /// Only the jobs of this queue
    #[arg(short, long)]
    queue: Option<String>,
    /// Only the jobs of this user
    #[arg(long)]
    owner: Option<String>,
    /// Only the jobs of this set
    #[arg(long, visible_alias = "set")]
    job_set: Option<String>,
    /// Only jobs with this label
    #[arg(short, long = "label", value_name = "KEY[=VALUE]")]
    labels: Vec<String>,
    /// Part of the name
    #[arg(long)]
    name: Option<String>,
    /// Submitted since a date such as 2026-01-31, a time, or so long ago, such as 2h
    #[arg(long, value_parser = moment)]
    since: Option<DateTime>,
    /// The most jobs to show
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

impl List {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let query = [
            ("state", self.state),
            ("queue", self.queue),
            ("owner", self.owner),
            ("jobSet", self.job_set),
            ("label", Some(self.labels.join(","))),
            ("name", self.name),
            ("createdAfter", self.since.map(|time| time.to_rfc3339())),
        ];
        let jobs: Vec<Value> = client.list(&["jobs"], &query, self.limit).await?;
        print_jobs(&jobs, &self.output)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[arg(help = job_names::HELP)]
    pub id: String,
    #[command(flatten)]
    output: Output,
}

impl Get {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let id = self.id.as_str();
        let job: Value = client.get(&["jobs", id]).await?;

        // Scripts get the job alone, so its tasks and events are fetched only for people.
        let mut tasks: Vec<Task> = Vec::new();
        let mut events: Vec<Event> = Vec::new();
        let mut used = None;
        if self.output.format == Format::Table {
            used = efficiency(client, id).await;
            let latest_run = [("run", job["attempts"].as_i64())];
            tasks = client
                .list(&["jobs", id, "tasks"], &latest_run, MOST_TASKS)
                .await?;
            events = client
                .list(&["jobs", id, "events"], &(), usize::MAX)
                .await?;
        }
        self.output.print(&job, || {
            let job = Job::deserialize(&job)?;
            Ok(describe(&job, tasks, events, used))
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The sections that describe a job, with an empty line between them.
fn describe(job: &Job, tasks: Vec<Task>, events: Vec<Event>, used: Option<String>) -> String {
    let mut sections = vec![facts_table(job)];
    if let Some(last_lines) = last_lines(job) {
        sections.push(last_lines);
    }
    if !tasks.is_empty() {
        sections.push(tasks_table(tasks));
    }
    sections.push(events_table(events));
    sections.extend(used.map(|sentence| printable(&sentence) + "\n"));
    sections.join("\n")
}

/// A row for each fact that the job has.
fn facts_table(job: &Job) -> String {
    let facts = [
        ("Id", Some(job.id.clone())),
        ("Name", Some(job.name.clone())),
        ("State", Some(job.state.to_string())),
        ("Reason", Some(job.reason.message.clone())),
        ("Progress", progress_of(job)),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
        ("Queue", Some(job.queue.clone())),
        ("Owner", Some(job.owner.clone())),
        ("Job set", job.job_set.clone()),
        ("Parameters", job.parameters_as_text()),
        ("Pool", job.spec.pool.clone()),
        ("Priority", Some(job.priority.0.to_string())),
        ("Labels", labels(job)),
        ("Framework", framework(job)),
        ("Ports", ports(job)),
        ("Image", job.spec.image.clone()),
        ("Command", command_line(job)),
        ("Requests", Some(job.requests.to_string())),
        ("Attempts", Some(job.attempts.to_string())),
        ("Rerun of", job.rerun_of.clone()),
        ("Submitted", Some(local_time(job.created_at))),
        ("Started", job.started_at.map(local_time)),
        ("Finished", job.finished_at.map(local_time)),
    ];
    let mut rows = Vec::new();
    for (name, value) in facts {
        if let Some(value) = value {
            rows.push(vec![format!("{name}:"), value]);
        }
    }
    align(&rows)
}

fn labels(job: &Job) -> Option<String> {
    let labels: Vec<String> = job
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    join_if_any(&labels)
}

fn ports(job: &Job) -> Option<String> {
    let mut ports = Vec::new();
    for endpoint in &job.endpoints {
        let address = endpoint.url.as_ref().unwrap_or(&endpoint.address);
        ports.push(format!("{} at {address}", endpoint.name));
    }
    join_if_any(&ports)
}

fn join_if_any(parts: &[String]) -> Option<String> {
    if parts.is_empty() {
        return None;
    }
    Some(parts.join(", "))
}

/// The job's framework, or else the kind of the manifest that it was submitted as.
fn framework(job: &Job) -> Option<String> {
    if let Some(framework) = &job.spec.framework {
        return Some(framework.clone());
    }
    let manifest = job.spec.manifest.as_ref()?;
    manifest["kind"].as_str().map(str::to_owned)
}

/// The job's command, as it would be typed into a shell.
fn command_line(job: &Job) -> Option<String> {
    let line = match job.spec.command.as_ref()? {
        Command::Shell(script) => script.clone(),
        Command::Argv(words) => {
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        }
    };
    Some(shorten(&line, COMMAND_WIDTH))
}

/// What the container that failed the job printed last.
fn last_lines(job: &Job) -> Option<String> {
    let failure = job.failure.as_ref()?;
    if failure.last_lines.is_empty() {
        return None;
    }
    let mut text = format!(
        "Last lines of container {} in task {}:\n",
        printable(&failure.container),
        printable(&failure.task)
    );
    for line in &failure.last_lines {
        let line = printable(&line.replace('\t', "    "));
        text.push_str(&format!("  {line}\n"));
    }
    Some(text)
}

fn tasks_table(tasks: Vec<Task>) -> String {
    let rows = tasks.into_iter().map(|task| {
        [
            task.name,
            task.state.to_string(),
            task.pod,
            or_dash(task.node),
            or_dash(task.exit_code),
            or_dash(
                task.last_output_at
                    .map(|time| format!("{} ago", elapsed(time, None))),
            ),
            task.message,
        ]
    });
    table(
        ["TASK", "STATE", "POD", "NODE", "EXIT", "PRINTED", "MESSAGE"],
        rows,
    )
}

fn events_table(events: Vec<Event>) -> String {
    let rows = events
        .into_iter()
        .map(|event| [local_time(event.time), event.kind, event.reason.message]);
    table(["TIME", "EVENT", "MESSAGE"], rows)
}
