//! Runs the command of an interactive job in its user's session, and not in the container's own.
//!
//! The supervisor's program is then only a *host*, which offers the command and waits. The session
//! takes the offer, runs the command on its own terminal, and leaves the exit code for the host.
//! Meanwhile the host passes the container's signals on to the command.

use std::ffi::OsString;
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::command_line::cannot_run;
use crate::state::{Mark, State};
use crate::system::{self, SIGHUP, SIGTERM};

const TICK: Duration = Duration::from_millis(25);
/// The container's end breaks the session off, so its last output gets this long to leave.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

/// The session's own process may have been killed. A lost terminal gets this long to show first.
const LONGEST_WITHOUT_CODE: Duration = Duration::from_secs(10);

pub fn host(state: &State, command: &[OsString]) -> io::Result<u8> {
    let (sender, signals) = mpsc::channel();
    let mut caught = system::catch_signals()?;
    thread::spawn(move || caught.try_for_each(|number| sender.send(number)));
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    state.set(Mark::Offered, &words.join("\0"))?;
    let mut seen_at = Instant::now();
    loop {
        if let Some(code) = state.read(Mark::Left) {
            thread::sleep(LAST_OUTPUT);
            return code.parse().map_err(io::Error::other);
        }
        let process = state.read(Mark::Started).and_then(|id| id.parse().ok());
        if process.is_none_or(system::is_alive) {
            seen_at = Instant::now();
        } else if seen_at.elapsed() > LONGEST_WITHOUT_CODE {
            return Err(io::Error::other(
                "the command has ended, and its exit code was lost",
            ));
        }
        match (signals.recv_timeout(TICK), process) {
            // A shell at its prompt ignores SIGTERM.
            (Ok(SIGTERM), Some(process)) if is_shell(process) => system::send(process, SIGHUP),
            (Ok(number), Some(process)) => system::send(process, number),
            (Ok(SIGTERM), None) => return Ok(128 + SIGTERM as u8),
            _ => {}
        }
    }
}

fn is_shell(process: u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/comm")).is_ok_and(|name| name.ends_with("sh\n"))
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
    let code = match Command::new(program).args(words).spawn() {
        Ok(mut child) => {
            state.set(Mark::Started, &child.id().to_string())?;
            system::exit_code(child.wait()?)
        }
        Err(error) => cannot_run(program.as_ref(), &error),
    };
    state.set(Mark::Left, &code.to_string())?;
    Ok(code)
}
