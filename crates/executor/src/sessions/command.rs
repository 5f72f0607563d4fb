//! The sessions that run a command: `exec`, an interactive job's terminal, and copies.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use regatta_model::session::{
    STDERR, STDOUT, SessionEvent, SessionInput, SessionRequest, Terminal,
};
use regatta_render::agent::Place;
use regatta_session::{Link, Message};
use tokio::time::timeout;

use super::{Ending, Session};
use crate::backend::commands::{CommandRequest, Input, Output, RunningCommand};

const KILLED: i32 = 137;
const HEARTBEAT: Duration = Duration::from_secs(15);
const HANG_UP_DEADLINE: Duration = Duration::from_secs(10);
/// All that a session starts inherits this variable, by which it is found if the session breaks.
const SESSION_VARIABLE: &str = "REGATTA_SESSION";
const NEEDS_AGENT: &str = "This needs Regatta's agent, which the job does not have. `regatta exec` \
                           works without it, as in `regatta exec JOB -- cat FILE`.";

impl Session<'_> {
    pub(super) async fn run_command(
        &self,
        link: Link,
        request: SessionRequest,
        has_agent: bool,
    ) -> Ending {
        let is_attach = matches!(request, SessionRequest::Attach { .. });
        let command = self.command_for(request, has_agent)?;
        let attach = || {
            let attachment = self.context.terminals.watch(&self.offer.run).attach();
            attachment.ok_or(
                "The job has had its terminal already. `regatta exec` opens another shell in it.",
            )
        };
        let attachment = is_attach.then(attach).transpose()?;
        let size = command.terminal;
        let started = self
            .context
            .backend
            .run_command(&self.container(), command)
            .await;
        let mut running = started.map_err(|error| self.describe_refusal(&error, "pods/exec"))?;
        if let Some(size) = size {
            let _ = running.input.send(Input::Resize(size)).await;
        }
        let ending = converse(link, &mut running).await;
        match (&ending, attachment) {
            // A killed session may have left its command behind, which then has no terminal.
            (Ok(Some(code)), Some(attachment)) if *code != KILLED => attachment.finish(),
            // The driver stops a job that has lost its terminal.
            (_, Some(_)) => {}
            (Ok(None) | Err(_), None) if has_agent => {
                let _ = timeout(HANG_UP_DEADLINE, self.hang_up()).await;
            }
            _ => {}
        }
        ending
    }

    fn place(&self) -> Place {
        Place::of(self.context.is_local)
    }

    fn marker(&self) -> String {
        format!("{SESSION_VARIABLE}={}", self.offer.id)
    }

    fn command_for(
        &self,
        request: SessionRequest,
        has_agent: bool,
    ) -> Result<CommandRequest, String> {
        let place = self.place();
        let literal = |words: Vec<String>| {
            words
                .into_iter()
                .map(move |word| place.literal_in_exec(word))
        };
        let of_agent = |mode: &str, arguments: Vec<String>, has_input: bool| CommandRequest {
            words: place
                .command(mode)
                .into_iter()
                .chain(literal(arguments))
                .collect(),
            has_input,
            terminal: None,
        };
        match request {
            SessionRequest::Exec {
                command,
                stdin,
                terminal,
            } => {
                let mut words = Vec::new();
                if has_agent {
                    words = self.launcher(terminal.as_ref(), stdin);
                }
                words.extend(literal(command));
                Ok(CommandRequest {
                    words,
                    has_input: stdin,
                    terminal: terminal.map(|terminal| terminal.size),
                })
            }
            _ if !has_agent => Err(NEEDS_AGENT.to_owned()),
            SessionRequest::Attach { terminal } => {
                let mut words = self.launcher(terminal.as_ref(), true);
                words.extend(place.command_with_state("attach"));
                Ok(CommandRequest {
                    words,
                    has_input: true,
                    terminal: terminal.map(|terminal| terminal.size),
                })
            }
            SessionRequest::CopyOut { path } => {
                let mut command = of_agent("send", vec![path], false);
                command.words.splice(..0, self.launcher(None, false));
                Ok(command)
            }
            SessionRequest::CopyIn { path, name } => {
                Ok(of_agent("receive", vec![path, name], true))
            }
            SessionRequest::Forward { .. } => Err("Forwarding runs no command.".to_owned()),
        }
    }

    /// Returns the words by which the agent sets the session's variables, and starts a command.
    fn launcher(&self, terminal: Option<&Terminal>, has_input: bool) -> Vec<String> {
        let mut words = self.place().command("exec");
        words.push(self.marker());
        if let Some(Terminal { size, term }) = terminal {
            words.push(format!("--size={}x{}", size.columns, size.rows));
            words.extend(
                term.iter()
                    .map(|term| self.place().literal_in_exec(format!("TERM={term}"))),
            );
        } else if has_input {
            words.push("--piped".to_owned());
        }
        words.push("--".to_owned());
        words
    }

    /// A container runtime leaves a command running when its connection ends.
    async fn hang_up(&self) {
        let mut words = self.place().command("hang-up");
        words.push(self.marker());
        let command = CommandRequest {
            words,
            has_input: false,
            terminal: None,
        };
        if let Ok(running) = self
            .context
            .backend
            .run_command(&self.container(), command)
            .await
        {
            running.output.count().await;
        }
    }
}

async fn converse(link: Link, command: &mut RunningCommand) -> Ending {
    let Link {
        sender,
        mut receiver,
        ..
    } = link;
    let RunningCommand { input, output } = command;
    let passing_input = async {
        let mut is_open = true;
        loop {
            let next = match timeout(HEARTBEAT, receiver.recv()).await {
                Err(_) => Input::Heartbeat,
                Ok(None) => return,
                Ok(Some(Message::Binary(bytes))) => Input::Bytes(bytes),
                Ok(Some(Message::Text(text))) => match serde_json::from_str(&text) {
                    Ok(SessionInput::Resize { size }) => Input::Resize(size),
                    Ok(SessionInput::EndInput) => Input::End,
                    Err(_) => continue,
                },
            };
            // A command may end without reading its input, and its output still has to arrive.
            if is_open && let Err(error) = input.send(next).await {
                is_open = false;
                if error.kind() == io::ErrorKind::Unsupported {
                    let message = "The cluster cannot tell the command that its input has ended. \
                                   That needs Kubernetes 1.30.";
                    let _ = sender
                        .send(Message::json(&SessionEvent::Notice {
                            message: message.to_owned(),
                        }))
                        .await;
                }
            }
        }
    };
    let passing_output = async {
        loop {
            let message = match output.next().await {
                Some(Output::Stdout(bytes)) => of_stream(STDOUT, &bytes),
                Some(Output::Stderr(bytes)) => of_stream(STDERR, &bytes),
                Some(Output::Exit(code)) => return Ok(Some(code)),
                Some(Output::Failure(why)) => {
                    return Err(format!("The command failed in the cluster: {why}"));
                }
                None => {
                    return Err(
                        "The cluster has closed the connection to the task's pod.".to_owned()
                    );
                }
            };
            let _ = sender.send(message).await;
        }
    };
    tokio::select! {
        ending = passing_output => ending,
        () = passing_input => Ok(None),
        () = sender.closed() => Ok(None),
    }
}

fn of_stream(stream: u8, bytes: &[u8]) -> Message {
    Message::Binary(Bytes::from([&[stream], bytes].concat()))
}
