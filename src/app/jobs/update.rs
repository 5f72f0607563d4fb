//! Changing the spec of a stored job, which includes moving the job to another queue.

use regatta_model::auth::Caller;
use regatta_model::job::spec::JobSpec;
use regatta_model::job::{Job, JobPatch};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::size::Size;
use regatta_render::JobStage;
use serde_json::{Value, json};

use super::Jobs;
use super::access::{check_priority, wrong_state};
use super::limits::{JobCap, check_timeout};
use super::submit::{SubmitContext, check_may_submit};
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::memory;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::catalogue::queues;
use crate::db::jobs::{self, JobStatus};
use crate::db::{Connection, runs};

impl Jobs {
    pub async fn update_job(&self, caller: &Caller, id: &str, patch: JobPatch) -> Result<Job> {
        if patch.queue.is_some() {
            self.reserve_for_move(caller, id).await?;
        }
        if patch.timeout.is_some() {
            self.check_more_time(caller, id, &patch).await?;
        }
        let (mut tx, job) = self.begin_change(caller, id).await?;
        let old = jobs::spec(&mut tx, id).await?;
        let mut new = old.clone();
        patch.apply_to(&mut new);
        let catalogue = self.db.catalogue.current(&mut tx).await?;
        let new_queue = catalogue
            .queues
            .get(new.queue())
            .filter(|_| new.queue != old.queue);
        if let Some(queue) = new_queue {
            new.timeout = new.timeout.or(queue.implied_timeout());
        }
        self.check_update(&mut tx, caller, id, &job, &old, &new)
            .await?;

        if new != old {
            let changes = json!(patch);
            let message = format!("{} changed its {}.", caller.name, field_names(&changes));
            let reason = Reason::new(ReasonCode::Updated, message);
            jobs::update_spec(&mut tx, id, &new, &reason).await?;
            runs::revise(&mut tx, id).await?;
            if let Some(cap) = new_queue.and_then(JobCap::of) {
                cap.enforce(&mut tx, &job.owner).await?;
            }
            audit::record(&mut tx, &caller.name, "job.update", id, changes).await?;
        }
        self.commit_change(tx, id).await
    }

    /// This waits for the scheduler's state, so it too comes before the job is locked.
    async fn check_more_time(&self, caller: &Caller, id: &str, patch: &JobPatch) -> Result<()> {
        self.check_access(caller, id, Action::Change).await?;
        let mut job = self.job(caller, id).await?;
        if authorize(caller, Action::Change, Resource::Queue(&job.queue)).is_ok() {
            return Ok(());
        }
        patch.apply_to(&mut job.spec);
        self.scheduling
            .check_new_timeout(caller, id, job.spec.timeout)
            .await
    }

    /// A job that moves is rendered again. The memory for that is reserved first, because a request
    /// must not wait for memory while it holds the job's lock.
    async fn reserve_for_move(&self, caller: &Caller, id: &str) -> Result<()> {
        self.check_access(caller, id, Action::Change).await?;
        let spec = self.job(caller, id).await?.spec;
        let estimate = move || regatta_render::planning_memory(&spec, Size::estimate(&spec));
        let needed = memory::compute(estimate).await?;
        memory::reserve(needed).await
    }

    async fn check_update(
        &self,
        connection: &mut Connection,
        caller: &Caller,
        id: &str,
        job: &JobStatus,
        old: &JobSpec,
        new: &JobSpec,
    ) -> Result<()> {
        new.validate().into_result()?;
        let stage = if job.is_waiting() {
            JobStage::Waiting
        } else {
            JobStage::PastWaiting
        };
        regatta_render::check_update(old, new, stage)?;
        if job.state.is_final() && (new.priority != old.priority || new.timeout != old.timeout) {
            let advice = "Only its labels and annotations can still change.";
            return Err(wrong_state(job, advice));
        }
        if new.queue != old.queue {
            self.check_move(connection, caller, id, job, new).await?;
        }

        let queue_name = [new.queue().to_owned()];
        if new.annotations != old.annotations
            && let Some(queue) = queues::named(connection, Some(&queue_name)).await?.pop()
        {
            regatta_render::check_new_annotations(old, new, &queue)?;
        }
        let has_more_time =
            old.timeout.is_some() && (new.timeout.is_none() || new.timeout > old.timeout);
        if has_more_time
            && let Some(queue) = queues::named(connection, Some(&queue_name)).await?.pop()
        {
            check_timeout(caller, &queue, new)?;
        }
        if new.priority > old.priority
            && let Some(queue) = queues::named(connection, Some(&queue_name)).await?.pop()
        {
            check_priority(caller, &queue, new.priority)?;
        }
        Ok(())
    }

    /// Checks a moved job as a submission to its new queue would be checked.
    async fn check_move(
        &self,
        connection: &mut Connection,
        caller: &Caller,
        id: &str,
        job: &JobStatus,
        spec: &JobSpec,
    ) -> Result<()> {
        if !job.is_waiting() {
            let advice = "Its queue can change only while it waits.";
            return Err(wrong_state(job, advice));
        }
        // The job keeps the size that it already has, whatever has become of its flavours.
        let mut spec = spec.clone();
        spec.flavour = None;
        for role in spec.roles.values_mut() {
            role.flavour = None;
        }

        let catalogue = self.db.catalogue.current(connection).await?;
        let mut context = SubmitContext::new(self, caller, catalogue);
        if let Some(queue) = context.queue(spec.queue()) {
            check_may_submit(caller, queue)?;
        }
        context
            .load_secrets(connection, &job.owner, &[&spec])
            .await?;
        context.load_clusters(connection, &[&spec]).await?;
        context.assume_snapshots(std::slice::from_ref(&spec));
        // The job is locked, so this does not wait for a turn behind the caller's other requests.
        let plan = off_thread(move || context.settle(&mut spec)).await??;
        let charged = jobs::sizing(connection, id).await?.demand.pod_sets;
        let mut sets = std::iter::zip(&charged, &plan.demand.pod_sets);
        if sets.any(|(old, new)| old.devices != new.devices) {
            let message = "charges other devices for the job's claims; rerun the job there instead";
            return Err(Error::invalid("queue", message));
        }
        Ok(())
    }
}

/// Lists the fields that a patch sets, for the job's event.
fn field_names(patch: &Value) -> String {
    let Some(fields) = patch.as_object() else {
        return String::new();
    };
    let names: Vec<_> = fields.keys().map(String::as_str).collect();
    names.join(", ")
}
