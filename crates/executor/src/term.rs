//! The work of the executor that holds a cluster: it exchanges leases with the server, and starts
//! a driver for each run.
//!
//! An exchange brings back new runs, orders to stop, the cluster's settings, and the runs that have
//! ended. The server holds the request open until it has news or the request's `wait` is over. The
//! first exchange names every run and every node, and later ones only what has changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::RunId;
use regatta_model::protocol::{
    ExecutorTerm, Fence, HeldRun, Inventory, Lease, LeaseRequest, LeaseResponse, ProtocolError,
    RevisedSettings, Server, Stop,
};
use regatta_render::metadata;
use regatta_session::DialBack;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;
use tracing::Instrument;
use uuid::Uuid;

use crate::backend::Backend;
use crate::clock::SystemClock;
use crate::contact::Contact;
use crate::deltas::Deltas;
use crate::logs::LogContext;
use crate::options::Options;
use crate::reporter::Reporter;
use crate::retry::{CALL_DEADLINE, Calls, within};
use crate::run::{self, Crashes, Orders, Submitter, TermContext};
use crate::sessions::SessionContext;
use crate::sweeper::Sweeper;
use crate::transfer::TransferContext;

/// At most this many runs may wait for their first pod. A run with a large spec counts as several.
const MAX_BACKLOG: usize = 200;
/// No more runs are asked for while the backlog is above this.
const BUSY_BACKLOG: usize = MAX_BACKLOG / 2;
const BACKLOG_POLL: Duration = Duration::from_millis(50);
const LEASE_WAIT: Duration = Duration::from_secs(1);
/// An exchange goes through every driver, so with many it is made more rarely while there is no news.
const WAIT_PER_RUN: Duration = Duration::from_millis(1);
/// A request waits only this long while the next one is likely to bring the first inventory.
const SHORT_WAIT: Duration = Duration::from_millis(200);
/// Two inventories are sent at least this far apart.
const INVENTORY_GAP: Duration = Duration::from_millis(500);
/// The driver of a run that has ended gets this long to finish. Without a limit, the driver of a
/// run that the server has given up on would go on for ever.
const LEAVING_GRACE: Duration = Duration::from_secs(5);

/// One period in which this executor holds the cluster, under one fence.
pub struct Term {
    pub control: Arc<dyn Server>,
    pub sessions: Arc<dyn DialBack>,
    pub backend: Arc<dyn Backend>,
    pub contact: Arc<Contact>,
    pub options: Options,
    /// What the server granted when the term began.
    pub granted: ExecutorTerm,
    /// What the server has granted since. A renewal may name more namespaces.
    pub renewals: watch::Receiver<Option<ExecutorTerm>>,
    pub info: watch::Receiver<ClusterInfo>,
}

impl Term {
    /// Runs until it is dropped, which ends every task that the term has started.
    pub async fn serve(&self) {
        let fence = self.granted.fence;
        let (reporter, outbox) = Reporter::new(self.control.clone(), self.contact.clone(), fence);
        let context = Arc::new(self.context(reporter));
        let client = LeaseClient {
            control: self.control.clone(),
            fence,
            calls: Calls::new(self.contact.clone(), "requests for runs"),
        };
        let sessions = SessionContext::new(
            self.sessions.clone(),
            self.backend.clone(),
            fence,
            context.terminals.clone(),
            self.options.sessions.into(),
        );
        let mut dispatcher = Dispatcher::new(context.clone(), Arc::new(sessions), client);
        let leasing = async {
            loop {
                for namespace in self.namespaces() {
                    dispatcher.watch_namespace(&namespace);
                }
                dispatcher.exchange_once().await;
            }
        };
        tokio::join!(leasing, context.reporter.deliver(outbox));
    }

    fn context(&self, reporter: Reporter) -> TermContext {
        let logs = LogContext {
            control: self.control.clone(),
            contact: self.contact.clone(),
            backend: self.backend.clone(),
            options: self.options.clone(),
            fence: self.granted.fence,
        };
        let transfers = TransferContext::new(
            self.control.clone(),
            self.backend.clone(),
            self.options.clone(),
            self.granted.fence,
        );
        TermContext {
            installation: self.granted.installation.clone(),
            cluster: self.granted.cluster.clone(),
            backend: self.backend.clone(),
            cache: Arc::default(),
            clock: Arc::new(SystemClock),
            contact: self.contact.clone(),
            reporter,
            submitter: Submitter::new(self.options.parallel_starts.into()),
            logs: Arc::new(logs),
            transfers: Arc::new(transfers),
            terminals: Arc::default(),
            info: self.info.clone(),
            latest_settings: RwLock::default(),
        }
    }

    fn namespaces(&self) -> Vec<String> {
        match self.renewals.borrow().as_ref() {
            Some(renewal) => renewal.namespaces.clone(),
            None => Vec::new(),
        }
    }
}

/// Makes the term's lease requests.
struct LeaseClient {
    control: Arc<dyn Server>,
    fence: Fence,
    calls: Calls,
}

impl LeaseClient {
    /// Repeats a request until it is answered. After a takeover it never is, and the caller is
    /// dropped with the term.
    ///
    /// A request that keeps being rejected is also tried with the nodes unknown, so that runs still
    /// start and stop.
    async fn exchange(&mut self, request: &LeaseRequest) -> LeaseResponse {
        loop {
            let call = self.control.lease(self.fence, request);
            let is_rejected = match self.calls.make(call).await {
                Ok(response) => return response,
                Err(error) => matches!(error, ProtocolError::Rejected(_)),
            };
            if is_rejected && request.tells_of_nodes() && self.calls.keep_failing() {
                let mut without_nodes = request.clone();
                without_nodes.inventory = Some(Inventory::default());
                if let Some(delta) = &mut without_nodes.delta {
                    delta.nodes = None;
                }
                let call = self.control.lease(self.fence, &without_nodes);
                if let Ok(response) = within(CALL_DEADLINE, call).await {
                    return response;
                }
            }
            self.calls.pause().await;
        }
    }
}

struct DriverHandle {
    orders: watch::Sender<Orders>,
    task: AbortHandle,
}

/// The driver of a run that the server has called ended.
struct LeavingDriver {
    since: Instant,
    task: AbortHandle,
}

#[derive(Clone, Copy)]
struct SentInventory {
    at: Instant,
    revision: u64,
}

/// Asks the server for runs, and passes its answers on to drivers and to the sweeper.
struct Dispatcher {
    context: Arc<TermContext>,
    client: LeaseClient,
    /// Dropping this set ends every driver, watch and sweep of the term.
    tasks: JoinSet<()>,
    drivers: HashMap<RunId, DriverHandle>,
    leaving: Vec<LeavingDriver>,
    session_context: Arc<SessionContext>,
    sessions: HashMap<Uuid, AbortHandle>,
    crashes: Arc<Crashes>,
    sweeper: Sweeper,
    watched_namespaces: HashSet<String>,
    sent_inventory: Option<SentInventory>,
    deltas: Deltas,
    /// The revision of the cluster's settings in the context, or 0 before the first have come.
    settings_revision: i32,
}

impl Dispatcher {
    fn new(
        context: Arc<TermContext>,
        session_context: Arc<SessionContext>,
        client: LeaseClient,
    ) -> Self {
        Self {
            context,
            client,
            tasks: JoinSet::new(),
            drivers: HashMap::new(),
            leaving: Vec::new(),
            session_context,
            sessions: HashMap::new(),
            crashes: Arc::default(),
            sweeper: Sweeper::default(),
            watched_namespaces: HashSet::new(),
            sent_inventory: None,
            deltas: Deltas::default(),
            settings_revision: 0,
        }
    }

    async fn exchange_once(&mut self) {
        self.reap();
        let mut request = self.next_request();
        let Some(response) = self.send(&mut request).await else {
            return;
        };
        let needs_all_nodes = self.deltas.follow(&request, &response);
        // While calls keep failing, only the request without the nodes was answered.
        if needs_all_nodes || self.client.calls.keep_failing() {
            self.sent_inventory = None;
            self.deltas.forget_nodes();
        }
        self.apply(response);
    }

    /// Forgets the tasks that have finished, and ends the leaving drivers whose time is up.
    fn reap(&mut self) {
        while let Some(result) = self.tasks.try_join_next() {
            if let Err(error) = result
                && error.is_panic()
            {
                tracing::error!(%error, "a task of the executor crashed");
            }
        }
        for (run, _) in self.drivers.extract_if(|_, it| it.task.is_finished()) {
            self.deltas.doubt(run);
        }
        self.sessions.retain(|_, session| !session.is_finished());
        let overdue = self
            .leaving
            .extract_if(.., |driver| driver.since.elapsed() >= LEAVING_GRACE);
        for driver in overdue {
            driver.task.abort();
        }
    }

    fn next_request(&mut self) -> LeaseRequest {
        let inventory = self.take_changed_inventory();
        let backlog = self.context.submitter.backlog();
        let max_leases = if backlog > BUSY_BACKLOG {
            0
        } else {
            MAX_BACKLOG - backlog
        };
        // A run whose driver has crashed is both held and found.
        let found = self.sweeper.unexplained(&self.context.cache);
        for run in &found {
            self.deltas.doubt(run.clone());
        }
        let held = self
            .drivers
            .iter()
            .filter(|(run, _)| self.deltas.must_list(run))
            .map(|(run, driver)| HeldRun {
                run: run.clone(),
                revision: driver.orders.borrow().revision,
            })
            .collect();
        let mut request = LeaseRequest {
            held,
            found,
            inventory: None,
            settings_revision: self.settings_revision,
            max_leases,
            sessions: self.sessions.keys().copied().collect(),
            wait: LEASE_WAIT,
            delta: None,
        };
        self.deltas.complete(&mut request, inventory);
        if self.sent_inventory.is_none() {
            request.wait = SHORT_WAIT;
        } else if is_quiet(&request) {
            request.wait += WAIT_PER_RUN * self.drivers.len() as u32;
        }
        request
    }

    /// Returns the inventory if it is due to be sent, and notes it as sent.
    fn take_changed_inventory(&mut self) -> Option<Inventory> {
        let backend = &self.context.backend;
        let revision = backend.inventory_revision();
        if let Some(sent) = self.sent_inventory
            && (sent.revision == revision || sent.at.elapsed() < INVENTORY_GAP)
        {
            return None;
        }
        let inventory = backend.inventory(&self.context.installation)?;
        self.sent_inventory = Some(SentInventory {
            at: Instant::now(),
            revision,
        });
        Some(inventory)
    }

    /// Sends a request and waits for its answer, unless the request goes out of date first.
    ///
    /// A request for no runs is sent again once there is room for some. A quiet request is given up
    /// when the nodes change, and the result is then `None`. The next request carries the nodes, so
    /// it is not given up in turn.
    async fn send(&mut self, request: &mut LeaseRequest) -> Option<LeaseResponse> {
        let submitter = &self.context.submitter;
        let backend = self.context.backend.as_ref();
        tokio::select! {
            response = self.client.exchange(request) => return Some(response),
            () = nodes_change(backend, self.sent_inventory), if is_quiet(request) => return None,
            () = backlog_shrinks(submitter), if request.max_leases == 0 => {}
        }
        request.max_leases = MAX_BACKLOG.saturating_sub(submitter.backlog());
        self.deltas.fill_room(request);
        Some(self.client.exchange(request).await)
    }

    fn apply(&mut self, response: LeaseResponse) {
        if let Some(RevisedSettings { revision, settings }) = response.settings {
            self.settings_revision = revision;
            self.context.set_settings(settings);
        }
        for lease in response.leases {
            self.take_lease(lease);
        }
        for offer in response.sessions {
            let id = offer.id;
            let serving = self.session_context.clone().serve(offer);
            self.sessions.insert(id, self.tasks.spawn(serving));
        }
        for stop in response.stops {
            self.order_stop(stop);
        }
        for run in &response.ended {
            if let Some(driver) = self.drivers.remove(run) {
                self.leaving.push(LeavingDriver {
                    since: Instant::now(),
                    task: driver.task,
                });
            }
        }
        self.sweeper
            .sweep(&self.context, response.ended, &mut self.tasks);
    }

    /// Gives the run's driver its new orders, or starts one if it has none.
    fn take_lease(&mut self, lease: Lease) {
        if let Some(driver) = self.drivers.get(&lease.run) {
            driver.orders.send_replace(Orders::of(&lease));
            return;
        }
        self.watch_namespace(&lease.namespace);
        let run = lease.run.clone();
        let orders = watch::Sender::new(Orders::of(&lease));
        let start_permit = self.context.submitter.start_permit(&lease.spec);
        let driver = run::drive_guarded(
            self.context.clone(),
            self.crashes.clone(),
            Arc::new(lease),
            orders.subscribe(),
            start_permit,
        );
        let span = tracing::info_span!("run", id = %run);
        let task = self.tasks.spawn(driver.instrument(span));
        self.drivers.insert(run, DriverHandle { orders, task });
    }

    fn order_stop(&self, stop: Stop) {
        if let Some(driver) = self.drivers.get(&stop.run) {
            driver.orders.send_modify(|orders| {
                orders.revision = stop.revision;
                orders.outcome = Some(stop.outcome);
            });
        }
    }

    /// Starts to feed the cache from a namespace, unless that is being done already.
    fn watch_namespace(&mut self, namespace: &str) {
        if !self.watched_namespaces.insert(namespace.to_owned()) {
            return;
        }
        let backend = self.context.backend.clone();
        let cache = self.context.cache.clone();
        let namespace = namespace.to_owned();
        let selector = metadata::selector(&self.context.installation, &self.context.cluster);
        self.tasks
            .spawn(async move { backend.watch(&namespace, &selector, cache).await });
    }
}

/// Whether a request has no news for the server.
fn is_quiet(request: &LeaseRequest) -> bool {
    !request.tells_of_nodes() && request.found.is_empty()
}

/// Waits until a request has been open for long and the nodes differ from those last sent.
async fn nodes_change(backend: &dyn Backend, sent: Option<SentInventory>) {
    tokio::time::sleep(2 * LEASE_WAIT).await;
    while sent.is_none_or(|sent| sent.revision == backend.inventory_revision()) {
        tokio::time::sleep(LEASE_WAIT).await;
    }
}

async fn backlog_shrinks(submitter: &Submitter) {
    while submitter.backlog() > BUSY_BACKLOG {
        tokio::time::sleep(BACKLOG_POLL).await;
    }
}
