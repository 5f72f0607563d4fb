//! A cluster and a server in memory, whose behaviour a test scripts.
//!
//! The cluster holds the objects of one run. It has no controllers, so a test puts in the pods that
//! they would make. It stops and deletes pods, as a kubelet and the garbage collector would. Both
//! sides write what happens to them into one journal, so that a test can check the order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use regatta_model::DateTime;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::ObjectRef;
use regatta_model::protocol::files::{Commit, FileStore, Provisions, TaskRef, Wishes};
use regatta_model::protocol::{
    Ack, Claim, ControlPlane, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch, Progress,
    ProtocolError, Report,
};
use regatta_model::storage::{Digest, ResultKind};
use regatta_render::kinds::POD;
use regatta_render::{Json, Kind};
use serde_json::{Value, json};

use super::{Backend, CreateOptions, Error, LogRequest, Propagation, Result, Warning};
use crate::cache::{Cache, uid_of};
use crate::clock::Clock;
use crate::fixtures::{deleting, kind_of};

/// A step in the life of a run that has taken effect on the cluster or on the server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Created,
    Recorded,
    Released,
    PodStopped,
    LogStored,
    Deleted,
    PodForced,
    Ended,
}

pub type Journal = Arc<Mutex<Vec<Event>>>;

/// A kind of call that a test can have fail.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    Create,
    DryRun,
    Patch,
    Delete,
}

/// How the cluster behaves. A test may change it at any time.
#[derive(Default)]
pub struct ClusterScript {
    /// Every call of these kinds fails with this error.
    pub failures: HashMap<Call, Error>,
    pub create_delay: Duration,
    /// These are the warnings about any object.
    pub warnings: Vec<Warning>,
    /// A stuck kubelet neither stops a pod nor confirms its deletion.
    pub is_kubelet_stuck: bool,
    /// A stuck watch tells the cache nothing, so only a direct read shows a change.
    pub is_watch_stuck: bool,
    pub node_unreachable_since: Option<DateTime>,
}

#[derive(Clone)]
struct Watcher {
    selector: String,
    cache: Arc<Cache>,
}

pub struct ScriptedBackend {
    pub script: Mutex<ClusterScript>,
    /// The objects by UID.
    objects: Mutex<BTreeMap<String, Value>>,
    watcher: Mutex<Option<Watcher>>,
    clock: Arc<dyn Clock>,
    journal: Journal,
}

impl ScriptedBackend {
    pub fn new(clock: Arc<dyn Clock>, journal: Journal) -> Self {
        Self {
            script: Mutex::default(),
            objects: Mutex::default(),
            watcher: Mutex::default(),
            clock,
            journal,
        }
    }

    /// Adds or replaces an object, as a controller or a kubelet would.
    pub fn put(&self, object: Value) {
        if let Some(cache) = self.cache_watching(&object) {
            cache.put(kind_of(&object), &object);
        }
        let uid = uid_of(&object).to_owned();
        self.objects.lock().insert(uid, object);
    }

    pub fn all(&self, kind: Kind) -> Vec<Value> {
        let mut objects: Vec<Value> = self.objects.lock().values().cloned().collect();
        objects.retain(|object| kind_of(object) == kind);
        objects
    }

    fn find(&self, kind: Kind, name: &str) -> Option<Value> {
        self.all(kind)
            .into_iter()
            .find(|object| object.at("/metadata/name").text() == name)
    }

    fn by_uid(&self, uid: &str) -> Option<Value> {
        self.objects.lock().get(uid).cloned()
    }

    pub fn remove(&self, object: &Value) {
        self.objects.lock().remove(uid_of(object));
        if let Some(cache) = self.cache_watching(object) {
            cache.put_removed(kind_of(object), object);
        }
    }

    fn cache_watching(&self, object: &Value) -> Option<Arc<Cache>> {
        let watcher = self.watcher.lock().clone()?;
        if self.script.lock().is_watch_stuck || !is_selected(object, &watcher.selector) {
            return None;
        }
        Some(watcher.cache)
    }

    fn check(&self, call: Call) -> Result<()> {
        match self.script.lock().failures.get(&call) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    fn note(&self, event: Event) {
        self.journal.lock().push(event);
    }

    /// Ends a pod whose deadline has passed.
    fn stop_pod(&self, pod: &mut Value) {
        if self.script.lock().is_kubelet_stuck {
            return;
        }
        pod.merge(&json!({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}}));
        let state = "/status/containerStatuses/0/state";
        if let Some(started_at) = pod.at(state).at("/running/startedAt").time() {
            *pod.make(state) = json!({"terminated": {
                "exitCode": 143,
                "startedAt": started_at,
                "finishedAt": self.clock.now(),
            }});
        }
    }

    fn delete_pod(&self, pod: Value) {
        let is_kubelet_stuck = self.script.lock().is_kubelet_stuck;
        if !is_kubelet_stuck {
            self.remove(&pod);
        } else if pod.at("/metadata/deletionTimestamp").is_null() {
            self.put(deleting(pod, self.clock.now()));
        }
    }
}

/// Whether an object has all the labels of a selector of the form `a=b,c=d`.
fn is_selected(object: &Value, selector: &str) -> bool {
    let labels = object.at("/metadata/labels");
    selector
        .split(',')
        .filter_map(|requirement| requirement.split_once('='))
        .all(|(label, value)| labels[label].text() == value)
}

#[async_trait]
impl Backend for ScriptedBackend {
    async fn probe(&self) -> ClusterInfo {
        ClusterInfo::default()
    }

    fn unreachable_since(&self, _node: &str) -> Option<DateTime> {
        self.script.lock().node_unreachable_since
    }

    /// Passes on the changes from now on. It does not list the objects that exist already.
    async fn watch(&self, _namespace: &str, selector: &str, cache: Arc<Cache>) {
        let selector = selector.to_owned();
        *self.watcher.lock() = Some(Watcher { selector, cache });
        std::future::pending::<()>().await;
    }

    async fn create(
        &self,
        _namespace: &str,
        kind: Kind,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> Result<Value> {
        if options.dry_run {
            self.check(Call::DryRun)?;
            return Ok(object.clone());
        }
        let delay = self.script.lock().create_delay;
        tokio::time::sleep(delay).await;
        self.check(Call::Create)?;
        let name = object.at("/metadata/name").text();
        if self.find(kind, name).is_some() {
            return Err(Error::AlreadyExists);
        }
        let mut created = object.clone();
        created["metadata"]["uid"] = format!("uid-{name}").into();
        self.put(created.clone());
        self.note(Event::Created);
        Ok(created)
    }

    async fn get(&self, _namespace: &str, kind: Kind, name: &str) -> Result<Option<Value>> {
        Ok(self.find(kind, name))
    }

    async fn list(&self, _namespace: &str, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let mut objects = self.all(kind);
        objects.retain(|object| is_selected(object, selector));
        Ok(objects)
    }

    async fn patch(&self, _namespace: &str, object: &ObjectRef, patch: &Value) -> Result<()> {
        self.check(Call::Patch)?;
        let Some(mut patched) = self.by_uid(&object.uid) else {
            return Ok(());
        };
        patched.merge(patch);
        if patch.at("/spec/suspend").as_bool() == Some(false) {
            self.note(Event::Released);
        }
        if !patch.at("/spec/activeDeadlineSeconds").is_null() {
            self.note(Event::PodStopped);
            self.stop_pod(&mut patched);
        }
        self.put(patched);
        Ok(())
    }

    async fn delete(
        &self,
        _namespace: &str,
        object: &ObjectRef,
        propagation: Propagation,
    ) -> Result<()> {
        self.check(Call::Delete)?;
        let Some(found) = self.by_uid(&object.uid) else {
            return Ok(());
        };
        if object.kind != POD.name {
            self.note(Event::Deleted);
            self.remove(&found);
            for pod in self.all(POD) {
                // The garbage collector spares an object while any of its owners exists.
                let owners = pod.at("/metadata/ownerReferences").items();
                if !owners.iter().any(|owner| owner["uid"] == uid_of(&pod)) {
                    self.delete_pod(pod);
                }
            }
        } else if matches!(propagation, Propagation::Forced) {
            self.note(Event::PodForced);
            self.remove(&found);
        } else {
            self.delete_pod(found);
        }
        Ok(())
    }

    async fn warnings(&self, _namespace: &str, _uid: &str) -> Result<Vec<Warning>> {
        let warnings = self.script.lock().warnings.clone();
        Ok(warnings)
    }

    /// No container prints anything.
    async fn log(&self, _request: &LogRequest<'_>) -> Result<BoxStream<'static, Result<Bytes>>> {
        Ok(futures::stream::empty::<Result<Bytes>>().boxed())
    }

    fn rotates_logs(&self) -> bool {
        false
    }
}

/// How the server behaves. A test may change it at any time.
#[derive(Default)]
pub struct ServerScript {
    pub report_delay: Duration,
    /// Every report gets this answer in place of `Accepted`.
    pub answer: Option<Ack>,
    pub fails_logs: bool,
}

/// The part of the server that a driver talks to. It grants no term and no lease.
pub struct ScriptedControlPlane {
    pub script: Mutex<ServerScript>,
    last_progress: Mutex<Option<Progress>>,
    journal: Journal,
}

impl ScriptedControlPlane {
    pub fn new(journal: Journal) -> Self {
        Self {
            script: Mutex::default(),
            last_progress: Mutex::default(),
            journal,
        }
    }

    /// Returns the progress of the latest report that was recorded.
    pub fn last_progress(&self) -> Option<Progress> {
        self.last_progress.lock().clone()
    }

    fn answer(&self, report: &Report) -> Ack {
        let ack = self.script.lock().answer.clone().unwrap_or(Ack::Accepted);
        if matches!(ack, Ack::Obsolete | Ack::TryAgain) {
            return ack;
        }
        match report.progress {
            Progress::Created => self.journal.lock().push(Event::Recorded),
            Progress::Ended { .. } => self.journal.lock().push(Event::Ended),
            _ => {}
        }
        *self.last_progress.lock() = Some(report.progress.clone());
        ack
    }
}

type Answer<T> = std::result::Result<T, ProtocolError>;

/// No scripted run has files to move.
#[async_trait]
impl FileStore for ScriptedControlPlane {
    async fn provisions(&self, _: &TaskRef) -> Answer<Provisions> {
        unreachable!()
    }

    async fn read_blobs(&self, _: &TaskRef, _: &[Digest]) -> Answer<Vec<Bytes>> {
        unreachable!()
    }

    async fn write_blobs(&self, _: &TaskRef, _: &[Bytes]) -> Answer<Vec<Digest>> {
        unreachable!()
    }

    async fn wishes(&self, _: &TaskRef, _: ResultKind) -> Answer<Wishes> {
        unreachable!()
    }

    async fn commit(&self, _: &TaskRef, _: &Commit) -> Answer<()> {
        unreachable!()
    }
}

#[async_trait]
impl ControlPlane for ScriptedControlPlane {
    async fn claim(&self, _claim: &Claim) -> Answer<Option<ExecutorTerm>> {
        Ok(None)
    }

    async fn resign(&self, _fence: Fence) -> Answer<()> {
        Ok(())
    }

    async fn lease(&self, _fence: Fence, _request: &LeaseRequest) -> Answer<LeaseResponse> {
        Ok(LeaseResponse::default())
    }

    async fn report(&self, _fence: Fence, reports: &[Report]) -> Answer<Vec<Ack>> {
        let delay = self.script.lock().report_delay;
        tokio::time::sleep(delay).await;
        Ok(reports.iter().map(|report| self.answer(report)).collect())
    }

    async fn append_logs(&self, _fence: Fence, batch: &LogBatch) -> Answer<Ack> {
        if self.script.lock().fails_logs {
            return Err(ProtocolError::Unavailable("the disk is full".to_owned()));
        }
        if batch.streams.iter().any(|stream| stream.closed) {
            self.journal.lock().push(Event::LogStored);
        }
        Ok(Ack::Accepted)
    }
}
