//! Reads one start of one container to its end, over as many responses as that takes.
//!
//! An executor has a follower for every running container. So the large futures of steps that are
//! seldom under way are boxed, which keeps an idle follower small.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use chrono::Utc;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use regatta_model::DateTime;
use regatta_model::job::log::{Entry, EntryKind, Position, Stream};
use regatta_model::job::run::{ContainerKind, RunId};
use regatta_model::job::samples::Sample;
use regatta_render::PodView;
use regatta_render::kinds::POD;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::audit::Audit;
use super::doubt::Doubt;
use super::parser::{Parser, ROTATED};
use super::rotation::Rotations;
use super::source::Source;
use super::writer::Update;
use super::{LogContext, nanoseconds, samples};
use crate::backend::{self, Error, LogRequest};
use crate::cache::uid_of;
use crate::retry::Backoff;
use crate::timers::in_step;

/// How long a line without its newline is held, and how long the followed response of a container
/// that has ended may stay quiet.
const SHORT_SILENCE: Duration = Duration::from_millis(300);
/// The pause before a followed response that has ended is opened again.
const REOPEN_PAUSE: Duration = Duration::from_millis(300);
/// The pause between two reads of a log that cannot be followed.
const POLL_PAUSE: Duration = Duration::from_secs(1);
const LOCAL_SAMPLES_PERIOD: Duration = Duration::from_secs(2);
/// How long output is held back while more of it keeps coming.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// How long the output of earlier containers may hold this one's back.
const EARLIER_STREAMS_WAIT: Duration = Duration::from_secs(10);
/// How long a request to follow may still take to open once the source has changed.
const OPENING_GRACE: Duration = Duration::from_secs(5);
/// How long an open response is still read once the source is lost.
const LOST_GRACE: Duration = Duration::from_secs(10);
/// How long the node gets to say where its current file begins.
const PROBE_DEADLINE: Duration = Duration::from_secs(10);
/// The kubelet knows of a restart about this long before the API server does.
const STATUS_LAG: Duration = Duration::from_millis(300);
/// The response of a quiet log may stay open for this many times `logSilence`.
const MOST_SILENCES: u32 = 8;
/// While a rotation is due, output is gathered up to this size, so that the node is not asked about
/// every line.
const GATHERED_BYTES: usize = 2 << 20;

type Body = BoxStream<'static, backend::Result<Bytes>>;

/// How a log is requested.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The response stays open, and brings output as it is written.
    Follow,
    /// The response ends after the output that has been written so far.
    Snapshot,
}

/// How reading one response has ended.
enum ResponseEnd {
    /// Nothing went wrong. `lacks_overlap` says that the position's line was not in the response.
    Clean {
        lacks_overlap: bool,
    },
    /// The kubelet wrote an error of its own into the response.
    KubeletError,
    Failed(Error),
}

pub struct Follower {
    pub context: Arc<LogContext>,
    pub run: RunId,
    pub namespace: String,
    pub stream: Stream,
    pub source: watch::Receiver<Source>,
    /// When the container started, if that is known. The first response takes this out.
    pub started_at: Option<DateTime>,
    /// Whether the container can be restarted within its pod.
    pub may_restart: bool,
    pub updates: mpsc::Sender<Box<Update>>,
    pub rotations: Rotations,
    /// Only a stream that the agent marks has an audit.
    pub audit: Option<Box<Audit>>,
    /// The shipper puts the agent's last count here, before it says that the container has ended.
    pub total: Arc<OnceLock<u64>>,
    /// The time of the latest line in nanoseconds, for the shipper to read.
    pub last_output: Arc<AtomicI64>,
    /// When output was last passed on to the writer.
    pub delivered_at: Instant,
    /// The last response had nothing new, nor had any for `logSilence` before it.
    pub is_quiet: bool,
}

impl Follower {
    /// Ships the stream once the `earlier` ones are done, and cancels `done` when it is stored.
    pub async fn run(mut self, earlier: Vec<CancellationToken>, done: CancellationToken) {
        let _cancel_on_exit = done.drop_guard();
        if self.stream.closed {
            return;
        }
        let earlier_done = join_all(earlier.iter().map(CancellationToken::cancelled));
        let _ = timeout(EARLIER_STREAMS_WAIT, earlier_done).await;

        let doubt = self.read_to_end().await;
        let now = nanoseconds(Utc::now());
        let last_entries = match &mut self.audit {
            Some(audit) => audit.finish(self.total.get().copied(), doubt, now),
            None => Vec::from_iter(doubt.map(|doubt| self.gap(now, &doubt.describe()))),
        };
        self.stream.closed = true;
        let (notify_stored, stored) = oneshot::channel();
        self.send(last_entries, Some(notify_stored)).await;
        let _ = stored.await;
    }

    /// Reads responses until the log is over. If output may be missing from its end, this returns
    /// why.
    async fn read_to_end(&mut self) -> Option<Doubt> {
        let mut backoff = Backoff::default();
        let mut mode_while_running = Mode::Follow;
        let mut first_failure_after_end = None;
        let mut has_asked_again = false;
        loop {
            let source = *self.source.borrow_and_update();
            let mode = match source {
                Source::Running => mode_while_running,
                Source::Ended | Source::Replaced => Mode::Snapshot,
                Source::Lost => return Some(self.doubt_after_removal()),
            };
            let trouble = match self.ship_response(source, mode).await {
                ResponseEnd::Clean { .. } if source == Source::Running => {
                    backoff = Backoff::default();
                    self.pause_while_running(mode).await;
                    continue;
                }
                // The API server ends a response in good order even if it has lost the node's. That
                // looks like a log that was rotated away, or is shorter.
                ResponseEnd::Clean { lacks_overlap }
                    if !has_asked_again && (lacks_overlap || self.seems_too_short()) =>
                {
                    has_asked_again = true;
                    backoff.pause().await;
                    continue;
                }
                ResponseEnd::Clean { lacks_overlap } => {
                    return lacks_overlap.then_some(Doubt::Rotated);
                }
                ResponseEnd::KubeletError => {
                    // A node that has run out of inotify instances can still be polled.
                    mode_while_running = Mode::Snapshot;
                    "the node sent an error in place of the log".to_owned()
                }
                ResponseEnd::Failed(error) => error.to_string(),
            };
            tracing::debug!(
                trouble,
                container = self.stream.container,
                "reading a log failed"
            );
            if source != Source::Running {
                if Box::pin(self.is_pod_gone()).await {
                    return Some(self.doubt_after_removal());
                }
                let first_failure = *first_failure_after_end.get_or_insert_with(Instant::now);
                let stuck_since = self.delivered_at.max(first_failure);
                if stuck_since.elapsed() >= self.context.options.log_drain.0 {
                    return Some(Doubt::Unreadable { trouble });
                }
            }
            tokio::select! {
                () = backoff.pause() => {}
                Ok(()) = self.source.changed() => {}
            }
        }
    }

    /// Whether less has been read than the agent has counted, or without a count, nothing at all.
    fn seems_too_short(&self) -> bool {
        match (&self.audit, self.total.get()) {
            (Some(audit), Some(total)) => audit.is_short_of(*total),
            _ => self.stream.position.is_none() && !self.context.backend.is_local(),
        }
    }

    /// Whether the node will never serve the log again. It forgets a pod that it has written off,
    /// even while a finalizer keeps that pod in the cluster.
    async fn is_pod_gone(&self) -> bool {
        let backend = &self.context.backend;
        match backend.get(&self.namespace, POD, &self.stream.pod).await {
            Ok(Some(pod)) if uid_of(&pod) == self.stream.pod_uid => {
                PodView::of(&pod, &self.run).is_written_off
            }
            Ok(_) => true,
            Err(_) => false,
        }
    }

    fn doubt_after_removal(&self) -> Doubt {
        Doubt::Removed {
            was_read_in_part: self.stream.position.is_some(),
        }
    }

    /// Pauses between two responses, but only for as long as the container runs.
    async fn pause_while_running(&mut self, mode: Mode) {
        let pause = match mode {
            Mode::Follow => REOPEN_PAUSE,
            Mode::Snapshot => POLL_PAUSE,
        };
        if *self.source.borrow() == Source::Running {
            let _ = timeout(pause, self.source.changed()).await;
        }
    }

    /// Reads one response and delivers what is new in it, even if it breaks off.
    async fn ship_response(&mut self, source: Source, mode: Mode) -> ResponseEnd {
        let mut parser = Parser::new(self.stream.number, self.stream.position);
        let result = self.read_response(source, mode, &mut parser).await;
        let is_clean = result.is_ok() && !parser.saw_noise();
        if is_clean && source != Source::Running {
            parser.finish();
        } else {
            self.flush(&mut parser);
        }
        self.deliver(&mut parser).await;
        self.is_quiet =
            is_clean && self.delivered_at.elapsed() >= self.context.options.log_silence.0;
        match result {
            Ok(()) if is_clean => ResponseEnd::Clean {
                lacks_overlap: parser.lacks_overlap(),
            },
            Ok(()) => ResponseEnd::KubeletError,
            Err(error) => ResponseEnd::Failed(error),
        }
    }

    /// Requests the log from the position on, and feeds the response to the parser.
    async fn read_response(
        &mut self,
        source: Source,
        mode: Mode,
        parser: &mut Parser,
    ) -> backend::Result<()> {
        // With no stream free, a request to follow may wait for a long time. It is given up soon
        // after the source changes, so that the end of the log is not held up.
        let mut changes = self.source.clone();
        let outdated = async {
            let _ = changes.changed().await;
            sleep(OPENING_GRACE).await;
        };
        let since = self.stream.position.map(Position::resume_time);
        let mut body = tokio::select! {
            body = self.open(source, mode, since) => body?,
            () = outdated, if mode == Mode::Follow => return Ok(()),
        };
        if let Some(started_at) = self.started_at.take()
            && self.stream.position.is_none()
        {
            self.rotations
                .note_first_request(nanoseconds(started_at), nanoseconds(Utc::now()));
        }
        Box::pin(self.confirm_instance(source)).await?;
        self.read_body(&mut body, mode, parser).await
    }

    /// Reads a response until it ends or falls silent, since a silent connection may be dead.
    /// Silence is normal for a followed response, and an error for a snapshot.
    async fn read_body(
        &mut self,
        body: &mut Body,
        mode: Mode,
        parser: &mut Parser,
    ) -> backend::Result<()> {
        let is_followed = mode == Mode::Follow;
        let mut heard_at = Instant::now();
        let mut gathered_bytes = 0;
        let mut lost_at = None;
        loop {
            // A node that has been given up on may still be sending.
            if *self.source.borrow() == Source::Lost
                && lost_at.get_or_insert_with(Instant::now).elapsed() >= LOST_GRACE
            {
                return Ok(());
            }
            let has_ended = *self.source.borrow_and_update() != Source::Running;
            let is_live = is_followed && !has_ended;
            let allowed_silence = if is_live {
                self.allowed_live_silence(heard_at)
            } else {
                self.context.options.log_silence.0
            };
            let holds_output = self.is_audit_holding() || parser.holds_output();
            let wait = if holds_output || (is_followed && has_ended) {
                SHORT_SILENCE
            } else if self.context.backend.is_local() {
                LOCAL_SAMPLES_PERIOD.min(allowed_silence)
            } else {
                in_step(allowed_silence)
            };
            let next = tokio::select! {
                next = timeout(wait, body.next()) => next,
                Ok(()) = self.source.changed(), if is_live => continue,
            };
            match next {
                Ok(None) => return Ok(()),
                Ok(Some(chunk)) => {
                    let bytes = chunk?;
                    gathered_bytes += bytes.len();
                    parser.feed(&bytes);
                    // Delivering may take long, and must not keep the connection's buffer alive.
                    drop(bytes);

                    let is_overdue = self.delivered_at.elapsed() >= LONGEST_HOLD;
                    // A progress bar never pauses and never ends its line.
                    if is_overdue && heard_at.elapsed() < SHORT_SILENCE {
                        self.flush(parser);
                    }
                    if is_overdue || !self.rotations.is_due() || gathered_bytes >= GATHERED_BYTES {
                        gathered_bytes = 0;
                        self.deliver(parser).await;
                    }
                    heard_at = Instant::now();
                }
                Err(_timed_out) => {
                    self.flush(parser);
                    gathered_bytes = 0;
                    self.deliver(parser).await;

                    let is_silent = heard_at.elapsed() >= allowed_silence;
                    let has_caught_up = has_ended && self.rotations.is_keeping_up();
                    if is_followed && (is_silent || has_caught_up) {
                        return Ok(());
                    }
                    if is_silent {
                        return Err(Error::Unavailable("the node stopped sending".to_owned()));
                    }
                }
            }
        }
    }

    /// Returns how long the followed response of a running container may stay silent.
    ///
    /// Each opening is work for the API server and the node, so a log that has long been quiet is
    /// left for as long again. That does not apply before its first line, since no overlap would
    /// then show what a dead connection has missed.
    fn allowed_live_silence(&self, heard_at: Instant) -> Duration {
        let shortest = self.context.options.log_silence.0;
        if self.stream.position.is_none() {
            return shortest;
        }
        let quiet_for = heard_at.saturating_duration_since(self.delivered_at);
        quiet_for.clamp(shortest, shortest * MOST_SILENCES)
    }

    async fn open(
        &self,
        source: Source,
        mode: Mode,
        since: Option<DateTime>,
    ) -> backend::Result<Body> {
        let request = LogRequest {
            namespace: &self.namespace,
            pod: &self.stream.pod,
            container: &self.stream.container,
            follow: mode == Mode::Follow,
            previous: source == Source::Replaced,
            since,
            is_quiet: self.is_quiet,
        };
        self.context.backend.log(&request).await
    }

    /// Checks that the response just opened is that of this stream's start of the container. A
    /// request cannot name the start that it means, so this can be told only afterwards.
    async fn confirm_instance(&self, requested: Source) -> backend::Result<()> {
        if !self.may_restart {
            return Ok(());
        }
        sleep(STATUS_LAG).await;
        let backend = &self.context.backend;
        let pod = match backend.get(&self.namespace, POD, &self.stream.pod).await? {
            Some(pod) if uid_of(&pod) == self.stream.pod_uid => PodView::of(&pod, &self.run),
            _ => return Ok(()),
        };
        let current = pod
            .task
            .containers
            .iter()
            .find(|container| container.name == self.stream.container)
            .and_then(|container| Source::of(&pod, container, self.stream.restart));
        let has_just_ended = requested == Source::Running && current == Some(Source::Ended);
        if current == Some(requested) || has_just_ended {
            Ok(())
        } else {
            Err(Error::Unavailable("the container was restarted".to_owned()))
        }
    }

    fn is_audit_holding(&self) -> bool {
        self.audit.as_ref().is_some_and(|audit| audit.is_holding())
    }

    /// Has the parser give out an unfinished line. The agent ends such a line itself, with a mark
    /// that must be seen whole.
    fn flush(&self, parser: &mut Parser) {
        if self.audit.is_none() {
            parser.flush();
        }
    }

    /// Passes the parser's entries on to the writer, together with the position after them.
    async fn deliver(&mut self, parser: &mut Parser) {
        let mut entries = parser.take();
        if entries.is_empty() && !self.is_audit_holding() {
            return self.send_local_samples().await;
        }
        if self.context.backend.rotates_logs() && !entries.is_empty() {
            entries = Box::pin(self.mark_rotations(entries)).await;
        }
        self.stream.position = parser.position();
        self.stream.file_bytes = self.rotations.file_bytes();
        let entries = match &mut self.audit {
            None => Some(entries),
            Some(audit) => {
                entries.into_iter().for_each(|entry| audit.feed(entry));
                self.stream.printed_at = self.stream.printed_at.max(audit.printed_at);
                audit.take().inspect(|_| self.stream.tally = audit.tally())
            }
        };
        self.last_output
            .store(self.stream.last_output().unwrap_or(0), Ordering::Relaxed);
        let Some(entries) = entries else {
            return;
        };
        // The agent's own lines do not make a quiet log a busy one.
        let has_output = !entries.is_empty();
        self.send(entries, None).await;
        if has_output {
            self.delivered_at = Instant::now();
        }
    }

    /// Inserts a gap wherever a rotation may have cost lines.
    async fn mark_rotations(&mut self, entries: Vec<Entry>) -> Vec<Entry> {
        let now = nanoseconds(Utc::now());
        if self.rotations.wants_probe(&entries, now)
            && let Ok(Some(start)) = timeout(PROBE_DEADLINE, self.start_of_current_file()).await
        {
            self.rotations.note_current_file(start);
        }
        let mut marked: Vec<Entry> = Vec::with_capacity(entries.len());
        for entry in entries {
            let follows_loss = self.rotations.advance(&entry, now);
            let follows_gap = marked
                .last()
                .is_some_and(|last| last.kind == EntryKind::Gap);
            if follows_loss && !follows_gap {
                marked.push(self.gap(entry.time, ROTATED));
            }
            marked.push(entry);
        }
        marked
    }

    /// Asks the node for the time of the first line in its current file.
    async fn start_of_current_file(&self) -> Option<i64> {
        let source = *self.source.borrow();
        let mut body = self.open(source, Mode::Snapshot, None).await.ok()?;
        let mut parser = Parser::new(0, None);
        while let Some(Ok(bytes)) = body.next().await {
            parser.feed(&bytes);
            parser.finish();
            if let Some(first) = parser.take().first() {
                return Some(first.time);
            }
        }
        None
    }

    fn gap(&self, time: i64, sentence: &str) -> Entry {
        Entry::gap(self.stream.number, time, sentence)
    }

    fn take_samples(&mut self) -> Vec<Sample> {
        let samples = match &mut self.audit {
            Some(audit) => std::mem::take(&mut audit.samples),
            None if self.stream.kind == ContainerKind::Main => {
                self.context.backend.take_samples(&self.stream.pod_uid)
            }
            None => Vec::new(),
        };
        samples.into_iter().map(samples::from_agent).collect()
    }

    /// A back end that measures pods by itself does so whether or not they print.
    async fn send_local_samples(&mut self) {
        let samples = self.take_samples();
        if !samples.is_empty() {
            let update = Update {
                stream: self.stream.clone(),
                entries: Vec::new(),
                samples,
                notify_stored: None,
            };
            let _ = self.updates.send(Box::new(update)).await;
        }
    }

    async fn send(&mut self, entries: Vec<Entry>, notify_stored: Option<oneshot::Sender<()>>) {
        let update = Box::new(Update {
            samples: self.take_samples(),
            stream: self.stream.clone(),
            entries,
            notify_stored,
        });
        // Sending cannot fail, because the writer outlives its followers.
        let _ = self.updates.send(update).await;
    }
}
