//! Moves files between the server and the agents in a run's pods.
//!
//! Each start of a main container gets an *attendant*. It puts the job's code, inputs and
//! checkpoints in place, lets the program start, takes its results now and then and at its end, and
//! only then lets the container end. For holds and stalls, [`probes`] asks it about the program.
//!
//! # Invariants
//!
//! - An attendant keeps nothing that matters. The agent knows how far its container is, and the
//!   server what is stored, so a new connection or a new executor goes on from those.
//! - Only a few transfers run at once in a cluster, and each holds only a few blobs in memory.
//!
//! # Failure cases
//!
//! - **The connection breaks, or the server is away.** The attendant tries again for as long as the
//!   container runs.
//! - **A disk is full, or a limit is passed.** The agent is told, and puts the cause in its
//!   container's status, where the driver finds it.
//! - **The agent cannot be reached at all.** A run that has just been launched is ended, since its
//!   program would never start.

mod attendant;
mod collect;
mod connection;
mod deliver;
mod probes;
mod selection;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use attendant::Attendant;
use regatta_model::job::completion::AgentWork;
use regatta_model::job::run::{ContainerState, Outcome, RunId};
use regatta_model::protocol::files::{FileStore, TaskRef};
use regatta_model::protocol::{Fence, ProtocolError};
use regatta_render::PodView;
use tokio::sync::{Semaphore, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::Options;
use crate::backend::{self, Backend};
use crate::retry::{Backoff, CALL_DEADLINE, within};

/// What transfers need of the executor's term. All of the term's runs share it.
pub struct TransferContext {
    store: Arc<dyn FileStore>,
    backend: Arc<dyn Backend>,
    options: Options,
    fence: Fence,
    transfers: Semaphore,
    /// A connection that waits for its program's end holds one of these permits. The attendants that
    /// get none ask from time to time.
    waits: Semaphore,
}

impl TransferContext {
    pub fn new(
        store: Arc<dyn FileStore>,
        backend: Arc<dyn Backend>,
        options: Options,
        fence: Fence,
    ) -> Self {
        Self {
            transfers: Semaphore::new(options.parallel_transfers.into()),
            waits: Semaphore::new(options.agent_connections.into()),
            store,
            backend,
            options,
            fence,
        }
    }
}

/// Why a step of a transfer has failed.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    /// No connection to the agent could be made.
    #[error("{0}")]
    Unreachable(#[from] backend::Error),
    /// Another connection may do better.
    #[error("the connection to the agent broke: {0}")]
    Broken(#[from] std::io::Error),
    /// The agent or the server has refused, and would again.
    #[error("{0}")]
    Refused(String),
}

/// Calls the server until it has answered, however long it is away.
async fn ask_server<T, F>(call: impl Fn() -> F) -> Result<T, Trouble>
where
    F: Future<Output = Result<T, ProtocolError>>,
{
    let mut backoff = Backoff::default();
    loop {
        match within(CALL_DEADLINE, call()).await {
            Ok(answer) => return Ok(answer),
            Err(ProtocolError::Rejected(why)) => return Err(Trouble::Refused(why)),
            Err(error) => tracing::warn!(%error, "could not move files"),
        }
        backoff.pause().await;
    }
}

/// Names one start of a pod's main container.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Start {
    pod_uid: String,
    restarts: i32,
}

struct Attending {
    attendant: Arc<Attendant>,
    _task: AbortOnDropHandle<()>,
}

/// The attendants of one run. Dropping this ends them.
pub struct Attendants {
    context: Arc<TransferContext>,
    run: RunId,
    namespace: String,
    /// The run has been taken over, so its programs may have been running for long.
    is_adopted: bool,
    running: HashMap<Start, Attending>,
    outcome: watch::Sender<Option<Outcome>>,
    news: watch::Receiver<Option<Outcome>>,
}

impl Attendants {
    pub fn new(
        context: Arc<TransferContext>,
        run: RunId,
        namespace: String,
        is_adopted: bool,
    ) -> Self {
        let (outcome, news) = watch::channel(None);
        Self {
            context,
            run,
            namespace,
            is_adopted,
            running: HashMap::new(),
            outcome,
            news,
        }
    }

    /// Starts an attendant for each main container that is running, and ends those of the others.
    pub fn attend<'a>(&mut self, pods: impl Iterator<Item = &'a PodView>, work: AgentWork) {
        let mut earlier = std::mem::take(&mut self.running);
        for pod in pods.filter(|pod| !pod.removed) {
            let Some(main) = pod
                .main()
                .filter(|main| main.state == ContainerState::Running)
            else {
                continue;
            };
            let start = Start {
                pod_uid: pod.task.uid.clone(),
                restarts: main.restarts,
            };
            let task = earlier
                .remove(&start)
                .unwrap_or_else(|| self.spawn(pod, &main.name, work));
            self.running.insert(start, task);
        }
    }

    fn spawn(&self, pod: &PodView, container: &str, work: AgentWork) -> Attending {
        let attendant = Arc::new(Attendant {
            context: self.context.clone(),
            task: TaskRef {
                fence: self.context.fence,
                run: self.run.clone(),
                task: pod.task.name.clone(),
            },
            namespace: self.namespace.clone(),
            pod: pod.task.pod.clone(),
            container: container.to_owned(),
            work,
            has_program_ended: AtomicBool::new(false),
            held: OnceLock::new(),
            news: self.outcome.clone(),
        });
        let running = attendant.clone().run(!self.is_adopted);
        Attending {
            attendant,
            _task: AbortOnDropHandle::new(tokio::spawn(running.in_current_span())),
        }
    }

    /// Tells whether a container is running only to hand its results over.
    pub fn has_ended_program(&self) -> bool {
        self.running.values().any(|attending| {
            attending
                .attendant
                .has_program_ended
                .load(Ordering::Relaxed)
        })
    }

    /// Returns the outcome of a run whose program cannot be started.
    pub fn outcome(&self) -> Option<Outcome> {
        self.news.borrow().clone()
    }

    /// Waits until [`Self::outcome`] or [`Self::held`] has changed.
    pub async fn changed(&mut self) {
        let _ = self.news.changed().await;
    }
}
