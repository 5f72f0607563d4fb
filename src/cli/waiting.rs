//! Waiting for a job or a job set to end, and the exit codes that stand for an ending.

use std::process::ExitCode;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use regatta_client::{Client, Error};
use regatta_model::job::JobState;
use serde_json::Value;

use super::job_set::{JobSetName, print_job_set};
use super::output::Output;
use super::progress::Progress;

/// The code that a shell reports for a command that was interrupted.
pub const INTERRUPTED: u8 = 130;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Polling for one job starts faster, so that a short job is not waited for much too long.
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The code to exit with for a job that has ended. It is 0 only if the job has succeeded.
pub fn exit_code(state: JobState, code_of_job: Option<i32>) -> u8 {
    match state {
        JobState::Succeeded => 0,
        JobState::Cancelled => INTERRUPTED,
        _ => match code_of_job.map(u8::try_from) {
            Some(Ok(code)) if code != 0 => code,
            _ => 1,
        },
    }
}

/// What is said when the server cannot be reached, and the command goes on waiting.
pub fn retry_message(error: &Error) -> String {
    format!("{error}; trying again")
}

/// Shows the job's state after `prefix` until it has ended, and then returns the job.
pub async fn wait_for_job(client: &Client, id: &str, prefix: &str) -> anyhow::Result<Value> {
    let mut progress = Progress::start();
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(FIRST_POLL_INTERVAL)
        .with_max_delay(POLL_INTERVAL)
        .without_max_times()
        .build();
    loop {
        match client.get::<Value>(&["jobs", id]).await {
            Ok(job) if has_ended(&job) => return Ok(job),
            Ok(job) => {
                let state = job["state"].as_str().unwrap_or_default();
                let message = job["reason"]["message"].as_str().unwrap_or_default();
                progress.show(format!("{prefix}job {id} is {state}: {message}"));
            }
            Err(error @ Error::Unreachable(_)) => progress.note(retry_message(&error)),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(pauses.next().unwrap_or(POLL_INTERVAL)).await;
    }
}

/// Shows the set's counts until every job has ended, and then prints the set. The exit code says
/// whether all have succeeded.
pub async fn watch_job_set(
    client: &Client,
    name: JobSetName<'_>,
    output: &Output,
) -> anyhow::Result<ExitCode> {
    let set = wait_for_job_set(client, name).await?;
    print_job_set(&set, output)?;
    Ok(exit_code_of_set(&set))
}

pub fn exit_code_of_set(set: &Value) -> ExitCode {
    if set["counts"]["succeeded"] == set["total"] {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

pub async fn wait_for_job_set(client: &Client, name: JobSetName<'_>) -> anyhow::Result<Value> {
    let mut progress = Progress::start();
    loop {
        match name.get(client).await {
            Ok(set) if has_ended(&set) => return Ok(set),
            Ok(set) => progress.show(describe_counts(&set)),
            // A server that has never answered is not waited for, since its address may be wrong.
            Err(error @ Error::Unreachable(_)) if progress.has_been_shown() => {
                progress.note(retry_message(&error));
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn has_ended(job_or_set: &Value) -> bool {
    !job_or_set["finishedAt"].is_null()
}

/// Gives a text such as "2 running, 3 succeeded of 5 jobs".
fn describe_counts(set: &Value) -> String {
    let mut counts = Vec::new();
    if let Some(by_state) = set["counts"].as_object() {
        for (state, count) in by_state {
            counts.push(format!("{count} {state}"));
        }
    }
    format!("{} of {} jobs", counts.join(", "), set["total"])
}
