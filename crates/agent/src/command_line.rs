//! Reads the agent's arguments. Only Regatta writes them.
//!
//! ```text
//! run   STATE TERMINATION_LOG GRACE_SECONDS program|all PROGRAM ARGUMENTS...
//! serve STATE
//! ```

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use crate::service::Service;
use crate::state::State;
use crate::supervisor::{Awaited, Supervisor};

/// The agent exits with this code for a fault of its own, as `env` and `timeout` do.
pub const OWN_FAULT: u8 = 125;

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    match dispatch(&arguments) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            eprintln!("regatta-agent: {error}");
            ExitCode::from(OWN_FAULT)
        }
    }
}

fn dispatch(arguments: &[OsString]) -> io::Result<u8> {
    match arguments {
        [mode, state] if mode == "serve" => {
            let service = Service::new(State::at(state), io::stdout().lock());
            service.serve(io::stdin().lock())?;
            Ok(0)
        }
        [mode, state, termination_log, grace, awaited, command @ ..] if mode == "run" => {
            let seconds = grace.to_string_lossy().parse().map_err(io::Error::other)?;
            let supervisor = Supervisor {
                state: State::at(state),
                termination_log: termination_log.into(),
                grace: Duration::from_secs(seconds),
                awaited: if awaited == "all" {
                    Awaited::All
                } else {
                    Awaited::Program
                },
            };
            supervisor.run(command)
        }
        _ => Err(io::Error::other("only Regatta starts this program")),
    }
}
