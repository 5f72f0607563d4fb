//! The commands that talk to a server. Results go to stdout, and everything else to stderr.

mod attachments;
mod follow;
mod jobs;
mod login;
mod output;
mod run;
mod show;
mod submit;

use std::process::ExitCode;

use clap::Subcommand;

use crate::client::Client;

#[derive(Subcommand)]
pub enum Command {
    /// Log in to a server and remember the token
    Login(login::Login),
    /// Revoke and forget the token
    Logout,
    /// Run a command as a job, show its output, and exit with its exit code
    Run(Box<run::Run>),
    /// Submit the jobs in a YAML or JSON file
    Submit(submit::Submit),
    /// List jobs, newest first
    List(show::List),
    /// Show a job with its tasks and events
    Get(show::Get),
    /// Print a job's log
    Logs(follow::Logs),
    /// Wait for jobs to end, and exit with the code of the first that did not succeed
    Wait(follow::Wait),
    /// Change a job's priority, labels, annotations, timeout or queue
    Update(jobs::Update),
    /// Cancel jobs
    Cancel(jobs::Ids),
    /// Submit a job again, with changes if any are given
    Rerun(Box<run::Rerun>),
    /// Delete jobs that have ended, with their logs
    Delete(jobs::Ids),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = &Client::from_environment()?;
        match self {
            Self::Login(command) => command.run(client).await,
            Self::Logout => login::logout(client).await,
            Self::Run(command) => command.run(client).await,
            Self::Submit(command) => command.run(client).await,
            Self::List(command) => command.run(client).await,
            Self::Get(command) => command.run(client).await,
            Self::Logs(command) => command.run(client).await,
            Self::Wait(command) => command.run(client).await,
            Self::Update(command) => command.run(client).await,
            Self::Cancel(ids) => ids.act(client, "cancel").await,
            Self::Rerun(command) => command.run(client).await,
            Self::Delete(ids) => ids.delete(client).await,
        }
    }
}

/// Reads `KEY=VALUE`.
fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "write it as KEY=VALUE".to_owned())
}
