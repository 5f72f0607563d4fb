//! Reads one start of one container to its end. The end of a response never means the end of the container.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::parser::{Parser, ROTATED};
use super::writer::Update;
use crate::executor::backend::{self, Error, LogRequest};
use crate::executor::cache::uid_of;
use crate::executor::retry::Backoff;
use crate::executor::tenure::Shared;
use crate::model::DateTime;
use crate::model::log::{Entry, EntryKind, Stream};
use crate::model::run::RunId;
use crate::runtime::PodView;
use crate::runtime::kinds::POD;

const SECOND: i64 = 1_000_000_000;
/// How long a line without its newline is held, and how long an ended container's open response may stay quiet.
const SHORT_SILENCE: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_secs(1);
/// How long the output of earlier containers may hold this one's back.
const TURN: Duration = Duration::from_secs(10);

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
    pub started_at: Option<DateTime>,
    pub may_restart: bool,
    pub updates: mpsc::Sender<Update>,
}

/// What a follower notes to recognise losses that the kubelet does not mention.
struct Timing {
    first_opened: Option<i64>,
    /// The latest line's timestamp, and how long after that it arrived.
    latest: Option<(i64, i64)>,
    progressed: Instant,
}

fn now() -> i64 {
    Utc::now().timestamp_nanos_opt().unwrap_or_default()
}

impl Follower {
    pub async fn run(mut self, earlier: Vec<CancellationToken>, done: CancellationToken) {
        let _done = done.drop_guard();
        if self.stream.closed {
            return;
        }
        let _ = timeout(TURN, futures::future::join_all(earlier.iter().map(CancellationToken::cancelled))).await;
        let loss = self.read_to_end().await;
        self.stream.closed = true;
        let (stored, is_stored) = oneshot::channel();
        self.send(loss.map(|what| self.gap(now(), &what)).into_iter().collect(), Some(stored)).await;
        let _ = is_stored.await;
    }

    /// Says what is missing from the end, if anything may be.
    async fn read_to_end(&mut self) -> Option<String> {
        let mut timing = Timing { first_opened: None, latest: None, progressed: Instant::now() };
        let (mut backoff, mut polling) = (Backoff::default(), false);
        loop {
            let source = *self.source.borrow_and_update();
            if source == Source::Lost {
                let what = if self.stream.position.is_some() {
                    "the end of this container's output"
                } else {
                    "this container's output"
                };
                return Some(format!("{what} may be missing, because the container was removed before it was read"));
            }
            let mut parser = Parser::new(self.stream.number, self.stream.position);
            let read = self.read(source, source == Source::Running && !polling, &mut parser, &mut timing).await;
            if source == Source::Running {
                timing.progressed = Instant::now();
            }
            let trouble = match read {
                Ok(()) if parser.saw_noise() => {
                    // A node that has run out of inotify instances can still be read without following.
                    polling = true;
                    "the node sent an error in place of the log".to_owned()
                }
                Ok(()) if source == Source::Running => {
                    backoff = Backoff::default();
                    if *self.source.borrow() == source {
                        let _ = timeout(if polling { POLL } else { SHORT_SILENCE }, self.source.changed()).await;
                    }
                    continue;
                }
                Ok(()) => {
                    parser.flush(true);
                    self.deliver(&mut parser, &mut timing).await;
                    return parser.lacks_overlap().then(|| ROTATED.to_owned());
                }
                Err(error) => error.to_string(),
            };
            tracing::debug!(trouble, container = self.stream.container, "reading a log failed");
            if timing.progressed.elapsed() >= self.shared.options.log_drain.0 {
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
        timing: &mut Timing,
    ) -> backend::Result<()> {
        // The kubelet filters by whole seconds, and stdout and stderr can be out of order by a little.
        let since = self
            .stream
            .position
            .and_then(|position| DateTime::from_timestamp(position.earliest.div_euclid(SECOND) - 2, 0));
        let mut body = self.open(source, follow, since).await?;
        timing.first_opened.get_or_insert_with(now);
        self.confirm_instance(source).await?;
        let mut heard = Instant::now();
        loop {
            let has_ended = *self.source.borrow_and_update() != Source::Running;
            let is_brief = parser.has_partial_line() || (follow && has_ended);
            let silence = self.shared.options.log_silence.0;
            let chunk = tokio::select! {
                chunk = timeout(if is_brief { SHORT_SILENCE } else { silence }, body.next()) => chunk,
                Ok(()) = self.source.changed(), if follow && !has_ended => continue,
            };
            let is_quiet = chunk.is_err();
            match chunk {
                Ok(None) => return Ok(()),
                Ok(Some(bytes)) => parser.feed(&bytes?),
                Err(_) => {}
            }
            if is_quiet {
                parser.flush(false);
            }
            self.deliver(parser, timing).await;
            // A progress bar never pauses and never ends its line.
            if heard.elapsed() < SHORT_SILENCE && timing.progressed.elapsed() >= POLL {
                parser.flush(false);
                self.deliver(parser, timing).await;
            }
            if !is_quiet {
                heard = Instant::now();
            } else if follow && (heard.elapsed() >= silence || (has_ended && timing.is_current())) {
                return Ok(());
            } else if heard.elapsed() >= silence {
                return Err(Error::Unavailable("the node stopped sending".to_owned()));
            }
        }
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
        let pod = self.shared.backend.get(&self.namespace, POD, &self.stream.pod).await?;
        let Some(pod) = pod.filter(|pod| uid_of(pod) == self.stream.pod_uid) else { return Ok(()) };
        let view = PodView::of(&pod, &self.run);
        let container = view.task.containers.iter().find(|container| container.name == self.stream.container);
        match container.and_then(|container| Source::of(&view, container, self.stream.restart)) {
            Some(now) if now == source || (source, now) == (Source::Running, Source::Ended) => Ok(()),
            _ => Err(Error::Unavailable("the container was restarted".to_owned())),
        }
    }

    async fn deliver(&mut self, parser: &mut Parser, timing: &mut Timing) {
        let mut entries = Vec::new();
        for entry in parser.take() {
            let is_marked = entries.last().is_some_and(|last: &Entry| last.kind == EntryKind::Gap);
            if entry.kind == EntryKind::Line {
                if !is_marked && self.follows_rotation(entry.time, timing).await {
                    entries.push(self.gap(entry.time, ROTATED));
                }
                timing.latest = Some((entry.time, now() - entry.time));
            }
            entries.push(entry);
        }
        if !entries.is_empty() {
            self.stream.position = parser.position();
            self.send(entries, None).await;
            timing.progressed = Instant::now();
        }
    }

    /// A response serves only the newest file, and a reader that lags by a whole file is moved on without a word.
    async fn follows_rotation(&self, time: i64, timing: &Timing) -> bool {
        if !self.shared.backend.rotates_logs() {
            return false;
        }
        match (timing.latest, self.started_at.and_then(|start| start.timestamp_nanos_opt()), timing.first_opened) {
            (Some((latest, lag)), ..) => {
                time - latest >= 2 * SECOND && lag >= 2 * SECOND && self.file_starts_from(time).await
            }
            (None, Some(start), Some(opened)) => {
                self.stream.position.is_none()
                    && opened - start > 5 * SECOND
                    && (start + 2 * SECOND..opened).contains(&time)
            }
            _ => false,
        }
    }

    async fn file_starts_from(&self, time: i64) -> bool {
        let source = *self.source.borrow();
        let Ok(mut body) = self.open(source, false, None).await else { return false };
        let mut parser = Parser::new(0, None);
        while let Ok(Some(Ok(bytes))) = timeout(TURN, body.next()).await {
            parser.feed(&bytes);
            if let Some(first) = parser.take().first() {
                return first.time >= time;
            }
        }
        false
    }

    fn gap(&self, time: i64, what: &str) -> Entry {
        Entry { stream: self.stream.number, kind: EntryKind::Gap, time, bytes: Bytes::copy_from_slice(what.as_bytes()) }
    }

    async fn send(&self, entries: Vec<Entry>, stored: Option<oneshot::Sender<()>>) {
        // The writer outlives its followers.
        let _ = self.updates.send(Update { stream: self.stream.clone(), entries, stored }).await;
    }
}

impl Timing {
    /// Whether the reader keeps up. One that lags may be in a rotated file, which only its open response can reach.
    fn is_current(&self) -> bool {
        self.latest.is_none_or(|(_, lag)| lag < SECOND)
    }
}
