//! Runs the job's program as a child, so that it behaves as if it were the container's command.
//!
//! The container's *termination message* tells the executor what an exit code cannot. It is in the
//! pod's status, so it reaches even an executor that has never spoken to this agent.

use std::collections::HashSet;
use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use crate::command_line::OWN_FAULT;
use crate::folders;
use crate::marks;
use crate::meter::Meter;
use crate::relay::{Relay, Relayed};
use crate::sampler::Sampler;
use crate::state::{Mark, State};
use crate::system::{self, SIGKILL, SIGTERM};
use crate::writers::{self, Interrupted};

/// A termination message begins like this if the program was never started.
pub const CANNOT_START: &str = "the agent cannot start the program";
/// A termination message begins like this if the executor has not taken the program's results.
pub const NOT_STORED: &str = "its outputs and checkpoints were not all stored";
/// A termination message ends like this if the program has asked to wait in its queue again.
pub const REQUEUED: &str = "it has asked to be requeued";
/// The program asks for that by sending this signal to the process that this variable names.
pub const REQUEUE_SIGNAL: c_int = system::SIGVTALRM;
pub const SUPERVISOR_VARIABLE: &str = "REGATTA_SUPERVISOR";

/// Once the program has ended, the container waits this long for an executor.
const LONGEST_WAIT_FOR_RELEASE: Duration = Duration::from_secs(3600);
/// How often a mark is looked for, and how often open files are while the program is stopping.
const TICK: Duration = Duration::from_millis(10);
/// After a crash, files that were changed this recently may be half written.
const BEFORE_A_CRASH: Duration = Duration::from_secs(1);
/// Container runtimes give this code to a command that cannot be executed.
const START_ERROR: u8 = 128;

/// The container waits this long at most for its last output to be stored.
const LONGEST_LINGER: Duration = Duration::from_secs(30);
/// A container that is being stopped ends this long before it would be killed and lose its exit code.
const BEFORE_THE_KILL: Duration = Duration::from_millis(500);

enum Event {
    Signal(c_int),
    ProgramEnded(ExitStatus),
    NoChildLeft,
}

struct Program {
    process: u32,
    relay: Option<Relay>,
}

struct Ending {
    status: ExitStatus,
    half_written: HashSet<PathBuf>,
    /// When the container will be killed, if it is being stopped and that is soon.
    killed_at: Option<Instant>,
    was_stopped: bool,
    is_requeued: bool,
}

#[derive(Default)]
pub struct Supervisor {
    pub termination_log: PathBuf,
    /// The job's grace period. A pod that hands results over has a longer one.
    pub grace: Duration,
    /// When the program is stopped, its children are waited for too. A shell has passed the signal
    /// on to them, and they may still be saving their work.
    pub awaits_all: bool,
    pub marks_output: bool,
    pub has_gpus: bool,
    pub offers_requeue: bool,
    /// If the program fails by itself, the container stays for this long, or until it is stopped.
    pub hold: Duration,
    /// With this, the program starts only when the executor has put the job's files in place.
    pub state: Option<State>,
    /// The container ends only when the executor has taken the program's results.
    pub hands_over: bool,
    /// The checkpoints of the job that this one resumes, where both are on a volume.
    pub resumed_folder: Option<PathBuf>,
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

        if let Some(state) = &self.state
            && let Some(code) = self.wait_for_files(state, &inbox)?
        {
            return Ok(code);
        }
        if let Some(folder) = &self.resumed_folder
            && let Err(error) = folders::resume_from(folder)
        {
            self.tell(&format!(
                "{CANNOT_START}: the checkpoints to resume from could not be copied: {error}"
            ));
            return Ok(OWN_FAULT);
        }
        if self.hands_over {
            self.tell(&format!("{NOT_STORED}: its container ended too soon"));
        }
        let meter = Meter::of_own_container();
        let earlier_kills = meter.memory_kills();
        let program = match self.start(command, events) {
            Ok(program) => program,
            Err(error) => {
                let name = command.first().cloned().unwrap_or_default();
                self.tell(&format!("{CANNOT_START}: {}: {error}", name.display()));
                return Ok(START_ERROR);
            }
        };

        let ending = self.follow(program.process, &inbox)?;
        let ended_at = SystemTime::now();
        let code = if ending.is_requeued {
            128 + SIGTERM as u8
        } else {
            system::exit_code(ending.status)
        };
        let is_held = code != 0 && !ending.was_stopped && !self.hold.is_zero();
        let held_until = Instant::now() + self.hold;
        let relayed = program.relay.and_then(Relay::finish);
        if let Some(state) = &self.state {
            if is_held {
                // Without a cgroup of its own, the container would count other programs' kills.
                let was_killed = self.marks_output && meter.memory_kills() > earlier_kills;
                let mark = if was_killed {
                    Mark::HeldOutOfMemory
                } else {
                    Mark::Held
                };
                let _ = state.set(mark, &code.to_string());
            }
            let noted = state.set_paths(Mark::Ended, &ending.half_written);
            if self.hands_over {
                self.hand_over(state, noted);
            }
        }
        if ending.is_requeued {
            self.add_line(REQUEUED);
        }
        if self.state.is_some() || relayed.is_some() {
            self.add_line(&marks::ended_at(ended_at));
        }
        if let Some(relayed) = relayed {
            self.close_log(&relayed, &ending);
        }
        if is_held {
            wait_for_stop(&inbox, held_until);
        }
        Ok(code)
    }

    /// Returns an exit code if the container has to end before its program has started.
    fn wait_for_files(&self, state: &State, inbox: &Receiver<Event>) -> io::Result<Option<u8>> {
        // These may be left from an earlier start of this container.
        for mark in [
            Mark::Ended,
            Mark::Released,
            Mark::Held,
            Mark::HeldOutOfMemory,
        ] {
            state.clear(mark);
        }
        folders::create_all()?;
        while !state.has(Mark::Ready) {
            if let Some(trouble) = state.read(Mark::Released) {
                self.tell(&format!("{CANNOT_START}: {trouble}"));
                return Ok(Some(OWN_FAULT));
            }
            if let Ok(Event::Signal(SIGTERM)) = inbox.recv_timeout(TICK) {
                return Ok(Some(128 + SIGTERM as u8));
            }
        }
        Ok(None)
    }

    /// Starts the program, and a thread that reaps it and all orphans.
    fn start(&self, words: &[OsString], events: Sender<Event>) -> io::Result<Program> {
        let (name, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(name);
        command.args(arguments);
        if self.offers_requeue {
            command.env(SUPERVISOR_VARIABLE, std::process::id().to_string());
        }
        let mut relay = None;
        if self.marks_output {
            // One pipe for both keeps their order, without which no byte could be counted.
            let sampler = Sampler::start(Meter::of_own_container(), self.has_gpus);
            let (started, pipe) = Relay::start(sampler, self.state.clone())?;
            command.stdout(pipe.try_clone()?).stderr(pipe);
            relay = Some(started);
            // A signal that the program sends to its whole group is not meant for the agent.
            command.process_group(0);
        }
        system::adopt_orphans();
        let process = command.spawn()?.id();
        thread::spawn(move || {
            while let Some(reaped) = system::reap() {
                if reaped.process == process {
                    let _ = events.send(Event::ProgramEnded(reaped.status));
                }
            }
            let _ = events.send(Event::NoChildLeft);
        });
        Ok(Program { process, relay })
    }

    /// Passes signals on until the program has ended.
    fn follow(&self, program: u32, inbox: &Receiver<Event>) -> io::Result<Ending> {
        let mut killed_at = None;
        let status = loop {
            match inbox.recv().map_err(io::Error::other)? {
                Event::Signal(SIGTERM) if self.hands_over => return Ok(self.stop(program, inbox)),
                Event::Signal(REQUEUE_SIGNAL) if self.offers_requeue && killed_at.is_none() => {
                    return Ok(Ending {
                        is_requeued: true,
                        ..self.stop(program, inbox)
                    });
                }
                Event::Signal(REQUEUE_SIGNAL) if self.offers_requeue => {}
                Event::Signal(SIGTERM) if killed_at.is_none() => {
                    killed_at = Instant::now().checked_add(self.grace);
                    system::send(program, SIGTERM);
                }
                // A shell in the agent's own group sends SIGTERM back to it.
                Event::Signal(SIGTERM) | Event::NoChildLeft => {}
                Event::Signal(number) => system::send(program, number),
                Event::ProgramEnded(status) => break status,
            }
        };
        if self.awaits_all && killed_at.is_some() {
            inbox
                .iter()
                .find(|event| matches!(event, Event::NoChildLeft));
        }
        let has_crashed = status.code().is_none_or(|code| code > 128);
        let mut half_written = HashSet::new();
        if has_crashed && self.hands_over {
            half_written = folders::checkpoints(|file| {
                let age = file.modified().ok().and_then(|time| time.elapsed().ok());
                age.unwrap_or_default() < BEFORE_A_CRASH
            });
        }
        Ok(Ending {
            status,
            half_written,
            killed_at,
            was_stopped: killed_at.is_some(),
            is_requeued: false,
        })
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
                Some(status) if !self.awaits_all => break status,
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
                Ok(Event::Signal(REQUEUE_SIGNAL)) if self.offers_requeue => {}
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
            killed_at: None,
            was_stopped: true,
            is_requeued: false,
        }
    }

    /// Keeps the container alive until the executor has taken the results.
    fn hand_over(&self, state: &State, noted_end: io::Result<()>) {
        let trouble = match noted_end {
            Ok(()) => wait_for_release(state),
            Err(error) => format!("the agent cannot write to its own folder: {error}"),
        };
        let message = fs::read_to_string(&self.termination_log).unwrap_or_default();
        if !trouble.is_empty() {
            self.tell(&format!("{NOT_STORED}: {trouble}"));
        } else if message.starts_with(NOT_STORED) {
            self.tell("");
        }
    }

    /// Adds the total to the termination message, and lets the runtime catch up with the output.
    fn close_log(&self, relayed: &Relayed, ending: &Ending) {
        self.add_line(&relayed.total());
        let latest = Instant::now() + LONGEST_LINGER;
        let before_kill = ending.killed_at.map(|time| time - BEFORE_THE_KILL);
        relayed.linger(before_kill.map_or(latest, |time| time.min(latest)));
    }

    fn add_line(&self, line: &str) {
        let message = File::options().append(true).open(&self.termination_log);
        let _ = message.and_then(|mut file| write!(file, "\n{line}"));
    }

    fn tell(&self, message: &str) {
        let _ = fs::write(&self.termination_log, message);
    }
}

fn wait_for_stop(inbox: &Receiver<Event>, deadline: Instant) {
    while let Ok(event) = inbox.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
        if matches!(event, Event::Signal(SIGTERM)) {
            return;
        }
    }
}

/// Returns what kept the results from being stored, which is empty if nothing did.
fn wait_for_release(state: &State) -> String {
    let began = Instant::now();
    while began.elapsed() < LONGEST_WAIT_FOR_RELEASE {
        if let Some(trouble) = state.read(Mark::Released) {
            return trouble;
        }
        thread::sleep(TICK);
    }
    "no executor came for them within an hour of the program's end".to_owned()
}
