//! Runs one driver between a scripted cluster and a scripted server.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::job::spec::JobSpec;
use regatta_model::protocol::{Fence, Lease, Progress, RunSettings};
use regatta_model::reason::ReasonCode;
use regatta_render::metadata;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

use crate::backend::scripted::{Call, Event, Journal, ScriptedBackend, ScriptedControlPlane};
use crate::backend::{Backend, Error};
use crate::clock::TestClock;
use crate::contact::Contact;
use crate::fixtures::{CLUSTER, INSTALLATION, NAMESPACE, at, run_id, running_pod};
use crate::logs::LogContext;
use crate::options::Options;
use crate::reporter::Reporter;
use crate::run::phases::drive;
use crate::run::{Orders, Submitter, TermContext};
use crate::transfer::TransferContext;

/// This many seconds are longer than every default grace.
pub const AN_HOUR: u64 = 3600;
/// A run may end this many seconds after a limit has passed, since polls and reports take time.
const LATENESS: u64 = 10;

/// Returns the lease of a new run of one pod.
pub fn lease() -> Lease {
    let spec = json!({
        "image": "busybox",
        "command": "true",
        "resources": {"cpu": "1", "memory": "1Gi"},
    });
    let spec: JobSpec = serde_json::from_value(spec).unwrap();
    Lease {
        run: run_id(),
        revision: 1,
        owner: "ada".to_owned(),
        groups: Vec::new(),
        namespace: NAMESPACE.to_owned(),
        requests: spec.resources.clone(),
        spec,
        run_settings: RunSettings::default(),
        secret_values: Vec::new(),
        objects: Vec::new(),
        completion: None,
        released: false,
        started_at: None,
        outcome: None,
        hold: None,
        tasks: Vec::new(),
        streams: Vec::new(),
        log_batches: 0,
    }
}

pub fn cancelled() -> Outcome {
    Outcome::new(
        Verdict::Cancelled,
        ReasonCode::Cancelled,
        "It was cancelled.",
    )
}

pub async fn pass_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub struct Harness {
    pub cluster: Arc<ScriptedBackend>,
    pub server: Arc<ScriptedControlPlane>,
    context: Arc<TermContext>,
    journal: Journal,
    began: Instant,
    orders: Option<watch::Sender<Orders>>,
    driver: Option<JoinHandle<()>>,
    claims: JoinHandle<()>,
    /// The watch and the delivery of reports end when this is dropped.
    _background: JoinSet<()>,
}

impl Harness {
    /// Sets up a term that has no run yet. The test's seconds count from here.
    pub fn new() -> Self {
        let clock = Arc::new(TestClock::starting_at(at(0)));
        let journal = Journal::default();
        let cluster = Arc::new(ScriptedBackend::new(clock.clone(), journal.clone()));
        let server = Arc::new(ScriptedControlPlane::new(journal.clone()));
        let contact = Arc::new(Contact::default());
        let (reporter, outbox) = Reporter::new(server.clone(), contact.clone(), Fence(1));
        let logs = LogContext {
            control: server.clone(),
            contact: contact.clone(),
            backend: cluster.clone(),
            options: Options::default(),
            fence: Fence(1),
        };
        let context = Arc::new(TermContext {
            installation: INSTALLATION.to_owned(),
            cluster: CLUSTER.to_owned(),
            backend: cluster.clone(),
            cache: Arc::default(),
            clock,
            contact: contact.clone(),
            reporter,
            submitter: Submitter::new(1),
            logs: Arc::new(logs),
            transfers: Arc::new(TransferContext::new(
                server.clone(),
                cluster.clone(),
                Options::default(),
                Fence(1),
            )),
            info: watch::Sender::new(ClusterInfo::default()).subscribe(),
            latest_settings: RwLock::default(),
            terminals: Arc::default(),
        });

        let mut background = JoinSet::new();
        let watched = cluster.clone();
        let cache = context.cache.clone();
        background.spawn(async move {
            let selector = metadata::selector(INSTALLATION, CLUSTER);
            watched.watch(NAMESPACE, &selector, cache).await;
        });
        let delivering = context.clone();
        background.spawn(async move { delivering.reporter.deliver(outbox).await });

        Self {
            cluster,
            server,
            context,
            journal,
            began: Instant::now(),
            orders: None,
            driver: None,
            claims: tokio::spawn(answer_claims(contact)),
            _background: background,
        }
    }

    /// Starts the driver, and gives it a second.
    pub async fn start(&mut self, lease: Lease) {
        let orders = watch::Sender::new(Orders::of(&lease));
        let start_permit = self.context.submitter.start_permit(&lease.spec);
        let context = self.context.clone();
        let driver = drive(context, Arc::new(lease), orders.subscribe(), start_permit);
        self.driver = Some(tokio::spawn(driver));
        self.orders = Some(orders);
        pass_seconds(1).await;
    }

    /// Returns a harness at second 2 of a run whose pod is running, with an empty journal.
    pub async fn running(lease: Lease) -> Self {
        let mut harness = Self::new();
        harness.start(lease).await;
        harness.cluster.put(running_pod(0));
        pass_seconds(1).await;
        harness.journal.lock().clear();
        harness
    }

    pub fn fail(&self, call: Call, error: Error) {
        self.cluster.script.lock().failures.insert(call, error);
    }

    pub fn order_stop(&self, outcome: Outcome) {
        let orders = self.orders.as_ref().unwrap();
        orders.send_modify(|orders| orders.outcome = Some(outcome));
    }

    /// Has the executor's claims fail, as they do while the server is away.
    pub fn stop_answering_claims(&self) {
        self.claims.abort();
        self.context.contact.note_silence();
    }

    pub fn events(&self) -> Vec<Event> {
        self.journal.lock().clone()
    }

    pub fn backlog(&self) -> usize {
        self.context.submitter.backlog()
    }

    /// Returns the reason code that the server shows for a run that goes on.
    pub fn shown_code(&self) -> ReasonCode {
        match self.server.last_progress() {
            Some(
                Progress::Delayed(reason)
                | Progress::Waiting(reason)
                | Progress::Running { reason, .. },
            ) => reason.code,
            other => panic!("the run does not go on: {other:?}"),
        }
    }

    pub fn are_logs_complete(&self) -> bool {
        match self.server.last_progress() {
            Some(Progress::Ended { logs_complete, .. }) => logs_complete,
            other => panic!("the run has not ended: {other:?}"),
        }
    }

    /// Waits until the driver is done.
    pub async fn finish(&mut self) {
        let driver = self.driver.take().unwrap();
        tokio::time::timeout(Duration::from_secs(AN_HOUR), driver)
            .await
            .expect("the driver goes on")
            .expect("the driver has panicked");
    }

    /// Checks that the run ends in this way, at this second of the test or shortly after it.
    pub async fn assert_ends(&mut self, verdict: Verdict, code: ReasonCode, second: u64) {
        self.finish().await;
        let Some(Progress::Ended { outcome, .. }) = self.server.last_progress() else {
            panic!("the driver has not reported the run's end");
        };
        assert_eq!(outcome.verdict, verdict, "{outcome:?}");
        assert_eq!(outcome.reason.code, code, "{outcome:?}");
        let ended = self.began.elapsed().as_secs();
        assert!(
            (second..=second + LATENESS).contains(&ended),
            "{code} was due at second {second}, and came at second {ended}"
        );
    }
}

async fn answer_claims(contact: Arc<Contact>) {
    loop {
        contact.note_answer(Instant::now());
        pass_seconds(1).await;
    }
}
