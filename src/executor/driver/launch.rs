//! Creating a run's objects, so that it starts at most once.
//!
//! Workloads are created held back, their UIDs are recorded through a fenced report, and only those UIDs are released.
//! An executor that has been replaced can still create an object, but it can never get one released.

use std::time::Instant;

use serde_json::{Value, json};

use super::{Driver, Halt};
use crate::executor::backend::{self, Error};
use crate::executor::cache::{Objects, reference, uid_of};
use crate::executor::retry::Backoff;
use crate::model::job::Reason;
use crate::model::protocol::{Lease, Progress};
use crate::model::run::{ObjectRef, Outcome, Verdict};
use crate::runtime::{Json, Kind, Rendered, handover, kinds, metadata};

/// Paces the tries at one step, and gives up on what keeps being refused.
#[derive(Default)]
struct Tries {
    backoff: Backoff,
    refused_since: Option<Instant>,
}

impl Driver {
    pub(super) async fn launch(&mut self, lease: Lease) -> Result<(), Halt> {
        // What a job becomes depends on which operators there are, so the cluster must have answered.
        let mut info = self.shared.info.clone();
        while self.workloads.is_empty() && info.borrow_and_update().trouble.is_some() {
            self.check_for_stop()?;
            tokio::select! {
                Ok(()) = info.changed() => {}
                Ok(()) = self.lease.changed() => {}
                else => return Err(Halt::Obsolete),
            }
        }
        let rendered = self.render(&lease);
        if let Ok(rendered) = &rendered {
            self.completion = rendered.completion.clone();
        }
        if self.workloads.is_empty() {
            self.check_for_stop()?;
            let rendered = rendered.map_err(|faults| {
                Outcome::new(Verdict::Aborted, "invalid", format!("It cannot be started: {faults}."))
            })?;
            let mut tries = Tries::default();
            self.workloads = loop {
                match self.create_all(&rendered).await {
                    Ok(workloads) => break workloads,
                    Err(error) => self.after_failure(error, &mut tries).await?,
                }
            };
            self.endpoints = rendered.endpoints;
            self.report(Progress::Created, &Objects::default()).await?;
        } else {
            self.look().await;
            self.view.remember(&lease.tasks);
        }
        self.check_for_stop()?;
        let mut tries = Tries::default();
        while !lease.released
            && let Err(error) = self.release_all(&lease).await
        {
            self.after_failure(error, &mut tries).await?;
        }
        Ok(())
    }

    async fn create_all(&self, rendered: &Rendered) -> backend::Result<Vec<ObjectRef>> {
        let mut workloads = Vec::new();
        for workload in &rendered.workloads {
            let (kind, created) = self.create(workload).await?;
            self.shared.cache.put(kind, &created);
            workloads.push(reference(kind, created.at("/metadata/name").text(), uid_of(&created)));
        }
        for companion in &rendered.companions {
            let mut companion = companion.clone();
            companion["metadata"]["ownerReferences"] = json!(workloads[..1]);
            self.create(&companion).await?;
        }
        Ok(workloads)
    }

    /// Names are derived from the run, so a create whose answer was lost is found again and adopted.
    async fn create(&self, object: &Value) -> backend::Result<(Kind, Value)> {
        let (backend, name) = (&self.shared.backend, object.at("/metadata/name").text());
        let kind = kinds::known(object["apiVersion"].text(), object["kind"].text());
        let kind =
            kind.ok_or_else(|| Error::Invalid(format!("this executor does not know the kind {}", object["kind"])))?;
        match backend.create(&self.namespace, kind, object).await {
            Err(Error::AlreadyExists) => match backend.get(&self.namespace, kind, name).await? {
                Some(found) if metadata::same_owner(&found, object) => Ok((kind, found)),
                Some(_) => Err(Error::Invalid(format!("a {} named {name} exists, and is not this run's", kind.name))),
                None => Err(Error::Unavailable(format!("an earlier {} named {name} has just been removed", kind.name))),
            },
            created => created.map(|created| (kind, created)),
        }
    }

    async fn release_all(&self, lease: &Lease) -> backend::Result<()> {
        for workload in &self.workloads {
            let runtime = kinds::find(&workload.api_version, &workload.kind);
            if let Some(patch) = runtime.and_then(|runtime| handover::release(runtime, &lease.surroundings)) {
                self.shared.backend.patch(&self.namespace, workload, &patch).await?;
            }
        }
        Ok(())
    }

    async fn after_failure(&mut self, error: Error, tries: &mut Tries) -> Result<(), Halt> {
        let refusal = format!("The cluster refuses its objects: {error}");
        let reason = match &error {
            Error::Invalid(_) => return Err(Outcome::new(Verdict::Aborted, "refused", refusal).into()),
            Error::Forbidden(message) if message.contains("exceeded quota") => {
                Reason::new("namespace_quota", format!("Waiting for the namespace's quota: {message}"))
            }
            Error::Forbidden(_) | Error::NotFound(_) => {
                if tries.refused_since.get_or_insert_with(Instant::now).elapsed() >= self.shared.options.start_grace.0 {
                    return Err(Outcome::new(Verdict::Aborted, "refused", refusal).into());
                }
                Reason::new("refused", refusal)
            }
            Error::Unavailable(_) | Error::AlreadyExists => {
                Reason::new("cluster_unavailable", format!("Waiting for the cluster to take its objects: {error}"))
            }
        };
        self.report(Progress::Delayed(reason), &Objects::default()).await?;
        tokio::select! {
            () = tries.backoff.pause() => {}
            Ok(()) = self.lease.changed() => {}
        }
        self.check_for_stop()
    }
}
