//! Reading a job's stored log.

mod piece;
mod readers;
mod selection;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use piece::Piece;
pub use readers::LogReaders;
use regatta_model::auth::Caller;
use regatta_model::job::log::{
    Entry, EntryKind, LogQuery, LogRecord, PlainText, RecordType, Stream,
};
use regatta_model::job::run::RunId;
use regatta_model::text;
use selection::Selection;
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::{Error, Result};
use crate::app::Limits;
use crate::app::auth::authorize::{Action, authorize_job};
use crate::app::shared::signals::Signals;
use crate::db::jobs::Standing;
use crate::db::logs::chunks::Chunk;
use crate::db::logs::{chunks, partitions, streams};
use crate::db::runs::{self, tasks};
use crate::db::{Connection, Db, jobs};

/// What a line takes in memory beside its text.
const LINE_BYTES: usize = 32;
const FAILURE_LINES: u32 = 20;
const FAILURE_LINE_BYTES: usize = 500;

/// Reads forwards, and holds no connection between reads.
pub struct LogReader {
    logs: Logs,
    job: String,
    selection: Selection,
    /// The number of the next entry to look at.
    next: i64,
    streams: HashMap<(i32, i32), Arc<Stream>>,
    follow: bool,
    changes: broadcast::Receiver<String>,
    /// The job's progress when all that there was had last been read.
    caught_up_at: Option<i64>,
    _seat: Arc<()>,
    done: bool,
    end: Option<LogRecord>,
}

#[derive(Clone)]
pub struct Logs {
    pub(super) db: Db,
    pub(super) signals: Arc<Signals>,
    pub(super) limits: Arc<Limits>,
    pub(super) readers: Arc<LogReaders>,
}

impl Logs {
    pub async fn create_partitions(&self) -> Result<()> {
        Ok(partitions::create_ahead(&self.db).await?)
    }

    pub async fn drop_old_partitions(&self) -> Result<()> {
        Ok(partitions::drop_expired(&self.db, self.limits.log_retention.as_delta()).await?)
    }

    pub async fn read_logs(
        &self,
        caller: &Caller,
        id: &str,
        query: &LogQuery,
    ) -> Result<LogReader> {
        let mut connection = self.db.logs.acquire().await?;
        let job = authorize_job(
            caller,
            Action::Read,
            id,
            jobs::standing(&mut connection, id).await?,
        )?;
        let (selection, resume_at) = Selection::of(query, job.attempts)?;
        if job.state.is_final() || !query.follow {
            let run = RunId {
                job: id.to_owned(),
                attempt: job.attempts.min(*selection.runs.end()),
            };
            selection.check_names(&tasks::of_run(&mut connection, &run).await?)?;
        }
        drop(connection);
        let mut reader = self.reader(id, selection, query.follow);
        match (resume_at, query.tail) {
            (Some(next), _) => reader.next = next,
            (None, Some(lines)) => reader.seek_tail(lines).await?,
            (None, None) => {}
        }
        Ok(reader)
    }

    pub async fn last_lines(
        &self,
        run: &RunId,
        task: &str,
        container: &str,
    ) -> Result<Vec<String>> {
        let mut reader = self.reader(
            &run.job,
            Selection::container(run.attempt, task, container),
            false,
        );
        reader.seek_tail(FAILURE_LINES).await?;
        let (mut plain, mut bytes) = (PlainText::default(), Vec::new());
        while !reader.done {
            reader
                .read()
                .await?
                .iter()
                .for_each(|piece| piece.write_plain(&mut plain, &mut bytes));
            // One line can be a hundred megabytes.
            bytes.drain(..bytes.len().saturating_sub(1 << 20));
        }
        let shown = |line: &str| {
            let last_frame = line
                .trim_end_matches('\r')
                .rsplit('\r')
                .next()
                .unwrap_or_default();
            text::shorten(last_frame, FAILURE_LINE_BYTES).replace('\0', "\u{fffd}")
        };
        Ok(String::from_utf8_lossy(&bytes).lines().map(shown).collect())
    }

    fn reader(&self, job: &str, selection: Selection, follow: bool) -> LogReader {
        let (logs, changes) = (self.clone(), self.signals.logs.subscribe());
        LogReader {
            logs,
            job: job.to_owned(),
            selection,
            next: 0,
            streams: HashMap::new(),
            follow,
            changes,
            caught_up_at: None,
            _seat: self.readers.seats.clone(),
            done: false,
            end: None,
        }
    }
}

impl LogReader {
    /// Whether all that was asked for has been read.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Once done: the record that ends the log, if nothing more can ever come.
    pub fn end(&self) -> Option<&LogRecord> {
        self.end.as_ref()
    }

    pub fn cursor(&self) -> String {
        piece::cursor(*self.selection.runs.start(), self.next)
    }

    /// The next pieces. There are none if the reader is done, or if `patience` ran out.
    pub async fn next(&mut self, patience: Duration) -> Result<Vec<Piece>> {
        let deadline = Instant::now() + patience;
        while !self.done && Instant::now() < deadline {
            let (before, progress) = (
                self.next,
                if self.follow {
                    self.logs.progress_of(&self.job).await?
                } else {
                    None
                },
            );
            if progress.is_none() || progress != self.caught_up_at {
                let pieces = self.read().await?;
                if !pieces.is_empty() {
                    return Ok(pieces);
                }
            }
            if self.next == before && !self.done {
                self.caught_up_at = progress;
                let news =
                    async { while self.changes.recv().await.is_ok_and(|job| job != self.job) {} };
                let _ = tokio::time::timeout(readers::until_next_poll(), news).await;
            }
        }
        Ok(Vec::new())
    }

    async fn read(&mut self) -> Result<Vec<Piece>> {
        let mut connection = self.logs.db.logs.acquire().await?;
        // The ending is read first: a run's log is stored before the run ends.
        let job = jobs::standing(&mut connection, &self.job)
            .await?
            .ok_or_else(|| Error::not_found("job", &self.job))?;
        let end = self.ending(&mut connection, job).await?;
        let wanted = self.entries(&mut connection).await?;
        self.next = self.next.max(wanted.start);
        let mut pieces = Vec::new();
        if self.next < wanted.end {
            let mut room = self.logs.readers.bytes_per_read();
            let chunks = chunks::first(
                &mut connection,
                &self.job,
                self.next..wanted.end,
                &self.selection.times,
                (room >> 17) as i64 + 1,
            )
            .await?;
            let cut = chunks::totals(&mut connection, &self.job).await?.cut();
            drop(connection);
            for chunk in &chunks {
                pieces.extend(self.skip_to(chunk.first_entry, &cut, Some(chunk)));
                self.take(chunk, wanted.end, &mut pieces, &mut room)?;
                if room == 0 {
                    break;
                }
            }
            if chunks.is_empty() {
                pieces.extend(self.skip_to(wanted.end, &cut, None));
            }
        }
        if self.next >= wanted.end && (end.is_some() || !self.follow) {
            self.done = true;
            self.end = end.map(|end| LogRecord {
                cursor: self.cursor(),
                ..end
            });
        }
        Ok(pieces)
    }

    fn take(
        &mut self,
        chunk: &Chunk,
        end: i64,
        pieces: &mut Vec<Piece>,
        room: &mut usize,
    ) -> Result<()> {
        for (number, entry) in chunk
            .entries()?
            .into_iter()
            .skip(usize::try_from(self.next - chunk.first_entry).unwrap_or(0))
        {
            if *room == 0 || number >= end {
                self.next = number;
                return Ok(());
            }
            let Some(stream) = self.streams.get(&(chunk.attempt, entry.stream)) else {
                continue;
            };
            if let Some(entry) = self.selection.pick(chunk.attempt, stream, entry) {
                *room = room.saturating_sub(entry.bytes.len() + LINE_BYTES);
                let prefixed = !stream.alone && !self.selection.has_task();
                pieces.push(Piece {
                    next: number + 1,
                    run: chunk.attempt,
                    stream: Some(stream.clone()),
                    prefixed,
                    entry,
                });
            }
        }
        self.next = chunk.end_entry;
        Ok(())
    }

    /// Moves past entries that are no longer stored, and says why they are not.
    fn skip_to(
        &mut self,
        number: i64,
        cut: &Range<i64>,
        following: Option<&Chunk>,
    ) -> Option<Piece> {
        let missing = number
            .checked_sub(self.next)
            .filter(|missing| *missing > 0)?;
        let why = if cut.contains(&self.next) {
            "the log passed its size limit"
        } else {
            "they are older than logs are kept"
        };
        self.next = number;
        let bytes = format!("{missing} lines were removed here, because {why}").into();
        let time = following.map_or_else(
            || chrono::Utc::now().timestamp_nanos_opt().unwrap_or_default(),
            |chunk| chunk.earliest,
        );
        let run = following.map_or(*self.selection.runs.start(), |chunk| chunk.attempt);
        Some(Piece {
            next: number,
            run,
            stream: None,
            prefixed: false,
            entry: Entry {
                stream: 0,
                kind: EntryKind::Gap,
                time,
                bytes,
            },
        })
    }

    /// The entries of the chosen runs. Runs never overlap, so they are one stretch.
    async fn entries(&mut self, connection: &mut Connection) -> Result<Range<i64>> {
        let total = chunks::totals(connection, &self.job).await?.entries;
        if total <= self.next {
            return Ok(total..total);
        }
        let stored = streams::of_job(connection, &self.job, None).await?;
        let start_of = |attempt: i32| {
            stored
                .iter()
                .filter(|row| row.attempt >= attempt)
                .map(|row| row.first_entry)
                .fold(total, i64::min)
        };
        let entries = start_of(*self.selection.runs.start())
            ..start_of(self.selection.runs.end().saturating_add(1));
        self.streams = stored
            .into_iter()
            .map(|row| ((row.attempt, row.stream.number), Arc::new(row.stream)))
            .collect();
        Ok(entries)
    }

    async fn ending(
        &self,
        connection: &mut Connection,
        job: Standing,
    ) -> Result<Option<LogRecord>> {
        let chosen_run = self
            .selection
            .only_run
            .filter(|run| *run < job.attempts || !job.state.is_final());
        if chosen_run.is_none() && !job.state.is_final() {
            return Ok(None);
        }
        let run = chosen_run.unwrap_or(job.attempts);
        let outcome = runs::final_outcome(connection, &self.job, run).await?;
        let text = match (chosen_run, &outcome) {
            (Some(_), None) => return Ok(None),
            (Some(_), Some(outcome)) => outcome.reason.message.clone(),
            (None, _) => job.reason.message,
        };
        Ok(Some(LogRecord {
            cursor: String::new(),
            kind: RecordType::End,
            run,
            task: None,
            container: None,
            time: chrono::Utc::now(),
            text,
            base64: None,
            continuation: false,
            prefix: None,
            state: Some(job.state).filter(|_| chosen_run.is_none()),
            exit_code: outcome.and_then(|outcome| outcome.exit_code),
        }))
    }

    /// Moves to the start of the last `lines` lines that the selection takes.
    async fn seek_tail(&mut self, mut lines: u32) -> Result<()> {
        let mut rest = self
            .entries(&mut *self.logs.db.logs.acquire().await?)
            .await?;
        let mut counter = self.selection.backward_counter();
        self.next = rest.end;
        // Most tails begin in the last chunk.
        let mut at_once = 1;
        while lines > 0 {
            let mut connection = self.logs.db.logs.acquire().await?;
            let chunks = chunks::last(
                &mut connection,
                &self.job,
                rest.clone(),
                &self.selection.times,
                at_once,
            )
            .await?;
            at_once = 8;
            drop(connection);
            if chunks.is_empty() {
                self.next = rest.start;
                break;
            }
            for chunk in &chunks {
                let end = std::mem::replace(&mut rest.end, chunk.first_entry);
                for (number, entry) in chunk
                    .entries()?
                    .iter()
                    .rev()
                    .filter(|(number, _)| *number < end)
                {
                    let stream = self.streams.get(&(chunk.attempt, entry.stream));
                    if lines > 0
                        && stream
                            .is_some_and(|stream| counter.begins_line(chunk.attempt, stream, entry))
                    {
                        (self.next, lines) = (*number, lines - 1);
                    }
                }
            }
        }
        Ok(())
    }
}
