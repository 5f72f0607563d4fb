//! Ends the help of each command with examples of its own.

use clap::Command;

/// Each line is a command line without the word `regatta`.
const EXAMPLES: &str = include_str!("examples.txt");

pub fn with_examples(regatta: Command) -> Command {
    regatta.mut_subcommands(|command| add_examples(command, ""))
}

fn add_examples(command: Command, parents: &str) -> Command {
    let path = format!("{parents}{} ", command.get_name());
    let lines: Vec<String> = examples_of(&path)
        .map(|line| format!("\n  regatta {line}"))
        .collect();
    // Collections share their actions, and the server lets no grant, token, secret or webhook be changed.
    if lines.is_empty() {
        return command.hide(true);
    }
    let own = command.get_after_help().map(|text| format!("{text}\n\n"));
    command
        .after_help(format!(
            "{}Examples:{}",
            own.unwrap_or_default(),
            lines.concat()
        ))
        .mut_subcommands(|child| add_examples(child, &path))
}

/// `path` ends in a space.
fn examples_of(path: &str) -> impl Iterator<Item = &'static str> {
    EXAMPLES
        .lines()
        .filter(move |line| line.starts_with(path) || *line == path.trim_end())
}
