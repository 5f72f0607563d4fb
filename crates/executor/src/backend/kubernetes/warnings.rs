//! Reads warning events, and those that tell of killed containers.
//!
//! To find one object's events, the API server reads all of the namespace's. So the whole namespace
//! is listed, and that list serves every run for a while.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regatta_model::DateTime;
use regatta_model::text::clean;
use regatta_render::{Json, Kill, Kind};
use serde_json::Value;

use super::Kubernetes;
use crate::backend::{KillEvent, Result, Warning};

const EVENT: Kind = Kind {
    api_version: "v1",
    name: "Event",
    plural: "events",
};
/// A list is reused for this many times as long as it took, within the bounds below.
const REUSE_FACTOR: u32 = 20;
const SHORTEST_REUSE: Duration = Duration::from_secs(1);
const LONGEST_REUSE: Duration = Duration::from_secs(60);

/// The warnings about each object, oldest first, by the object's UID.
type WarningsByUid = HashMap<String, Vec<Warning>>;

#[derive(Default)]
struct CachedList {
    expires_at: Option<Instant>,
    by_uid: WarningsByUid,
}

#[derive(Default)]
pub struct Warnings {
    by_namespace: Mutex<HashMap<String, CachedList>>,
}

impl Warnings {
    /// Returns whether the caller is the one to list again. Meanwhile the others get the old list.
    fn begin_refresh(&self, namespace: &str) -> bool {
        let mut lists = self.by_namespace.lock();
        let list = lists.entry(namespace.to_owned()).or_default();
        let now = Instant::now();
        if list.expires_at.is_some_and(|expires_at| expires_at > now) {
            return false;
        }
        // If the caller is dropped before it has finished, another takes over after this long.
        list.expires_at = Some(now + LONGEST_REUSE);
        true
    }

    /// Takes in a new list. If listing has failed, the old list is reused for as long.
    fn end_refresh(
        &self,
        namespace: &str,
        took: Duration,
        events: Result<Vec<Value>>,
    ) -> Result<()> {
        let mut lists = self.by_namespace.lock();
        let list = lists.entry(namespace.to_owned()).or_default();
        let reuse = (took * REUSE_FACTOR).clamp(SHORTEST_REUSE, LONGEST_REUSE);
        list.expires_at = Some(Instant::now() + reuse);
        list.by_uid = group_by_object(events?);
        Ok(())
    }

    fn about(&self, namespace: &str, uid: &str) -> Vec<Warning> {
        let lists = self.by_namespace.lock();
        let warnings = lists.get(namespace).and_then(|list| list.by_uid.get(uid));
        warnings.cloned().unwrap_or_default()
    }
}

fn group_by_object(mut events: Vec<Value>) -> WarningsByUid {
    events.sort_by_key(time_of);
    let mut by_uid = WarningsByUid::new();
    for event in events {
        let uid = event.at("/involvedObject/uid").text().to_owned();
        by_uid.entry(uid).or_default().push(Warning {
            reason: clean(event["reason"].text()),
            message: clean(event["message"].text()),
        });
    }
    by_uid
}

fn time_of(event: &Value) -> Option<DateTime> {
    event["lastTimestamp"].time().or(event["eventTime"].time())
}

/// Names the container that an event is about.
#[derive(PartialEq, Eq, Hash)]
struct Subject<'a> {
    pod_uid: &'a str,
    container: &'a str,
}

impl<'a> Subject<'a> {
    fn of(event: &'a Value) -> Option<Self> {
        let field = event.at("/involvedObject/fieldPath").text();
        Some(Self {
            pod_uid: event.at("/involvedObject/uid").text(),
            container: field.strip_prefix("spec.containers{")?.strip_suffix('}')?,
        })
    }
}

/// Returns the probe or hook that a `Killing` or `Unhealthy` event names.
fn failed_check(event: &Value) -> Option<&'static str> {
    let message = event["message"].text();
    if message.starts_with("Liveness probe failed") || message.contains("failed liveness probe") {
        Some("liveness probe")
    } else if message.starts_with("Startup probe failed")
        || message.contains("failed startup probe")
    {
        Some("startup probe")
    } else if message.contains("FailedPostStartHook") {
        Some("postStart hook")
    } else {
        None
    }
}

/// Finds the kills for a probe or a hook. The kubelet writes a `Killing` event for each container
/// that it stops. For a pod's last container that event gives no cause, and an `Unhealthy` one does.
fn find_kills(killing: &[Value], unhealthy: &[Value]) -> Vec<KillEvent> {
    let mut failed_probes = HashMap::new();
    for event in unhealthy {
        if let Some(subject) = Subject::of(event)
            && let Some(check) = failed_check(event)
        {
            failed_probes.insert(subject, check);
        }
    }
    let kill_of = |event: &Value| {
        let subject = Subject::of(event)?;
        let check = failed_check(event).or_else(|| failed_probes.get(&subject).copied())?;
        Some(KillEvent {
            pod_uid: subject.pod_uid.to_owned(),
            kill: Kill {
                container: clean(subject.container),
                check,
                time: time_of(event)?,
            },
        })
    };
    killing.iter().filter_map(kill_of).collect()
}

impl Kubernetes {
    /// No earlier list is reused here, since a run's outcome rests on the answer.
    pub(super) async fn list_kills(&self, namespace: &str) -> Result<Vec<KillEvent>> {
        let killing = self.events_in_order(namespace, "reason=Killing").await?;
        let unhealthy = self.events_in_order(namespace, "reason=Unhealthy").await?;
        Ok(find_kills(&killing, &unhealthy))
    }

    async fn events_in_order(&self, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let query = [("fieldSelector", selector)];
        let mut events = self.list_matching(namespace, EVENT, &query).await?;
        events.sort_by_key(time_of);
        Ok(events)
    }

    /// Returns the warnings about one object, oldest first.
    pub(super) async fn warnings_about(&self, namespace: &str, uid: &str) -> Result<Vec<Warning>> {
        if self.warnings.begin_refresh(namespace) {
            let began = Instant::now();
            let query = [("fieldSelector", "type=Warning")];
            let events = self.list_matching(namespace, EVENT, &query).await;
            self.warnings
                .end_refresh(namespace, began.elapsed(), events)?;
        }
        Ok(self.warnings.about(namespace, uid))
    }
}
