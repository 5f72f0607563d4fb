//! Which entries of a log a query takes.

use std::collections::{HashMap, HashSet};
use std::ops::{Range, RangeInclusive};

use memchr::memmem::Finder;
use regatta_model::DateTime;
use regatta_model::job::log::{Entry, EntryKind, LogQuery, Stream};
use regatta_model::job::run::Task;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;

use super::piece::parse_cursor;

/// How much of a long line a search holds back while it has not matched.
const HELD_BYTES: usize = 256 << 10;
const LONGEST_SEARCH: usize = 1024;

pub struct Selection {
    pub runs: RangeInclusive<i32>,
    /// Set if the query names one run.
    pub only_run: Option<i32>,
    /// Nanoseconds since 1970.
    pub times: Range<i64>,
    task: Option<String>,
    container: Option<String>,
    search: Option<Finder<'static>>,
    /// By run and stream: a line that has begun. Its text is held until it matches.
    open_lines: HashMap<(i32, i32), Option<Vec<u8>>>,
}

impl Selection {
    /// Also gives the entry at which the query's cursor resumes.
    pub fn of(query: &LogQuery, attempts: i32) -> Result<(Self, Option<i64>), ValidationErrors> {
        let resume = query.cursor.as_deref().map(parse_cursor).transpose()?;
        let (runs, only_run) = match query.run.as_deref().map(|run| (run, run.parse())) {
            None => (resume.map_or(attempts, |(run, _)| run)..=i32::MAX, None),
            Some(("all", _)) => (0..=i32::MAX, None),
            Some((_, Ok(run))) if run >= 1 && run <= attempts.max(1) => (run..=run, Some(run)),
            Some(_) => {
                return Err(ValidationErrors::of(
                    "run",
                    format!("must be `all` or a number from 1 to {}", attempts.max(1)),
                ));
            }
        };
        if query
            .search
            .as_ref()
            .is_some_and(|text| text.len() > LONGEST_SEARCH)
        {
            return Err(ValidationErrors::of(
                "search",
                format!("is longer than {LONGEST_SEARCH} bytes"),
            ));
        }
        let nanos = |time: DateTime| {
            time.timestamp_nanos_opt()
                .unwrap_or(if time.timestamp() < 0 {
                    i64::MIN
                } else {
                    i64::MAX
                })
        };
        let selection = Self {
            runs,
            only_run,
            times: query.since.map_or(i64::MIN, nanos)..query.until.map_or(i64::MAX, nanos),
            task: query.task.clone(),
            container: query.container.clone(),
            search: query
                .search
                .as_ref()
                .map(|text| Finder::new(text).into_owned()),
            open_lines: HashMap::new(),
        };
        Ok((selection, resume.map(|(_, next)| next)))
    }

    pub fn container(run: i32, task: &str, container: &str) -> Self {
        let (task, container) = (Some(task.to_owned()), Some(container.to_owned()));
        Self {
            runs: run..=run,
            only_run: Some(run),
            times: i64::MIN..i64::MAX,
            task,
            container,
            search: None,
            open_lines: HashMap::new(),
        }
    }

    pub fn has_task(&self) -> bool {
        self.task.is_some()
    }

    /// A misspelt name would otherwise look like an empty log.
    pub fn check_names(&self, tasks: &[Task]) -> Result<(), ValidationErrors> {
        if tasks.is_empty() {
            return Ok(());
        }
        let named = |task: &Task, name: &String| task.name == *name || task.pod == *name;
        if let Some(name) = self
            .task
            .as_ref()
            .filter(|name| !tasks.iter().any(|task| named(task, name)))
        {
            return Err(ValidationErrors::of(
                "task",
                unknown(
                    "task",
                    name,
                    &Vec::from_iter(tasks.iter().map(|task| &task.name)),
                ),
            ));
        }
        let containers: std::collections::BTreeSet<_> = tasks
            .iter()
            .flat_map(|task| &task.containers)
            .map(|container| &container.name)
            .collect();
        match self
            .container
            .as_ref()
            .filter(|name| !containers.contains(name))
        {
            Some(name) => Err(ValidationErrors::of(
                "container",
                unknown("container", name, &Vec::from_iter(containers)),
            )),
            None => Ok(()),
        }
    }

    fn covers(&self, stream: &Stream, entry: &Entry) -> bool {
        self.task
            .as_ref()
            .is_none_or(|name| *name == stream.task || *name == stream.pod)
            && self
                .container
                .as_ref()
                .is_none_or(|name| *name == stream.container)
            && self.times.contains(&entry.time)
    }

    /// The entry if it is wanted. A search joins the pieces of a line up to the one in which it matches.
    pub fn pick(&mut self, run: i32, stream: &Stream, mut entry: Entry) -> Option<Entry> {
        if !self.covers(stream, &entry) {
            return None;
        }
        let Some(search) = self
            .search
            .as_ref()
            .filter(|_| entry.kind != EntryKind::Gap)
        else {
            return Some(entry);
        };
        let (key, goes_on) = ((run, entry.stream), !entry.bytes.ends_with(b"\n"));
        let matched = match self
            .open_lines
            .remove(&key)
            .filter(|_| entry.kind == EntryKind::Continuation)
        {
            Some(None) => true,
            Some(Some(held)) => {
                let kept = &held[held.len().saturating_sub(HELD_BYTES)..];
                (entry.kind, entry.bytes) = (EntryKind::Line, [kept, &entry.bytes].concat().into());
                search.find(&entry.bytes).is_some()
            }
            None => search.find(&entry.bytes).is_some(),
        };
        if goes_on {
            self.open_lines
                .insert(key, (!matched).then(|| entry.bytes.to_vec()));
        }
        matched.then_some(entry)
    }

    pub fn backward_counter(&self) -> BackwardCounter<'_> {
        BackwardCounter {
            selection: self,
            matched: HashSet::new(),
        }
    }
}

/// Finds the starts of wanted lines among entries that come last first.
pub struct BackwardCounter<'a> {
    selection: &'a Selection,
    matched: HashSet<(i32, i32)>,
}

impl BackwardCounter<'_> {
    pub fn begins_line(&mut self, run: i32, stream: &Stream, entry: &Entry) -> bool {
        if entry.kind == EntryKind::Gap || !self.selection.covers(stream, entry) {
            return false;
        }
        if self
            .selection
            .search
            .as_ref()
            .is_none_or(|search| search.find(&entry.bytes).is_some())
        {
            self.matched.insert((run, entry.stream));
        }
        entry.kind == EntryKind::Line && self.matched.remove(&(run, entry.stream))
    }
}
