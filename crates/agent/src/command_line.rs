//! Reads the agent's arguments. Only Regatta writes them.
//!
//! ```text
//! run   OPTION... -- PROGRAM ARGUMENT...
//! serve STATE
//! ```
//!
//! An agent from an image may be older than its executor, so unknown options are passed over.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use crate::service::Service;
use crate::state::State;
use crate::supervisor::Supervisor;

/// The agent exits with this code for a fault of its own, as `env` and `timeout` do.
pub const OWN_FAULT: u8 = 125;

pub fn main(arguments: &[OsString]) -> ExitCode {
    exit_with(dispatch(arguments))
}

pub fn exit_with(result: io::Result<u8>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        eprintln!("regatta-agent: {error}");
        OWN_FAULT
    }))
}

fn dispatch(arguments: &[OsString]) -> io::Result<u8> {
    match arguments {
        [mode, state] if mode == "serve" => {
            let service = Service::new(State::at(state), io::stdout().lock());
            service.serve(io::stdin().lock())?;
            Ok(0)
        }
        [mode, rest @ ..] if mode == "run" => {
            let mut parts = rest.splitn(2, |word| word == "--");
            let supervisor = supervisor_of(parts.next().unwrap_or_default())?;
            supervisor.run(parts.next().unwrap_or_default())
        }
        _ => Err(io::Error::other("only Regatta starts this program")),
    }
}

fn supervisor_of(options: &[OsString]) -> io::Result<Supervisor> {
    let mut supervisor = Supervisor::default();
    for option in options {
        let option = option.to_string_lossy();
        let (name, value) = option.split_once('=').unwrap_or((&option, ""));
        match name {
            "--termination-log" => supervisor.termination_log = value.into(),
            "--grace" => {
                supervisor.grace = Duration::from_secs(value.parse().map_err(io::Error::other)?);
            }
            "--await-all" => supervisor.awaits_all = true,
            "--mark-output" => supervisor.marks_output = true,
            "--state" => supervisor.state = Some(State::at(value)),
            "--hand-over" => supervisor.hands_over = true,
            "--resume-from" => supervisor.resumed_folder = Some(value.into()),
            _ => {}
        }
    }
    Ok(supervisor)
}
