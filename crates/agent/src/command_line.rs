//! Reads the agent's arguments. Regatta writes them, but for those of the last three modes.
//!
//! ```text
//! run      OPTION... -- PROGRAM ARGUMENT...      the container's command
//! serve    STATE                                 answers the executor
//! exec     NAME=VALUE... -- PROGRAM ARGUMENT...  becomes a session's command
//! hang-up  NAME=VALUE                            ends what a broken session has left
//! host     STATE PROGRAM ARGUMENT...             offers an interactive job's command
//! attach   STATE                                 runs that command
//! send     PATH                                  copies out of the container
//! receive  PATH NAME                             copies into it
//! peer     -- PROGRAM ARGUMENT...                waits for the run's other pods, and serves them
//! tasks                                          runs a step's tasks on this pod
//! srun, scontrol, remote-shell ARGUMENT...       what the job's own programs call
//! ```
//!
//! An agent from an image may be older than its executor, so unknown options are passed over.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use crate::peers::{listener, remote_shell, tasks};
use crate::service::Service;
use crate::slurm::{scontrol, srun};
use crate::state::State;
use crate::supervisor::Supervisor;
use crate::{copy, processes, system, terminal};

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
            let (options, command) = split_at_dashes(rest);
            supervisor_of(options)?.run(command)
        }
        [mode, rest @ ..] if mode == "exec" => {
            let (options, command) = split_at_dashes(rest);
            exec(options, command)
        }
        [mode, variable] if mode == "hang-up" => {
            processes::hang_up(variable);
            Ok(0)
        }
        [mode, state, command @ ..] if mode == "host" => terminal::host(&State::at(state), command),
        [mode, state] if mode == "attach" => terminal::attach(&State::at(state)),
        [mode, path] if mode == "send" => {
            let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            let left_out = copy::send(path.as_ref(), &mut BufWriter::new(output))?;
            for sentence in &left_out {
                eprintln!("regatta-agent: left out {sentence}");
            }
            Ok(u8::from(!left_out.is_empty()))
        }
        [mode, path, name] if mode == "receive" => {
            copy::receive(&copy::target(path.as_ref(), name), &mut io::stdin().lock())
                .inspect_err(|_| system::discard_input())?;
            Ok(0)
        }
        [mode, rest @ ..] if mode == "peer" => {
            // The words before the mode start the agent, whichever program holds it.
            let mut agent: Vec<OsString> = std::env::args_os().collect();
            agent.truncate(agent.len() - arguments.len());
            listener::run(agent, split_at_dashes(rest).1)
        }
        [mode] if mode == "tasks" => tasks::run(),
        [mode, rest @ ..] if mode == "remote-shell" => remote_shell::run(rest),
        [mode, rest @ ..] if mode == "srun" => Ok(as_slurm_command(mode, rest, srun::run)),
        [mode, rest @ ..] if mode == "scontrol" => Ok(as_slurm_command(mode, rest, scontrol::run)),
        _ => Err(io::Error::other("only Regatta starts this program")),
    }
}

/// Runs one of Slurm's commands, which fail as those do.
fn as_slurm_command(
    name: &OsStr,
    arguments: &[OsString],
    run: fn(&[String]) -> Result<u8, String>,
) -> u8 {
    let words: Option<Vec<String>> = arguments
        .iter()
        .map(|word| word.to_str().map(str::to_owned))
        .collect();
    let words = words.ok_or_else(|| "an argument is not valid UTF-8".to_owned());
    words.and_then(|words| run(&words)).unwrap_or_else(|why| {
        eprintln!("{}: error: {why}", name.display());
        1
    })
}

fn split_at_dashes(words: &[OsString]) -> (&[OsString], &[OsString]) {
    let mut parts = words.splitn(2, |word| word == "--");
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    )
}

fn exec(options: &[OsString], words: &[OsString]) -> io::Result<u8> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.env(
        processes::POSIX_SESSION_VARIABLE,
        processes::posix_session("/proc/self".as_ref()),
    );
    for (name, value) in options
        .iter()
        .filter_map(|option| option.to_str()?.split_once('='))
    {
        match (name, value.split_once('x')) {
            // A container runtime sizes the terminal only after the command has started.
            ("--size", Some((columns, rows))) => {
                system::set_terminal_size(columns.parse().unwrap_or(0), rows.parse().unwrap_or(0));
            }
            _ => {
                command.env(name, value);
            }
        }
    }
    command.args(arguments);
    if !options.iter().any(|option| option == "--piped") {
        return Ok(cannot_run(program, &command.exec()));
    }
    let ending = command.status();
    system::discard_input();
    Ok(ending.map_or_else(|error| cannot_run(program, &error), system::exit_code))
}

/// Says why a session's program cannot be run, and returns the exit code that a shell would give.
pub fn cannot_run(program: &OsStr, error: &io::Error) -> u8 {
    if error.kind() == io::ErrorKind::NotFound {
        eprintln!("regatta-agent: {}: not found", program.display());
        return 127;
    }
    eprintln!("regatta-agent: {}: {error}", program.display());
    126
}

fn seconds(value: &str) -> io::Result<Duration> {
    value
        .parse()
        .map(Duration::from_secs)
        .map_err(io::Error::other)
}

fn supervisor_of(options: &[OsString]) -> io::Result<Supervisor> {
    let mut supervisor = Supervisor::default();
    for option in options {
        let option = option.to_string_lossy();
        let (name, value) = option.split_once('=').unwrap_or((&option, ""));
        match name {
            "--termination-log" => supervisor.termination_log = value.into(),
            "--grace" => supervisor.grace = seconds(value)?,
            "--hold" => supervisor.hold = seconds(value)?,
            "--gpus" => supervisor.has_gpus = true,
            "--offer-requeue" => supervisor.offers_requeue = true,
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
