//! Holds the local back end's objects in memory, in place of an API server.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::Utc;
use parking_lot::Mutex;
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::sampling;
use crate::backend::{Error, Result};
use crate::cache::{Cache, LOCAL_UID, uid_of};

/// What a pod's task and the rest of the back end tell each other.
#[derive(Clone)]
pub struct Signals {
    /// The pod's processes are to end.
    pub stop: CancellationToken,
    /// The pod is to be removed as well. This implies `stop`.
    pub delete: CancellationToken,
    /// The pod's containers have ended.
    pub end: CancellationToken,
    pub samples: sampling::Outbox,
}

impl Signals {
    fn new() -> Self {
        let delete = CancellationToken::new();
        Self {
            stop: delete.child_token(),
            delete,
            end: CancellationToken::new(),
            samples: Arc::default(),
        }
    }
}

/// An object as it was before a change, and as it is now.
pub struct Update {
    pub before: Value,
    pub after: Value,
}

/// The kinds of object that hold data for pods.
#[derive(Clone, Copy)]
pub enum DataKind {
    ConfigMap,
    Secret,
}

impl DataKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
        }
    }
}

struct Stored {
    kind: Kind,
    object: Value,
    signals: Signals,
}

impl Stored {
    /// Returns whether the cache holds objects of this kind.
    fn is_watched(&self) -> bool {
        self.kind == POD || kinds::find(self.kind.api_version, self.kind.name).is_some()
    }
}

#[derive(Default)]
struct State {
    by_uid: HashMap<String, Stored>,
    /// The latest resource version given to any object.
    version: u64,
    cache: Option<Arc<Cache>>,
}

impl State {
    /// Gives an object its next version, passes it on to the cache, and returns it.
    fn publish(&mut self, uid: &str) -> Option<Value> {
        self.version += 1;
        let stored = self.by_uid.get_mut(uid)?;
        stored.object["metadata"]["resourceVersion"] = self.version.to_string().into();
        if let Some(cache) = &self.cache
            && stored.is_watched()
        {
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

/// Returns the UID of the object that owns this one.
pub fn owner_uid(object: &Value) -> Option<&str> {
    object.at("/metadata/ownerReferences/0/uid").as_str()
}

#[derive(Default)]
pub struct Registry {
    state: Mutex<State>,
}

impl Registry {
    /// Puts all workloads and pods into a cache, and every change to them from now on.
    pub fn publish_to(&self, cache: Arc<Cache>) {
        let mut state = self.state.lock();
        for stored in state.by_uid.values() {
            if stored.is_watched() {
                cache.put(stored.kind, &stored.object);
            }
        }
        state.cache = Some(cache);
    }

    /// Stores a new object, and returns it with its UID and version.
    pub fn insert(&self, kind: Kind, mut object: Value) -> Result<Value> {
        let mut state = self.state.lock();
        let name = object.at("/metadata/name").text();
        if state.named(kind.name, name).is_some() {
            return Err(Error::AlreadyExists);
        }
        let uid = format!("{LOCAL_UID}{}", Uuid::new_v4());
        object["metadata"]["uid"] = uid.as_str().into();
        let stored = Stored {
            kind,
            object,
            signals: Signals::new(),
        };
        state.by_uid.insert(uid.clone(), stored);
        Ok(state.publish(&uid).unwrap_or_default())
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        let state = self.state.lock();
        state.named(kind, name).map(|stored| stored.object.clone())
    }

    pub fn find(&self, is_wanted: impl Fn(Kind, &Value) -> bool) -> Vec<Value> {
        let state = self.state.lock();
        state
            .by_uid
            .values()
            .filter(|stored| is_wanted(stored.kind, &stored.object))
            .map(|stored| stored.object.clone())
            .collect()
    }

    /// Returns the value of one key of a ConfigMap or a Secret.
    pub fn data(&self, kind: DataKind, name: &str, key: &str) -> anyhow::Result<Vec<u8>> {
        let kind_name = kind.name();
        let Some(object) = self.get(kind_name, name) else {
            anyhow::bail!("there is no cluster here to hold the {kind_name} {name}");
        };
        let encoded = match kind {
            DataKind::Secret => &object["data"][key],
            DataKind::ConfigMap => match object["data"][key].as_str() {
                Some(text) => return Ok(text.into()),
                None => &object["binaryData"][key],
            },
        };
        Ok(STANDARD.decode(encoded.text())?)
    }

    /// Changes an object, unless it is gone.
    pub fn update(&self, uid: &str, change: impl FnOnce(&mut Value)) -> Option<Update> {
        let mut state = self.state.lock();
        let object = &mut state.by_uid.get_mut(uid)?.object;
        let before = object.clone();
        change(object);
        let after = state.publish(uid)?;
        Some(Update { before, after })
    }

    pub fn signals(&self, uid: &str) -> Option<Signals> {
        let state = self.state.lock();
        state.by_uid.get(uid).map(|stored| stored.signals.clone())
    }

    /// Has a pod's processes ended, and keeps the pod.
    pub fn stop(&self, uid: &str) {
        if let Some(signals) = self.signals(uid) {
            signals.stop.cancel();
        }
    }

    /// Deletes an object and what it owns. A pod stays until its task has ended its processes and
    /// calls [`Self::remove`].
    pub fn delete(&self, uid: &str) {
        for owned in self.find(|_, object| owner_uid(object) == Some(uid)) {
            self.delete(uid_of(&owned));
        }
        if self.kind_of(uid) != Some(POD) {
            self.remove(uid);
            return;
        }
        self.update(uid, |pod| {
            pod["metadata"]["deletionTimestamp"] = json!(Utc::now());
        });
        if let Some(signals) = self.signals(uid) {
            signals.delete.cancel();
        }
    }

    fn kind_of(&self, uid: &str) -> Option<Kind> {
        let state = self.state.lock();
        state.by_uid.get(uid).map(|stored| stored.kind)
    }

    /// Forgets an object at once, and tells the cache.
    pub fn remove(&self, uid: &str) {
        let mut state = self.state.lock();
        let Some(stored) = state.by_uid.remove(uid) else {
            return;
        };
        if let Some(cache) = &state.cache
            && stored.is_watched()
        {
            cache.put_removed(stored.kind, &stored.object);
        }
    }
}
