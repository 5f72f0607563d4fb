//! Reads one start of one container to its end. The end of a response never means the end of the container.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use futures::StreamExt;
use futures::stream::BoxStream;
use regatta_model::DateTime;
use regatta_model::job::log::{Entry, EntryKind, Position, Stream};
use regatta_model::job::run::RunId;
use regatta_render::PodView;
use regatta_render::kinds::POD;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::parser::{Parser, ROTATED};
use super::rotation::Rotations;
use super::writer::Update;
use crate::backend::{self, Error, LogRequest};
use crate::cache::uid_of;
use crate::retry::Backoff;
use crate::term::Shared;
use crate::timers::in_step;

/// How long a line without its newline is held, and how long an ended container's open response may stay quiet.
const SHORT_SILENCE: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_secs(1);
/// How long the output of earlier containers may hold this one's back.
const TURN: Duration = Duration::from_secs(10);
/// How many times `logSilence` the stream of a quiet log may stay open.
const MOST_SILENCES: u32 = 8;
/// While a rotation is due, output is gathered up to this size, so that the node is not asked about every line.
const GATHERED_BYTES: usize = 2 << 20;

/// Where a container's output can be read now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Running,
    Ended,
    /// It has been restarted once since.
    Replaced,
    Lost,
}

pub struct Follower {
    pub shared: Arc<Shared>,
    pub run: RunId,
    pub namespace: String,
    pub stream: Stream,
    pub source: watch::Receiver<Source>,
    /// Until the first request is made.
    pub started_at: Option<DateTime>,
    pub may_restart: bool,
    pub updates: mpsc::Sender<Box<Update>>,
    pub rotations: Rotations,
    pub last_output: Arc<AtomicI64>,
    /// When output was last passed on.
    pub progressed: Instant,
    /// The last response had nothing new, nor had any for `logSilence` before it.
    pub is_quiet: bool,
}

fn nanoseconds(time: DateTime) -> i64 {
    time.timestamp_nanos_opt().unwrap_or_default()
}

impl Follower {
    pub async fn run(mut self, earlier: Vec<CancellationToken>, done: CancellationToken) {
        let _done = done.drop_guard();
        if self.stream.closed {
            return;
        }
        let _ = timeout(
            TURN,
            futures::future::join_all(earlier.iter().map(CancellationToken::cancelled)),
        )
        .await;
        let loss = self.read_to_end().await;
        self.stream.closed = true;
        let (stored, is_stored) = oneshot::channel();
        self.send(
            loss.map(|what| self.gap(nanoseconds(Utc::now()), &what))
                .into_iter()
                .collect(),
            Some(stored),
        )
        .await;
        let _ = is_stored.await;
    }

    /// Says what is missing from the end, if anything may be.
    async fn read_to_end(&mut self) -> Option<String> {
        let (mut backoff, mut polling, mut ended) = (Backoff::default(), false, None);
        loop {
            let source = *self.source.borrow_and_update();
            if source == Source::Lost {
                let what = if self.stream.position.is_some() {
                    "the end of this container's output"
                } else {
                    "this container's output"
                };
                return Some(format!(
                    "{what} may be missing, because the container was removed before it was read"
                ));
            }
            let mut parser = Parser::new(self.stream.number, self.stream.position);
            let read = self
                .read(source, source == Source::Running && !polling, &mut parser)
                .await;
            let is_whole = read.is_ok() && !parser.saw_noise();
            parser.flush(is_whole && source != Source::Running);
            self.deliver(&mut parser).await;
            self.is_quiet =
                is_whole && self.progressed.elapsed() >= self.shared.options.log_silence.0;
            let trouble = match read {
                Err(error) => error.to_string(),
                Ok(()) if !is_whole => {
                    // A node that has run out of inotify instances can still be read without following.
                    polling = true;
                    "the node sent an error in place of the log".to_owned()
                }
                Ok(()) if source != Source::Running => {
                    return parser.lacks_overlap().then(|| ROTATED.to_owned());
                }
                Ok(()) => {
                    backoff = Backoff::default();
                    if *self.source.borrow() == source {
                        let _ = timeout(
                            if polling { POLL } else { SHORT_SILENCE },
                            self.source.changed(),
                        )
                        .await;
                    }
                    continue;
                }
            };
            tracing::debug!(
                trouble,
                container = self.stream.container,
                "reading a log failed"
            );
            if source != Source::Running
                && self
                    .progressed
                    .max(*ended.get_or_insert_with(Instant::now))
                    .elapsed()
                    >= self.shared.options.log_drain.0
            {
                return Some(format!(
                    "the end of this container's output may be missing, because it could not be read: {trouble}"
                ));
            }
            tokio::select! {
                () = backoff.pause() => {}
                Ok(()) = self.source.changed() => {}
            }
        }
    }

    /// Reads one response. One that is followed is given up when it falls silent, since a silent one may be dead.
    async fn read(
        &mut self,
        source: Source,
        follow: bool,
        parser: &mut Parser,
    ) -> backend::Result<()> {
        // With no stream free, the request may be a long time coming.
        let mut changes = self.source.clone();
        let mut body = tokio::select! {
            body = self.open(source, follow, self.stream.position.map(Position::resume_time)) => body?,
            () = async { let _ = changes.changed().await; tokio::time::sleep(5 * POLL).await }, if follow => return Ok(()),
        };
        if let Some(started) = self
            .started_at
            .take()
            .filter(|_| self.stream.position.is_none())
        {
            self.rotations
                .note_first_request(nanoseconds(started), nanoseconds(Utc::now()));
        }
        Box::pin(self.confirm_instance(source)).await?;
        let (mut heard, mut gathered, mut lost_at) = (Instant::now(), 0, None);
        loop {
            // A node that has been given up on may still be sending.
            if *self.source.borrow() == Source::Lost
                && lost_at.get_or_insert_with(Instant::now).elapsed() >= TURN
            {
                return Ok(());
            }
            let has_ended = *self.source.borrow_and_update() != Source::Running;
            let silence = self.allowed_silence(follow && !has_ended, heard);
            let is_brief = parser.holds_output() || (follow && has_ended);
            let chunk = tokio::select! {
                chunk = timeout(if is_brief { SHORT_SILENCE } else { in_step(silence) }, body.next()) => chunk,
                Ok(()) = self.source.changed(), if follow && !has_ended => continue,
            };
            let is_quiet = chunk.is_err();
            if let Ok(chunk) = chunk {
                let Some(bytes) = chunk.transpose()? else {
                    return Ok(());
                };
                gathered += bytes.len();
                parser.feed(&bytes);
            }
            // A progress bar never pauses and never ends its line.
            let is_overdue = is_quiet || self.progressed.elapsed() >= POLL;
            if is_quiet || (is_overdue && heard.elapsed() < SHORT_SILENCE) {
                parser.flush(false);
            }
            if is_overdue || !self.rotations.is_due() || gathered >= GATHERED_BYTES {
                gathered = 0;
                self.deliver(parser).await;
            }
            if !is_quiet {
                heard = Instant::now();
            } else if follow
                && (heard.elapsed() >= silence || (has_ended && self.rotations.is_current()))
            {
                return Ok(());
            } else if heard.elapsed() >= silence {
                return Err(Error::Unavailable("the node stopped sending".to_owned()));
            }
        }
    }

    /// Each opening costs a TLS handshake, so a log that has long been quiet is left for as long again. Not so before its
    /// first line, since no overlap would then show what a dead stream has missed.
    fn allowed_silence(&self, is_live: bool, heard: Instant) -> Duration {
        let least = self.shared.options.log_silence.0;
        let most = if is_live && self.stream.position.is_some() {
            least * MOST_SILENCES
        } else {
            least
        };
        heard
            .saturating_duration_since(self.progressed)
            .clamp(least, most)
    }

    async fn open(
        &self,
        source: Source,
        follow: bool,
        since: Option<DateTime>,
    ) -> backend::Result<BoxStream<'static, backend::Result<Bytes>>> {
        let Stream { pod, container, .. } = &self.stream;
        let request = LogRequest {
            namespace: &self.namespace,
            pod,
            container,
            follow,
            previous: source == Source::Replaced,
            since,
            is_quiet: self.is_quiet,
        };
        self.shared.backend.log(&request).await
    }

    /// A request cannot name which start of a container it means, so this checks afterwards which one it got.
    async fn confirm_instance(&self, source: Source) -> backend::Result<()> {
        if !self.may_restart {
            return Ok(());
        }
        // The kubelet knows of a restart a moment before the API server does.
        tokio::time::sleep(SHORT_SILENCE).await;
        let pod = self
            .shared
            .backend
            .get(&self.namespace, POD, &self.stream.pod)
            .await?;
        let Some(pod) = pod.filter(|pod| uid_of(pod) == self.stream.pod_uid) else {
            return Ok(());
        };
        let view = PodView::of(&pod, &self.run);
        let container = view
            .task
            .containers
            .iter()
            .find(|container| container.name == self.stream.container);
        match container.and_then(|container| Source::of(&view, container, self.stream.restart)) {
            Some(now) if now == source || (source, now) == (Source::Running, Source::Ended) => {
                Ok(())
            }
            _ => Err(Error::Unavailable("the container was restarted".to_owned())),
        }
    }

    async fn deliver(&mut self, parser: &mut Parser) {
        let mut entries = parser.take();
        if entries.is_empty() {
            return;
        }
        if self.shared.backend.rotates_logs() {
            entries = Box::pin(self.mark_rotations(entries)).await;
        }
        (self.stream.position, self.stream.file_bytes) =
            (parser.position(), self.rotations.file_bytes);
        self.last_output.store(
            parser.position().map_or(0, |position| position.anchor),
            Ordering::Relaxed,
        );
        self.send(entries, None).await;
        self.progressed = Instant::now();
    }

    async fn mark_rotations(&mut self, entries: Vec<Entry>) -> Vec<Entry> {
        let now = nanoseconds(Utc::now());
        if self.rotations.wants_probe(&entries, now)
            && let Ok(Some(first_line)) = timeout(TURN, self.start_of_current_file()).await
        {
            self.rotations.note_current_file(first_line);
        }
        let mut marked: Vec<Entry> = Vec::with_capacity(entries.len());
        for entry in entries {
            if self.rotations.pass(&entry, now)
                && marked.last().is_none_or(|last| last.kind != EntryKind::Gap)
            {
                marked.push(self.gap(entry.time, ROTATED));
            }
            marked.push(entry);
        }
        marked
    }

    async fn start_of_current_file(&self) -> Option<i64> {
        let source = *self.source.borrow();
        let (mut body, mut parser) = (
            self.open(source, false, None).await.ok()?,
            Parser::new(0, None),
        );
        loop {
            parser.feed(&body.next().await?.ok()?);
            parser.flush(true);
            if let Some(first) = parser.take().first() {
                return Some(first.time);
            }
        }
    }

    fn gap(&self, time: i64, what: &str) -> Entry {
        Entry::gap(self.stream.number, time, what)
    }

    async fn send(&self, entries: Vec<Entry>, stored: Option<oneshot::Sender<()>>) {
        // The writer outlives its followers.
        let _ = self
            .updates
            .send(Box::new(Update {
                stream: self.stream.clone(),
                entries,
                stored,
            }))
            .await;
    }
}
