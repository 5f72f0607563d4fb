//! Follows `docs/guide/tutorial.md` as a reader would, and checks that the reader sees what the
//! page shows.
//!
//! The page keeps to these conventions:
//!
//! - In a `console` block, a line that starts with `$ ` is a command, and the lines after it are
//!   its output. The first command is `regatta dev`, and the others run in one shell while that
//!   server is up.
//! - A command must succeed, unless the next command is `echo $?`, which shows its exit code.
//! - In output, a line of `...` stands for any number of lines, and ` ...` at the end of a line for
//!   the rest of it. Ids, ages, the password, the port and the widths of columns may differ.
//! - A `yaml` block is a file for the reader to save. Its first line is a comment that holds the
//!   file's name.

use std::path::Path;
use std::sync::LazyLock;

use nix::sys::signal::Signal;
use regex::Regex;
use tempfile::TempDir;

use crate::support::process::{BINARY, Process, command_at, regatta};

const PAGE: &str = include_str!("../../docs/guide/tutorial.md");
const SHOW_EXIT_CODE: &str = "echo $?";

/// The script prints this after each command, followed by the command's exit code.
const END_OF_COMMAND: &str = "--- exit code ";

/// A reader types more slowly than the scheduler decides, but a script does not. This waits until
/// no job has the reason that it was submitted with.
const WAIT_FOR_SCHEDULER: &str =
    "while regatta list | grep -q 'Waiting in its queue'; do sleep 0.1; done\n";

/// Matches a job's id, an age in seconds, the generated password and the server's address.
static VARYING_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\b(j[0-9a-z]{11}|[0-9]+s|[0-9a-f]{24}|127\.0\.0\.1:[0-9]+)\b").unwrap()
});

/// Matches the sentence in which a command says why its job has not started. It appears only on a
/// slow machine.
static PROGRESS_NOTE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^regatta: [A-Z]").unwrap());

/// A command on the page, and the output that the page shows for it.
struct Step {
    command: &'static str,
    shown: Vec<&'static str>,
}

/// What a command did when the test ran it.
struct Outcome {
    printed: String,
    exit_code: i32,
}

/// Gives the contents of the page's code blocks in one language.
fn code_blocks(language: &str) -> Vec<&'static str> {
    let opening = format!("{language}\n");
    let blocks = PAGE.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| block.strip_prefix(opening.as_str()))
        .collect()
}

fn read_steps() -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for line in code_blocks("console").into_iter().flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push(Step {
                command,
                shown: Vec::new(),
            }),
            None => steps
                .last_mut()
                .expect("output must follow a command")
                .shown
                .push(line),
        }
    }
    steps
}

fn save_files(folder: &Path) {
    for contents in code_blocks("yaml") {
        let first_line = contents.lines().next().unwrap_or_default();
        let name = first_line
            .strip_prefix("# ")
            .expect("a yaml block must start with its file's name in a comment");
        std::fs::write(folder.join(name), contents).unwrap();
    }
}

fn write_script(steps: &[Step]) -> String {
    // A terminal shows stdout and stderr together.
    let mut script = String::from("exec 2>&1\n");
    for step in steps {
        if step.command.starts_with("regatta why ") {
            script.push_str(WAIT_FOR_SCHEDULER);
        }
        script.push_str(step.command);
        // The subshell restores the exit code, since the next command may show it.
        script.push_str(&format!(
            "\ncode=$?; echo \"{END_OF_COMMAND}$code\"; (exit $code)\n"
        ));
    }
    script
}

/// Runs the steps in one shell, so that the later ones can use the variables that the earlier ones
/// set.
async fn run_in_shell(steps: &[Step], home: &Path) -> Vec<Outcome> {
    let binary_folder = Path::new(BINARY).parent().unwrap();
    let search_path = format!(
        "{}:{}",
        binary_folder.display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = command_at(Path::new("bash"), home);
    shell
        .env("PATH", search_path)
        .arg("-c")
        .arg(write_script(steps));
    let transcript = Process::run(&mut shell).await.stdout;

    let mut outcomes = Vec::new();
    let mut printed = String::new();
    for line in transcript.lines() {
        if let Some(exit_code) = line.strip_prefix(END_OF_COMMAND) {
            outcomes.push(Outcome {
                printed: std::mem::take(&mut printed),
                exit_code: exit_code.parse().unwrap(),
            });
        } else {
            printed.push_str(line);
            printed.push('\n');
        }
    }
    assert_eq!(
        outcomes.len(),
        steps.len(),
        "the shell did not run every command:\n{transcript}"
    );
    outcomes
}

/// Masks the parts of a line that differ from one reader to the next.
fn normalise(line: &str) -> String {
    let masked = VARYING_TEXT.replace_all(line, "*");
    let words: Vec<&str> = masked.split_whitespace().collect();
    words.join(" ")
}

fn line_matches(shown: &str, printed: &str) -> bool {
    match shown.strip_suffix(" ...") {
        Some(beginning) => normalise(printed).starts_with(normalise(beginning).as_str()),
        None => normalise(printed) == normalise(shown),
    }
}

fn lines_match(shown: &[&str], printed: &[&str]) -> bool {
    let Some((first_shown, other_shown)) = shown.split_first() else {
        return printed.is_empty();
    };
    if *first_shown == "..." {
        return (0..=printed.len()).any(|skipped| lines_match(other_shown, &printed[skipped..]));
    }
    let Some((first_printed, other_printed)) = printed.split_first() else {
        return false;
    };
    line_matches(first_shown, first_printed) && lines_match(other_shown, other_printed)
}

#[track_caller]
fn assert_output_is_as_shown(step: &Step, printed: &str) {
    let printed_lines: Vec<&str> = printed
        .lines()
        .filter(|line| !PROGRESS_NOTE.is_match(line))
        .collect();
    assert!(
        lines_match(&step.shown, &printed_lines),
        "for `{}`, the tutorial shows:\n{}\n\nbut the command printed:\n{printed}",
        step.command,
        step.shown.join("\n"),
    );
}

#[tokio::test]
async fn the_commands_of_the_tutorial_do_what_it_shows() {
    let all_steps = read_steps();
    let (server_step, steps) = all_steps
        .split_first()
        .expect("the tutorial has no commands");
    assert_eq!(server_step.command, "regatta dev");
    let home = TempDir::new().unwrap();
    save_files(home.path());

    let mut server = Process::spawn(
        regatta(home.path())
            .arg("dev")
            .env("REGATTA_LISTEN", "127.0.0.1:0"),
    );
    server.url().await;
    assert_output_is_as_shown(server_step, &server.stderr());

    let outcomes = run_in_shell(steps, home.path()).await;
    for (index, step) in steps.iter().enumerate() {
        let outcome = &outcomes[index];
        assert_output_is_as_shown(step, &outcome.printed);
        let page_shows_exit_code = steps
            .get(index + 1)
            .is_some_and(|next| next.command == SHOW_EXIT_CODE);
        if !page_shows_exit_code {
            assert_eq!(
                outcome.exit_code, 0,
                "`{}` failed:\n{}",
                step.command, outcome.printed
            );
        }
    }

    // The tutorial ends with Ctrl-C.
    server.signal(Signal::SIGINT);
    assert_eq!(server.finish().await.code, Some(0));
}

#[test]
fn output_may_differ_only_where_the_conventions_allow() {
    assert!(lines_match(
        &["jzn09bm56dfm  failed  3s"],
        &["jq8614mf04mh failed 12s"]
    ));
    assert!(lines_match(
        &["...", "it needs ..."],
        &["one", "two", "it needs 4 cpu"]
    ));
    assert!(!lines_match(
        &["jzn09bm56dfm failed"],
        &["jzn09bm56dfm succeeded"]
    ));
    assert!(!lines_match(&["code 3"], &["code 4"]));
    assert!(!lines_match(&["one"], &["one", "two"]));
    assert!(!lines_match(&["...", "two"], &["one"]));
}
