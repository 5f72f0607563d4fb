//! Warning events. To find one object's, the API server reads all of the namespace's, so one list serves every run.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use regatta_model::text::clean;
use regatta_render::{Json, Kind};

use super::Kubernetes;
use crate::backend::{Result, Warning};

const EVENT: Kind = Kind {
    api_version: "v1",
    name: "Event",
    plural: "events",
};
/// A list stands for this many times as long as it took, within the bounds below.
const PACE: u32 = 20;
const STANDS_FOR: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

#[derive(Default)]
struct Listed {
    until: Option<Instant>,
    by_uid: HashMap<String, Vec<Warning>>,
}

/// By namespace.
#[derive(Default)]
pub struct Warnings(Mutex<HashMap<String, Listed>>);

impl Warnings {
    fn lists(&self) -> MutexGuard<'_, HashMap<String, Listed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the caller is the one to list again. Meanwhile the others get the old list.
    fn take_turn(&self, namespace: &str) -> bool {
        let (mut lists, now) = (self.lists(), Instant::now());
        let until = &mut lists.entry(namespace.to_owned()).or_default().until;
        until
            .is_none_or(|until| until <= now)
            .then(|| *until = Some(now + STANDS_FOR[1]))
            .is_some()
    }
}

impl Kubernetes {
    /// Oldest first.
    pub(super) async fn warnings_about(&self, namespace: &str, uid: &str) -> Result<Vec<Warning>> {
        if self.warnings.take_turn(namespace) {
            let began = Instant::now();
            let events = self
                .query(namespace, EVENT, &[("fieldSelector", "type=Warning")])
                .await;
            let mut lists = self.warnings.lists();
            let listed = lists.entry(namespace.to_owned()).or_default();
            listed.until =
                Some(Instant::now() + (began.elapsed() * PACE).clamp(STANDS_FOR[0], STANDS_FOR[1]));
            let mut events = events?;
            events.sort_by_key(|event| event["lastTimestamp"].time().or(event["eventTime"].time()));
            listed.by_uid.clear();
            for event in events {
                let warning = Warning {
                    reason: clean(event["reason"].text()),
                    message: clean(event["message"].text()),
                };
                listed
                    .by_uid
                    .entry(event.at("/involvedObject/uid").text().to_owned())
                    .or_default()
                    .push(warning);
            }
        }
        Ok(self
            .warnings
            .lists()
            .get(namespace)
            .and_then(|listed| listed.by_uid.get(uid))
            .cloned()
            .unwrap_or_default())
    }
}
