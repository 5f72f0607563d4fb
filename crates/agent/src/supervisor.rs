//! Runs the job's program as a child, so that it behaves as if it were the container's command.
//!
//! The container's *termination message* tells the executor what an exit code cannot. It is in the
//! pod's status, so it reaches even an executor that has never spoken to this agent.

use std::collections::HashSet;
use std::ffi::{OsString, c_int};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::command_line::OWN_FAULT;
use crate::folders;
use crate::state::{Mark, State};
use crate::system::{self, SIGKILL, SIGTERM};

use crate::writers::{self, Interrupted};

/// A termination message begins like this if the program was never started.
pub const CANNOT_START: &str = "the agent cannot start the program";
/// A termination message begins like this if the executor has not taken the program's results.
pub const NOT_STORED: &str = "its outputs and checkpoints were not all stored";

/// Once the program has ended, the container waits this long for an executor.
const LONGEST_WAIT_FOR_RELEASE: Duration = Duration::from_secs(3600);
/// How often a mark is looked for, and how often open files are while the program is stopping.
const TICK: Duration = Duration::from_millis(10);
/// After a crash, files that were changed this recently may be half written.
const BEFORE_A_CRASH: Duration = Duration::from_secs(1);
/// Container runtimes give this code to a command that cannot be executed.
const START_ERROR: u8 = 128;

/// What has to have ended when a program is stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    Program,
    /// A shell has passed the signal on, and its children may still be saving their work.
    All,
}

enum Event {
    Signal(c_int),
    ProgramEnded(ExitStatus),
    NoChildLeft,
}

struct Ending {
    status: ExitStatus,
    half_written: HashSet<PathBuf>,
}

pub struct Supervisor {
    pub state: State,
    pub termination_log: PathBuf,
    /// The pod's own grace period is longer than this, to leave time for taking the results.
    pub grace: Duration,
    pub awaited: Awaited,
}

impl Supervisor {
    /// Returns the container's exit code.
    pub fn run(&self, command: &[OsString]) -> io::Result<u8> {
        let (events, inbox) = mpsc::channel();
        let signals = system::catch_signals()?;
        let of_signals = events.clone();
        thread::spawn(move || {
            signals
                .map(Event::Signal)
                .try_for_each(|event| of_signals.send(event))
        });

        // These may be left from an earlier start of this container.
        self.state.clear(Mark::Ended);
        self.state.clear(Mark::Released);
        folders::create_all()?;
        if let Some(code) = self.wait_for_files(&inbox) {
            return Ok(code);
        }
        let program = match start(command, events) {
            Ok(program) => program,
            Err(error) => {
                let name = command.first().cloned().unwrap_or_default();
                self.tell(&format!("{CANNOT_START}: {}: {error}", name.display()));
                return Ok(START_ERROR);
            }
        };
        let has_results = folders::has_results();
        if has_results {
            self.tell(&format!("{NOT_STORED}: its container ended too soon"));
        }
        let ending = self.follow(program, &inbox)?;
        if has_results {
            self.hand_over(&ending);
        }
        let by_signal = 128 + ending.status.signal().unwrap_or(0);
        Ok(ending.status.code().unwrap_or(by_signal) as u8)
    }

    /// Returns an exit code if the container has to end before its program has started.
    fn wait_for_files(&self, inbox: &Receiver<Event>) -> Option<u8> {
        while !self.state.has(Mark::Ready) {
            if let Some(trouble) = self.state.read(Mark::Released) {
                self.tell(&format!("{CANNOT_START}: {trouble}"));
                return Some(OWN_FAULT);
            }
            if let Ok(Event::Signal(SIGTERM)) = inbox.recv_timeout(TICK) {
                return Some(128 + SIGTERM as u8);
            }
        }
        None
    }

    /// Passes signals on until the program has ended.
    fn follow(&self, program: u32, inbox: &Receiver<Event>) -> io::Result<Ending> {
        loop {
            match inbox.recv().map_err(io::Error::other)? {
                Event::Signal(SIGTERM) => return Ok(self.stop(program, inbox)),
                Event::Signal(number) => system::send(program, number),
                Event::ProgramEnded(status) => {
                    let has_crashed = status.code().is_none_or(|code| code > 128);
                    let mut half_written = HashSet::new();
                    if has_crashed {
                        half_written = folders::checkpoints(|file| {
                            let age = file.modified().ok().and_then(|time| time.elapsed().ok());
                            age.unwrap_or_default() < BEFORE_A_CRASH
                        });
                    }
                    return Ok(Ending {
                        status,
                        half_written,
                    });
                }
                Event::NoChildLeft => {}
            }
        }
    }

    /// Gives the program SIGTERM and its grace period, and sees which files it dies in the middle of.
    fn stop(&self, program: u32, inbox: &Receiver<Event>) -> Ending {
        let deadline = Instant::now() + self.grace;
        let mut interrupted = Interrupted::now();
        let mut half_written = HashSet::new();
        system::send(program, SIGTERM);
        let mut ended = None;
        let mut is_child_left = true;
        let status = loop {
            let is_overdue = Instant::now() >= deadline;
            match ended {
                Some(status) if is_overdue || !is_child_left => break status,
                Some(status) if self.awaited == Awaited::Program => break status,
                None if is_overdue => {
                    half_written.extend(writers::open_files());
                    system::send(program, SIGKILL);
                }
                _ => {}
            }
            match inbox.recv_timeout(TICK) {
                Ok(Event::ProgramEnded(status)) => ended = Some(status),
                Ok(Event::NoChildLeft) => is_child_left = false,
                // A shell sends SIGTERM to its whole group, and so back to the agent.
                Ok(Event::Signal(SIGTERM)) | Err(_) => {}
                Ok(Event::Signal(number)) => system::send(program, number),
            }
            interrupted.look_again();
        };
        // A program that exits 0 has finished its files, even in its very last moment.
        if !status.success() {
            half_written.extend(interrupted.into_files());
        }
        Ending {
            status,
            half_written,
        }
    }

    /// Keeps the container alive until the executor has taken the results.
    fn hand_over(&self, ending: &Ending) {
        let trouble = match self.state.set_paths(Mark::Ended, &ending.half_written) {
            Ok(()) => self.wait_for_release(),
            Err(error) => format!("the agent cannot write to its own folder: {error}"),
        };
        let message = fs::read_to_string(&self.termination_log).unwrap_or_default();
        if !trouble.is_empty() {
            self.tell(&format!("{NOT_STORED}: {trouble}"));
        } else if message.starts_with(NOT_STORED) {
            self.tell("");
        }
    }

    /// Returns what kept the results from being stored, which is empty if nothing did.
    fn wait_for_release(&self) -> String {
        let began = Instant::now();
        while began.elapsed() < LONGEST_WAIT_FOR_RELEASE {
            if let Some(trouble) = self.state.read(Mark::Released) {
                return trouble;
            }
            thread::sleep(TICK);
        }
        "no executor came for them within an hour of the program's end".to_owned()
    }

    fn tell(&self, message: &str) {
        let _ = fs::write(&self.termination_log, message);
    }
}

/// Starts the program, and a thread that reaps it and all orphans.
fn start(command: &[OsString], events: Sender<Event>) -> io::Result<u32> {
    let (name, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    system::adopt_orphans();
    let program = Command::new(name).args(arguments).spawn()?.id();
    thread::spawn(move || {
        while let Some(reaped) = system::reap() {
            if reaped.process == program {
                let _ = events.send(Event::ProgramEnded(reaped.status));
            }
        }
        let _ = events.send(Event::NoChildLeft);
    });
    Ok(program)
}
