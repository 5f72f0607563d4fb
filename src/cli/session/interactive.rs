//! Stays with an interactive job, from its submission to its end.

use std::process::ExitCode;
use std::time::Duration;

use regatta_client::Client;
use regatta_model::job::{Job, JobState};
use regatta_model::session::SessionRequest;
use tokio::signal::unix::{SignalKind, signal};

use super::{Ending, Input, converse, terminal};
use crate::cli::follow::note_efficiency;
use crate::cli::output::note;
use crate::cli::progress::Progress;
use crate::cli::waiting::{INTERRUPTED, exit_code};

const POLL_INTERVAL: Duration = Duration::from_millis(300);

pub async fn attach_to_new_job(
    client: &Client,
    id: &str,
    wants_terminal: bool,
) -> anyhow::Result<ExitCode> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    note(format!(
        "job {id} is submitted, and ends with this terminal"
    ));
    let starting = wait_until(client, id, |job| job.state == JobState::Running);
    let mut job = tokio::select! {
        job = starting => job?,
        _ = interrupts.recv() => {
            client.send(client.post(&["jobs", id, "cancel"])).await?;
            return Ok(ExitCode::from(INTERRUPTED));
        }
    };
    if job.state == JobState::Running {
        let terminal = terminal::describe(wants_terminal);
        let input = if terminal.is_some() {
            Input::Terminal
        } else {
            Input::Pipe
        };
        let link = client
            .open_session(id, None, &SessionRequest::Attach { terminal })
            .await?;
        let code = match converse(link, input).await? {
            Ending::CommandExited(code) => code,
            Ending::Signalled(code) => {
                let _ = client.send_once(client.post(&["jobs", id, "cancel"])).await;
                return Ok(ExitCode::from(code));
            }
        };
        let mut terminations = signal(SignalKind::terminate())?;
        // Its outputs may still be on their way, and a kill of its pod has a cause to tell.
        let ending = wait_until(client, id, |job| {
            job.held_until.is_some()
                || job.state != JobState::Running && job.state != JobState::Stopping
        });
        let mut interrupts = signal(SignalKind::interrupt())?;
        job = tokio::select! {
                    job = ending => job?,
                    _ = interrupts.recv() => return Ok(ExitCode::from(code)),
        _ = terminations.recv() => return Ok(ExitCode::from(code)),
                };
    }
    if job.state != JobState::Succeeded {
        note(format!("job {id}: {}", job.reason.message));
    }
    if job.state == JobState::Queued {
        note("cancelling it, since its next run would have no terminal");
        client.send(client.post(&["jobs", id, "cancel"])).await?;
    }
    note_efficiency(client, id).await;
    Ok(ExitCode::from(exit_code(job.state, job.exit_code)))
}

/// Shows why the job waits, until it has ended or has come far enough.
async fn wait_until(
    client: &Client,
    id: &str,
    is_far_enough: impl Fn(&Job) -> bool,
) -> anyhow::Result<Job> {
    let mut progress = Progress::start();
    loop {
        let job: Job = client.get(&["jobs", id]).await?;
        if job.state.is_final() || is_far_enough(&job) {
            return Ok(job);
        }
        if job.started_at.is_none() {
            progress.show(job.reason.message);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
