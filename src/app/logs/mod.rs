//! Reading a job's stored log.
//!
//! A log is one sequence of *entries*, numbered through all of the job's runs. An entry is a line,
//! a part of a long line or a gap, and belongs to a *stream*, which is one start of one container.
//! Readers use only the database and S3, so a cursor works on any replica.

mod cursor;
mod moving;
mod piece;
mod reader;
mod readers;
mod selection;

use std::sync::Arc;

use cursor::Cursor;
pub use piece::Piece;
pub use reader::LogReader;
pub use readers::LogReaders;
use regatta_model::auth::Caller;
use regatta_model::job::log::{LogQuery, PlainText};
use regatta_model::job::run::RunId;
use regatta_model::text::shorten;
use selection::Selection;

use crate::app::auth::authorize::{Action, authorize_job};
use crate::app::blobs::Objects;
use crate::app::shared::signals::Signals;
use crate::app::{Limits, Result};
use crate::db::logs::{moved, partitions};
use crate::db::runs::tasks;
use crate::db::{Db, jobs};

/// How many of a failed container's last lines are shown, and how much of each.
const FAILURE_LINES: u32 = 20;
const FAILURE_LINE_BYTES: usize = 500;
/// One line can be a hundred megabytes, so only this much is held while those lines are read.
const FAILURE_BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Logs {
    pub(super) db: Db,
    pub(super) signals: Arc<Signals>,
    pub(super) limits: Arc<Limits>,
    pub(super) readers: Arc<LogReaders>,
    /// The logs of jobs that have ended move here, if it is set.
    pub(super) objects: Option<Objects>,
}

impl Logs {
    pub async fn create_partitions(&self) -> Result<()> {
        Ok(partitions::create_ahead(&self.db).await?)
    }

    pub async fn drop_old_partitions(&self) -> Result<()> {
        let keep = self.limits.log_retention.as_delta();
        let now = crate::db::now(&mut *self.db.logs.acquire().await?).await?;
        partitions::drop_expired(&self.db, keep).await?;
        let first_kept = (now - keep).date_naive();
        Ok(moved::abandon_objects(&mut *self.db.logs.acquire().await?, first_kept).await?)
    }

    /// Checks a query, and gives a reader that stands where the query begins.
    pub async fn read_logs(
        &self,
        caller: &Caller,
        id: &str,
        query: &LogQuery,
    ) -> Result<LogReader> {
        let mut connection = self.db.logs.acquire().await?;
        let found = jobs::status(&mut connection, id).await?;
        let job = authorize_job(caller, Action::Read, id, found)?;
        let cursor = query.cursor.as_deref().map(Cursor::decode).transpose()?;
        let selection = Selection::of(query, cursor, job.attempts)?;
        // A follower may name a task that has yet to start.
        if job.state.is_final() || !query.follow {
            let run = RunId {
                job: id.to_owned(),
                attempt: job.attempts.min(*selection.runs.end()),
            };
            let tasks = tasks::of_run(&mut connection, &run).await?;
            selection.check_names(&tasks)?;
        }
        drop(connection);

        let mut reader = LogReader::new(self, id, selection);
        if query.follow {
            reader.keep_following();
        }
        // Records are numbered from 1, and entries from 0.
        let first_entry = query.from.map(|number| number.saturating_sub(1).into());
        if let Some(cursor) = cursor {
            reader.seek(cursor.next);
        } else if let Some(lines) = query.tail {
            reader.seek_tail(lines, first_entry).await?;
        } else if let Some(entry) = first_entry {
            reader.seek(entry);
        }
        Ok(reader)
    }

    /// Gives the last lines of one container, to explain why it failed.
    pub async fn last_lines(
        &self,
        run: &RunId,
        task: &str,
        container: &str,
    ) -> Result<Vec<String>> {
        let selection = Selection::container(run.attempt, task, container);
        let mut reader = LogReader::new(self, &run.job, selection);
        reader.seek_tail(FAILURE_LINES, None).await?;
        let mut plain = PlainText::default();
        let mut bytes = Vec::new();
        while !reader.is_done() {
            for piece in reader.read().await? {
                piece.write_plain(&mut plain, &mut bytes);
            }
            let excess = bytes.len().saturating_sub(FAILURE_BUFFER_BYTES);
            bytes.drain(..excess);
        }
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.lines().map(failure_line).collect())
    }
}

/// Keeps only the last frame of a progress bar, and replaces NUL, which PostgreSQL cannot store.
fn failure_line(line: &str) -> String {
    let frames = line.trim_end_matches('\r');
    let last_frame = frames.rsplit('\r').next().unwrap_or_default();
    shorten(last_frame, FAILURE_LINE_BYTES).replace('\0', "\u{fffd}")
}
