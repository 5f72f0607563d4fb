//! Regatta, a job server for machine-learning and batch work on Kubernetes.
//!
//! The stable interfaces are the REST API, the command line and the settings. This library only
//! holds the program.

mod app;
mod background;
mod cli;
mod db;
mod files;
mod http;
mod server;
mod web;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// What a shell reports for a program whose reader has left, as in `regatta list | head`.
const BROKEN_PIPE_STATUS: u8 = 141;
/// Spare threads take work in turns and each holds memory of its own. With Tokio's ten seconds, a
/// trickle of work would keep all the threads of the last burst.
const SPARE_THREAD_LIFE: Duration = Duration::from_secs(1);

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
    Completions {
        /// The shell that you use
        shell: clap_complete::Shell,
    },
}

/// Runs the `regatta` command with this process's arguments.
pub fn run() -> ExitCode {
    run_with_idle_hook(|| {})
}

/// Does what [`run`] does, and has each worker thread call `on_idle` before it sleeps.
pub fn run_with_idle_hook(on_idle: fn()) -> ExitCode {
    // Left to choose, rustls panics at the first connection if a dependency ever brings in a second
    // provider.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let matches = cli::with_examples(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run_in_runtime(arguments.command, on_idle) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::from(BROKEN_PIPE_STATUS),
        Err(error) => {
            eprintln!("regatta: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_in_runtime(command: Command, on_idle: fn()) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_keep_alive(SPARE_THREAD_LIFE)
        .on_thread_park(on_idle)
        .build()?;
    let outcome = match command {
        Command::Server(command) => runtime.block_on(command.run()).map(|()| ExitCode::SUCCESS),
        Command::Client(command) => runtime.block_on(command.run()),
        Command::Completions { shell } => print_completions(shell),
    };
    // Dropping the runtime would wait for blocking tasks that may never end.
    runtime.shutdown_background();
    outcome
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, so it writes to memory first.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "regatta", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns what is missing from the help of a command and of those below it.
    fn gaps(command: &clap::Command, path: &str) -> Vec<String> {
        let mut gaps_found = Vec::new();
        for argument in command
            .get_arguments()
            .filter(|argument| argument.get_help().is_none())
        {
            gaps_found.push(format!("{path}: {}", argument.get_id()));
        }
        for child in command.get_subcommands() {
            let path = format!("{path} {}", child.get_name());
            let help = child
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            let examples: Vec<&str> = help
                .lines()
                .filter(|line| line.starts_with("  regatta "))
                .collect();
            if child.get_about().is_none() || examples.is_empty() {
                gaps_found.push(path.clone());
            }
            for example in examples {
                assert!(
                    example.trim().starts_with(&path),
                    "{example} is in the help of {path}"
                );
                if let Err(error) = Arguments::try_parse_from(shlex::split(example).unwrap()) {
                    panic!("{example}: {error}");
                }
            }
            gaps_found.extend(gaps(child, &path));
        }
        gaps_found
    }

    #[test]
    fn every_command_and_flag_has_help_and_every_command_an_example_that_parses() {
        let regatta = cli::with_examples(Arguments::command());
        let refused_by_server =
            ["grant", "token", "secret", "webhook"].map(|name| format!("regatta {name} update"));
        assert_eq!(gaps(&regatta, "regatta"), refused_by_server);
    }
}
