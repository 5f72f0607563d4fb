//! The agent starts a job's command inside its pod, and moves files for the executor.
//!
//! It needs nothing of the image, and has no token and no route to the server. It runs twice:
//!
//! - As `run`, it is the container's command. The [`supervisor`] starts the program, whose output
//!   goes through the [`relay`]. For a job that moves files, it first waits until those are in place,
//!   and keeps the container alive until the results have been taken.
//! - As `serve`, it is started by the executor through the API server's exec. The [`service`] answers
//!   the requests of [`wire`] on its standard input and output.
//!
//! The two share nothing but a few [`state`] files, so a connection can break and be made again at
//! any time, and by another executor.
//!
//! A user's session starts it too: to run a command, to take up an interactive job's [`terminal`], or
//! to [`copy`] files. In a job of [`slurm`] or MPI, it starts programs on its [`peers`]. [`command_line`]
//! lists all of its modes.

mod command_line;
pub mod copy;
mod folders;
mod gpus;
pub mod marks;
pub mod meter;
pub mod peers;
mod processes;
mod relay;
pub mod sampler;
mod service;
pub mod slurm;
mod state;
mod supervisor;
mod system;
mod terminal;
pub mod wire;
mod writers;

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

pub use processes::STACKS_VARIABLE;
pub use supervisor::{CANNOT_START, NOT_STORED, REQUEUED};

/// The agent as a static program for Linux. It is empty where none could be built.
pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/program"));
/// The static program that runs the agent from parts named `/regatta/agent/part-N`.
pub static LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));

/// Does what the static program does. With `install PATH`, it writes that program to a file.
pub fn main(arguments: &[OsString]) -> ExitCode {
    match arguments {
        [mode, path] if mode == "install" => command_line::exit_with(install(path.as_ref())),
        _ => command_line::main(arguments),
    }
}

fn install(path: &Path) -> io::Result<u8> {
    if PROGRAM.is_empty() {
        return Err(io::Error::other("this build of Regatta has no agent"));
    }
    fs::write(path, PROGRAM)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))?;
    Ok(0)
}
