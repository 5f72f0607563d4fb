//! Takes one run from its lease to its end: launch, observe, wind down. Any step can be picked up by a successor.

mod crashes;
pub mod judge;
mod launch;
mod observe;
mod orders;
mod spawned;
mod submitter;
mod tear_down;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use crashes::{Crashes, drive_guarded};
pub use orders::Orders;
use regatta_model::job::run::{Endpoint, ObjectRef, Outcome, RunId, Task};
use regatta_model::protocol::{Ack, Lease, Progress, Report};
use regatta_render::kinds::{self, POD};
use regatta_render::{Completion, PodView, metadata};
use submitter::StartPermit;
pub use submitter::Submitter;
use tokio::sync::watch;

use crate::backend;
use crate::cache::{Objects, Subscription, uid_of};
use crate::logs::Shipper;
use crate::retry::{Backoff, Refusals};
use crate::run::judge::issues::{self, Silence};
use crate::term::Shared;

/// Why a driver leaves the step that it is in.
enum Halt {
    /// The run has this outcome, and whatever is left of it must stop.
    Stop(Box<Outcome>),
    /// The server no longer knows the run as live. The sweep removes what is left.
    Obsolete,
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::Stop(Box::new(outcome))
    }
}

struct Driver {
    shared: Arc<Shared>,
    orders: watch::Receiver<Orders>,
    run: RunId,
    namespace: String,
    view: Subscription,
    workloads: Vec<ObjectRef>,
    endpoints: Vec<Endpoint>,
    completion: Completion,
    /// Pods that are known not to be this run's.
    strangers: HashSet<String>,
    shipper: Shipper,
    /// What the server has, tasks by UID.
    reported_tasks: HashMap<String, Task>,
    reported_progress: Option<Progress>,
    start_permit: Option<StartPermit>,
    refused_reads: Refusals,
    /// The revision of the job whose labels and annotations the cluster has called invalid.
    refused_metadata: Option<i32>,
    is_winding_down: bool,
}

async fn drive(
    shared: Arc<Shared>,
    lease: Arc<Lease>,
    orders: watch::Receiver<Orders>,
    start_permit: StartPermit,
) {
    let mut driver = Driver {
        view: shared.cache.subscribe(&lease.run, &lease.namespace),
        shipper: Shipper::start(shared.clone(), &lease),
        run: lease.run.clone(),
        namespace: lease.namespace.clone(),
        workloads: lease.objects.clone(),
        endpoints: Vec::new(),
        completion: Completion::default(),
        strangers: HashSet::new(),
        reported_tasks: lease
            .tasks
            .iter()
            .map(|task| (task.uid.clone(), task.clone()))
            .collect(),
        reported_progress: None,
        start_permit: Some(start_permit),
        refused_reads: Refusals::default(),
        refused_metadata: None,
        is_winding_down: false,
        shared,
        orders,
    };
    // Each step is boxed, so that a run that only goes on holds none of their memory.
    let halt = match Box::pin(driver.launch(lease)).await {
        Ok(()) => driver.observe().await,
        Err(halt) => halt,
    };
    if let Halt::Stop(outcome) = halt {
        driver.start_permit = None;
        driver.is_winding_down = true;
        Box::pin(driver.wind_down(*outcome)).await;
    }
}

impl Driver {
    fn changed_tasks<'a>(&self, objects: &'a Objects) -> impl Iterator<Item = &'a Task> {
        objects
            .pods()
            .map(|pod| &pod.task)
            .filter(|task| self.reported_tasks.get(&task.uid) != Some(task))
    }

    fn has_news(&self, progress: &Progress, objects: &Objects) -> bool {
        self.reported_progress.as_ref() != Some(progress)
            || self.changed_tasks(objects).next().is_some()
    }

    /// Tells the server what is new, if anything is.
    async fn report(&mut self, progress: Progress, objects: &Objects) -> Result<(), Halt> {
        if !self.has_news(&progress, objects) {
            return Ok(());
        }
        let mut tasks = Vec::from_iter(self.changed_tasks(objects).cloned());
        tasks.sort_by(|a, b| (&a.role, a.index).cmp(&(&b.role, b.index)));
        self.reported_tasks
            .extend(tasks.iter().map(|task| (task.uid.clone(), task.clone())));
        self.reported_progress = Some(progress.clone());
        let report = Report {
            run: self.run.clone(),
            objects: self.workloads.clone(),
            endpoints: std::mem::take(&mut self.endpoints),
            completion: (progress == Progress::Created).then(|| self.completion.clone()),
            tasks,
            progress,
        };
        match self.shared.reporter.send(report).await {
            Ack::Accepted => Ok(()),
            Ack::Stop(outcome) => {
                // So that the next report is sent, and hears this again.
                self.reported_progress
                    .take_if(|last| !matches!(last, Progress::Stopping(_)));
                Err(Halt::Stop(outcome))
            }
            Ack::Obsolete => Err(Halt::Obsolete),
            // The run goes on, so that it can still be stopped, and the next report tells everything again.
            Ack::TryAgain => {
                self.reported_tasks.clear();
                self.reported_progress = None;
                Ok(())
            }
        }
    }

    fn check_for_stop(&mut self) -> Result<(), Halt> {
        self.orders
            .borrow_and_update()
            .outcome
            .clone()
            .map_or(Ok(()), |outcome| Err(outcome.into()))
    }

    /// Waits for news of the run from the cluster or the server.
    async fn pause(&mut self, longest: Duration) {
        tokio::select! {
            () = self.view.changed() => {}
            Ok(()) = self.orders.changed() => {}
            () = tokio::time::sleep(longest) => {}
        }
    }

    /// Reads the run's objects from the cluster itself, however long it takes to answer. Only a run that has to stop
    /// goes on without, and only once the cluster has kept refusing.
    async fn look(&mut self) {
        let mut backoff = Backoff::default();
        loop {
            let read = self.try_look().await;
            self.refused_reads.note(&read);
            let Err(error) = read else { return };
            tracing::warn!(%error, "could not read the run's objects");
            if let Some(why) = self.blindness() {
                self.shared.contact.complain(
                    format!("its executor may not read a run's objects: {why}"),
                    Duration::ZERO,
                );
                if self.is_winding_down || self.orders.borrow().outcome.is_some() {
                    return;
                }
            }
            backoff.pause().await;
        }
    }

    /// Why the run's objects cannot be read, if the cluster has been refusing that for too long to wait for.
    fn blindness(&self) -> Option<String> {
        self.refused_reads
            .outlasting(self.shared.settings().pod_issues.terminating_grace.0)
    }

    /// The watch may be behind, so nothing final is done on its word. Says whether the view rests on a direct read, and
    /// if not makes one, after which the caller judges again. A run with nothing on record has released nothing.
    async fn confirm(&mut self, has_looked: &mut bool) -> bool {
        let is_sure = std::mem::replace(has_looked, true) || self.workloads.is_empty();
        if !is_sure {
            self.look().await;
        }
        is_sure
    }

    async fn try_look(&self) -> backend::Result<()> {
        let Shared {
            backend,
            cache,
            installation,
            cluster,
            ..
        } = self.shared.as_ref();
        // Only what was known before the read can be missed by it.
        let mut unseen = self.view.objects().present();
        let strays = unseen
            .iter()
            .filter(|object| object.kind != POD.name && !self.workloads.contains(object));
        for workload in self
            .workloads
            .iter()
            .chain(strays)
            .cloned()
            .collect::<Vec<_>>()
        {
            let Some(kind) = kinds::known(&workload.api_version, &workload.kind) else {
                continue;
            };
            if let Some(object) = backend.get(&self.namespace, kind, &workload.name).await? {
                unseen.retain(|known| known.uid != uid_of(&object));
                cache.put(kind, &object);
            }
        }
        for pod in backend
            .list(
                &self.namespace,
                POD,
                &metadata::run_selector(installation, cluster, &self.run),
            )
            .await?
        {
            unseen.retain(|known| known.uid != uid_of(&pod));
            cache.put(POD, &pod);
        }
        unseen
            .iter()
            .for_each(|object| cache.mark_removed(&self.run, &object.uid));
        Ok(())
    }

    /// The pods that their nodes may never report on again.
    fn silences<'a>(&self, objects: &'a Objects) -> Vec<(&'a PodView, Silence)> {
        let settings = self.shared.settings();
        let silence = |pod: &'a PodView| {
            let since = self
                .shared
                .backend
                .unreachable_since(pod.task.node.as_ref()?);
            Some((pod, issues::silence(pod, since, &settings.pod_issues)?))
        };
        objects.pods().filter_map(silence).collect()
    }

    /// The run's objects as now known, with the logs of all their containers being shipped.
    async fn refresh(&mut self) -> Objects {
        // A run with nothing on record has released nothing, and the namespace may be one that cannot be read.
        if self.view.take_doubt() && !self.workloads.is_empty() {
            self.look().await;
        }
        let objects = self.view.objects();
        self.shipper
            .follow(objects.pods(), self.completion.pods == Some(1));
        objects
    }
}
