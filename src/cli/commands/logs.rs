//! `regatta logs`, which prints a job's log, or those of a set.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::job::Job;
use regatta_model::job::log::LogQuery;

use crate::cli::arguments::moment;
use crate::cli::follow::{Labelled, LogStyle, print_labelled_log, print_log};
use crate::cli::job_names;
use crate::cli::job_set::JobSetName;
use crate::cli::output::Output;

#[derive(clap::Args)]
pub struct Logs {
    #[arg(required_unless_present = "set", conflicts_with = "set", help = job_names::HELP)]
    pub id: Option<String>,
    /// Print the logs of all jobs of this set, each line after its job's id. Use it with --search or --tail
    #[arg(long, value_name = "NAME", conflicts_with = "follow")]
    set: Option<String>,
    /// Another user's set
    #[arg(long, requires = "set")]
    owner: Option<String>,
    /// Stay until the job ends, and exit with its exit code
    #[arg(short, long)]
    follow: bool,
    /// Only the last lines
    #[arg(short = 'n', long, value_name = "LINES")]
    tail: Option<u32>,
    /// Start at the line that has this number in the web page. With --tail, start that many lines before it
    #[arg(long, value_name = "NUMBER")]
    from: Option<u32>,
    /// An attempt's number, or `all` [default: the latest]
    #[arg(long)]
    run: Option<String>,
    /// Only this task, such as worker-2
    #[arg(long)]
    task: Option<String>,
    /// Only this container
    #[arg(short, long)]
    container: Option<String>,
    /// Only lines since a date, a time, or so long ago, such as 10m
    #[arg(long, value_parser = moment)]
    since: Option<DateTime>,
    /// Only lines before this time, written as for --since
    #[arg(long, value_parser = moment)]
    until: Option<DateTime>,
    /// Only lines that hold this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Let --search match in any case
    #[arg(short, long, requires = "search")]
    ignore_case: bool,
    /// Begin each line with its time, in your zone
    #[arg(short, long)]
    timestamps: bool,
    #[command(flatten)]
    output: Output,
}

impl Logs {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let query = LogQuery {
            run: self.run,
            task: self.task,
            container: self.container,
            tail: self.tail,
            since: self.since,
            until: self.until,
            from: self.from,
            search: self.search,
            ignore_case: self.ignore_case,
            follow: self.follow,
            ..LogQuery::default()
        };
        let style = LogStyle {
            format: self.output.format,
            has_timestamps: self.timestamps,
        };
        if let Some(name) = &self.set {
            let set = JobSetName {
                name,
                owner: self.owner.as_deref(),
            };
            print_logs_of_set(client, set, &query, style).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let code = print_log(client, &self.id.unwrap_or_default(), query, style).await?;
        Ok(ExitCode::from(code))
    }
}

async fn print_logs_of_set(
    client: &Client,
    set: JobSetName<'_>,
    query: &LogQuery,
    style: LogStyle,
) -> anyhow::Result<()> {
    let found = set.get(client).await?;
    let filter = [
        ("jobSet", set.name),
        ("owner", found["owner"].as_str().unwrap_or_default()),
    ];
    let mut newest_first = Vec::new();
    client
        .for_each(&["jobs"], &filter, usize::MAX, |job: Job| {
            if job.attempts > 0 {
                let label = match job.parameters_as_text() {
                    Some(parameters) => format!("{} {parameters}", job.id),
                    None => job.id.clone(),
                };
                newest_first.push(Labelled { id: job.id, label });
            }
        })
        .await?;
    for job in newest_first.iter().rev() {
        print_labelled_log(client, job, query.clone(), style).await?;
    }
    Ok(())
}
