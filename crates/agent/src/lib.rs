//! The agent starts a job's command inside its pod, and moves files for the executor.
//!
//! It needs nothing of the image, and has no token and no route to the server. It runs twice:
//!
//! - As `run`, it is the container's command. The [`supervisor`] waits until the job's files are in
//!   place, starts the program, and keeps the container alive until its results have been taken.
//! - As `serve`, it is started by the executor through the API server's exec. The [`service`] answers
//!   the requests of [`wire`] on its standard input and output.
//!
//! The two share nothing but a few [`state`] files, so a connection can break and be made again at
//! any time, and by another executor.

mod command_line;
mod folders;
mod service;
mod state;
mod supervisor;
mod system;
pub mod wire;
mod writers;

pub use command_line::main;
pub use supervisor::{CANNOT_START, NOT_STORED};

/// The agent as a static program for Linux. It is empty where none could be built.
pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/program"));
/// The static program that runs the agent from parts named `/regatta/agent/part-N`.
pub static LOADER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/loader"));
