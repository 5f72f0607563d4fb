//! Runs a session's command as a process on this machine, with pipes or on a terminal.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use futures::stream::BoxStream;
use futures::{StreamExt, sink, stream};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use pty_process::{OwnedWritePty, Size};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::timeout;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

use super::process::exit_code;
use crate::backend::commands::{CommandRequest, Input, Output, RunningCommand};

const READ_BYTES: usize = 64 << 10;
/// What the command has left running may hold its output open, and is waited for only this long.
const AFTER_THE_END: Duration = Duration::from_millis(200);

enum Writer {
    Pipe(Option<ChildStdin>),
    Terminal(OwnedWritePty),
}

impl Writer {
    async fn write(mut self, input: Input) -> io::Result<Self> {
        match (&mut self, input) {
            (Self::Pipe(Some(pipe)), Input::Bytes(bytes)) => pipe.write_all(&bytes).await?,
            (Self::Pipe(pipe), Input::End) => *pipe = None,
            (Self::Terminal(terminal), Input::Bytes(bytes)) => terminal.write_all(&bytes).await?,
            (Self::Terminal(terminal), Input::Resize(size)) => {
                terminal
                    .resize(Size::new(size.rows, size.columns))
                    .map_err(io::Error::other)?;
            }
            _ => {}
        }
        Ok(self)
    }
}

/// A child that leads a process group. The group is killed if the child is dropped before its end.
struct Leader(Child);

impl Leader {
    fn kill_group(&self) {
        if let Some(id) = self.0.id() {
            let _ = killpg(Pid::from_raw(id as i32), Signal::SIGKILL);
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.kill_group();
    }
}

/// The command is killed when `pod_end` is cancelled, as it would be with its container.
pub fn start(
    mut command: Command,
    request: &CommandRequest,
    pod_end: CancellationToken,
) -> anyhow::Result<RunningCommand> {
    if request.terminal.is_some() {
        let (terminal, for_child) = pty_process::open()?;
        let prepared = command.as_std();
        let child = pty_process::Command::new(prepared.get_program())
            .args(prepared.get_args())
            .env_clear()
            .envs(
                prepared
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .current_dir(
                prepared
                    .get_current_dir()
                    .context("the command has no folder")?,
            )
            .spawn(for_child)?;
        let (reader, writer) = terminal.into_split();
        return Ok(follow(
            child,
            Writer::Terminal(writer),
            read(reader, Output::Stdout),
            pod_end,
        ));
    }
    let input = if request.has_input {
        Stdio::piped()
    } else {
        Stdio::null()
    };
    let mut child = command
        .stdin(input)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let stdout = read(
        child.stdout.take().context("the command has no output")?,
        Output::Stdout,
    );
    let stderr = read(
        child.stderr.take().context("the command has no output")?,
        Output::Stderr,
    );
    let writer = Writer::Pipe(child.stdin.take());
    Ok(follow(
        child,
        writer,
        stream::select(stdout, stderr).boxed(),
        pod_end,
    ))
}

/// A terminal whose other side is closed gives an error in place of an end.
fn read(
    reader: impl AsyncRead + Send + 'static,
    wrap: fn(bytes::Bytes) -> Output,
) -> BoxStream<'static, Output> {
    let chunks = ReaderStream::with_capacity(reader, READ_BYTES);
    chunks
        .filter_map(move |chunk| std::future::ready(chunk.ok().map(wrap)))
        .fuse()
        .boxed()
}

fn follow(
    child: Child,
    writer: Writer,
    mut printed: BoxStream<'static, Output>,
    pod_end: CancellationToken,
) -> RunningCommand {
    let mut leader = Leader(child);
    let output = async_stream::stream! {
        let status = loop {
            tokio::select! {
                Some(output) = printed.next() => yield output,
                status = leader.0.wait() => break status,
                () = pod_end.cancelled() => {
                    leader.kill_group();
                    break leader.0.wait().await;
                }
            }
        };
        while let Ok(Some(output)) = timeout(AFTER_THE_END, printed.next()).await {
            yield output;
        }
        yield Output::Exit(status.map_or(128, exit_code));
    };
    RunningCommand {
        input: Box::pin(sink::unfold(writer, Writer::write)),
        output: output.boxed(),
    }
}
