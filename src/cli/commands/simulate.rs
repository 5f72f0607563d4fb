//! `regatta simulate`, which replays jobs through the scheduler's own code, on this machine.

use std::fmt::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use chrono::{TimeDelta, Utc};
use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::queue::DEFAULT_QUEUE;
use regatta_model::text::unknown;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::GPU;
use regatta_scheduler::Setup;
use regatta_scheduler::replay::{Nodes, Replay, Report, TracedJob, Waits};
use serde_json::json;

use crate::cli::arguments::moment;
use crate::cli::input::read_file;
use crate::cli::output::{Output, note};
use crate::cli::setup_file::{Base, SetupFile};
use crate::cli::table::{length_of_time, or_dash, table};
use crate::cli::trace::{self, MOST_JOBS};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("jobs").required(true)))]
pub struct Simulate {
    /// Queues, cohorts, pools and windows, as for `regatta apply`
    #[arg(long, value_name = "FILE")]
    setup: PathBuf,
    /// CSV with submission_time, duration and num_gpu, and optionally queue, user, priority and timeout
    #[arg(long, value_name = "FILE", group = "jobs", num_args = 1..)]
    trace: Vec<PathBuf>,
    /// Replay the server's own jobs since then, such as 30d, as it is set up and as the file would have it
    #[arg(long, value_parser = moment, group = "jobs")]
    since: Option<DateTime>,
    /// The queue of the trace's jobs that name none
    #[arg(short, long, default_value = DEFAULT_QUEUE, conflicts_with = "since")]
    queue: String,
    /// Fit the jobs' GPUs on this many nodes. Without it, quota alone decides
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: Option<u32>,
    /// How many GPUs each of those nodes has
    #[arg(long, value_name = "COUNT", default_value = "8", requires = "nodes")]
    gpus_per_node: NonZero<u32>,
    /// Make a forecast for one in N of the jobs that have to wait, and count how many hold
    #[arg(long, value_name = "N")]
    forecasts: Option<NonZero<usize>>,
    #[command(flatten)]
    output: Output,
}

impl Simulate {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let file = SetupFile::read(&self.setup)?;
        let base = match self.since {
            Some(_) => Base::of_server(client).await?,
            None => Base::of_new_server(),
        };
        let setup = file.laid_over(&base);
        let setup = setup.with_context(|| self.setup.display().to_string())?;
        file.warn_of_slips(&setup);
        let Some(since) = self.since else {
            let report = self.replay(&setup, &self.read_traces(&setup)?);
            self.output.print(&json!(report), || describe(&report))?;
            return Ok(ExitCode::SUCCESS);
        };

        let jobs = read_history(client, since, &base.setup).await?;
        let current = self.replay(&base.setup, &jobs);
        let proposed = self.replay(&setup, &jobs);
        let mut answer = json!(proposed);
        answer["current"] = json!(current);
        self.output.print(&answer, || {
            Ok(format!(
                "As the server is set up:\n{}\nAs {} would have it:\n{}",
                describe(&current)?,
                self.setup.display(),
                describe(&proposed)?
            ))
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn replay(&self, setup: &Setup, jobs: &[TracedJob]) -> Report {
        let replay = Replay {
            setup,
            nodes: self.nodes.map(|count| Nodes {
                count,
                gpus_each: self.gpus_per_node.get(),
            }),
            forecast_every: self.forecasts.map(NonZero::get),
        };
        replay.run(jobs)
    }

    fn read_traces(&self, setup: &Setup) -> anyhow::Result<Vec<TracedJob>> {
        let queues: Vec<&String> = setup.queues.iter().map(|queue| &queue.name).collect();
        let is_known = |name: &String| queues.binary_search(&name).is_ok();
        ensure!(
            is_known(&self.queue),
            "--queue: {}",
            unknown("queue", &self.queue, &queues)
        );
        let mut jobs = Vec::new();
        for file in &self.trace {
            let name = file.display();
            for row in trace::parse(&read_file(file)?).with_context(|| name.to_string())? {
                let queue = row.queue.unwrap_or_else(|| self.queue.clone());
                ensure!(
                    is_known(&queue),
                    "{name}: line {}: queue: {}",
                    row.line,
                    unknown("queue", &queue, &queues)
                );
                let gpus = (GPU, Quantity::from_units(row.gpus.into()));
                jobs.push(TracedJob {
                    submitted_at: row.submitted_at,
                    duration: row.duration,
                    queue,
                    owner: row.user.unwrap_or_default(),
                    priority: row.priority,
                    requests: (row.gpus > 0).then_some(gpus).into_iter().collect(),
                    timeout: row.timeout,
                    is_protected: false,
                });
            }
            ensure!(
                jobs.len() <= MOST_JOBS,
                "the traces have more than {MOST_JOBS} jobs"
            );
        }
        Ok(jobs)
    }
}

/// Reads the jobs that have started. One that still runs is taken to end now.
async fn read_history(
    client: &Client,
    since: DateTime,
    setup: &Setup,
) -> anyhow::Result<Vec<TracedJob>> {
    let mut jobs = Vec::new();
    let mut left_out = 0;
    let take = |job: Job| {
        let has_queue = setup.queues.iter().any(|queue| queue.name == job.queue);
        let Some(start) = job.started_at.filter(|_| has_queue) else {
            left_out += 1;
            return;
        };
        let end = job.finished_at.unwrap_or_else(Utc::now);
        jobs.push(TracedJob {
            submitted_at: job.created_at,
            duration: (end - start).max(TimeDelta::zero()),
            is_protected: !job.spec.is_preemptible(),
            timeout: job.spec.timeout,
            priority: job.priority.0,
            queue: job.queue,
            owner: job.owner,
            requests: job.requests,
        });
    };
    let query = [("createdAfter", since)];
    client
        .for_each(&["jobs"], &query, MOST_JOBS + 1, take)
        .await?;
    ensure!(
        jobs.len() + left_out <= MOST_JOBS,
        "there are more than {MOST_JOBS} jobs since then; choose a later time"
    );
    ensure!(
        !jobs.is_empty(),
        "no job that was submitted since then has started"
    );
    if left_out > 0 {
        note(format!(
            "Jobs left out, since they never started or their queue is gone: {left_out}."
        ));
    }
    // The list has the newest first.
    jobs.reverse();
    Ok(jobs)
}

fn describe(report: &Report) -> anyhow::Result<String> {
    let percent = |part: Option<f64>| or_dash(part.map(|part| format!("{:.0}%", part * 100.0)));
    let header = [
        "QUEUE",
        "JOBS",
        "NEVER STARTED",
        "MEAN WAIT",
        "P95 WAIT",
        "LONGEST",
        "UTILISATION",
        "WHILE JOBS WAIT",
        "PREEMPTIONS",
    ];
    let rows = report.queues.iter().map(|queue| {
        let [jobs, never, mean, p95, longest] = cells(&queue.waits);
        let overall = percent(queue.utilisation);
        let while_waiting = percent(queue.utilisation_while_waiting);
        let preemptions = queue.preemptions.to_string();
        [
            queue.name.clone(),
            jobs,
            never,
            mean,
            p95,
            longest,
            overall,
            while_waiting,
            preemptions,
        ]
    });
    let mut text = table(header, rows);

    if report.sizes.len() > 1 {
        let header = [
            "GPUS",
            "JOBS",
            "NEVER STARTED",
            "MEAN WAIT",
            "P95 WAIT",
            "LONGEST",
        ];
        let rows = report.sizes.iter().map(|size| {
            let [jobs, never, mean, p95, longest] = cells(&size.waits);
            [size.gpus.to_string(), jobs, never, mean, p95, longest]
        });
        write!(text, "\n{}", table(header, rows))?;
    }
    let timed_out: usize = report.queues.iter().map(|queue| queue.timed_out).sum();
    if timed_out > 0 {
        writeln!(text, "\nJobs that their timeouts cut short: {timed_out}.")?;
    }
    if report
        .queues
        .iter()
        .any(|queue| queue.waits.never_started > 0)
    {
        text += "\nA job never starts if it is too large for its quota, the nodes or its budget, or its queue is held.\n";
    }
    if let Some(forecasts) = &report.forecasts {
        writeln!(
            text,
            "\nOf {} jobs with a forecast, {} started by its `latest`, and {} before its `earliest`.",
            forecasts.made, forecasts.held, forecasts.early
        )?;
    }
    Ok(text)
}

fn cells(waits: &Waits) -> [String; 5] {
    let wait = |seconds: f64| length_of_time(seconds.round() as i64);
    [
        waits.jobs.to_string(),
        waits.never_started.to_string(),
        wait(waits.mean_wait_seconds),
        wait(waits.p95_wait_seconds),
        wait(waits.max_wait_seconds),
    ]
}
