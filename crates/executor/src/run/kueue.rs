//! Reads what Kueue says of a run. It says that in the Workload that it makes for the run's object.

use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_render::{Json, Kind};
use serde_json::Value;

use super::driver::Driver;
use crate::backend::Warning;
use crate::cache::Objects;

/// The versions of Kueue's API are tried in this order.
const API_VERSIONS: [&str; 2] = ["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"];

impl Driver {
    /// Returns the run's LocalQueue. A run whose queue names none is still in Kueue's hands if its
    /// namespace has a default one.
    pub(super) fn kueue_queue(&self, objects: &Objects) -> Option<String> {
        let of_queue = self.orders.borrow().kueue.clone();
        of_queue.or_else(|| objects.kueue_queue().map(str::to_owned))
    }

    /// Returns why Kueue holds the run back, if it does.
    pub(super) async fn kueues_reason(&self, objects: &Objects) -> Option<Warning> {
        let queue = self.kueue_queue(objects)?;
        if !objects.workloads().any(|workload| workload.is_suspended) {
            return None;
        }
        let workload = self.read_kueues_workload().await?;
        // Until Kueue has seen the release, it still speaks of the queue that held the run back.
        if *workload.at("/spec/queueName") != queue {
            return None;
        }
        let message = if workload.condition("Admitted").is_some() {
            "it is admitted, but Kueue has not started it; Kueue's log may say why"
        } else if workload.condition("QuotaReserved").is_some() {
            "it has its quota, and waits for Kueue's admission checks"
        } else {
            let mut conditions = workload.at("/status/conditions").items().iter();
            conditions.find(|condition| condition["type"] == "QuotaReserved")?["message"].text()
        };
        Some(Warning {
            reason: "QuotaReserved".to_owned(),
            message: message.to_owned(),
        })
    }

    /// Adds Kueue's own account to the outcome of a run that it has suspended. A run that has used
    /// up its time, or was deactivated, must not come back as a preempted one does.
    pub(super) async fn explain_eviction(&self, outcome: Outcome, objects: &Objects) -> Outcome {
        if outcome.verdict != Verdict::Preempted || self.kueue_queue(objects).is_none() {
            return outcome;
        }
        let workload = self.read_kueues_workload().await.unwrap_or_default();
        let Some(eviction) = workload.condition("Evicted") else {
            return outcome;
        };
        let message = format!("{} {}", outcome.reason.message, eviction["message"].text());
        let cause = eviction["reason"].text();
        if cause.contains("MaximumExecutionTime") {
            Outcome::new(Verdict::Failed, ReasonCode::Timeout, message)
        } else if cause.starts_with("Deactivated") {
            Outcome::new(Verdict::Aborted, ReasonCode::Refused, message)
        } else {
            Outcome::new(outcome.verdict, outcome.reason.code, message)
        }
    }

    async fn read_kueues_workload(&self) -> Option<Value> {
        let backend = &self.context.backend;
        let selector = format!("kueue.x-k8s.io/job-uid={}", self.workloads.first()?.uid);
        for api_version in API_VERSIONS {
            let kind = Kind {
                api_version,
                name: "Workload",
                plural: "workloads",
            };
            if let Ok(found) = backend.list(&self.namespace, kind, &selector).await {
                return found.into_iter().next();
            }
        }
        None
    }
}
