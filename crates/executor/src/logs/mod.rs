//! Ships a run's logs: a follower for each start of each container, and one writer.

mod follower;
mod parser;
mod rotation;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use follower::{Follower, Source};
use regatta_model::job::log::{Entry, Stream};
use regatta_model::job::run::{Container, ContainerKind, ContainerState, RunId};
use regatta_model::protocol::Lease;
use regatta_render::PodView;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::term::Shared;

/// A wait for logs to be stored lasts this many times `logDrain` at most, in answered time.
const MOST_DRAINS: u32 = 5;

/// A pod's UID, a container's name, and how often it had restarted.
type Key = (String, String, i32);

struct Followed {
    source: watch::Sender<Source>,
    kind: ContainerKind,
    /// The time of its latest line, in nanoseconds.
    last_output: Arc<AtomicI64>,
    /// Set once the stream is closed and stored.
    done: CancellationToken,
}

pub struct Shipper {
    shared: Arc<Shared>,
    run: RunId,
    namespace: String,
    /// What a predecessor had stored, until a follower takes it up.
    inherited: HashMap<Key, Stream>,
    followed: HashMap<Key, Followed>,
    next_number: i32,
    updates: mpsc::Sender<Box<writer::Update>>,
    tasks: JoinSet<()>,
    /// Set by the writer while the server has not heard that a batch was lost.
    has_unmarked_loss: Arc<AtomicBool>,
    /// Storing took too long, and nothing more is shipped. The server marks the gap when the run ends.
    has_given_up: bool,
}

impl Shipper {
    pub fn start(shared: Arc<Shared>, lease: &Lease) -> Self {
        let (updates, inbox) = mpsc::channel(4);
        let mut tasks = JoinSet::new();
        let has_unmarked_loss = Arc::new(AtomicBool::new(false));
        let writer = writer::Writer::new(
            shared.clone(),
            lease.run.clone(),
            lease.log_batches,
            has_unmarked_loss.clone(),
        );
        tasks.spawn(writer.write(inbox).in_current_span());
        let key = |stream: &Stream| {
            (
                stream.pod_uid.clone(),
                stream.container.clone(),
                stream.restart,
            )
        };
        Self {
            shared,
            run: lease.run.clone(),
            namespace: lease.namespace.clone(),
            inherited: lease
                .streams
                .iter()
                .map(|stream| (key(stream), stream.clone()))
                .collect(),
            followed: HashMap::new(),
            next_number: lease
                .streams
                .iter()
                .map(|stream| stream.number + 1)
                .max()
                .unwrap_or(0),
            updates,
            tasks,
            has_unmarked_loss,
            has_given_up: false,
        }
    }

    /// Starts following containers that have started, and tells the followers of those that have ended.
    pub fn follow<'a>(&mut self, pods: impl Iterator<Item = &'a PodView>, alone: bool) {
        if self.has_given_up {
            return;
        }
        for pod in pods {
            for container in &pod.task.containers {
                for restart in 0..=container.restarts {
                    let Some(source) = Source::of(pod, container, restart) else {
                        continue;
                    };
                    let key = (pod.task.uid.clone(), container.name.clone(), restart);
                    match self.followed.get(&key) {
                        Some(followed) => {
                            followed
                                .source
                                .send_if_modified(|old| std::mem::replace(old, source) != source);
                        }
                        None => self.begin(key, pod, container, source, alone),
                    }
                }
            }
        }
    }

    fn begin(
        &mut self,
        key: Key,
        pod: &PodView,
        container: &Container,
        source: Source,
        alone: bool,
    ) {
        let stream = self.inherited.remove(&key).unwrap_or_else(|| {
            self.next_number += 1;
            Stream {
                number: self.next_number - 1,
                task: pod.task.name.clone(),
                pod: pod.task.pod.clone(),
                pod_uid: key.0.clone(),
                container: key.1.clone(),
                kind: container.kind,
                restart: key.2,
                alone,
                position: None,
                file_bytes: 0,
                closed: false,
            }
        });
        let comes_before = |(uid, name, _): &Key, kind| {
            *uid == key.0 && (kind == ContainerKind::Init || *name == key.1)
        };
        let earlier = self
            .followed
            .iter()
            .filter(|(other, followed)| comes_before(other, followed.kind));
        let earlier = earlier.map(|(_, followed)| followed.done.clone()).collect();
        let followed = Followed {
            source: watch::Sender::new(source),
            kind: container.kind,
            last_output: Arc::new(stream.position.map_or(0, |position| position.anchor).into()),
            done: CancellationToken::new(),
        };
        let follower = Follower {
            last_output: followed.last_output.clone(),
            rotations: rotation::Rotations::new(stream.file_bytes),
            progressed: tokio::time::Instant::now(),
            is_quiet: false,
            shared: self.shared.clone(),
            run: self.run.clone(),
            namespace: self.namespace.clone(),
            stream,
            source: followed.source.subscribe(),
            started_at: container.started_at.filter(|_| key.2 == container.restarts),
            may_restart: pod.restarts_in_place || container.kind == ContainerKind::Sidecar,
            updates: self.updates.clone(),
        };
        self.tasks.spawn(
            follower
                .run(earlier, followed.done.clone())
                .in_current_span(),
        );
        self.followed.insert(key, followed);
    }

    /// Waits until the logs of the containers that have ended are stored, or given up on and marked.
    pub async fn drain(&mut self) {
        let mut ended = Vec::new();
        for followed in self.followed.values() {
            if *followed.source.borrow() != Source::Running {
                ended.push(followed.done.clone().cancelled_owned());
            }
        }
        self.wait_or_give_up(futures::future::join_all(ended)).await;
    }

    /// A run must end even if its logs cannot be stored. An outage of the server does not count, and so loses none.
    async fn wait_or_give_up(&mut self, storing: impl Future) {
        if self.has_given_up {
            return;
        }
        let patience = self.shared.options.log_drain.0 * MOST_DRAINS;
        self.has_given_up = tokio::select! {
            _ = storing => false,
            () = self.shared.contact.wait(patience) => true,
        };
        if self.has_given_up {
            tracing::warn!(
                "the run's logs were not stored in time, and the rest of them is given up on"
            );
            self.tasks.abort_all();
        }
    }

    /// Marks a gap for a pod of which nothing is known, and waits until that is stored.
    pub async fn mark_unseen(&mut self) {
        let (stored, is_stored) = tokio::sync::oneshot::channel();
        let now = chrono::Utc::now().timestamp_nanos_opt().unwrap_or_default();
        let gap = Entry::gap(
            self.next_number,
            now,
            "output may be missing, because a pod was removed before it was read",
        );
        let update = writer::Update {
            stream: Stream::unseen(self.next_number),
            entries: vec![gap],
            stored: Some(stored),
        };
        self.next_number += 1;
        let updates = self.updates.clone();
        let storing = async move {
            let _ = updates.send(Box::new(update)).await;
            let _ = is_stored.await;
        };
        self.wait_or_give_up(storing).await;
    }

    /// When each pod's main container last printed, by the pod's UID.
    pub fn last_output(&self) -> HashMap<String, i64> {
        let mains = self
            .followed
            .iter()
            .filter(|(_, followed)| followed.kind == ContainerKind::Main);
        mains
            .map(|((uid, ..), followed)| {
                (uid.clone(), followed.last_output.load(Ordering::Relaxed))
            })
            .collect()
    }

    pub fn is_complete(&self) -> bool {
        !self.has_given_up
            && !self.has_unmarked_loss.load(Ordering::SeqCst)
            && self
                .followed
                .values()
                .all(|followed| followed.done.is_cancelled())
    }
}

impl Source {
    /// Where the output of one start of a container can be read, if that start has happened.
    fn of(pod: &PodView, container: &Container, restart: i32) -> Option<Self> {
        let is_waiting = container.state == ContainerState::Waiting;
        match container.restarts - restart {
            // A container that is waiting to be restarted still shows its last start's output.
            0 if container.started_at.is_none() => None,
            _ if pod.removed => Some(Self::Lost),
            0 if container.state == ContainerState::Running && !pod.ended => Some(Self::Running),
            0 => Some(Self::Ended),
            1 if !is_waiting => Some(Self::Replaced),
            _ => Some(Self::Lost),
        }
    }
}
