//! The text messages of a session, which is a WebSocket into one of a job's pods.
//!
//! The client's first message is a [`SessionRequest`]. It may then send [`SessionInput`], and it
//! receives [`SessionEvent`]s. Binary messages carry the data.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The first byte of a binary message of a command's says which of its streams the rest is from.
pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;

/// The command goes to the cluster in a URL.
const LONGEST_COMMAND: usize = 32 << 10;
const MOST_PORTS: usize = 32;

#[derive(Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct SessionQuery {
    /// A task's name, or its pod's. It is needed where several are running, unless one is held after its failure.
    pub task: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum SessionRequest {
    /// Runs a command in the task's main container.
    Exec {
        command: Vec<String>,
        /// Without this, the command's input is empty.
        #[serde(default)]
        stdin: bool,
        terminal: Option<Terminal>,
    },
    /// Runs the command of an interactive job, which ends with this session.
    Attach { terminal: Option<Terminal> },
    /// Leads to ports of the task's pod. The binary messages are a yamux session, and the client begins each of its
    /// streams with one of these ports, in two bytes of network order.
    Forward { ports: Vec<u16> },
    /// Sends a file or folder out of the container.
    CopyOut { path: String },
    /// Receives a file or folder at `path`, or as `name` inside it if that is a folder.
    CopyIn { path: String, name: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Terminal {
    pub size: TerminalSize,
    /// The value for `TERM`.
    pub term: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum SessionInput {
    Resize {
        size: TerminalSize,
    },
    /// Closes the command's input.
    EndInput,
}

/// `exit` or `error` is the last message. Without either, the session has broken off. New types may appear.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum SessionEvent {
    /// Something has gone wrong that does not end the session.
    Notice {
        message: String,
    },
    Exit {
        code: i32,
    },
    Error {
        message: String,
    },
}

impl SessionRequest {
    pub fn validate(&self) -> Result<(), String> {
        match self {
            Self::Exec { command, .. } if command.is_empty() => {
                Err("the command is empty".to_owned())
            }
            Self::Exec {
                command, terminal, ..
            } => check_words(command.iter().chain(term_of(terminal))),
            Self::Attach { terminal } => check_words(term_of(terminal)),
            Self::Forward { ports }
                if !(1..=MOST_PORTS).contains(&ports.len()) || ports.contains(&0) =>
            {
                Err(format!(
                    "give 1 to {MOST_PORTS} ports, each from 1 to 65535"
                ))
            }
            Self::Forward { .. } => Ok(()),
            Self::CopyOut { path } => check_words([path]),
            Self::CopyIn { path, name } => check_words([path, name]),
        }
    }
}

fn term_of(terminal: &Option<Terminal>) -> Option<&String> {
    terminal.as_ref()?.term.as_ref()
}

fn check_words<'a>(words: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    let mut bytes = 0;
    for word in words {
        if word.contains('\0') {
            return Err("an argument holds a NUL character".to_owned());
        }
        bytes += word.len() + 1;
    }
    if bytes > LONGEST_COMMAND {
        return Err("the command is longer than 32 KiB; send a script to its input".to_owned());
    }
    Ok(())
}
