//! Scripts that call a released command line keep working.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Release;
use super::comparison::{Match, differences};
use super::data::stored_values;
use crate::support::process::{Process, regatta};

/// What the help of one command says, as short sentences. A later version may offer more and demand
/// less.
#[derive(Default)]
struct Interface {
    offers: BTreeSet<String>,
    demands: BTreeSet<String>,
}

impl Interface {
    fn from_help(help: &str) -> Self {
        let flag = Regex::new(r"^ {2,6}(?:(-\w), )?(--?[\w-]+)( <)?").unwrap();
        let argument = Regex::new(r"^  ([<\[])[^>\]]*[>\]](\.\.\.)?").unwrap();
        let note = Regex::new(r"\[(default|env|possible values): ([^\]]*)\]").unwrap();

        let mut interface = Self::default();
        let mut arguments = 0;
        // The flag or argument that the current line describes.
        let mut subject = String::new();
        for line in help.lines() {
            if let Some(usage) = line.strip_prefix("Usage: ") {
                interface.demands.extend(
                    usage
                        .split(' ')
                        .filter(|word| word.starts_with('-'))
                        .map(str::to_owned),
                );
            } else if let Some(parts) = flag.captures(line) {
                subject = parts[2].to_owned();
                let value = if parts.get(3).is_some() {
                    "a value"
                } else {
                    "no value"
                };
                interface.offers.insert(format!("{subject} takes {value}"));
                if let Some(short) = parts.get(1) {
                    interface
                        .offers
                        .insert(format!("{} stands for {subject}", short.as_str()));
                }
            } else if let Some(parts) = argument.captures(line) {
                arguments += 1;
                subject = format!("argument {arguments}");
                interface.offers.insert(format!("{subject} is taken"));
                if parts.get(2).is_some() {
                    interface
                        .offers
                        .insert(format!("{subject} can be repeated"));
                }
                if &parts[1] == "<" {
                    interface.demands.insert(subject.clone());
                }
            }
            for parts in note.captures_iter(line) {
                let kind = &parts[1];
                interface.offers.extend(
                    parts[2]
                        .split(", ")
                        .map(|value| format!("{subject} has [{kind}: {value}]")),
                );
            }
        }
        interface
    }

    fn broken_by(&self, later: &Self) -> Vec<String> {
        let lost = self
            .offers
            .difference(&later.offers)
            .map(|offer| format!("it no longer holds that {offer}"));
        let demanded = later
            .demands
            .difference(&self.demands)
            .map(|demand| format!("{demand} is now required"));
        lost.chain(demanded).collect()
    }
}

#[test]
fn released_commands_keep_their_flags_defaults_and_variables() {
    let home = TempDir::new().unwrap();
    for release in Release::all() {
        let mut breaks = Vec::new();
        for (words, released_help) in release.json::<BTreeMap<String, String>>("commands.json") {
            let output = regatta(home.path())
                .args(words.split_whitespace())
                .arg("-h")
                .output()
                .unwrap();
            if !output.status.success() {
                breaks.push(format!(
                    "regatta {words}: {}",
                    String::from_utf8_lossy(&output.stderr)
                ));
                continue;
            }
            let current = Interface::from_help(&String::from_utf8_lossy(&output.stdout));
            let found = Interface::from_help(&released_help).broken_by(&current);
            breaks.extend(
                found
                    .iter()
                    .map(|problem| format!("regatta {words}: {problem}")),
            );
        }
        release.assert_unbroken(&breaks);
    }
}

#[test]
fn a_change_that_would_break_a_script_is_noticed() {
    let help = "Usage: regatta show [OPTIONS] [ID]...

Arguments:
  [ID]...  The jobs

Options:
  -o, --output <FORMAT>  [default: table] [possible values: table, json]
      --url <URL>        The server [env: REGATTA_URL=]
      --all              Every job
";
    let breaks_after = |old: &str, new: &str| {
        Interface::from_help(help)
            .broken_by(&Interface::from_help(&help.replace(old, new)))
            .join("\n")
    };
    assert_eq!(breaks_after("table, json", "table, json, yaml"), "");
    assert_eq!(
        breaks_after(
            "      --all              Every job",
            "  -a, --all  All jobs\n      --wide"
        ),
        ""
    );
    for (old, new, expected) in [
        (
            "--all ",
            "--every ",
            "it no longer holds that --all takes no value",
        ),
        (
            "--all ",
            "--all <KIND> ",
            "it no longer holds that --all takes no value",
        ),
        (
            "--url <URL>",
            "--url",
            "it no longer holds that --url takes a value",
        ),
        (
            "-o,",
            "-f,",
            "it no longer holds that -o stands for --output",
        ),
        (
            "default: table",
            "default: json",
            "it no longer holds that --output has [default: table]",
        ),
        (
            "table, json",
            "table",
            "it no longer holds that --output has [possible values: json]",
        ),
        (
            "REGATTA_URL",
            "URL",
            "it no longer holds that --url has [env: REGATTA_URL=]",
        ),
        (
            "[ID]...",
            "[ID]",
            "it no longer holds that argument 1 can be repeated",
        ),
        ("[ID]", "<ID>", "argument 1 is now required"),
        (
            "[OPTIONS]",
            "[OPTIONS] --url <URL>",
            "--url is now required",
        ),
    ] {
        assert_eq!(breaks_after(old, new), expected);
    }
}

/// A command that `ada` ran with the released binary, on the release's data.
#[derive(Deserialize)]
struct Invocation {
    arguments: Vec<String>,
    code: i32,
    stdout: String,
}

/// A job that a command submits has an id and a time of its own.
fn printed_values(field: &str, parent: &Value) -> Match {
    match field {
        "id" | "createdAt" if parent["name"] == "with-flags" => Match::ByType,
        _ => stored_values(field, parent),
    }
}

/// Output that is not JSON is compared as one text.
fn parsed(stdout: &str) -> Value {
    serde_json::from_str(stdout).unwrap_or_else(|_| json!(stdout))
}

#[tokio::test]
async fn released_invocations_print_the_same_and_exit_with_the_same_code() {
    for release in Release::all() {
        let server = release.upgraded(json!({})).await;
        for invocation in release.lines::<Invocation>("invocations.jsonl") {
            let mut command = server.command(&[]);
            command
                .args(&invocation.arguments)
                .env("REGATTA_TOKEN", &release.keys.tokens["ada"]);
            let finished = Process::run(&mut command).await;
            let place = format!("regatta {}:", invocation.arguments.join(" "));
            assert_eq!(
                finished.code,
                Some(invocation.code),
                "{place} {}",
                finished.stderr
            );
            let released = parsed(&invocation.stdout);
            release.assert_unbroken(&differences(
                &place,
                &released,
                &parsed(&finished.stdout),
                printed_values,
            ));
        }
    }
}
