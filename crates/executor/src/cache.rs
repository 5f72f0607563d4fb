//! Holds the last known state of each run's objects.
//!
//! Watches fill the cache, and a run's driver reads it through a [`Subscription`]. The cache can
//! lag, so only a direct read proves that an object is absent. When a watch may have missed
//! something, the run is put *in doubt*, which makes its driver read directly. Objects that no
//! driver looks after are *strays*, and are left to the sweeper.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regatta_model::DateTime;
use regatta_model::job::run::{ObjectRef, RunId, Task, TaskState, Verdict};
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kill, Kind, PodView, Status, agent, handover, metadata};
use serde_json::Value;
use tokio::sync::Notify;

/// How the UIDs of the local back end begin. Its objects end with the process that holds them.
pub const LOCAL_UID: &str = "local-";
/// A run without a driver becomes a stray after this long, so that a deletion that is under way has
/// the time to finish.
const STRAY_AGE: Duration = Duration::from_secs(2);
/// If only pods are left, Kubernetes' garbage collector gets this long to remove them.
const STRAY_AGE_OF_PODS: Duration = Duration::from_secs(15);

/// What the executor keeps of a workload, which is an object that owns pods.
#[derive(Clone, Debug)]
pub struct WorkloadView {
    pub object: ObjectRef,
    pub status: Status,
    /// Whether its controller has written any status at all.
    pub is_noticed: bool,
    /// Its spec asks for it to be suspended.
    pub is_suspended: bool,
    /// It was suspended after it had made pods, and may have been resumed since.
    pub was_taken_back: bool,
    /// The LocalQueue that it is in, even if Kueue's webhook has put it there.
    pub kueue_queue: Option<String>,
    /// Its deletion has been asked for.
    pub deleting: bool,
    /// It no longer exists, and this was its last known state.
    pub removed: bool,
    /// The version of the agent whose ConfigMaps its pods mount.
    pub agent_version: Option<String>,
    pub stamp: String,
}

/// A run's objects by UID, including those that have been removed.
///
/// The maps hold pointers, because even the smallest `BTreeMap` has room for eleven values.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub workloads: BTreeMap<String, Arc<WorkloadView>>,
    pub pods: BTreeMap<String, Arc<PodView>>,
}

impl Objects {
    pub fn pods(&self) -> impl Iterator<Item = &PodView> + Clone {
        self.pods.values().map(Arc::as_ref)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &WorkloadView> + Clone {
        self.workloads.values().map(Arc::as_ref)
    }

    /// Whether some pod has been deleted, by anyone.
    pub fn has_lost_pods(&self) -> bool {
        self.pods().any(|pod| pod.removed || pod.deleting)
    }

    /// Whether every workload is gone or being deleted, so that none would replace a pod.
    pub fn are_owners_going(&self) -> bool {
        self.workloads()
            .all(|workload| workload.removed || workload.deleting)
    }

    /// Returns the workload that has made this pod, if that is one that the watch sees.
    pub fn controller_of(&self, pod: &PodView) -> Option<&WorkloadView> {
        self.workloads
            .get(pod.controller.as_ref()?)
            .map(Arc::as_ref)
    }

    /// Returns the LocalQueue in which Kueue manages the run, if it does.
    pub fn kueue_queue(&self) -> Option<&str> {
        self.workloads()
            .find_map(|workload| workload.kueue_queue.as_deref())
    }

    /// Returns the objects that have not been removed, with workloads before pods.
    pub fn present(&self) -> Vec<ObjectRef> {
        let workloads = self
            .workloads()
            .filter(|workload| !workload.removed)
            .map(|workload| workload.object.clone());
        let pods = self
            .pods()
            .filter(|pod| !pod.removed)
            .map(|pod| pod_ref(&pod.task));
        workloads.chain(pods).collect()
    }

    /// Returns when the last pod ended and whether all succeeded, if every pod has ended and
    /// nothing is being removed.
    pub fn finished(&self) -> Option<Finish> {
        let is_being_removed = self.workloads().any(|view| view.removed || view.deleting);
        let have_all_exited = self.pods().all(|pod| pod.has_exited() && !pod.removed);
        if self.workloads.is_empty() || is_being_removed || !have_all_exited {
            return None;
        }
        let finished_at = self
            .pods()
            .flat_map(|pod| &pod.task.containers)
            .filter_map(|container| container.finished_at)
            .max()?;
        let has_succeeded = self
            .pods()
            .all(|pod| pod.task.state == TaskState::Succeeded);
        Some(Finish {
            at: finished_at,
            has_succeeded,
        })
    }

    fn put_pod(&mut self, run: &RunId, pod: &Value) {
        let uid = uid_of(pod);
        let mut view = PodView::of(pod, run);
        if let Some(earlier) = self.pods.get(uid) {
            view.follow(earlier);
        }
        self.pods.insert(uid.to_owned(), Arc::new(view));
    }

    fn put_workload(&mut self, kind: Kind, workload: &Value) {
        let Some(runtime) = kinds::find(kind.api_version, kind.name) else {
            return;
        };
        let uid = uid_of(workload);
        let earlier = self.workloads.get(uid);
        let status_fields = workload["status"].as_object();
        let is_suspended = runtime.is_suspended(workload);
        let was_taken_back = earlier.is_some_and(|earlier| {
            earlier.was_taken_back
                || (is_suspended && !earlier.is_suspended && !self.pods.is_empty())
        });
        let view = WorkloadView {
            is_suspended,
            was_taken_back,
            kueue_queue: handover::kueue_queue(workload).map(str::to_owned),
            object: reference(kind, workload.at("/metadata/name").text(), uid),
            status: runtime.status(workload),
            is_noticed: status_fields.is_some_and(|fields| !fields.is_empty()),
            deleting: !workload.at("/metadata/deletionTimestamp").is_null(),
            // A late event does not bring an object back.
            removed: earlier.is_some_and(|earlier| earlier.removed),
            agent_version: agent::version_used_by(workload).map(str::to_owned),
            stamp: metadata::stamp_of(workload),
        };
        self.workloads.insert(uid.to_owned(), Arc::new(view));
    }

    fn mark_removed(&mut self, uid: &str) {
        if let Some(pod) = self.pods.get_mut(uid) {
            Arc::make_mut(pod).mark_removed();
        }
        if let Some(workload) = self.workloads.get_mut(uid) {
            Arc::make_mut(workload).removed = true;
        }
    }
}

/// How the pods of a run have ended. Finishes are ordered by their time first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finish {
    /// When the last pod ended.
    pub at: DateTime,
    /// Whether every pod succeeded.
    pub has_succeeded: bool,
}

impl Finish {
    /// Returns the verdict as far as the pods alone show it.
    pub fn verdict(self) -> Verdict {
        if self.has_succeeded {
            Verdict::Succeeded
        } else {
            Verdict::Failed
        }
    }
}

pub struct StrayObject {
    pub object: ObjectRef,
    /// When the object should be gone, if it is a pod that is being deleted.
    pub gone_by: Option<DateTime>,
}

/// What is left of a run that nobody drives.
pub struct Stray {
    pub namespace: String,
    /// The objects, with workloads before pods.
    pub objects: Vec<StrayObject>,
    /// The result of [`Objects::finished`].
    pub finished: Option<Finish>,
}

pub fn reference(kind: Kind, name: &str, uid: &str) -> ObjectRef {
    ObjectRef {
        api_version: kind.api_version.to_owned(),
        kind: kind.name.to_owned(),
        name: name.to_owned(),
        uid: uid.to_owned(),
    }
}

pub fn pod_ref(task: &Task) -> ObjectRef {
    reference(POD, &task.pod, &task.uid)
}

pub fn uid_of(object: &Value) -> &str {
    object.at("/metadata/uid").text()
}

/// All that the cache holds for one run.
struct CachedRun {
    namespace: String,
    objects: Objects,
    /// The newest resource version seen of each object, by UID.
    versions: HashMap<String, u64>,
    /// This wakes the run's driver, if it has one.
    driver: Option<Arc<Notify>>,
    /// A watch may have missed something.
    in_doubt: bool,
    /// When the run was first seen, or its last driver left.
    undriven_since: Instant,
}

impl CachedRun {
    fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            objects: Objects::default(),
            versions: HashMap::new(),
            driver: None,
            in_doubt: false,
            undriven_since: Instant::now(),
        }
    }

    fn wake_driver(&self) {
        if let Some(driver) = &self.driver {
            driver.notify_one();
        }
    }

    /// Records an object's version, and returns whether it is newer than the known one. A version
    /// that is not a number cannot be compared, and counts as newer.
    fn advance_version(&mut self, object: &Value) -> bool {
        let Ok(version) = object.at("/metadata/resourceVersion").text().parse::<u64>() else {
            return true;
        };
        let uid = uid_of(object);
        if let Some(&known) = self.versions.get(uid)
            && known >= version
        {
            return false;
        }
        self.versions.insert(uid.to_owned(), version);
        true
    }

    /// Returns whether the watch on a kind may have missed something of this run. See
    /// [`Cache::doubt`] for `listed_uids`.
    fn may_be_stale(&self, kind: Kind, listed_uids: Option<&HashSet<String>>) -> bool {
        let present = self.objects.present();
        let mut of_kind = present.iter().filter(|object| object.kind == kind.name);
        match listed_uids {
            Some(listed) => of_kind.any(|object| !listed.contains(&object.uid)),
            // Any run may have got a new pod while the watch was down.
            None => kind == POD || of_kind.next().is_some(),
        }
    }

    fn is_stray(&self) -> bool {
        let has_workload = self.objects.workloads().any(|workload| !workload.removed);
        let stray_age = if has_workload {
            STRAY_AGE
        } else {
            STRAY_AGE_OF_PODS
        };
        self.driver.is_none() && self.undriven_since.elapsed() >= stray_age
    }

    fn to_stray(&self) -> Stray {
        let mut objects = Vec::new();
        for object in self.objects.present() {
            let pod = self.objects.pods.get(&object.uid);
            let gone_by = pod.and_then(|pod| pod.gone_by);
            objects.push(StrayObject { object, gone_by });
        }
        Stray {
            namespace: self.namespace.clone(),
            objects,
            finished: self.objects.finished(),
        }
    }
}

#[derive(Default)]
pub struct Cache {
    runs: Mutex<HashMap<RunId, CachedRun>>,
}

impl Cache {
    /// Takes in an object, unless it belongs to no run or a newer version of it is known.
    pub fn put(&self, kind: Kind, object: &Value) {
        let Some(run) = metadata::run_of(object) else {
            return;
        };
        let mut runs = self.runs.lock();
        let cached = runs
            .entry(run.clone())
            .or_insert_with(|| CachedRun::new(object.at("/metadata/namespace").text()));
        if !cached.advance_version(object) {
            return;
        }
        if kind == POD {
            cached.objects.put_pod(&run, object);
        } else {
            cached.objects.put_workload(kind, object);
        }
        cached.wake_driver();
    }

    /// Returns the versions of the agent that a namespace's workloads use.
    pub fn agent_versions(&self, namespace: &str) -> HashSet<String> {
        let runs = self.runs.lock();
        runs.values()
            .filter(|run| run.namespace == namespace)
            .flat_map(|run| run.objects.workloads())
            .filter_map(|workload| workload.agent_version.clone())
            .collect()
    }

    /// Takes in the last state of an object that has been deleted.
    pub fn put_removed(&self, kind: Kind, object: &Value) {
        self.put(kind, object);
        if let Some(run) = metadata::run_of(object) {
            self.mark_removed(&run, uid_of(object));
        }
    }

    /// Notes that an object no longer exists. A run without objects or a driver is forgotten.
    pub fn mark_removed(&self, run: &RunId, uid: &str) {
        let mut runs = self.runs.lock();
        let Some(cached) = runs.get_mut(run) else {
            return;
        };
        cached.objects.mark_removed(uid);
        cached.wake_driver();
        if cached.driver.is_none() && cached.objects.present().is_empty() {
            runs.remove(run);
        }
    }

    /// Has drivers read their objects directly, where the watch on a kind may have missed a change.
    ///
    /// After a full list, `listed_uids` holds its UIDs, and the runs with an object that it lacks
    /// are put in doubt. After a failed watch it is `None`, and all runs that use the kind are.
    pub fn doubt(&self, namespace: &str, kind: Kind, listed_uids: Option<&HashSet<String>>) {
        let mut runs = self.runs.lock();
        for cached in runs.values_mut() {
            if cached.namespace == namespace && cached.may_be_stale(kind, listed_uids) {
                cached.in_doubt = true;
                cached.wake_driver();
            }
        }
    }

    /// Returns the runs that have had objects but no driver for a while.
    pub fn strays(&self) -> HashMap<RunId, Stray> {
        let runs = self.runs.lock();
        runs.iter()
            .filter(|(_, cached)| cached.is_stray())
            .map(|(run, cached)| (run.clone(), cached.to_stray()))
            .collect()
    }

    pub fn forget(&self, run: &RunId) {
        self.runs.lock().remove(run);
    }

    /// Makes the caller the run's driver, until it drops the subscription.
    pub fn subscribe(self: &Arc<Self>, run: &RunId, namespace: &str) -> Subscription {
        let changed = Arc::new(Notify::new());
        let mut runs = self.runs.lock();
        let cached = runs
            .entry(run.clone())
            .or_insert_with(|| CachedRun::new(namespace));
        cached.driver = Some(changed.clone());
        Subscription {
            cache: self.clone(),
            run: run.clone(),
            changed,
        }
    }
}

/// A driver's view of its own run.
pub struct Subscription {
    cache: Arc<Cache>,
    run: RunId,
    changed: Arc<Notify>,
}

impl Subscription {
    /// Waits until one of the run's objects has changed, or the run is put in doubt.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn objects(&self) -> Objects {
        let runs = self.cache.runs.lock();
        match runs.get(&self.run) {
            Some(cached) => cached.objects.clone(),
            None => Objects::default(),
        }
    }

    /// Returns whether the run has been put in doubt since the last call.
    pub fn take_doubt(&self) -> bool {
        let mut runs = self.cache.runs.lock();
        match runs.get_mut(&self.run) {
            Some(cached) => std::mem::take(&mut cached.in_doubt),
            None => false,
        }
    }

    /// Notes that the kubelet has killed one of a pod's containers.
    pub fn note_kill(&self, pod_uid: &str, kill: Kill) {
        let mut runs = self.cache.runs.lock();
        if let Some(cached) = runs.get_mut(&self.run)
            && let Some(pod) = cached.objects.pods.get_mut(pod_uid)
        {
            Arc::make_mut(pod).note_kill(kill);
        }
    }

    /// Adds the tasks of earlier reports whose pods a direct read has not found.
    pub fn remember(&self, tasks: &[Task]) {
        let mut runs = self.cache.runs.lock();
        let Some(cached) = runs.get_mut(&self.run) else {
            return;
        };
        let pods = &mut cached.objects.pods;
        for task in tasks {
            pods.entry(task.uid.clone())
                .or_insert_with(|| Arc::new(PodView::remembered(task.clone())));
        }
    }
}

impl Drop for Subscription {
    /// Leaves the objects that still exist to the sweeper.
    fn drop(&mut self) {
        let mut runs = self.cache.runs.lock();
        let Some(cached) = runs.get_mut(&self.run) else {
            return;
        };
        if cached.objects.present().is_empty() {
            runs.remove(&self.run);
        } else {
            cached.driver = None;
            cached.undriven_since = Instant::now();
        }
    }
}
