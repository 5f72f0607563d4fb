//! Keeps the cache in step with one kind in one namespace.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use regatta_render::Kind;

use super::Kubernetes;
use super::list_watch::{Change, ListWatch};
use crate::backend::Error;
use crate::cache::{Cache, uid_of};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

impl Kubernetes {
    /// Starts over after any error and every `resync`.
    pub(super) async fn inform(&self, namespace: &str, kind: Kind, selector: &str, cache: &Cache) {
        let (mut pause, mut mirror) = (FIRST_PAUSE, None);
        loop {
            if !self.catalogue.is_served(kind) {
                mirror = None;
                self.catalogue.until_served(kind).await;
            }
            let (began, mut listed) = (Instant::now(), HashSet::new());
            let mut sink = |change: Change<'_>| match change {
                Change::Listed(object) => {
                    listed.insert(uid_of(object).to_owned());
                    cache.put(kind, object);
                }
                Change::ListEnded => {
                    self.catalogue.note_watch(namespace, kind, None);
                    cache.doubt(namespace, kind, Some(&std::mem::take(&mut listed)));
                }
                Change::Put(object) => cache.put(kind, object),
                Change::Removed(object) => cache.put_removed(kind, object),
            };
            let Err(error) = mirror
                .get_or_insert_with(|| ListWatch::new(self, namespace, kind, selector))
                .follow(&mut sink)
                .await
            else {
                continue;
            };
            self.catalogue.note_watch(
                namespace,
                kind,
                if let Error::Forbidden(why) = &error {
                    Some(why)
                } else {
                    None
                },
            );
            tracing::warn!(%error, namespace, kind = kind.name, "a watch failed and will be started again");
            cache.doubt(namespace, kind, None);
            pause = if began.elapsed() > LONGEST_PAUSE * 4 {
                FIRST_PAUSE
            } else {
                (pause * 2).min(LONGEST_PAUSE)
            };
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }
}
