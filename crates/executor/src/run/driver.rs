//! The state that a driver keeps through all phases, and what every phase does with it: reporting
//! to the server, and reading the run's objects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use regatta_model::job::run::{Endpoint, ObjectRef, Outcome, RunId, Task};
use regatta_model::protocol::{Ack, Lease, Progress, Report};
use regatta_render::kinds::{self, POD};
use regatta_render::{Completion, metadata};
use tokio::sync::watch;

use super::context::TermContext;
use super::judge::silence::{self, Silence};
use super::orders::Orders;
use super::submitter::StartPermit;
use crate::backend::{self, Propagation};
use crate::cache::{Objects, Subscription, uid_of};
use crate::logs::Shipper;
use crate::retry::{Backoff, Refusals};
use crate::sessions::TerminalWatch;
use crate::transfer::Attendants;

/// Why a driver leaves the ordinary course of its phases.
pub(super) enum Halt {
    /// The run has this outcome, and whatever is left of it must stop.
    Stop(Box<Outcome>),
    /// The server no longer knows the run as live. The sweeper removes what is left.
    Obsolete,
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::Stop(Box::new(outcome))
    }
}

/// What a driver's picture of the run's objects rests on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Basis {
    Watch,
    DirectRead,
}

pub(super) struct Driver {
    pub context: Arc<TermContext>,
    pub orders: watch::Receiver<Orders>,
    pub run: RunId,
    pub namespace: String,
    pub view: Subscription,
    /// The run's workloads. The list is empty until all of the run's objects have been created.
    pub workloads: Vec<ObjectRef>,
    /// The addresses of the run's ports, until the next report takes them.
    pub endpoints: Vec<Endpoint>,
    pub completion: Completion,
    /// The UIDs of unlabelled pods that are known not to be this run's.
    pub foreign_pods: HashSet<String>,
    /// How many ends of its containers each pod had when its events were last read, by its UID.
    pub checked_ends: HashMap<String, usize>,
    pub shipper: Shipper,
    pub attendants: Attendants,
    /// Only an interactive run has this.
    pub terminal: Option<TerminalWatch>,
    pub start_permit: Option<StartPermit>,
    /// The revision of the job whose labels and annotations the cluster has called invalid.
    pub refused_metadata: Option<i32>,
    pub is_tearing_down: bool,
    /// A pod that was not known to have started has gone while no watch was looking.
    pub may_have_missed_a_start: bool,
    /// The tasks as the server has them, by UID. They are boxed, since even a map of one has room
    /// for four.
    reported_tasks: HashMap<String, Box<Task>>,
    reported_progress: Option<Progress>,
    refused_reads: Refusals,
}

impl Driver {
    pub(super) fn new(
        context: Arc<TermContext>,
        lease: &Lease,
        orders: watch::Receiver<Orders>,
        start_permit: StartPermit,
    ) -> Self {
        let view = context.cache.subscribe(&lease.run, &lease.namespace);
        let shipper = Shipper::start(context.logs.clone(), lease);
        let is_adopted = !lease.objects.is_empty();
        let attendants = Attendants::new(
            context.transfers.clone(),
            lease.run.clone(),
            lease.namespace.clone(),
            is_adopted,
        );
        let reported_tasks = lease
            .tasks
            .iter()
            .map(|task| (task.uid.clone(), Box::new(task.clone())))
            .collect();
        Self {
            terminal: lease
                .spec
                .interactive
                .then(|| context.terminals.watch(&lease.run)),
            context,
            orders,
            run: lease.run.clone(),
            namespace: lease.namespace.clone(),
            view,
            workloads: lease.objects.clone(),
            endpoints: Vec::new(),
            completion: Completion::default(),
            foreign_pods: HashSet::new(),
            checked_ends: HashMap::new(),
            shipper,
            attendants,
            start_permit: Some(start_permit),
            refused_metadata: None,
            is_tearing_down: false,
            may_have_missed_a_start: false,
            reported_tasks,
            reported_progress: None,
            refused_reads: Refusals::default(),
        }
    }

    /// Whether the run may have been released. A run with no workloads on record has no pods.
    pub(super) fn has_workloads(&self) -> bool {
        !self.workloads.is_empty()
    }

    pub(super) fn is_ordered_to_stop(&self) -> bool {
        self.orders.borrow().outcome.is_some()
    }

    /// Halts if the server has ordered the run to stop, and marks the orders as seen.
    pub(super) fn check_for_stop(&mut self) -> Result<(), Halt> {
        let outcome = self.orders.borrow_and_update().outcome.clone();
        match outcome {
            Some(outcome) => Err(outcome.into()),
            None => Ok(()),
        }
    }

    /// Waits for news of the run from the cluster or the server, but no longer than `longest`.
    pub(super) async fn wait_for_news(&mut self, longest: Duration) {
        tokio::select! {
            () = self.view.changed() => {}
            Ok(()) = self.orders.changed() => {}
            () = self.attendants.changed() => {}
            () = tokio::time::sleep(longest) => {}
        }
    }

    fn changed_tasks<'a>(&self, objects: &'a Objects) -> impl Iterator<Item = &'a Task> {
        objects
            .pods()
            .map(|pod| &pod.task)
            .filter(|task| self.reported_tasks.get(&task.uid).map(Box::as_ref) != Some(task))
    }

    /// Whether a report would tell the server anything that it does not have.
    pub(super) fn has_news(&self, progress: &Progress, objects: &Objects) -> bool {
        self.reported_progress.as_ref() != Some(progress)
            || self.changed_tasks(objects).next().is_some()
    }

    /// Tells the server what is new, if anything is, and halts if its answer says so.
    pub(super) async fn report(
        &mut self,
        progress: Progress,
        objects: &Objects,
    ) -> Result<(), Halt> {
        if !self.has_news(&progress, objects) {
            return Ok(());
        }
        let report = self.next_report(progress, objects);
        match self.context.reporter.send(report).await {
            Ack::Accepted => Ok(()),
            Ack::Stop(outcome) => {
                // Forgetting the progress has the next report sent, so that it hears this again.
                if !matches!(self.reported_progress, Some(Progress::Stopping(_))) {
                    self.reported_progress = None;
                }
                Err(Halt::Stop(outcome))
            }
            Ack::Obsolete => Err(Halt::Obsolete),
            Ack::TryAgain => {
                // The run goes on, so that it can still be stopped. The next report tells it all.
                self.reported_tasks.clear();
                self.reported_progress = None;
                Ok(())
            }
        }
    }

    /// Makes a report of what has changed, and notes its contents as reported.
    fn next_report(&mut self, progress: Progress, objects: &Objects) -> Report {
        let mut tasks: Vec<Task> = self.changed_tasks(objects).cloned().collect();
        tasks.sort_by(|a, b| a.role.cmp(&b.role).then(a.index.cmp(&b.index)));
        for task in &tasks {
            let reported = Box::new(task.clone());
            self.reported_tasks.insert(task.uid.clone(), reported);
        }
        self.reported_progress = Some(progress.clone());
        let completion = match progress {
            Progress::Created => Some(self.completion.clone()),
            _ => None,
        };
        Report {
            run: self.run.clone(),
            objects: self.workloads.clone(),
            endpoints: std::mem::take(&mut self.endpoints),
            completion,
            tasks,
            progress,
        }
    }

    /// Returns the run's objects as now known, and has the logs of all their containers shipped
    /// and their files moved.
    pub(super) async fn refresh(&mut self) -> Objects {
        // A run without workloads has nothing to miss, and its namespace may be unreadable.
        if self.view.take_doubt() && self.has_workloads() {
            self.read_directly().await;
        }
        let objects = self.view.objects();
        self.shipper.follow(objects.pods(), &self.completion);
        if let Some(work) = self.completion.agent {
            self.attendants.attend(objects.pods(), work);
        }
        objects
    }

    /// Says whether a final decision may be taken on the objects that the caller has judged.
    ///
    /// The watch may be behind, so its word is not enough. If the objects rest on the watch, this
    /// makes a direct read and returns `false`, and the caller has to judge again.
    pub(super) async fn confirm(&mut self, basis: &mut Basis) -> bool {
        let is_sure = *basis == Basis::DirectRead || !self.has_workloads();
        *basis = Basis::DirectRead;
        if !is_sure {
            self.read_directly().await;
        }
        is_sure
    }

    /// Reads the run's objects from the cluster itself, however long that takes. Only a run that
    /// has to stop goes on without an answer, and only once the cluster has kept refusing.
    pub(super) async fn read_directly(&mut self) {
        let mut backoff = Backoff::default();
        loop {
            let result = self.try_to_read().await;
            self.refused_reads.note(&result);
            let Err(error) = result else {
                return;
            };
            tracing::warn!(%error, "could not read the run's objects");
            if let Some(error) = self.lasting_read_refusal() {
                let complaint = format!("its executor may not read a run's objects: {error}");
                self.context.contact.complain(complaint, Duration::ZERO);
                if self.is_tearing_down || self.is_ordered_to_stop() {
                    return;
                }
            }
            backoff.pause().await;
        }
    }

    /// Returns why the run's objects cannot be read, if the cluster has refused that for too long.
    pub(super) fn lasting_read_refusal(&self) -> Option<backend::Error> {
        let grace = self.context.settings().pod_issues.terminating_grace;
        self.refused_reads.outlasting(grace.0)
    }

    /// Puts the run's objects into the cache, and marks those as removed that the cluster lacks.
    async fn try_to_read(&mut self) -> backend::Result<()> {
        let context = &self.context;
        // Only what was known before the read can be missed by it.
        let mut unseen = self.view.objects().present();
        let mut workloads = self.workloads.clone();
        for object in &unseen {
            if object.kind != POD.name && !self.workloads.contains(object) {
                workloads.push(object.clone());
            }
        }

        for workload in &workloads {
            let Some(kind) = kinds::known(&workload.api_version, &workload.kind) else {
                continue;
            };
            let lookup = context.backend.get(&self.namespace, kind, &workload.name);
            if let Some(object) = lookup.await? {
                unseen.retain(|known| known.uid != uid_of(&object));
                context.cache.put(kind, &object);
            }
        }
        let selector = metadata::run_selector(&context.installation, &context.cluster, &self.run);
        let pods = context
            .backend
            .list(&self.namespace, POD, &selector)
            .await?;
        for pod in &pods {
            unseen.retain(|known| known.uid != uid_of(pod));
            context.cache.put(POD, pod);
        }
        for object in &unseen {
            context.cache.mark_removed(&self.run, &object.uid);
        }
        if !unseen.is_empty() {
            self.note_unwatched_removal();
        }
        Ok(())
    }

    /// Returns the pods that their nodes may never report on again.
    pub(super) fn silences<'a>(&self, objects: &'a Objects) -> Vec<Silence<'a>> {
        let settings = self.context.settings();
        let mut silences = Vec::new();
        for pod in objects.pods() {
            let Some(node) = &pod.task.node else {
                continue;
            };
            let unreachable_since = self.context.backend.unreachable_since(node);
            if let Some(silence) = silence::of(pod, unreachable_since, &settings.pod_issues) {
                silences.push(silence);
            }
        }
        silences
    }

    /// Deletes one of the run's objects, and logs a failure.
    pub(super) async fn delete(
        &self,
        object: &ObjectRef,
        propagation: Propagation,
    ) -> backend::Result<()> {
        let backend = &self.context.backend;
        let result = backend.delete(&self.namespace, object, propagation).await;
        if let Err(error) = &result {
            tracing::warn!(%error, "could not remove {} {}", object.kind, object.name);
        }
        result
    }
}
