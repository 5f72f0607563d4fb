//! The last known state of each run's objects. A watch fills it; only a direct read proves that something is absent.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use regatta_model::DateTime;
use regatta_model::job::run::{ObjectRef, RunId, Task, TaskState};
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind, PodView, Status, metadata};
use serde_json::Value;
use tokio::sync::Notify;

/// How the UIDs of the local back end begin. Its objects end with the process that holds them.
pub const LOCAL_UID: &str = "local-";
/// Gives a deletion that is under way the time to finish.
const STRAY_AGE: Duration = Duration::from_secs(2);
/// The same for the garbage collector, once only pods are left.
const COLLECTOR_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct WorkloadView {
    pub object: ObjectRef,
    pub status: Status,
    /// Whether its controller has written any status at all.
    pub is_noticed: bool,
    pub deleting: bool,
    pub removed: bool,
    pub stamp: String,
}

/// A run's objects by UID, with those that have been removed. A map has room for eleven, so it holds only pointers.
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

    /// Owners first.
    pub fn present(&self) -> Vec<ObjectRef> {
        let workloads = self
            .workloads()
            .filter(|workload| !workload.removed)
            .map(|workload| workload.object.clone());
        workloads
            .chain(
                self.pods()
                    .filter(|pod| !pod.removed)
                    .map(|pod| pod_ref(&pod.task)),
            )
            .collect()
    }

    /// When the last pod ended and whether all succeeded, if every pod has ended and nothing is being removed.
    pub fn finished(&self) -> Option<(DateTime, bool)> {
        let is_whole = !self.workloads.is_empty()
            && self.workloads().all(|view| !view.removed && !view.deleting);
        let containers = self.pods().flat_map(|pod| &pod.task.containers);
        let last = containers
            .filter_map(|container| container.finished_at)
            .max();
        let has_succeeded = self
            .pods()
            .all(|pod| pod.task.state == TaskState::Succeeded);
        last.filter(|_| is_whole && self.pods().all(|pod| pod.has_exited() && !pod.removed))
            .map(|time| (time, has_succeeded))
    }
}

/// What is left of a run that nobody drives.
pub struct Stray {
    pub namespace: String,
    /// Owners first. A pod that is being deleted comes with when it should be gone.
    pub objects: Vec<(ObjectRef, Option<DateTime>)>,
    pub finished: Option<(DateTime, bool)>,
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

struct Entry {
    namespace: String,
    objects: Objects,
    versions: HashMap<String, u64>,
    /// Wakes the run's driver, if it has one.
    driver: Option<Arc<Notify>>,
    /// The watch may have missed something.
    in_doubt: bool,
    since: Instant,
}

impl Entry {
    fn new(namespace: &str) -> Self {
        let (objects, versions) = Default::default();
        Self {
            namespace: namespace.to_owned(),
            objects,
            versions,
            driver: None,
            in_doubt: false,
            since: Instant::now(),
        }
    }

    fn wake(&self) {
        self.driver.iter().for_each(|driver| driver.notify_one());
    }
}

#[derive(Default)]
pub struct Cache(Mutex<HashMap<RunId, Entry>>);

impl Cache {
    fn entries(&self) -> MutexGuard<'_, HashMap<RunId, Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in an object, unless a newer version is known.
    pub fn put(&self, kind: Kind, object: &Value) {
        let Some(run) = metadata::run_of(object) else {
            return;
        };
        let (uid, version) = (
            uid_of(object),
            object.at("/metadata/resourceVersion").text().parse().ok(),
        );
        let mut entries = self.entries();
        let entry = entries
            .entry(run.clone())
            .or_insert_with(|| Entry::new(object.at("/metadata/namespace").text()));
        if version.is_some_and(|version| {
            entry
                .versions
                .get(uid)
                .is_some_and(|known| *known >= version)
        }) {
            return;
        }
        entry
            .versions
            .extend(version.map(|version| (uid.to_owned(), version)));
        if kind == POD {
            let mut view = PodView::of(object, &run);
            if let Some(earlier) = entry.objects.pods.get(uid) {
                view.follow(earlier);
            }
            entry.objects.pods.insert(uid.to_owned(), view.into());
        } else if let Some(runtime) = kinds::find(kind.api_version, kind.name) {
            let view = WorkloadView {
                object: reference(kind, object.at("/metadata/name").text(), uid),
                status: runtime.status(object),
                is_noticed: object["status"]
                    .as_object()
                    .is_some_and(|status| !status.is_empty()),
                deleting: !object.at("/metadata/deletionTimestamp").is_null(),
                removed: entry
                    .objects
                    .workloads
                    .get(uid)
                    .is_some_and(|earlier| earlier.removed),
                stamp: metadata::stamp_of(object),
            };
            entry.objects.workloads.insert(uid.to_owned(), view.into());
        }
        entry.wake();
    }

    /// Takes in the last state of an object that has been deleted.
    pub fn put_removed(&self, kind: Kind, object: &Value) {
        self.put(kind, object);
        if let Some(run) = metadata::run_of(object) {
            self.mark_removed(&run, uid_of(object));
        }
    }

    pub fn mark_removed(&self, run: &RunId, uid: &str) {
        let mut entries = self.entries();
        let Some(entry) = entries.get_mut(run) else {
            return;
        };
        entry
            .objects
            .pods
            .get_mut(uid)
            .into_iter()
            .for_each(|pod| Arc::make_mut(pod).mark_removed());
        entry
            .objects
            .workloads
            .get_mut(uid)
            .into_iter()
            .for_each(|workload| Arc::make_mut(workload).removed = true);
        entry.wake();
        if entry.driver.is_none() && entry.objects.present().is_empty() {
            entries.remove(run);
        }
    }

    /// Has drivers read their objects directly: those with one that a full list lacks, or with no list, all.
    pub fn doubt(&self, namespace: &str, kind: Kind, listed: Option<&HashSet<String>>) {
        for entry in self
            .entries()
            .values_mut()
            .filter(|entry| entry.namespace == namespace)
        {
            let is_unlisted = |object: &ObjectRef| {
                object.kind == kind.name && listed.is_none_or(|uids| !uids.contains(&object.uid))
            };
            if (listed.is_none() && kind == POD) || entry.objects.present().iter().any(is_unlisted)
            {
                entry.in_doubt = true;
                entry.wake();
            }
        }
    }

    /// The runs that have had objects but no driver for a while.
    pub fn strays(&self) -> HashMap<RunId, Stray> {
        let is_stray = |entry: &Entry| {
            let has_owner = entry.objects.workloads().any(|workload| !workload.removed);
            entry.driver.is_none()
                && entry.since.elapsed() >= if has_owner { STRAY_AGE } else { COLLECTOR_TIME }
        };
        let stray = |Entry {
                         namespace, objects, ..
                     }: &Entry| Stray {
            namespace: namespace.clone(),
            objects: objects
                .present()
                .into_iter()
                .map(|object| {
                    (
                        objects.pods.get(&object.uid).and_then(|pod| pod.gone_by),
                        object,
                    )
                })
                .map(|(time, object)| (object, time))
                .collect(),
            finished: objects.finished(),
        };
        self.entries()
            .iter()
            .filter(|(_, entry)| is_stray(entry))
            .map(|(run, entry)| (run.clone(), stray(entry)))
            .collect()
    }

    pub fn forget(&self, run: &RunId) {
        self.entries().remove(run);
    }

    pub fn subscribe(self: &Arc<Self>, run: &RunId, namespace: &str) -> Subscription {
        let changed = Arc::new(Notify::new());
        self.entries()
            .entry(run.clone())
            .or_insert_with(|| Entry::new(namespace))
            .driver = Some(changed.clone());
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
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn objects(&self) -> Objects {
        self.cache
            .entries()
            .get(&self.run)
            .map(|entry| entry.objects.clone())
            .unwrap_or_default()
    }

    pub fn take_doubt(&self) -> bool {
        self.cache
            .entries()
            .get_mut(&self.run)
            .is_some_and(|entry| std::mem::take(&mut entry.in_doubt))
    }

    /// Adds the tasks of earlier reports whose pods a direct read has not found.
    pub fn remember(&self, tasks: &[Task]) {
        if let Some(entry) = self.cache.entries().get_mut(&self.run) {
            for task in tasks {
                entry
                    .objects
                    .pods
                    .entry(task.uid.clone())
                    .or_insert_with(|| PodView::remembered(task.clone()).into());
            }
        }
    }
}

impl Drop for Subscription {
    /// What is left passes to the sweeper.
    fn drop(&mut self) {
        let mut entries = self.cache.entries();
        match entries
            .get_mut(&self.run)
            .filter(|entry| !entry.objects.present().is_empty())
        {
            Some(entry) => (entry.driver, entry.since) = (None, Instant::now()),
            None => drop(entries.remove(&self.run)),
        }
    }
}
