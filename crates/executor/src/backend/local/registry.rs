//! The local back end's objects, held in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::backend::{Error, Result};
use crate::cache::{Cache, LOCAL_UID, uid_of};

/// What a pod's task is told.
#[derive(Clone)]
pub struct Orders {
    pub stop: CancellationToken,
    /// Implies `stop`.
    pub delete: CancellationToken,
}

struct Stored {
    kind: Kind,
    object: Value,
    orders: Orders,
}

#[derive(Default)]
struct State {
    by_uid: HashMap<String, Stored>,
    version: u64,
    cache: Option<Arc<Cache>>,
}

impl State {
    /// Gives an object its next version and passes it on.
    fn publish(&mut self, uid: &str) -> Option<Value> {
        self.version += 1;
        let stored = self.by_uid.get_mut(uid)?;
        stored.object["metadata"]["resourceVersion"] = self.version.to_string().into();
        if let Some(cache) = self.cache.as_ref().filter(|_| is_watched(stored.kind)) {
            cache.put(stored.kind, &stored.object);
        }
        Some(stored.object.clone())
    }

    fn named(&self, kind: &str, name: &str) -> Option<&Stored> {
        self.by_uid
            .values()
            .find(|stored| stored.kind.name == kind && stored.object["metadata"]["name"] == name)
    }
}

fn is_watched(kind: Kind) -> bool {
    kind == POD || kinds::find(kind.api_version, kind.name).is_some()
}

#[derive(Default)]
pub struct Registry(Mutex<State>);

impl Registry {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn publish_to(&self, cache: Arc<Cache>) {
        let mut state = self.state();
        state
            .by_uid
            .values()
            .filter(|stored| is_watched(stored.kind))
            .for_each(|stored| cache.put(stored.kind, &stored.object));
        state.cache = Some(cache);
    }

    pub fn insert(&self, kind: Kind, mut object: Value) -> Result<Value> {
        let mut state = self.state();
        if state
            .named(kind.name, object.at("/metadata/name").text())
            .is_some()
        {
            return Err(Error::AlreadyExists);
        }
        let (uid, delete) = (
            format!("{LOCAL_UID}{}", uuid::Uuid::new_v4()),
            CancellationToken::new(),
        );
        object["metadata"]["uid"] = uid.as_str().into();
        state.by_uid.insert(
            uid.clone(),
            Stored {
                kind,
                object,
                orders: Orders {
                    stop: delete.child_token(),
                    delete,
                },
            },
        );
        Ok(state.publish(&uid).unwrap_or_default())
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.state()
            .named(kind, name)
            .map(|stored| stored.object.clone())
    }

    pub fn find(&self, wanted: impl Fn(Kind, &Value) -> bool) -> Vec<Value> {
        self.state()
            .by_uid
            .values()
            .filter(|stored| wanted(stored.kind, &stored.object))
            .map(|stored| stored.object.clone())
            .collect()
    }

    /// Gives the object as it was and as it is.
    pub fn update(&self, uid: &str, change: impl FnOnce(&mut Value)) -> Option<(Value, Value)> {
        let mut state = self.state();
        let object = &mut state.by_uid.get_mut(uid)?.object;
        let before = object.clone();
        change(object);
        Some((before, state.publish(uid)?))
    }

    /// Ends a Job once all of its pods have ended.
    pub fn settle_job(&self, uid: &str) {
        let pods = self.find(|kind, object| {
            kind == POD && object.at("/metadata/ownerReferences/0/uid") == uid
        });
        let all_are = |phases: &[&str]| {
            pods.iter()
                .all(|pod| phases.contains(&pod.at("/status/phase").text()))
        };
        if all_are(&["Succeeded", "Failed"]) {
            let condition = json!({"type": if all_are(&["Succeeded"]) { "Complete" } else { "Failed" }, "status": "True"});
            self.update(uid, |job| {
                job["status"] = json!({"conditions": [condition]})
            });
        }
    }

    pub fn orders(&self, uid: &str) -> Option<Orders> {
        self.state()
            .by_uid
            .get(uid)
            .map(|stored| stored.orders.clone())
    }

    pub fn stop(&self, uid: &str) {
        self.orders(uid).inspect(|orders| orders.stop.cancel());
    }

    /// Deletes an object and what it owns. A pod stays until its task has ended its processes and calls [`Self::remove`].
    pub fn delete(&self, uid: &str) {
        for owned in self.find(|_, object| object.at("/metadata/ownerReferences/0/uid") == uid) {
            self.delete(uid_of(&owned));
        }
        if self
            .state()
            .by_uid
            .get(uid)
            .is_some_and(|stored| stored.kind == POD)
        {
            self.update(uid, |pod| {
                pod["metadata"]["deletionTimestamp"] = json!(chrono::Utc::now())
            });
            self.orders(uid).inspect(|orders| orders.delete.cancel());
        } else {
            self.remove(uid);
        }
    }

    pub fn remove(&self, uid: &str) {
        let mut state = self.state();
        if let (Some(stored), Some(cache)) = (state.by_uid.remove(uid), &state.cache)
            && is_watched(stored.kind)
        {
            cache.put_removed(stored.kind, &stored.object);
        }
    }
}
