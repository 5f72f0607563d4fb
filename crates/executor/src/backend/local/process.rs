//! A container's process, with everything that it starts.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::output;

/// Kills a process group when its own input closes, which it does however the server dies.
const GUARD: &str = r#"read -r line; kill -s KILL -- "-$1" 2>/dev/null"#;
/// A process that has left the group can keep the output open for ever.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

pub struct Process {
    child: Child,
    group: Pid,
    guard: Child,
    recording: JoinHandle<std::io::Result<()>>,
}

pub async fn start(mut command: Command, log: &Path) -> anyhow::Result<Process> {
    let file = tokio::fs::File::create(log).await?;
    let (reader, writer) = std::io::pipe()?;
    let reader = pipe::Receiver::from_owned_fd(reader.into())?;
    let program = command.as_std().get_program().display().to_string();
    let child = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .kill_on_drop(true)
        .spawn();
    let child = child.with_context(|| format!("`{program}` cannot be run on this machine"))?;
    let group = Pid::from_raw(child.id().context("the process has no id")?.try_into()?);
    let mut guard = Command::new("/bin/sh");
    guard
        .args(["-c", GUARD, "regatta-guard", &group.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let guard = guard.process_group(0).spawn()?;
    Ok(Process {
        child,
        group,
        guard,
        recording: tokio::spawn(output::record(reader, file)),
    })
}

impl Process {
    /// Waits for the exit code. Once told to stop, the process gets SIGTERM, and SIGKILL after `grace`.
    pub async fn finish(mut self, stop: &CancellationToken, grace: Duration) -> i32 {
        let group = self.group;
        let stopping = async {
            stop.cancelled().await;
            let _ = kill(group, Signal::SIGTERM);
            tokio::time::sleep(grace).await;
            let _ = killpg(group, Signal::SIGKILL);
            std::future::pending().await
        };
        let status = tokio::select! {
            status = self.child.wait() => status,
            never = stopping => never,
        };
        // Waiting closes the guard's input, so what the process left running ends with it, as in a container.
        let _ = self.guard.wait().await;
        if !matches!(
            tokio::time::timeout(LAST_OUTPUT, &mut self.recording).await,
            Ok(Ok(Ok(())))
        ) {
            tracing::warn!("the output of a local process may not have been recorded to its end");
            self.recording.abort();
        }
        status.map_or(128, |status| {
            status.code().unwrap_or(128 + status.signal().unwrap_or(0))
        })
    }
}
