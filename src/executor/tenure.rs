//! The work of the executor that holds a cluster: taking leases, a driver for each run, and sweeping up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

use super::backend::{Backend, Propagation};
use super::cache::Cache;
use super::reporter::{self, Reporter};
use super::retry::until_answered;
use super::{Executor, Options, driver};
use crate::model::cluster::ClusterInfo;
use crate::model::protocol::{ControlPlane, Fence, Lease, LeaseRequest, Tenure};
use crate::model::run::{ObjectRef, RunId};
use crate::runtime::metadata;

const LEASES_PER_CALL: usize = 200;
const LEASE_WAIT: Duration = Duration::from_secs(2);
/// Gives a deletion that is under way the time to finish.
const STRAY_AGE: Duration = Duration::from_secs(2);

/// What all drivers of one tenure share.
pub struct Shared {
    pub control: Arc<dyn ControlPlane>,
    pub backend: Arc<dyn Backend>,
    pub cache: Arc<Cache>,
    pub reporter: Reporter,
    pub options: Options,
    pub info: watch::Receiver<ClusterInfo>,
    pub fence: Fence,
    pub installation: String,
    pub cluster: String,
}

struct Work {
    shared: Arc<Shared>,
    /// Dropping this ends everything that the tenure has started.
    tasks: JoinSet<()>,
    drivers: HashMap<RunId, (watch::Sender<Lease>, AbortHandle)>,
    sweeps: HashMap<RunId, AbortHandle>,
    watched: HashSet<String>,
}

/// Runs until it is dropped.
pub async fn serve(
    executor: &Executor,
    tenure: &Tenure,
    renewals: watch::Receiver<Option<Tenure>>,
    info: watch::Receiver<ClusterInfo>,
) {
    let (reporter, outbox) = reporter::channel();
    let shared = Arc::new(Shared {
        control: executor.control.clone(),
        backend: executor.backend.clone(),
        cache: Arc::default(),
        reporter,
        info,
        options: executor.options.clone(),
        fence: tenure.fence,
        installation: tenure.installation.clone(),
        cluster: executor.cluster.clone(),
    });
    let mut work = Work {
        shared,
        tasks: JoinSet::new(),
        drivers: HashMap::new(),
        sweeps: HashMap::new(),
        watched: HashSet::new(),
    };
    let leasing = async {
        loop {
            let namespaces = renewals.borrow().as_ref().map(|tenure| tenure.namespaces.clone()).unwrap_or_default();
            namespaces.iter().for_each(|namespace| work.watch(namespace));
            work.pass().await;
        }
    };
    tokio::join!(leasing, outbox.deliver(executor.control.as_ref(), tenure.fence));
}

impl Work {
    async fn pass(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Err(error) = ended {
                tracing::error!(%error, "a task of the executor crashed; its run will be leased again");
            }
        }
        self.drivers.retain(|_, (_, task)| !task.is_finished());
        self.sweeps.retain(|_, task| !task.is_finished());
        let mut strays = self.shared.cache.strays(STRAY_AGE);
        strays.retain(|run, _| !self.sweeps.contains_key(run) && !self.drivers.contains_key(run));
        let request = LeaseRequest {
            held: self.drivers.iter().map(|(run, (lease, _))| (run.clone(), lease.borrow().revision)).collect(),
            found: strays.keys().cloned().collect(),
            max_leases: LEASES_PER_CALL,
            wait: LEASE_WAIT,
        };
        let shared = self.shared.clone();
        let response = until_answered(|| shared.control.lease(shared.fence, &request)).await;
        response.leases.into_iter().for_each(|lease| self.take(lease));
        for (run, (namespace, objects)) in response.ended.iter().filter_map(|run| strays.remove_entry(run)) {
            self.sweeps.insert(run.clone(), self.tasks.spawn(sweep(shared.clone(), run, namespace, objects)));
        }
    }

    fn take(&mut self, lease: Lease) {
        if let Some((updates, _)) = self.drivers.get(&lease.run) {
            updates.send_replace(lease);
            return;
        }
        self.watch(&lease.namespace);
        let (run, (updates, lease)) = (lease.run.clone(), watch::channel(lease));
        let task = self
            .tasks
            .spawn(driver::drive(self.shared.clone(), lease).instrument(tracing::info_span!("run", id = %run)));
        self.drivers.insert(run, (updates, task));
    }

    fn watch(&mut self, namespace: &str) {
        if self.watched.insert(namespace.to_owned()) {
            let (shared, namespace) = (self.shared.clone(), namespace.to_owned());
            let selector = metadata::selector(&shared.installation, &shared.cluster);
            self.tasks.spawn(async move { shared.backend.watch(&namespace, &selector, shared.cache.clone()).await });
        }
    }
}

/// Removes what a run that has ended left behind, such as an object whose creation arrived late.
async fn sweep(shared: Arc<Shared>, run: RunId, namespace: String, objects: Vec<ObjectRef>) {
    for object in &objects {
        if let Err(error) = shared.backend.delete(&namespace, object, Propagation::Background).await {
            tracing::warn!(%error, %run, "could not remove {} {}", object.kind, object.name);
            return tokio::time::sleep(Duration::from_secs(30)).await;
        }
    }
    shared.cache.forget(&run);
}
