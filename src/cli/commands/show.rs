//! Listing and describing jobs.

use std::fmt::Write;
use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::job::event::Event;
use regatta_model::job::run::Task;
use regatta_model::job::spec::Command;
use regatta_model::text::{printable, shorten};
use serde::Deserialize;
use serde_json::{Value, json};

use super::follow::moment;
use super::output::{Format, Output, clock, or_dash, span, table};

#[derive(clap::Args)]
pub struct List {
    /// One state, or several with commas
    #[arg(short, long)]
    state: Option<String>,
    #[arg(short, long)]
    queue: Option<String>,
    #[arg(long)]
    owner: Option<String>,
    #[arg(long)]
    job_set: Option<String>,
    #[arg(short, long = "label", value_name = "KEY[=VALUE]")]
    labels: Vec<String>,
    /// Part of the name
    #[arg(long)]
    name: Option<String>,
    /// Submitted since an RFC 3339 time, or within a time such as 2h
    #[arg(long, value_parser = moment)]
    since: Option<DateTime>,
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    output: Output,
}

impl List {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let filter = [
            ("state", self.state),
            ("queue", self.queue),
            ("owner", self.owner),
            ("jobSet", self.job_set),
            ("label", Some(self.labels.join(","))),
            ("name", self.name),
            ("createdAfter", self.since.map(|time| time.to_rfc3339())),
        ];
        print_jobs(
            &client.list(&["jobs"], &filter, self.limit).await?,
            false,
            &self.output,
        )?;
        Ok(ExitCode::SUCCESS)
    }
}

/// For scripts, a `single` job is printed bare, and any other number as `{items}`.
pub fn print_jobs(jobs: &[Value], single: bool, output: &Output) -> anyhow::Result<()> {
    let row = |job: Job| {
        let ran = or_dash(job.started_at.map(|start| span(start, job.finished_at)));
        [
            job.id,
            shorten(&job.name, 40),
            job.queue,
            job.owner,
            job.state.to_string(),
            span(job.created_at, None),
            ran,
            shorten(&job.reason.message, 70),
        ]
    };
    let value = jobs
        .first()
        .filter(|_| single)
        .cloned()
        .unwrap_or_else(|| json!({"items": jobs}));
    output.print(&value, || {
        let rows = jobs
            .iter()
            .map(|job| Job::deserialize(job).map(row))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(table(
            Some([
                "ID", "NAME", "QUEUE", "OWNER", "STATE", "AGE", "RAN", "REASON",
            ]),
            rows,
        ))
    })
}

#[derive(clap::Args)]
pub struct Get {
    id: String,
    #[command(flatten)]
    output: Output,
}

impl Get {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let job: Value = client.get(&["jobs", &self.id]).await?;
        let (mut tasks, mut events) = (Vec::new(), Vec::new());
        if self.output.format == Format::Table {
            tasks = client
                .list(
                    &["jobs", &self.id, "tasks"],
                    &[("run", job["attempts"].as_i64())],
                    1000,
                )
                .await?;
            events = client
                .list(&["jobs", &self.id, "events"], &(), usize::MAX)
                .await?;
        }
        self.output
            .print(&job, || describe(&Job::deserialize(&job)?, tasks, events))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(job: &Job, tasks: Vec<Task>, events: Vec<Event>) -> anyhow::Result<String> {
    let command = job.spec.command.as_ref().map(|command| match command {
        Command::Shell(script) => script.clone(),
        Command::Argv(words) => {
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        }
    });
    let labels: Vec<_> = job
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let ports: Vec<_> = job
        .endpoints
        .iter()
        .map(|port| {
            format!(
                "{} at {}",
                port.name,
                port.url.as_ref().unwrap_or(&port.address)
            )
        })
        .collect();
    let facts = [
        ("Id", Some(job.id.clone())),
        ("Name", Some(job.name.clone())),
        ("State", Some(job.state.to_string())),
        ("Reason", Some(job.reason.message.clone())),
        ("Exit code", job.exit_code.map(|code| code.to_string())),
        ("Queue", Some(job.queue.clone())),
        ("Owner", Some(job.owner.clone())),
        ("Job set", job.job_set.clone()),
        ("Priority", Some(job.priority.0.to_string())),
        (
            "Labels",
            Some(labels.join(", ")).filter(|labels| !labels.is_empty()),
        ),
        (
            "Framework",
            job.spec.framework.clone().or(job
                .spec
                .manifest
                .as_ref()
                .and_then(|manifest| manifest["kind"].as_str().map(str::to_owned))),
        ),
        (
            "Ports",
            Some(ports.join(", ")).filter(|ports| !ports.is_empty()),
        ),
        ("Image", job.spec.image.clone()),
        ("Command", command.map(|command| shorten(&command, 200))),
        ("Requests", Some(job.requests.to_string())),
        ("Attempts", Some(job.attempts.to_string())),
        ("Rerun of", job.rerun_of.clone()),
        ("Submitted", Some(clock(job.created_at))),
        ("Started", job.started_at.map(clock)),
        ("Finished", job.finished_at.map(clock)),
    ];
    let mut text = table(
        None,
        facts
            .into_iter()
            .filter_map(|(name, value)| Some([format!("{name}:"), value?])),
    );
    if let Some(failure) = job
        .failure
        .as_ref()
        .filter(|failure| !failure.last_lines.is_empty())
    {
        writeln!(
            text,
            "\nLast lines of container {} in task {}:",
            printable(&failure.container),
            printable(&failure.task)
        )?;
        failure
            .last_lines
            .iter()
            .try_for_each(|line| writeln!(text, "  {}", printable(&line.replace('\t', "    "))))?;
    }
    if !tasks.is_empty() {
        let rows = tasks.into_iter().map(|task| {
            [
                task.name,
                task.state.to_string(),
                or_dash(task.node),
                or_dash(task.exit_code),
                task.message,
            ]
        });
        write!(
            text,
            "\n{}",
            table(Some(["TASK", "STATE", "NODE", "EXIT", "MESSAGE"]), rows)
        )?;
    }
    let rows = events
        .into_iter()
        .map(|event| [clock(event.time), event.kind, event.reason.message]);
    write!(
        text,
        "\n{}",
        table(Some(["TIME", "EVENT", "MESSAGE"]), rows)
    )?;
    Ok(text)
}
