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

use crate::slurm::{STEP_VARIABLE, WARN_SCRIPT, WARN_STEPS, WARN_VARIABLE};
use crate::system::{self, SIGABRT, SIGCONT, SIGHUP, SIGKILL, SIGSTOP};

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

    fn has_variable_named(&self, name: &str) -> bool {
        let variables = self.read("environ");
        let mut variables = variables.split(|byte| *byte == 0);
        variables.any(|one| one.split(|byte| *byte == b'=').next() == Some(name.as_bytes()))
    }

    fn parent(&self) -> Option<Process> {
        let id = field_of_stat(&self.folder, 1);
        Some(Process {
            id: id.parse().ok()?,
            folder: Path::new("/proc").join(id),
        })
    }

    /// The agent's mode is its first argument, or on the local back end its second.
    fn has_mode(&self, mode: &str) -> bool {
        let words = self.read("cmdline");
        words
            .split(|byte| *byte == 0)
            .take(3)
            .any(|word| word == mode.as_bytes())
    }

    fn is_python(&self) -> bool {
        let program = self.program().unwrap_or_default();
        let name = program.file_name().unwrap_or_default();
        name.as_bytes().starts_with(b"python")
    }
}

/// Returns the id of the POSIX session that the process in this folder of `/proc` is in.
pub fn posix_session(folder: &Path) -> String {
    field_of_stat(folder, 3)
}

/// The fields are counted from the one after the program's name, which may hold anything.
fn field_of_stat(folder: &Path, position: usize) -> String {
    let stat = fs::read(folder.join("stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let mut fields = after_name.split_whitespace();
    fields.nth(position).unwrap_or_default().to_owned()
}

pub fn kill_children() {
    for process in all() {
        if process
            .parent()
            .is_some_and(|parent| parent.id == std::process::id())
        {
            system::send(process.id, SIGKILL);
        }
    }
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
///
/// A Slurm job wants the signal either in its script or in its tasks. Those get it through `srun`, and so
/// on all pods at the same moment, which matters to a handler that waits for the other ranks.
pub fn signal_handlers(signal: c_int) {
    let agent = fs::read_link("/proc/self/exe").ok();
    let is_agent = |process: &Process| process.program() == agent;
    let target = env::var(WARN_VARIABLE).unwrap_or_default();
    let is_meant = |process: &Process| match target.as_str() {
        WARN_STEPS | WARN_SCRIPT if process.has_variable_named(STEP_VARIABLE) => false,
        WARN_STEPS => is_agent(process) && process.has_mode("srun"),
        WARN_SCRIPT => {
            !is_agent(process)
                && process
                    .parent()
                    .is_some_and(|it| is_agent(&it) && it.has_mode("peer"))
        }
        _ => !is_agent(process),
    };
    for process in of_container() {
        if process.has_handler_for(signal)
            && !process.has_variable_named(POSIX_SESSION_VARIABLE)
            && is_meant(&process)
        {
            system::send(process.id, signal);
        }
    }
}

/// Signals those of this process's descendants that have a handler for the signal.
pub fn signal_handlers_below(signal: c_int) {
    let is_own = |process: &Process| {
        let mut ancestors = std::iter::successors(process.parent(), Process::parent);
        ancestors.any(|ancestor| ancestor.id == std::process::id())
    };
    let found: Vec<Process> = all()
        .filter(|it| it.has_handler_for(signal) && is_own(it))
        .collect();
    for process in found {
        system::send(process.id, signal);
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
