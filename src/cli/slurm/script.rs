//! Reads an sbatch script, and finds its directives by Slurm's rules.

use anyhow::{anyhow, bail, ensure};
use regatta_model::input;
use regatta_model::text::{list, quoted};

use super::Directive;

const MARK: &str = "#SBATCH";
/// This is the longest command that a job can have.
const MOST_BYTES: usize = 120 << 10;
const MISSING_COMMANDS: [&str; 8] = [
    "sacct", "salloc", "sbatch", "sbcast", "scancel", "sinfo", "squeue", "sstat",
];

#[derive(Debug, PartialEq)]
pub struct Script {
    /// This has Unix line ends and no byte order mark, however the file was saved.
    pub text: String,
    pub directives: Vec<Directive>,
    pub warnings: Vec<String>,
}

/// Tells a Slurm script from a job in YAML, whose `command` may hold indented directives.
pub fn has_directives(bytes: &[u8]) -> bool {
    let text = input::to_text(bytes).unwrap_or_default();
    text.trim_start().starts_with("#!")
        && text.split(['\n', '\r']).any(|line| line.starts_with(MARK))
}

impl Script {
    pub fn read(bytes: &[u8]) -> anyhow::Result<Self> {
        let text = input::to_text(bytes).map_err(|error| anyhow!("{error}"))?;
        ensure!(
            text.len() <= MOST_BYTES,
            "the script is longer than 120 KiB; move its body to a file that --code sends"
        );
        let text = with_unix_line_ends(&text);
        ensure!(
            text.trim_start().starts_with("#!"),
            "the script's first line must name its interpreter, as in #!/bin/bash"
        );

        let mut directives = Vec::new();
        let mut unread = Vec::new();
        let mut has_seen_command = false;
        for (number, line) in (1..).zip(text.lines()) {
            let content = line.trim_start();
            match line.strip_prefix(MARK) {
                Some(rest) if !has_seen_command => {
                    let found = directives_of(rest, number)
                        .map_err(|error| anyhow!("line {number}: {error}"))?;
                    directives.extend(found);
                }
                _ if content.starts_with(MARK) => unread.push(number.to_string()),
                _ => has_seen_command |= !content.is_empty() && !content.starts_with('#'),
            }
        }
        let mut warnings = warnings_of_commands(&text);
        if !unread.is_empty() {
            warnings.push(format!(
                "line {}: as in Slurm, {MARK} is ignored where it is indented or follows a command",
                list(unread.iter().map(String::as_str))
            ));
        }
        Ok(Self {
            text: text.trim_start().to_owned(),
            directives,
            warnings,
        })
    }
}

/// A carriage return by itself ends a line only in a file that has no line feed.
fn with_unix_line_ends(text: &str) -> String {
    if text.contains('\n') {
        text.replace("\r\n", "\n")
    } else {
        text.replace('\r', "\n")
    }
}

fn directives_of(text: &str, line: usize) -> anyhow::Result<Vec<Directive>> {
    let table = super::table("");
    let words = words_of(text)?;
    let (options, rest) = table
        .read(&words)
        .map_err(|mistake| anyhow!(super::describe(mistake, &table)))?;
    if let Some(stray) = rest.first() {
        bail!(
            "{} is not an option; write --NAME=VALUE, and quote a value that holds spaces",
            quoted(stray)
        );
    }
    let line = Some(line);
    Ok(options
        .into_iter()
        .map(|option| Directive { line, option })
        .collect())
}

/// Unlike a shell, Slurm begins a comment at any `#` that is not quoted, and expands nothing.
fn words_of(text: &str) -> anyhow::Result<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut open_quote = None;
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => word.get_or_insert_default().extend(letters.next()),
            _ if open_quote == Some(letter) => open_quote = None,
            _ if open_quote.is_some() => word.get_or_insert_default().push(letter),
            '"' | '\'' => {
                open_quote = Some(letter);
                word.get_or_insert_default();
            }
            '#' => break,
            _ if letter.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(letter),
        }
    }
    ensure!(open_quote.is_none(), "a quote is not closed");
    words.extend(word.filter(|last| !last.is_empty() || !text.trim_end().ends_with('\\')));
    Ok(words)
}

/// Names the commands in the script that only a Slurm site has.
fn warnings_of_commands(text: &str) -> Vec<String> {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let commands = lines.flat_map(|line| line.split([';', '|', '&', '(', ')', '`']));
    let programs: Vec<&str> = commands
        .filter_map(|command| command.split_whitespace().next())
        .collect();
    let mut warnings = Vec::new();
    if programs.contains(&"module") {
        warnings.push("`module` cannot work here, and does nothing; the software has to be in the job's image".to_owned());
    }
    for program in MISSING_COMMANDS
        .iter()
        .filter(|name| programs.contains(name))
    {
        warnings.push(format!(
            "the script calls `{program}`, and a job has only `srun` and `scontrol`"
        ));
    }
    warnings
}
