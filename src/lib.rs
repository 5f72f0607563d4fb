//! Regatta, a job server for machine-learning and batch work on Kubernetes.
//!
//! The stable interfaces are the REST API, the command line and the settings. This library only holds the program.

mod app;
mod background;
mod cli;
mod db;
mod files;
mod http;
mod server;
mod web;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[derive(Parser)]
#[command(name = "regatta", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Server(server::Command),
    #[command(flatten)]
    Client(cli::Command),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `regatta` command with this process's arguments.
pub fn run() -> ExitCode {
    // Left to choose, rustls panics at the first connection if a dependency ever brings in a second provider.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let command = Arguments::parse().command;
    let outcome = tokio::runtime::Runtime::new()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let outcome = match command {
                Command::Server(command) => {
                    runtime.block_on(command.run()).map(|()| ExitCode::SUCCESS)
                }
                Command::Client(command) => runtime.block_on(command.run()),
                Command::Completions { shell } => {
                    let mut script = Vec::new();
                    clap_complete::generate(
                        shell,
                        &mut Arguments::command(),
                        "regatta",
                        &mut script,
                    );
                    std::io::stdout()
                        .write_all(&script)
                        .map(|()| ExitCode::SUCCESS)
                        .map_err(Into::into)
                }
            };
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        // What a shell reports for a program whose reader has left, as in `regatta list | head`.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::from(141);
        }
        eprintln!("regatta: {error:#}");
        ExitCode::FAILURE
    })
}
