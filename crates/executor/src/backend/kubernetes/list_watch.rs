//! Lists a kind and then follows its changes.
//!
//! Objects are plain JSON, so none can fail the list by being strange. kube's own watcher is not
//! used: it keeps one client for good, and does not say when a quiet watch was last alive.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use regatta_render::{Json, Kind};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::calls::Traffic;
use super::{Kubernetes, calls, lean};
use crate::backend::{Error, Result};

const PAGE_SIZE: &str = "100";
/// The API server gets this long beyond a watch's own timeout before the connection counts as dead.
const TIMEOUT_SLACK: Duration = Duration::from_secs(3);
/// The least time between the starts of two watch requests.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// What a [`ListWatch`] tells its caller.
pub enum Change<'a> {
    /// The list holds this object.
    Listed(&'a Value),
    /// The list is complete.
    ListEnded,
    /// The object has been added or modified since the list.
    Put(&'a Value),
    /// The object has been deleted, and this was its last state.
    Removed(&'a Value),
}

/// Names the watch on one kind in one namespace.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchKey {
    pub kind_id: String,
    pub namespace: String,
}

impl WatchKey {
    pub fn new(kind: Kind, namespace: &str) -> Self {
        Self {
            kind_id: kind.id(),
            namespace: namespace.to_owned(),
        }
    }
}

/// Records when each watch was last known to have missed nothing.
#[derive(Default)]
pub struct Freshness {
    synced_at: Mutex<BTreeMap<WatchKey, Instant>>,
}

impl Freshness {
    /// Returns the age of each kind's stalest watch, in seconds.
    pub fn ages(&self) -> BTreeMap<String, u32> {
        let mut ages = BTreeMap::<String, u32>::new();
        for (key, synced_at) in self.synced_at.lock().iter() {
            let age = synced_at.elapsed().as_secs() as u32;
            let oldest = ages.entry(key.kind_id.clone()).or_default();
            *oldest = age.max(*oldest);
        }
        ages
    }

    /// Returns the age of a namespace's stalest watch.
    pub fn age_in(&self, namespace: &str) -> Duration {
        let synced_at = self.synced_at.lock();
        let of_namespace = synced_at
            .iter()
            .filter(|(key, _)| key.namespace == namespace);
        of_namespace
            .map(|(_, time)| time.elapsed())
            .max()
            .unwrap_or(Duration::MAX)
    }
}

/// Follows the objects of one kind. It counts in the cluster's [`Freshness`] for as long as it
/// exists, so a caller keeps it across failures.
pub struct ListWatch<'a> {
    cluster: &'a Kubernetes,
    kind: Kind,
    selector: &'a str,
    key: WatchKey,
}

impl<'a> ListWatch<'a> {
    /// An empty namespace or selector matches all objects.
    pub fn new(cluster: &'a Kubernetes, namespace: &str, kind: Kind, selector: &'a str) -> Self {
        let list_watch = Self {
            cluster,
            kind,
            selector,
            key: WatchKey::new(kind, namespace),
        };
        list_watch.note_sync();
        list_watch
    }

    /// Lists and then watches. This returns `Ok` when it is time to list again, after `resync`.
    pub async fn follow(&self, on_change: &mut impl FnMut(Change<'_>)) -> Result<()> {
        let version = self.list(on_change).await?;
        let resync = self.cluster.options.resync.0;
        match timeout(resync, self.watch_until_error(version, on_change)).await {
            Ok(error) => Err(error),
            Err(_timed_out) => Ok(()),
        }
    }

    /// Lists page by page, and returns the resource version that a watch can start from.
    async fn list(&self, on_change: &mut impl FnMut(Change<'_>)) -> Result<String> {
        let mut continue_token = String::new();
        loop {
            let path = self.path(&[
                ("labelSelector", self.selector),
                ("limit", PAGE_SIZE),
                ("continue", continue_token.as_str()),
            ]);
            let page = match self.cluster.read(&path).await {
                Ok(page) => page,
                // The pacer holds the next try back for as long as the API server has asked.
                Err(Error::Throttled(_)) => continue,
                Err(error) => return Err(error),
            };
            for object in page["items"].items() {
                on_change(Change::Listed(object));
            }
            continue_token = page.at("/metadata/continue").text().to_owned();
            if continue_token.is_empty() {
                on_change(Change::ListEnded);
                self.note_sync();
                return Ok(resource_version(&page).to_owned());
            }
        }
    }

    async fn watch_until_error(
        &self,
        mut version: String,
        on_change: &mut impl FnMut(Change<'_>),
    ) -> Error {
        loop {
            let began = Instant::now();
            match self.watch_once(&mut version, on_change).await {
                Ok(()) | Err(Error::Throttled(_)) => sleep_until(began + WATCH_INTERVAL).await,
                Err(error) => return error,
            }
        }
    }

    /// Makes one watch request. However its connection ends, the next can go on from `version`.
    async fn watch_once(
        &self,
        version: &mut String,
        on_change: &mut impl FnMut(Change<'_>),
    ) -> Result<()> {
        let watch_timeout = self.cluster.options.watch_timeout.0;
        let seconds = watch_timeout.as_secs().to_string();
        let path = self.path(&[
            ("watch", "true"),
            ("labelSelector", self.selector),
            ("resourceVersion", version.as_str()),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", seconds.as_str()),
        ]);
        let body = self.cluster.open(Traffic::Objects, &path).await?;
        let mut lines = body
            .map_err(std::io::Error::other)
            .into_async_read()
            .lines();
        let deadline = Instant::now() + watch_timeout + TIMEOUT_SLACK;
        loop {
            let event: Value = match timeout_at(deadline, lines.next()).await {
                Ok(Some(Ok(line))) => lean::parse(line.as_bytes()).unwrap_or_default(),
                // The API server has ended the watch in good order, so nothing was missed.
                Ok(None) => {
                    self.note_sync();
                    return Ok(());
                }
                // The connection has broken, or is dead.
                Ok(Some(Err(_))) | Err(_) => return Ok(()),
            };
            let object = &event["object"];
            match event["type"].text() {
                "ADDED" | "MODIFIED" => on_change(Change::Put(object)),
                "DELETED" => on_change(Change::Removed(object)),
                "BOOKMARK" => {}
                "ERROR" => return Err(Error::Unavailable(object["message"].text().to_owned())),
                // The line was cut short.
                _ => return Ok(()),
            }
            resource_version(object).clone_into(version);
            self.note_sync();
        }
    }

    fn path(&self, query: &[(&str, &str)]) -> String {
        calls::path(&self.key.namespace, self.kind, "", query)
    }

    fn note_sync(&self) {
        let mut synced_at = self.cluster.freshness.synced_at.lock();
        synced_at.insert(self.key.clone(), Instant::now());
    }
}

impl Drop for ListWatch<'_> {
    fn drop(&mut self) {
        self.cluster.freshness.synced_at.lock().remove(&self.key);
    }
}

fn resource_version(object: &Value) -> &str {
    object.at("/metadata/resourceVersion").text()
}
