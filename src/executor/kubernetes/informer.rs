//! Keeps the cache in step with one kind in one namespace.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde_json::json;
use tokio::time::Instant;

use super::Kubernetes;
use crate::executor::cache::Cache;
use crate::runtime::Kind;

/// Below the idle limits of common load balancers, which drop a quiet connection without a word.
const WATCH_SECONDS: u32 = 50;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

impl Kubernetes {
    /// Lists and watches, and starts over after any error and every `resync`. Objects are read as plain JSON, so one
    /// that we do not understand cannot fail the list.
    pub(super) async fn inform(&self, namespace: &str, kind: Kind, selector: &str, cache: &Cache) {
        let (group, version) = kind.api_version.split_once('/').unwrap_or(("", kind.api_version));
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind.name), kind.plural);
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource);
        let mut pause = FIRST_PAUSE;
        loop {
            self.catalogue.until_served(kind).await;
            let began = Instant::now();
            let Err(error) = self.list_and_watch(api.clone(), namespace, kind, selector, cache).await else { continue };
            self.catalogue.note_watch(namespace, kind, Some(&error).filter(|error| error.contains("orbidden")));
            tracing::warn!(error, namespace, kind = kind.name, "a watch failed and will be started again");
            cache.doubt(namespace, kind, None);
            pause = if began.elapsed() > LONGEST_PAUSE * 4 { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn list_and_watch(
        &self,
        api: Api<DynamicObject>,
        namespace: &str,
        kind: Kind,
        selector: &str,
        cache: &Cache,
    ) -> Result<(), String> {
        let mut events =
            watcher::watcher(api, watcher::Config::default().labels(selector).timeout(WATCH_SECONDS)).boxed();
        let (mut listed, mut resync_at) = (HashSet::new(), None);
        loop {
            let deadline = resync_at.unwrap_or_else(|| Instant::now() + self.options.call_timeout.0);
            let event = match tokio::time::timeout_at(deadline, events.next()).await {
                Err(_) if resync_at.is_some() => return Ok(()),
                Err(_) | Ok(None) => return Err("the API server did not finish the list".to_owned()),
                Ok(Some(event)) => event.map_err(|error| error.to_string())?,
            };
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    listed.extend(object.metadata.uid.clone());
                    cache.put(kind, &json!(object));
                }
                Event::InitDone => {
                    self.catalogue.note_watch(namespace, kind, None);
                    cache.doubt(namespace, kind, Some(&std::mem::take(&mut listed)));
                    resync_at = Some(Instant::now() + self.options.resync.0);
                }
                Event::Apply(object) => cache.put(kind, &json!(object)),
                Event::Delete(object) => cache.put_removed(kind, &json!(object)),
            }
        }
    }
}
