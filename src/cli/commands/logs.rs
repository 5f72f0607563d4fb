//! `regatta logs`, which prints a job's log.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::DateTime;
use regatta_model::job::log::LogQuery;

use crate::cli::arguments::moment;
use crate::cli::follow::print_log;
use crate::cli::output::Output;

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

impl Logs {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let query = LogQuery {
            run: self.run,
            task: self.task,
            container: self.container,
            tail: self.tail,
            since: self.since,
            until: self.until,
            search: self.search,
            follow: self.follow,
            ..LogQuery::default()
        };
        let code = print_log(client, &self.id, query, self.output.format).await?;
        Ok(ExitCode::from(code))
    }
}
