//! Keeps the cache in step with one kind in one namespace.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use regatta_render::Kind;

use super::Kubernetes;
use super::list_watch::{Change, ListWatch};
use crate::backend::Error;
use crate::cache::{Cache, uid_of};

// Jitter makes each pause up to twice as long as these.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_STABLE_WATCH: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_millis(7500);
/// When a watch has lasted longer than this before it fails, the back-off starts afresh.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// Returns endless pauses that double from `first` up to a cap.
fn pauses_from(first: Duration) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times()
        .build()
}

impl Kubernetes {
    /// Fills the cache until the future is dropped. It lists afresh after any error, and every
    /// `resync`.
    pub(super) async fn inform(&self, namespace: &str, kind: Kind, selector: &str, cache: &Cache) {
        let mut pauses = pauses_from(FIRST_PAUSE);
        let mut list_watch = None;
        loop {
            if !self.discovery.is_served(kind) {
                // A kind that is not served does not count as a stale watch.
                list_watch = None;
                self.discovery.wait_until_served(kind).await;
            }
            let began = Instant::now();
            let mut listed_uids = HashSet::new();
            let mut apply = |change: Change<'_>| match change {
                Change::Listed(object) => {
                    listed_uids.insert(uid_of(object).to_owned());
                    cache.put(kind, object);
                }
                Change::ListEnded => {
                    self.discovery.clear_forbidden(namespace, kind);
                    let uids = std::mem::take(&mut listed_uids);
                    cache.doubt(namespace, kind, Some(&uids));
                }
                Change::Put(object) => cache.put(kind, object),
                Change::Removed(object) => cache.put_removed(kind, object),
            };
            let active =
                list_watch.get_or_insert_with(|| ListWatch::new(self, namespace, kind, selector));
            let Err(error) = active.follow(&mut apply).await else {
                continue;
            };

            match &error {
                Error::Forbidden(reason) => self.discovery.mark_forbidden(namespace, kind, reason),
                _ => self.discovery.clear_forbidden(namespace, kind),
            }
            tracing::warn!(
                %error,
                namespace,
                kind = kind.name,
                "a watch failed and will be started again"
            );
            cache.doubt(namespace, kind, None);
            if began.elapsed() > STABLE_AFTER {
                pauses = pauses_from(PAUSE_AFTER_STABLE_WATCH);
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }
}
