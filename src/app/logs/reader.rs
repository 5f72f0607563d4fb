//! One reader's way through a job's log, and its wait for more.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use regatta_model::job::log::{Entry, EntryKind, LogRecord, RecordType, Stream};
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::cursor::Cursor;
use super::readers::{Registration, until_next_poll};
use super::selection::{Selection, StreamId};
use super::{Logs, Piece};
use crate::app::{Error, Result};
use crate::db::jobs::JobStatus;
use crate::db::logs::chunks::{self, Chunk, NumberedEntry};
use crate::db::logs::streams;
use crate::db::{Connection, jobs, runs};

/// What a line takes in memory beside its text.
const LINE_BYTES: usize = 32;
/// A read fetches one chunk, and one more for each time that it has room for this much text.
const BYTES_PER_FETCHED_CHUNK: usize = 128 << 10;
/// How many chunks are fetched at a time to find a tail that does not begin in the last one.
const TAIL_CHUNKS_AT_ONCE: i64 = 8;

/// Reads forwards, and holds no connection between reads.
pub struct LogReader {
    logs: Logs,
    job: String,
    selection: Selection,
    /// The number of the next entry to look at.
    next: i64,
    streams: HashMap<StreamId, Arc<Stream>>,
    /// Whether the reader waits for more once it has read all that is stored.
    follows: bool,
    /// The ids of the jobs whose logs this server has changed.
    changes: broadcast::Receiver<String>,
    /// The job's progress when a read last found nothing new.
    caught_up_at: Option<i64>,
    registration: Registration,
    is_done: bool,
    end: Option<LogRecord>,
}

/// What one read has gathered so far.
struct Gathered {
    pieces: Vec<Piece>,
    /// How many more bytes the read may take.
    room: usize,
}

impl LogReader {
    pub(super) fn new(logs: &Logs, job: &str, selection: Selection) -> Self {
        Self {
            logs: logs.clone(),
            job: job.to_owned(),
            selection,
            next: 0,
            streams: HashMap::new(),
            follows: false,
            changes: logs.signals.logs.subscribe(),
            caught_up_at: None,
            registration: Registration::new(logs.readers.clone()),
            is_done: false,
            end: None,
        }
    }

    /// Makes the reader go on until the log has ended, and not only to the end of what is stored.
    pub(super) fn keep_following(&mut self) {
        self.follows = true;
    }

    /// Whether all that was asked for has been read.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Gives the record that ends the log, once the reader is done and nothing more can ever come.
    pub fn end(&self) -> Option<&LogRecord> {
        self.end.as_ref()
    }

    pub fn cursor(&self) -> String {
        let cursor = Cursor {
            run: *self.selection.runs.start(),
            next: self.next,
        };
        cursor.encode()
    }

    /// Waits for the next pieces. There are none if the reader is done, or if `patience` ran out.
    pub async fn next(&mut self, patience: Duration) -> Result<Vec<Piece>> {
        let deadline = Instant::now() + patience;
        while !self.is_done && Instant::now() < deadline {
            let started_from = self.next;
            // Followers share the poll for progress, so one that has caught up costs no read.
            let progress = if self.follows {
                self.logs.progress_of(&self.job).await?
            } else {
                None
            };
            let is_caught_up = progress.is_some() && progress == self.caught_up_at;
            if !is_caught_up {
                let pieces = self.read().await?;
                if !pieces.is_empty() {
                    return Ok(pieces);
                }
            }
            if self.next == started_from && !self.is_done {
                self.caught_up_at = progress;
                // Other replicas send no signal, so running out of time is also a reason to look.
                let _ = tokio::time::timeout(until_next_poll(), self.wait_for_signal()).await;
            }
        }
        Ok(Vec::new())
    }

    /// Returns when this server changes the job's log, or when signals have been missed.
    async fn wait_for_signal(&mut self) {
        while let Ok(job) = self.changes.recv().await {
            if job == self.job {
                return;
            }
        }
    }

    /// Reads once, without waiting. It may move past entries and still give no piece.
    pub async fn read(&mut self) -> Result<Vec<Piece>> {
        let mut connection = self.logs.db.logs.acquire().await?;
        // A run's log is stored before the run ends. So with the ending read first, no entry that
        // belongs before it can be missed.
        let job = jobs::status(&mut connection, &self.job)
            .await?
            .ok_or_else(|| Error::not_found("job", &self.job))?;
        let ending = self.ending(&mut connection, job).await?;
        let wanted = self.load_streams(&mut connection).await?;
        self.next = self.next.max(wanted.start);

        let mut pieces = Vec::new();
        if self.next < wanted.end {
            let room = self.registration.bytes_per_read();
            let limit = (room / BYTES_PER_FETCHED_CHUNK) as i64 + 1;
            let unread = self.next..wanted.end;
            let times = &self.selection.times;
            let mut chunks =
                chunks::first(&mut connection, &self.job, unread, times, limit).await?;
            let cut = chunks::totals(&mut connection, &self.job).await?.cut();
            drop(connection);
            self.logs.fetch_moved(&mut chunks).await?;
            pieces = self.gather(&chunks, &cut, wanted.end, room)?;
        }

        if self.next >= wanted.end && (ending.is_some() || !self.follows) {
            self.is_done = true;
            self.end = ending.map(|record| LogRecord {
                cursor: self.cursor(),
                ..record
            });
        }
        Ok(pieces)
    }

    /// Takes the wanted entries before `end`, until they fill `room`. Entries that are no longer
    /// stored become gaps; `cut` holds those that the size cap has removed.
    fn gather(
        &mut self,
        chunks: &[Chunk],
        cut: &Range<i64>,
        end: i64,
        room: usize,
    ) -> Result<Vec<Piece>> {
        let mut gathered = Gathered {
            pieces: Vec::new(),
            room,
        };
        for chunk in chunks {
            if self.next < chunk.first_entry {
                let gap = self.skip_to(chunk.first_entry, cut, chunk.attempt, chunk.earliest);
                gathered.pieces.push(gap);
            }
            self.take_from(chunk, end, &mut gathered)?;
            if gathered.room == 0 {
                break;
            }
        }
        if chunks.is_empty() {
            let run = *self.selection.runs.start();
            let now = Utc::now().timestamp_nanos_opt().unwrap_or_default();
            gathered.pieces.push(self.skip_to(end, cut, run, now));
        }
        Ok(gathered.pieces)
    }

    fn take_from(&mut self, chunk: &Chunk, end: i64, gathered: &mut Gathered) -> Result<()> {
        let run = chunk.attempt;
        let already_read = usize::try_from(self.next - chunk.first_entry).unwrap_or(0);
        for NumberedEntry { number, entry } in chunk.entries()?.into_iter().skip(already_read) {
            if gathered.room == 0 || number >= end {
                self.next = number;
                return Ok(());
            }
            let Some(stream) = self.streams.get(&StreamId::of(run, &entry)) else {
                continue;
            };
            let Some(entry) = self.selection.pick(run, stream, entry) else {
                continue;
            };
            gathered.room = gathered.room.saturating_sub(entry.bytes.len() + LINE_BYTES);
            gathered.pieces.push(Piece {
                next: number + 1,
                run,
                stream: Some(stream.clone()),
                prefixed: !stream.alone && !self.selection.has_task(),
                entry,
            });
        }
        self.next = chunk.end_entry;
        Ok(())
    }

    /// Moves past entries that are no longer stored, and gives a gap that says why they are not.
    fn skip_to(&mut self, number: i64, cut: &Range<i64>, run: i32, time: i64) -> Piece {
        let missing = number - self.next;
        let why = if cut.contains(&self.next) {
            "the log passed its size limit"
        } else {
            "they are older than logs are kept"
        };
        self.next = number;
        let entry = Entry {
            stream: 0,
            kind: EntryKind::Gap,
            time,
            bytes: format!("{missing} lines were removed here, because {why}").into(),
        };
        Piece {
            next: number,
            run,
            stream: None,
            prefixed: false,
            entry,
        }
    }

    /// Refreshes the known streams, and gives the numbers of the chosen runs' entries. Runs never
    /// overlap, so those are one range. It is empty if the log holds nothing unread.
    async fn load_streams(&mut self, connection: &mut Connection) -> Result<Range<i64>> {
        let total = chunks::totals(connection, &self.job).await?.entries;
        if total <= self.next {
            return Ok(total..total);
        }
        let stored = streams::of_job(connection, &self.job, None).await?;
        let first_entry_of = |run: i32| {
            stored
                .iter()
                .filter(|row| row.attempt >= run)
                .map(|row| row.first_entry)
                .fold(total, i64::min)
        };
        let start = first_entry_of(*self.selection.runs.start());
        let end = first_entry_of(self.selection.runs.end().saturating_add(1));

        self.streams.clear();
        for row in stored {
            let id = StreamId {
                run: row.attempt,
                number: row.stream.number,
            };
            self.streams.insert(id, Arc::new(row.stream));
        }
        Ok(start..end)
    }

    /// Gives the record that ends the log, if the chosen runs are over. It has no cursor yet.
    async fn ending(
        &self,
        connection: &mut Connection,
        job: JobStatus,
    ) -> Result<Option<LogRecord>> {
        let has_job_ended = job.state.is_final();
        // One chosen run ends with its own outcome, unless the job has ended with it.
        if let Some(run) = self.selection.only_run
            && (run < job.attempts || !has_job_ended)
        {
            let Some(outcome) = runs::final_outcome(connection, &self.job, run).await? else {
                return Ok(None);
            };
            let mut record = end_record(run, outcome.reason.message.clone());
            record.exit_code = outcome.exit_code;
            return Ok(Some(record));
        }
        if !has_job_ended {
            return Ok(None);
        }
        let outcome = runs::final_outcome(connection, &self.job, job.attempts).await?;
        let mut record = end_record(job.attempts, job.reason.message);
        record.state = Some(job.state);
        record.exit_code = outcome.and_then(|outcome| outcome.exit_code);
        Ok(Some(record))
    }

    /// Moves to the entry with this number.
    pub(super) fn seek(&mut self, number: i64) {
        self.next = number;
    }

    /// Moves to the start of the last `lines` lines that the selection takes, among the entries
    /// before `end` if that is given.
    pub(super) async fn seek_tail(&mut self, lines: u32, end: Option<i64>) -> Result<()> {
        let mut connection = self.logs.db.logs.acquire().await?;
        let mut unseen = self.load_streams(&mut connection).await?;
        drop(connection);
        if let Some(end) = end {
            unseen.end = unseen.end.min(end).max(unseen.start);
        }
        self.next = unseen.end;

        let times = &self.selection.times;
        let mut counter = self.selection.backward_counter();
        let mut lines_left = lines;
        // Most tails begin in the last chunk, so that is fetched alone.
        let mut limit = 1;
        while lines_left > 0 {
            let mut connection = self.logs.db.logs.acquire().await?;
            let mut chunks =
                chunks::last(&mut connection, &self.job, unseen.clone(), times, limit).await?;
            drop(connection);
            self.logs.fetch_moved(&mut chunks).await?;
            if chunks.is_empty() {
                self.next = unseen.start;
                break;
            }
            for chunk in &chunks {
                for NumberedEntry { number, entry } in chunk.entries()?.into_iter().rev() {
                    if lines_left > 0
                        && number < unseen.end
                        && let Some(stream) = self.streams.get(&StreamId::of(chunk.attempt, &entry))
                        && counter.begins_line(chunk.attempt, stream, &entry)
                    {
                        self.next = number;
                        lines_left -= 1;
                    }
                }
                unseen.end = chunk.first_entry;
            }
            limit = TAIL_CHUNKS_AT_ONCE;
        }
        Ok(())
    }
}

fn end_record(run: i32, text: String) -> LogRecord {
    LogRecord {
        cursor: String::new(),
        kind: RecordType::End,
        number: None,
        run,
        task: None,
        container: None,
        time: Utc::now(),
        text,
        base64: None,
        continuation: false,
        prefix: None,
        state: None,
        exit_code: None,
    }
}
