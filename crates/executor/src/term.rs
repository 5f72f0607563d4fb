//! The work of the executor that holds a cluster: exchanging leases, and a driver for each run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use regatta_model::cluster::{ClusterInfo, ClusterSettings};
use regatta_model::job::run::RunId;
use regatta_model::protocol::{
    ControlPlane, ExecutorTerm, Fence, Inventory, Lease, LeaseRequest, LeaseResponse, ProtocolError,
};
use regatta_render::metadata;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

use crate::backend::Backend;
use crate::cache::Cache;
use crate::contact::Contact;
use crate::reporter::Reporter;
use crate::retry::{CALL_DEADLINE, Calls, within};
use crate::run::{self, Crashes, Orders, Submitter};
use crate::sweeper::Sweeper;
use crate::{Executor, Options};

/// The most runs that may wait for their first pod. One with a large spec counts as several.
const BACKLOG: usize = 200;
const LEASE_WAIT: Duration = Duration::from_secs(1);
/// An exchange names every run, so with many it is made more rarely while neither side has news.
const WAIT_PER_RUN: Duration = Duration::from_millis(1);
/// For when the next request will differ soon.
const SHORT_WAIT: Duration = Duration::from_millis(200);
/// What the driver of a run that has ended gets to finish in. One that the server has given up on would go on for ever.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// What all drivers of one tenure share.
pub struct Shared {
    pub control: Arc<dyn ControlPlane>,
    pub contact: Arc<Contact>,
    pub backend: Arc<dyn Backend>,
    pub cache: Arc<Cache>,
    pub reporter: Reporter,
    pub submitter: Submitter,
    pub crashes: Crashes,
    pub options: Options,
    pub info: watch::Receiver<ClusterInfo>,
    /// With their revision.
    settings: watch::Sender<(i32, Arc<ClusterSettings>)>,
    pub fence: Fence,
    pub installation: String,
    pub cluster: String,
}

impl Shared {
    pub fn settings(&self) -> Arc<ClusterSettings> {
        self.settings.borrow().1.clone()
    }
}

struct Work {
    shared: Arc<Shared>,
    /// Dropping this ends everything that the tenure has started.
    tasks: JoinSet<()>,
    drivers: HashMap<RunId, (watch::Sender<Orders>, AbortHandle)>,
    /// Those whose runs have ended, and since when that is known.
    leaving: Vec<(Instant, AbortHandle)>,
    sweeper: Sweeper,
    watched: HashSet<String>,
    /// When the server was last sent one, and its revision.
    inventory: Option<(Instant, u64)>,
    lease_calls: Calls,
}

/// Runs until it is dropped.
pub async fn serve(
    executor: &Executor,
    term: &ExecutorTerm,
    renewals: watch::Receiver<Option<ExecutorTerm>>,
    info: watch::Receiver<ClusterInfo>,
    contact: Arc<Contact>,
) {
    let (reporter, outbox) = Reporter::new(executor.control.clone(), contact.clone(), term.fence);
    let shared = Arc::new(Shared {
        control: executor.control.clone(),
        contact: contact.clone(),
        backend: executor.backend.clone(),
        cache: Arc::default(),
        reporter,
        submitter: Submitter::new(executor.options.parallel_starts.into()),
        crashes: Crashes::default(),
        info,
        settings: watch::Sender::default(),
        options: executor.options.clone(),
        fence: term.fence,
        installation: term.installation.clone(),
        cluster: term.cluster.clone(),
    });
    let mut work = Work {
        shared: shared.clone(),
        tasks: JoinSet::new(),
        drivers: HashMap::new(),
        leaving: Vec::new(),
        sweeper: Sweeper::default(),
        watched: HashSet::new(),
        inventory: None,
        lease_calls: Calls::new(contact, "requests for runs"),
    };
    let leasing = async {
        loop {
            let namespaces = renewals
                .borrow()
                .as_ref()
                .map(|term| term.namespaces.clone())
                .unwrap_or_default();
            namespaces
                .iter()
                .for_each(|namespace| work.watch(namespace));
            work.pass().await;
        }
    };
    tokio::join!(leasing, shared.reporter.deliver(outbox));
}

/// Repeats a lease request until it is answered. After a takeover that is never, and the caller is dropped.
///
/// If the request keeps being rejected, it is also tried with the nodes unknown, so that runs still start and stop.
async fn exchange(shared: &Shared, calls: &mut Calls, request: &LeaseRequest) -> LeaseResponse {
    loop {
        match calls
            .make(shared.control.lease(shared.fence, request))
            .await
        {
            Ok(response) => return response,
            Err(ProtocolError::Rejected(_))
                if request.inventory.is_some() && calls.keep_failing() =>
            {
                let without_nodes = LeaseRequest {
                    inventory: Some(Inventory::default()),
                    ..request.clone()
                };
                if let Ok(response) = within(
                    CALL_DEADLINE,
                    shared.control.lease(shared.fence, &without_nodes),
                )
                .await
                {
                    return response;
                }
            }
            Err(_) => {}
        }
        calls.pause().await;
    }
}

impl Work {
    async fn pass(&mut self) {
        self.reap();
        let shared = self.shared.clone();
        let (inventory, backlog) = (self.changed_inventory(), shared.submitter.backlog());
        let found = self.sweeper.unexplained(&shared.cache);
        let is_quiet = inventory.is_none() && found.is_empty();
        let mut request = LeaseRequest {
            held: self
                .drivers
                .iter()
                .map(|(run, (orders, _))| (run.clone(), orders.borrow().revision))
                .collect(),
            found,
            inventory,
            settings_revision: shared.settings.borrow().0,
            max_leases: if backlog > BACKLOG / 2 {
                0
            } else {
                BACKLOG - backlog
            },
            wait: match self.inventory {
                None => SHORT_WAIT,
                Some(_) if is_quiet => LEASE_WAIT + WAIT_PER_RUN * self.drivers.len() as u32,
                Some(_) => LEASE_WAIT,
            },
        };
        let sent_inventory = self.inventory;
        let nodes_change = async {
            tokio::time::sleep(2 * LEASE_WAIT).await;
            while sent_inventory.is_none_or(|(_, sent)| sent == shared.backend.inventory_revision())
            {
                tokio::time::sleep(LEASE_WAIT).await;
            }
        };
        let room = async {
            while shared.submitter.backlog() > BACKLOG / 2 {
                tokio::time::sleep(SHORT_WAIT / 4).await;
            }
        };
        let answer = tokio::select! {
            response = exchange(&shared, &mut self.lease_calls, &request) => Some(response),
            () = room, if request.max_leases == 0 => None,
            // The next request carries the nodes, and so is not given up in turn.
            () = nodes_change, if is_quiet => return,
        };
        let response = match answer {
            Some(response) => response,
            None => {
                request.max_leases = BACKLOG.saturating_sub(shared.submitter.backlog());
                exchange(&shared, &mut self.lease_calls, &request).await
            }
        };
        if self.lease_calls.keep_failing() {
            // The answer came without the nodes having been taken, so they are offered again.
            self.inventory = None;
        }
        if let Some((revision, settings)) = response.settings {
            shared.settings.send_replace((revision, Arc::new(settings)));
        }
        response
            .leases
            .into_iter()
            .for_each(|lease| self.take(lease));
        for stop in response.stops {
            if let Some((orders, _)) = self.drivers.get(&stop.run) {
                orders.send_modify(|orders| {
                    orders.revision = stop.revision;
                    orders.outcome = Some(stop.outcome);
                });
            }
        }
        self.leaving.extend(
            response
                .ended
                .iter()
                .filter_map(|run| Some((Instant::now(), self.drivers.remove(run)?.1))),
        );
        self.sweeper.sweep(&shared, response.ended, &mut self.tasks);
    }

    fn reap(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Some(error) = ended.err().filter(tokio::task::JoinError::is_panic) {
                tracing::error!(%error, "a task of the executor crashed");
            }
        }
        self.drivers.retain(|_, (_, task)| !task.is_finished());
        self.leaving
            .extract_if(.., |(since, _)| since.elapsed() >= LAST_WORDS)
            .for_each(|(_, task)| task.abort());
    }

    fn changed_inventory(&mut self) -> Option<Inventory> {
        let revision = self.shared.backend.inventory_revision();
        if self
            .inventory
            .is_some_and(|(sent, known)| known == revision || sent.elapsed() < LEASE_WAIT / 2)
        {
            return None;
        }
        let inventory = self.shared.backend.inventory(&self.shared.installation)?;
        self.inventory = Some((Instant::now(), revision));
        Some(inventory)
    }

    fn take(&mut self, lease: Lease) {
        if let Some((updates, _)) = self.drivers.get(&lease.run) {
            updates.send_replace(Orders::of(&lease));
            return;
        }
        self.watch(&lease.namespace);
        let run = lease.run.clone();
        let (updates, orders) = watch::channel(Orders::of(&lease));
        let start_permit = self.shared.submitter.enlist(&lease.spec);
        let driver = run::drive_guarded(self.shared.clone(), Box::new(lease), orders, start_permit);
        let task = self
            .tasks
            .spawn(driver.instrument(tracing::info_span!("run", id = %run)));
        self.drivers.insert(run, (updates, task));
    }

    fn watch(&mut self, namespace: &str) {
        if self.watched.insert(namespace.to_owned()) {
            let (shared, namespace) = (self.shared.clone(), namespace.to_owned());
            let selector = metadata::selector(&shared.installation, &shared.cluster);
            self.tasks.spawn(async move {
                shared
                    .backend
                    .watch(&namespace, &selector, shared.cache.clone())
                    .await
            });
        }
    }
}
