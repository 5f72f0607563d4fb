//! Which entries of a log a query takes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::{Range, RangeInclusive};

use regatta_model::DateTime;
use regatta_model::job::log::{ESCAPE, Entry, EntryKind, LogQuery, Stream, without_escapes};
use regatta_model::job::run::Task;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use regex::bytes::{Regex, RegexBuilder};

use super::cursor::Cursor;

/// How much of a long line a search holds back while it has not matched.
const HELD_BYTES: usize = 256 << 10;
const LONGEST_SEARCH: usize = 1024;

/// Names a stream within a job's log. Each run numbers its streams afresh.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StreamId {
    pub run: i32,
    pub number: i32,
}

impl StreamId {
    pub fn of(run: i32, entry: &Entry) -> Self {
        Self {
            run,
            number: entry.stream,
        }
    }
}

pub struct Selection {
    pub runs: RangeInclusive<i32>,
    /// This is set if the query names one run.
    pub only_run: Option<i32>,
    /// The wanted times, in nanoseconds since 1970.
    pub times: Range<i64>,
    task: Option<String>,
    container: Option<String>,
    search: Option<Search>,
    open_lines: HashMap<StreamId, OpenLine>,
}

struct Search {
    pattern: Regex,
    /// Whoever looks for an escape sequence wants the bytes as they were printed.
    is_for_escapes: bool,
}

impl Search {
    fn new(text: &str, ignores_case: bool) -> Result<Self, ValidationErrors> {
        if text.len() > LONGEST_SEARCH {
            let message = format!("is longer than {LONGEST_SEARCH} bytes");
            return Err(ValidationErrors::of("search", message));
        }
        let pattern = RegexBuilder::new(&regex::escape(text))
            .case_insensitive(ignores_case)
            .build()
            .map_err(|error| ValidationErrors::of("search", error.to_string()))?;
        Ok(Self {
            pattern,
            is_for_escapes: text.as_bytes().contains(&ESCAPE),
        })
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        if self.is_for_escapes {
            self.pattern.is_match(bytes)
        } else {
            self.pattern.is_match(&without_escapes(bytes))
        }
    }
}

/// A line of which a search has seen the start, but not the end.
enum OpenLine {
    /// The rest of the line is wanted, whatever it holds.
    Matched,
    /// The text so far is held back, in case a later entry of the line matches.
    Unmatched(Vec<u8>),
}

impl Selection {
    /// Checks a query for the log of a job that has had `attempts` runs.
    pub fn of(
        query: &LogQuery,
        cursor: Option<Cursor>,
        attempts: i32,
    ) -> Result<Self, ValidationErrors> {
        let mut only_run = None;
        let runs = match query.run.as_deref() {
            None => cursor.map_or(attempts, |cursor| cursor.run)..=i32::MAX,
            Some("all") => 0..=i32::MAX,
            Some(text) => {
                let run = parse_run(text, attempts)?;
                only_run = Some(run);
                run..=run
            }
        };
        let search = query.search.as_deref();
        let search = search.map(|text| Search::new(text, query.ignore_case));
        let since = query.since.map_or(i64::MIN, saturating_nanos);
        let until = query.until.map_or(i64::MAX, saturating_nanos);
        Ok(Self {
            runs,
            only_run,
            times: since..until,
            task: query.task.clone(),
            container: query.container.clone(),
            search: search.transpose()?,
            open_lines: HashMap::new(),
        })
    }

    /// Selects all that one container of one run has printed.
    pub fn container(run: i32, task: &str, container: &str) -> Self {
        Self {
            runs: run..=run,
            only_run: Some(run),
            times: i64::MIN..i64::MAX,
            task: Some(task.to_owned()),
            container: Some(container.to_owned()),
            search: None,
            open_lines: HashMap::new(),
        }
    }

    pub fn has_task(&self) -> bool {
        self.task.is_some()
    }

    /// Refuses a task or container that the run does not have, since a misspelt name would
    /// otherwise look like an empty log.
    pub fn check_names(&self, tasks: &[Task]) -> Result<(), ValidationErrors> {
        if tasks.is_empty() {
            return Ok(());
        }
        if let Some(name) = &self.task {
            let is_named = |task: &Task| task.name == *name || task.pod == *name;
            if !tasks.iter().any(is_named) {
                let known: Vec<&String> = tasks.iter().map(|task| &task.name).collect();
                return Err(ValidationErrors::of("task", unknown("task", name, &known)));
            }
        }
        if let Some(name) = &self.container {
            let containers: BTreeSet<&String> = tasks
                .iter()
                .flat_map(|task| &task.containers)
                .map(|container| &container.name)
                .collect();
            if !containers.contains(name) {
                let known: Vec<&String> = containers.into_iter().collect();
                let message = unknown("container", name, &known);
                return Err(ValidationErrors::of("container", message));
            }
        }
        Ok(())
    }

    /// Whether the entry is of a wanted task, container and time.
    fn covers(&self, stream: &Stream, entry: &Entry) -> bool {
        let is_of_task = match &self.task {
            Some(name) => *name == stream.task || *name == stream.pod,
            None => true,
        };
        let is_of_container = match &self.container {
            Some(name) => *name == stream.container,
            None => true,
        };
        is_of_task && is_of_container && self.times.contains(&entry.time)
    }

    fn matches_search(&self, bytes: &[u8]) -> bool {
        self.search
            .as_ref()
            .is_none_or(|search| search.matches(bytes))
    }

    /// Gives the entry back if it is wanted. Entries must come in order, because a search joins
    /// those of one line up to the one in which it matches.
    pub fn pick(&mut self, run: i32, stream: &Stream, mut entry: Entry) -> Option<Entry> {
        if !self.covers(stream, &entry) {
            return None;
        }
        if self.search.is_none() || entry.kind == EntryKind::Gap {
            return Some(entry);
        }
        let id = StreamId::of(run, &entry);
        let ends_line = entry.bytes.ends_with(b"\n");
        let continues_line = entry.kind == EntryKind::Continuation;
        let is_match = match self.open_lines.remove(&id) {
            Some(OpenLine::Matched) if continues_line => true,
            Some(OpenLine::Unmatched(held)) if continues_line => {
                let kept = &held[held.len().saturating_sub(HELD_BYTES)..];
                entry.kind = EntryKind::Line;
                entry.bytes = [kept, &entry.bytes].concat().into();
                self.matches_search(&entry.bytes)
            }
            _ => self.matches_search(&entry.bytes),
        };
        if !ends_line {
            let line = if is_match {
                OpenLine::Matched
            } else {
                OpenLine::Unmatched(entry.bytes.to_vec())
            };
            self.open_lines.insert(id, line);
        }
        is_match.then_some(entry)
    }

    pub fn backward_counter(&self) -> BackwardCounter<'_> {
        BackwardCounter {
            selection: self,
            matched: HashSet::new(),
        }
    }
}

/// Run 1 can be asked for before it exists, so that a client can wait for it.
fn parse_run(text: &str, attempts: i32) -> Result<i32, ValidationErrors> {
    let last = attempts.max(1);
    match text.parse::<i32>() {
        Ok(run) if (1..=last).contains(&run) => Ok(run),
        _ => {
            let message = format!("must be `all` or a number from 1 to {last}");
            Err(ValidationErrors::of("run", message))
        }
    }
}

fn saturating_nanos(time: DateTime) -> i64 {
    match time.timestamp_nanos_opt() {
        Some(nanos) => nanos,
        None if time.timestamp() < 0 => i64::MIN,
        None => i64::MAX,
    }
}

/// Finds the starts of wanted lines, among entries that come in reverse order.
pub struct BackwardCounter<'a> {
    selection: &'a Selection,
    /// The streams in which a line has matched whose start has not been reached yet.
    matched: HashSet<StreamId>,
}

impl BackwardCounter<'_> {
    pub fn begins_line(&mut self, run: i32, stream: &Stream, entry: &Entry) -> bool {
        if entry.kind == EntryKind::Gap || !self.selection.covers(stream, entry) {
            return false;
        }
        let id = StreamId::of(run, entry);
        if self.selection.matches_search(&entry.bytes) {
            self.matched.insert(id);
        }
        entry.kind == EntryKind::Line && self.matched.remove(&id)
    }
}
