//! Lists a kind and then follows its changes. Objects are plain JSON, so none can fail the list by being strange.
//!
//! kube's own watcher is not used: it keeps one client for good, and does not say when a quiet watch was last alive.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use regatta_render::{Json, Kind};
use serde_json::Value;
use tokio::time::Instant;

use super::{Kubernetes, calls, lean};
use crate::backend::{Error, Result};

const PAGE: &str = "100";
/// What the API server gets, beyond the watch's own timeout, before the connection is taken for dead.
const SLACK: Duration = Duration::from_secs(3);
/// The least time between two watches.
const REST: Duration = Duration::from_millis(500);

pub enum Change<'a> {
    Listed(&'a Value),
    ListEnded,
    Put(&'a Value),
    Removed(&'a Value),
}

/// By kind and namespace: when each watch was last known to have missed nothing.
#[derive(Default)]
pub struct Freshness(Mutex<BTreeMap<(String, String), Instant>>);

impl Freshness {
    fn times(&self) -> MutexGuard<'_, BTreeMap<(String, String), Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Of each kind's stalest watch, in seconds.
    pub fn ages(&self) -> BTreeMap<String, u32> {
        let mut ages = BTreeMap::<_, u32>::new();
        for ((kind, _), time) in self.times().iter() {
            let age = ages.entry(kind.clone()).or_default();
            *age = (time.elapsed().as_secs() as u32).max(*age);
        }
        ages
    }
}

/// Counts in the cluster's freshness for as long as it exists.
pub struct ListWatch<'a> {
    cluster: &'a Kubernetes,
    namespace: &'a str,
    kind: Kind,
    selector: &'a str,
    key: (String, String),
}

impl<'a> ListWatch<'a> {
    pub fn new(cluster: &'a Kubernetes, namespace: &'a str, kind: Kind, selector: &'a str) -> Self {
        let mirror = Self {
            cluster,
            namespace,
            kind,
            selector,
            key: (kind.id(), namespace.to_owned()),
        };
        mirror.note_sync();
        mirror
    }

    fn note_sync(&self) {
        self.cluster
            .freshness
            .times()
            .insert(self.key.clone(), Instant::now());
    }

    /// Returns when it is time to list again.
    pub async fn follow(&self, sink: &mut impl FnMut(Change<'_>)) -> Result<()> {
        let mut version = self.list(sink).await?;
        let watching = async {
            loop {
                let began = Instant::now();
                match self.watch(&mut version, sink).await {
                    Ok(()) | Err(Error::Throttled(_)) => {
                        tokio::time::sleep_until(began + REST).await
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        tokio::time::timeout(self.cluster.options.resync.0, watching)
            .await
            .unwrap_or(Ok(()))
    }

    async fn list(&self, sink: &mut impl FnMut(Change<'_>)) -> Result<String> {
        let mut next = String::new();
        loop {
            let query = [
                ("labelSelector", self.selector),
                ("limit", PAGE),
                ("continue", &next),
            ];
            let page = match self
                .cluster
                .read(&calls::path(self.namespace, self.kind, "", &query))
                .await
            {
                Err(Error::Throttled(_)) => continue,
                page => page?,
            };
            page["items"]
                .items()
                .iter()
                .for_each(|object| sink(Change::Listed(object)));
            next = page.at("/metadata/continue").text().to_owned();
            if next.is_empty() {
                sink(Change::ListEnded);
                self.note_sync();
                return Ok(page.at("/metadata/resourceVersion").text().to_owned());
            }
        }
    }

    /// One request. However its connection ends, the next can go on from `version`.
    async fn watch(&self, version: &mut String, sink: &mut impl FnMut(Change<'_>)) -> Result<()> {
        let timeout = self.cluster.options.watch_timeout.0;
        let seconds = timeout.as_secs().to_string();
        let query = [
            ("watch", "true"),
            ("labelSelector", self.selector),
            ("resourceVersion", version),
            ("allowWatchBookmarks", "true"),
            ("timeoutSeconds", &seconds),
        ];
        let body = self
            .cluster
            .open(
                &self.cluster.calls,
                &calls::path(self.namespace, self.kind, "", &query),
            )
            .await?;
        let (mut lines, deadline) = (
            body.map_err(std::io::Error::other)
                .into_async_read()
                .lines(),
            Instant::now() + timeout + SLACK,
        );
        loop {
            let event: Value = match tokio::time::timeout_at(deadline, lines.next()).await {
                Ok(Some(Ok(line))) => lean::parse(line.as_bytes()).unwrap_or_default(),
                Ok(None) => {
                    self.note_sync();
                    return Ok(());
                }
                Ok(Some(Err(_))) | Err(_) => return Ok(()),
            };
            let object = &event["object"];
            match event["type"].text() {
                "ADDED" | "MODIFIED" => sink(Change::Put(object)),
                "DELETED" => sink(Change::Removed(object)),
                "BOOKMARK" => {}
                "ERROR" => return Err(Error::Unavailable(object["message"].text().to_owned())),
                // The line was cut short.
                _ => return Ok(()),
            }
            object
                .at("/metadata/resourceVersion")
                .text()
                .clone_into(version);
            self.note_sync();
        }
    }
}

impl Drop for ListWatch<'_> {
    fn drop(&mut self) {
        self.cluster.freshness.times().remove(&self.key);
    }
}
