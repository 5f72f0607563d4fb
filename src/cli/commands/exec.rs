//! `regatta exec`, which runs a command in a running job.

use std::process::ExitCode;

use regatta_client::Client;
use regatta_model::session::SessionRequest;

use crate::cli::job_names;
use crate::cli::output::note;
use crate::cli::session::{self, Ending, Input, terminal};

/// Without arguments and without input, these end at once and say nothing.
const PROMPTS: [&str; 6] = ["sh", "bash", "zsh", "python", "python3", "ipython"];

#[derive(clap::Args)]
pub struct Exec {
    /// Pass this input on to the command
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal, and this input
    #[arg(short, long)]
    tty: bool,
    /// Which task, where the job has several
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    #[arg(help = job_names::HELP)]
    pub id: String,
    /// The program and its arguments. One argument with spaces in it is run by a shell. Without any, this opens a shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        let is_shell = self.command.is_empty();
        let terminal = terminal::describe(self.tty || is_shell);
        let input = match (self.stdin || self.tty || is_shell, &terminal) {
            (false, _) => Input::None,
            (true, None) => Input::Pipe,
            (true, Some(_)) => Input::Terminal,
        };
        if input == Input::None
            && matches!(self.command.as_slice(), [program] if PROMPTS.contains(&program.as_str()))
        {
            note("this command gets no input; add -it for a terminal, or -i for a pipe");
        }
        let command = match self.command.as_slice() {
            [] => session::shell(),
            [script] if script.contains(char::is_whitespace) => {
                vec!["/bin/sh".to_owned(), "-c".to_owned(), script.clone()]
            }
            words => words.to_vec(),
        };
        let request = SessionRequest::Exec {
            command,
            stdin: input != Input::None,
            terminal,
        };
        request.validate().map_err(anyhow::Error::msg)?;
        let link = client.open_session(&self.id, self.task, &request).await?;
        let (Ending::CommandExited(code) | Ending::Signalled(code)) =
            session::converse(link, input).await?;
        Ok(ExitCode::from(code))
    }
}
