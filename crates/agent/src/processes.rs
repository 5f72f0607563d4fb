//! Finds processes of the container, and signals them.
//!
//! This reads `/proc`, so on other systems than Linux it finds none.

use std::ffi::{OsStr, c_int};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::system::{self, SIGABRT, SIGCONT, SIGHUP, SIGSTOP};

/// With this variable, Python prints the stacks of all its threads when it gets SIGABRT.
pub const STACKS_VARIABLE: &str = "PYTHONFAULTHANDLER";
/// A user's command inherits the id of the POSIX session in which it began.
pub const POSIX_SESSION_VARIABLE: &str = "REGATTA_POSIX_SESSION";
/// On the local back end, this variable tells one pod's processes from another's.
const ROOT_VARIABLE: &str = "REGATTA_ROOT";
const LONGEST_DUMP: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(10);

pub struct Process {
    id: u32,
    pub folder: PathBuf,
}

pub fn all() -> impl Iterator<Item = Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some(Process {
            id: entry.file_name().to_str()?.parse().ok()?,
            folder: entry.path(),
        })
    })
}

impl Process {
    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.folder.join(file)).unwrap_or_default()
    }

    fn has_variable(&self, assignment: &[u8]) -> bool {
        let variables = self.read("environ");
        variables
            .split(|byte| *byte == 0)
            .any(|one| one == assignment)
    }

    /// Tells whether the process has this variable just as the agent has, if the agent has it.
    fn shares_variable(&self, name: &str) -> bool {
        env::var_os(name).is_none_or(|value| {
            self.has_variable(&[name.as_bytes(), b"=", value.as_bytes()].concat())
        })
    }

    fn program(&self) -> Option<PathBuf> {
        fs::read_link(self.folder.join("exe")).ok()
    }

    fn has_handler_for(&self, signal: c_int) -> bool {
        let status = self.read("status");
        let status = String::from_utf8_lossy(&status);
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        let mask = caught.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        (1..=64).contains(&signal) && mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
    }

    fn is_of_a_session(&self) -> bool {
        let variables = self.read("environ");
        let mut variables = variables.split(|byte| *byte == 0);
        variables.any(|one| one.starts_with(POSIX_SESSION_VARIABLE.as_bytes()))
    }

    fn is_python(&self) -> bool {
        let program = self.program().unwrap_or_default();
        let name = program.file_name().unwrap_or_default();
        name.as_bytes().starts_with(b"python")
    }
}

/// Returns the id of the POSIX session that the process in this folder of `/proc` is in.
pub fn posix_session(folder: &Path) -> String {
    let stat = fs::read_to_string(folder.join("stat")).unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    after_name
        .split_whitespace()
        .nth(3)
        .unwrap_or_default()
        .to_owned()
}

/// Sends SIGHUP to the processes that have this variable, as a terminal does that is closed. Those
/// that have left their POSIX session, as tmux does, are spared.
pub fn hang_up(assignment: &OsStr) {
    for process in all().filter(|process| process.has_variable(assignment.as_bytes())) {
        let unmoved = format!(
            "{POSIX_SESSION_VARIABLE}={}",
            posix_session(&process.folder)
        );
        if process.has_variable(unmoved.as_bytes()) {
            system::send(process.id, SIGHUP);
        }
    }
}

fn of_container() -> impl Iterator<Item = Process> {
    let own_cgroup = fs::read("/proc/self/cgroup").unwrap_or_default();
    all().filter(move |process| {
        process.read("cgroup") == own_cgroup && process.shares_variable(ROOT_VARIABLE)
    })
}

/// Signals the job's processes that have a handler for the signal. It would kill the others, such as
/// the shell that has started the program.
pub fn signal_handlers(signal: c_int) {
    let agent = fs::read_link("/proc/self/exe").ok();
    for process in of_container() {
        if process.has_handler_for(signal)
            && process.program() != agent
            && !process.is_of_a_session()
        {
            system::send(process.id, signal);
        }
    }
}

/// Returns the job's Python processes, the youngest first. The oldest may take the container along.
fn pythons() -> Vec<Process> {
    if env::var_os(STACKS_VARIABLE).is_none_or(|value| value.is_empty()) {
        return Vec::new();
    }
    let mut found: Vec<Process> = of_container()
        .filter(|process| process.is_python() && process.shares_variable(STACKS_VARIABLE))
        .collect();
    found.sort_by_key(|process| std::cmp::Reverse(process.id));
    found
}

/// Stops the Python processes where they are, so that none reacts to another's end.
pub fn freeze_pythons() {
    for process in pythons() {
        system::send(process.id, SIGSTOP);
    }
}

/// Has each Python process print its stacks and end. They take turns, since they share one pipe.
pub fn dump_stacks() {
    for process in pythons() {
        let words = process.read("cmdline");
        let command = String::from_utf8_lossy(&words).replace(['\0', '\n'], " ");
        let command: String = command.trim().chars().take(200).collect();
        if let Ok(mut errors) = File::options()
            .append(true)
            .open(process.folder.join("fd/2"))
        {
            let heading = format!(
                "\nregatta-agent: the stacks of process {} ({command})\n",
                process.id
            );
            let _ = errors.write_all(heading.as_bytes());
        }
        system::forbid_core_dump(process.id);
        system::send(process.id, SIGABRT);
        system::send(process.id, SIGCONT);
        let began = Instant::now();
        while process.program().is_some() && began.elapsed() < LONGEST_DUMP {
            thread::sleep(TICK);
        }
    }
}
