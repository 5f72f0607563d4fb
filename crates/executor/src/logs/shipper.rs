//! Starts a run's writer and a follower for each start of each container, and waits for them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use chrono::Utc;
use futures::future::join_all;
use regatta_model::job::log::{Entry, Stream, Tally};
use regatta_model::job::run::{Container, ContainerKind, RunId};
use regatta_model::protocol::Lease;
use regatta_render::agent::AGENT_NAME;
use regatta_render::{Completion, PodView};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::audit::Audit;
use super::follower::Follower;
use super::rotation::Rotations;
use super::source::{self, Source};
use super::writer::{Update, Writer};
use super::{LogContext, nanoseconds};

/// A wait for logs to be stored lasts this many times `logDrain` at most, in answered time.
const MOST_DRAINS: u32 = 5;
/// How many updates may wait for the writer before the followers have to stop reading.
const QUEUED_UPDATES: usize = 4;
const UNSEEN_POD: &str = "output may be missing, because a pod was removed before it was read";

/// Names one start of one container.
#[derive(PartialEq, Eq, Hash)]
struct StreamKey {
    pod_uid: String,
    container: String,
    /// How often the container had restarted before this start.
    restart: i32,
}

impl StreamKey {
    fn of(stream: &Stream) -> Self {
        Self {
            pod_uid: stream.pod_uid.clone(),
            container: stream.container.clone(),
            restart: stream.restart,
        }
    }
}

/// The shipper's link to one follower.
struct FollowerHandle {
    source: watch::Sender<Source>,
    kind: ContainerKind,
    /// The time of the stream's latest line, in nanoseconds.
    last_output: Arc<AtomicI64>,
    total: Arc<OnceLock<u64>>,
    /// This token is cancelled once the stream is closed and stored.
    done: CancellationToken,
}

impl FollowerHandle {
    /// Wakes the follower only if its source has changed.
    fn update(&self, source: Source, total: Option<u64>) {
        if let Some(total) = total {
            self.total.get_or_init(|| total);
        }
        self.source.send_if_modified(|current| {
            let has_changed = *current != source;
            *current = source;
            has_changed
        });
    }
}

/// Ships the logs of one run. Dropping it ends the writer and all followers.
pub struct Shipper {
    context: Arc<LogContext>,
    run: RunId,
    namespace: String,
    /// The streams that an earlier executor has stored, until a follower takes each up.
    inherited: HashMap<StreamKey, Stream>,
    followers: HashMap<StreamKey, FollowerHandle>,
    next_stream_number: i32,
    updates: mpsc::Sender<Box<Update>>,
    tasks: JoinSet<()>,
    /// The writer sets this while the server has not heard that a batch was lost.
    has_unmarked_loss: Arc<AtomicBool>,
    /// Storing took too long, and nothing more is shipped. The server marks the gap when the run
    /// ends.
    has_given_up: bool,
}

impl Shipper {
    /// Starts the writer. Batches and streams go on from those that the lease says are stored.
    pub fn start(context: Arc<LogContext>, lease: &Lease) -> Self {
        let (updates, inbox) = mpsc::channel(QUEUED_UPDATES);
        let has_unmarked_loss = Arc::new(AtomicBool::new(false));
        let writer = Writer::new(
            context.clone(),
            lease.run.clone(),
            lease.log_batches,
            has_unmarked_loss.clone(),
        );
        let mut tasks = JoinSet::new();
        tasks.spawn(writer.write(inbox).in_current_span());

        let inherited = lease
            .streams
            .iter()
            .map(|stream| (StreamKey::of(stream), stream.clone()))
            .collect();
        let highest_number = lease.streams.iter().map(|stream| stream.number).max();
        Self {
            context,
            run: lease.run.clone(),
            namespace: lease.namespace.clone(),
            inherited,
            followers: HashMap::new(),
            next_stream_number: highest_number.map_or(0, |number| number + 1),
            updates,
            tasks,
            has_unmarked_loss,
            has_given_up: false,
        }
    }

    /// Starts following containers that have started, and tells the followers of those that have
    /// ended. `completion` tells whether the run has only one task, whose lines need no prefix.
    pub fn follow<'a>(&mut self, pods: impl Iterator<Item = &'a PodView>, completion: &Completion) {
        if self.has_given_up {
            return;
        }
        for pod in pods {
            // The container that copies the agent prints nothing but an error, which its status repeats.
            let is_users = |container: &&Container| {
                container.kind != ContainerKind::Init || container.name != AGENT_NAME
            };
            for container in pod.task.containers.iter().filter(is_users) {
                self.follow_container(pod, container, completion);
            }
        }
    }

    fn follow_container(&mut self, pod: &PodView, container: &Container, completion: &Completion) {
        for restart in 0..=container.restarts {
            let Some(source) = Source::of(pod, container, restart) else {
                continue;
            };
            let key = StreamKey {
                pod_uid: pod.task.uid.clone(),
                container: container.name.clone(),
                restart,
            };
            if let Some(follower) = self.followers.get(&key) {
                follower.update(source, source::total(pod, container, restart));
                continue;
            }
            let stream = match self.inherited.remove(&key) {
                Some(stream) => stream,
                None => Stream {
                    number: self.take_stream_number(),
                    task: pod.task.name.clone(),
                    pod: pod.task.pod.clone(),
                    pod_uid: pod.task.uid.clone(),
                    container: container.name.clone(),
                    kind: container.kind,
                    restart,
                    alone: completion.pods == Some(1),
                    position: None,
                    file_bytes: 0,
                    closed: false,
                    tally: source::is_marked(pod, container).then(Tally::default),
                    printed_at: None,
                },
            };
            let follower = self.spawn_follower(stream, pod, container, source);
            self.followers.insert(key, follower);
        }
    }

    fn take_stream_number(&mut self) -> i32 {
        let number = self.next_stream_number;
        self.next_stream_number += 1;
        number
    }

    fn spawn_follower(
        &mut self,
        stream: Stream,
        pod: &PodView,
        container: &Container,
        source: Source,
    ) -> FollowerHandle {
        let last_output = stream.last_output().unwrap_or(0);
        let handle = FollowerHandle {
            source: watch::Sender::new(source),
            kind: container.kind,
            last_output: Arc::new(AtomicI64::new(last_output)),
            total: Arc::default(),
            done: CancellationToken::new(),
        };
        handle.update(source, source::total(pod, container, stream.restart));
        // A container's status gives the time of its latest start only.
        let started_at = if stream.restart == container.restarts {
            container.started_at
        } else {
            None
        };
        let earlier = self.streams_before(&stream);
        let follower = Follower {
            context: self.context.clone(),
            run: self.run.clone(),
            namespace: self.namespace.clone(),
            rotations: Rotations::new(stream.file_bytes),
            audit: source::is_marked(pod, container)
                .then(|| Box::new(Audit::new(stream.number, stream.tally))),
            total: handle.total.clone(),
            stream,
            source: handle.source.subscribe(),
            started_at,
            may_restart: pod.restarts_in_place || container.kind == ContainerKind::Sidecar,
            updates: self.updates.clone(),
            last_output: handle.last_output.clone(),
            delivered_at: Instant::now(),
            is_quiet: false,
        };
        let following = follower.run(earlier, handle.done.clone());
        self.tasks.spawn(following.in_current_span());
        handle
    }

    /// Returns the `done` tokens of the streams that belong before this one in the log: those of
    /// its pod's init containers, and those of its container's earlier starts.
    fn streams_before(&self, stream: &Stream) -> Vec<CancellationToken> {
        let mut earlier = Vec::new();
        for (key, follower) in &self.followers {
            let is_same_pod = key.pod_uid == stream.pod_uid;
            let is_init = follower.kind == ContainerKind::Init;
            if is_same_pod && (is_init || key.container == stream.container) {
                earlier.push(follower.done.clone());
            }
        }
        earlier
    }

    /// Waits until the logs of the containers that have ended are stored, or given up on and
    /// marked.
    pub async fn drain(&mut self) {
        let mut ended = Vec::new();
        for follower in self.followers.values() {
            if *follower.source.borrow() != Source::Running {
                ended.push(follower.done.clone().cancelled_owned());
            }
        }
        self.wait_or_give_up(join_all(ended)).await;
    }

    /// Marks a gap for a pod of which nothing is known, and waits until that is stored.
    pub async fn mark_unseen(&mut self) {
        let number = self.take_stream_number();
        let (notify_stored, stored) = oneshot::channel();
        let update = Update {
            stream: Stream::unseen(number),
            entries: vec![Entry::gap(number, nanoseconds(Utc::now()), UNSEEN_POD)],
            samples: Vec::new(),
            notify_stored: Some(notify_stored),
        };
        let updates = self.updates.clone();
        let storing = async move {
            let _ = updates.send(Box::new(update)).await;
            let _ = stored.await;
        };
        self.wait_or_give_up(storing).await;
    }

    /// Waits for `storing`, but not for ever, since a run must end even if its logs cannot be
    /// stored. An outage of the server does not count towards the limit, and so loses no output.
    async fn wait_or_give_up(&mut self, storing: impl Future) {
        if self.has_given_up {
            return;
        }
        let patience = self.context.options.log_drain.0 * MOST_DRAINS;
        tokio::select! {
            _ = storing => return,
            () = self.context.contact.wait(patience) => {}
        }
        tracing::warn!(
            "the run's logs were not stored in time, and the rest of them is given up on"
        );
        self.has_given_up = true;
        self.tasks.abort_all();
    }

    /// Returns when each pod's main container last printed, in nanoseconds, by the pod's UID.
    pub fn last_output(&self) -> HashMap<String, i64> {
        let mut times = HashMap::new();
        for (key, follower) in &self.followers {
            if follower.kind == ContainerKind::Main {
                let time = follower.last_output.load(Ordering::Relaxed);
                let latest = times.entry(key.pod_uid.clone()).or_insert(time);
                *latest = time.max(*latest);
            }
        }
        times
    }

    /// Returns the UIDs of the pods that have a stream which is not yet closed and stored.
    pub fn pods_being_read(&self) -> HashSet<&str> {
        let open = self
            .followers
            .iter()
            .filter(|(_, follower)| !follower.done.is_cancelled());
        open.map(|(key, _)| key.pod_uid.as_str()).collect()
    }

    /// Returns whether every stream is closed and stored, with a gap for each loss.
    pub fn is_complete(&self) -> bool {
        if self.has_given_up || self.has_unmarked_loss.load(Ordering::SeqCst) {
            return false;
        }
        self.followers
            .values()
            .all(|follower| follower.done.is_cancelled())
    }
}
