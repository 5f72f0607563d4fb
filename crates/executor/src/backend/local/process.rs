//! Runs a container's process, and makes sure that everything it starts ends with it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::Context;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::output;

/// This script kills a process group when its own input closes, which happens however the server
/// dies.
const GUARD_SCRIPT: &str = r#"read -r line; kill -s KILL -- "-$1" 2>/dev/null"#;
/// How long output is still recorded after the process has exited. A process that has left the
/// group can keep the pipe open for ever.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(2);

pub struct Process {
    child: Child,
    /// The id of the child, which is also that of the process group that it leads.
    group: Pid,
    /// The shell that runs [`GUARD_SCRIPT`].
    guard: Child,
    recording: JoinHandle<io::Result<()>>,
}

impl Process {
    /// Starts a command in a process group of its own, and records all of its output in `log`.
    pub async fn start(mut command: Command, log: &Path) -> anyhow::Result<Self> {
        let file = tokio::fs::File::create(log).await?;
        let (reader, writer) = io::pipe()?;
        let reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let program = command.as_std().get_program().display().to_string();
        let child = command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("`{program}` cannot be run on this machine"))?;
        let id = child.id().context("the process has no id")?;
        let group = Pid::from_raw(id.try_into()?);
        let guard = spawn_guard(group)?;
        Ok(Self {
            child,
            group,
            guard,
            recording: tokio::spawn(output::record(reader, file)),
        })
    }

    pub fn id(&self) -> u32 {
        self.group.as_raw().unsigned_abs()
    }

    /// Waits for the exit code. Once told to stop, the process gets SIGTERM, and its whole group
    /// gets SIGKILL after `grace`.
    pub async fn finish(mut self, stop: &CancellationToken, grace: Duration) -> i32 {
        let group = self.group;
        let stopping = async {
            stop.cancelled().await;
            let _ = kill(group, Signal::SIGTERM);
            tokio::time::sleep(grace).await;
            let _ = killpg(group, Signal::SIGKILL);
        };
        let status = tokio::select! {
            status = self.child.wait() => status,
            () = stopping => self.child.wait().await,
        };
        // Waiting closes the guard's input, so what the process left running ends with it, as in a
        // container.
        let _ = self.guard.wait().await;
        let recorded = timeout(LAST_OUTPUT_WAIT, &mut self.recording).await;
        if !matches!(recorded, Ok(Ok(Ok(())))) {
            tracing::warn!("the output of a local process may not have been recorded to its end");
            self.recording.abort();
        }
        status.map_or(128, exit_code)
    }
}

fn spawn_guard(group: Pid) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", GUARD_SCRIPT, "regatta-guard", &group.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// Returns the exit code as a container runtime gives it: a signal counts as 128 plus its number.
pub fn exit_code(status: ExitStatus) -> i32 {
    match status.code() {
        Some(code) => code,
        None => 128 + status.signal().unwrap_or(0),
    }
}
