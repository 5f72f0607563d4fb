//! Runs the command of an interactive job in its user's session, and not in the container's own.
//!
//! The supervisor's program is then only a *host*, which offers the command and waits. The session
//! takes the offer, runs the command on its own terminal, and leaves the exit code for the host.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;
use std::{fs, io, thread};

use crate::command_line::cannot_run;
use crate::state::{Mark, State};
use crate::system;

const TICK: Duration = Duration::from_millis(25);
/// The container's end breaks the session off, so its last output gets this long to leave.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

pub fn host(state: &State, command: &[OsString]) -> io::Result<u8> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    state.set(Mark::Offered, &words.join("\0"))?;
    loop {
        if let Some(code) = state.read(Mark::Left) {
            thread::sleep(LAST_OUTPUT);
            return code.parse().map_err(io::Error::other);
        }
        thread::sleep(TICK);
    }
}

pub fn attach(state: &State) -> io::Result<u8> {
    // The job's files may still be on their way.
    while fs::rename(state.path(Mark::Offered), state.path(Mark::Attached)).is_err() {
        if state.has(Mark::Attached) {
            let why = "this job has had its terminal already; `regatta exec` opens another shell";
            return Err(io::Error::other(why));
        }
        thread::sleep(TICK);
    }
    // The terminal's signals reach the command by themselves, and must not end this process.
    let signals = system::catch_signals()?;
    thread::spawn(move || signals.count());
    let command = state.read(Mark::Attached).unwrap_or_default();
    let mut words = command.split('\0');
    let program = words.next().unwrap_or_default();
    let code = match Command::new(program).args(words).status() {
        Ok(status) => system::exit_code(status),
        Err(error) => cannot_run(program.as_ref(), &error),
    };
    state.set(Mark::Left, &code.to_string())?;
    Ok(code)
}
