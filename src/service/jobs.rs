//! Finding, changing, cancelling and deleting jobs.

use serde_json::json;

use super::submit::Terms;
use super::{Error, Result, Service};
use crate::model::access::{Caller, Role};
use crate::model::job::{Job, JobFilter, JobPatch, JobState, Reason};
use crate::model::page::{Page, Paging};
use crate::model::problem::Faults;
use crate::model::queue::Queue;
use crate::model::run::{Outcome, Verdict};
use crate::model::spec::{JobSpec, Priority};
use crate::store::job_search::Visible;
use crate::store::jobs::{Change, Standing};
use crate::store::{self, Connection, Lock, Transaction, audit, job_search, jobs, queues, runs};
use crate::{runtime, scheduler};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Change,
}

/// A job that the caller may not see looks the same as one that does not exist.
pub(super) fn authorise(caller: &Caller, id: &str, job: Option<Standing>, access: Access) -> Result<Standing> {
    let job = job.filter(|job| job.owner == caller.name || caller.has(Role::View, &job.queue));
    let job = job.ok_or_else(|| Error::not_found("job", id))?;
    if access == Access::Change && job.owner != caller.name && !caller.has(Role::Manage, &job.queue) {
        return Err(Error::needs_role(Role::Manage, &job.queue));
    }
    Ok(job)
}

pub(super) fn visible_to(caller: &Caller) -> Visible {
    Visible { owner: caller.name.clone(), queues: caller.queues_with(Role::View) }
}

async fn view(db: &mut Connection, id: &str) -> Result<Job> {
    job_search::get(db, &[id.to_owned()], false).await?.pop().ok_or_else(|| Error::not_found("job", id))
}

impl Service {
    pub async fn job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let mut db = self.store.main.acquire().await?;
        authorise(caller, id, jobs::standing(&mut db, id).await?, Access::Read)?;
        view(&mut db, id).await
    }

    pub async fn list_jobs(&self, caller: &Caller, filter: &JobFilter, paging: &Paging) -> Result<Page<Job>> {
        let window = paging.window()?;
        let mut db = self.store.main.acquire().await?;
        let found = job_search::find(&mut db, &visible_to(caller), filter, &window).await?;
        let page = window.page(found, |(number, _)| *number).map(|(_, id)| id);
        Ok(Page { items: job_search::get(&mut db, &page.items, true).await?, next_cursor: page.next_cursor })
    }

    /// The first of a queue's waiting jobs that the caller may see.
    pub async fn next_in_line(&self, caller: &Caller, queue: &str, most: i64) -> Result<Vec<Job>> {
        let (mut db, owner) =
            (self.store.main.acquire().await?, Some(caller.name.as_str()).filter(|_| !caller.has(Role::View, queue)));
        let ids = store::admission::first_in_line(&mut db, queue, owner, most).await?;
        Ok(job_search::get(&mut db, &ids, true).await?)
    }

    pub async fn update_job(&self, caller: &Caller, id: &str, patch: JobPatch) -> Result<Job> {
        let mut tx = self.store.main.begin().await?;
        let job = authorise(caller, id, jobs::lock(&mut tx, id).await?, Access::Change)?;
        let old = jobs::spec(&mut tx, id).await?;
        let mut spec = old.clone();
        patch.apply_to(&mut spec);
        spec.validate().into_result()?;
        runtime::check_update(&old, &spec, matches!(job.state, JobState::Queued | JobState::Suspended))?;
        if job.state.is_final() && (spec.priority, spec.timeout) != (old.priority, old.timeout) {
            return Err(wrong_state(&job, "Only its labels and annotations can still change."));
        }
        if spec.queue != old.queue {
            check_move(self, &mut tx, caller, &job, &spec).await?;
        }
        if spec.priority > old.priority {
            queues::named(&mut tx, Some(&[spec.queue().to_owned()]))
                .await?
                .iter()
                .try_for_each(|queue| check_priority(caller, queue, spec.priority))?;
        }
        if spec != old {
            let changes = json!(patch);
            let fields: Vec<_> = changes.as_object().into_iter().flat_map(|fields| fields.keys().cloned()).collect();
            let what = Reason::new("updated", format!("{} changed its {}.", caller.name, fields.join(", ")));
            jobs::update_spec(&mut tx, id, &spec, &what).await?;
            runs::revise(&mut tx, id).await?;
            audit::record(&mut tx, &caller.name, "job.update", id, changes).await?;
        }
        self.commit_change(tx, id).await
    }

    /// Stores the wish to cancel. A job with a run stays `stopping` until its pods are gone.
    pub async fn cancel_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let mut tx = self.store.main.begin().await?;
        let job = authorise(caller, id, jobs::lock(&mut tx, id).await?, Access::Change)?;
        if !job.state.is_final() && job.cancellation.is_none() {
            cancel(
                &mut tx,
                &[id.to_owned()],
                job.state,
                &Reason::new("cancelled", format!("Cancelled by {}.", caller.name)),
            )
            .await?;
            audit::record(&mut tx, &caller.name, "job.cancel", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }

    pub async fn delete_job(&self, caller: &Caller, id: &str) -> Result<()> {
        // Its events go with it, and webhooks may not have heard of the last ones.
        self.place_events_once().await?;
        self.make_out_calls_once().await?;
        let mut tx = self.store.main.begin().await?;
        store::lock(&mut tx, Lock::Scheduler).await?;
        let job = authorise(caller, id, jobs::lock(&mut tx, id).await?, Access::Change)?;
        scheduler::pass_on_endings(&mut tx, Some(id)).await?;
        if !jobs::delete_if_ended(&mut tx, id).await? {
            return Err(wrong_state(&job, "Cancel it and let it end first."));
        }
        audit::record(&mut tx, &caller.name, "job.delete", id, json!({"owner": job.owner, "queue": job.queue})).await?;
        Ok(tx.commit().await?)
    }

    pub(super) async fn commit_change(&self, mut tx: Transaction, id: &str) -> Result<Job> {
        let job = view(&mut tx, id).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        self.signals.log_changed(id);
        Ok(job)
    }
}

/// The jobs are locked, and all in the state `from`.
pub(super) async fn cancel(tx: &mut Transaction, ids: &[String], from: JobState, reason: &Reason) -> Result<()> {
    jobs::note_cancellation(tx, ids, reason).await?;
    if matches!(from, JobState::Queued | JobState::Suspended) {
        jobs::change(tx, ids, Change { from, to: JobState::Cancelled, event: "cancelled", reason }).await?;
    } else {
        runs::request_stop(tx, ids, &Outcome::new(Verdict::Cancelled, &reason.code, &reason.message)).await?;
        jobs::change(tx, ids, Change { from, to: JobState::Stopping, event: "stopping", reason }).await?;
    }
    Ok(())
}

pub(super) fn check_priority(caller: &Caller, queue: &Queue, priority: Priority) -> std::result::Result<(), Faults> {
    match queue.max_priority.filter(|most| priority > *most && !caller.has(Role::Manage, &queue.name)) {
        Some(most) => Err(Faults::of(
            "priority",
            format!("is {}, and queue {} allows {}; only its managers can go higher", priority.0, queue.name, most.0),
        )),
        None => Ok(()),
    }
}

/// A moved job has to meet its new queue's terms, at the size that it already has.
async fn check_move(
    service: &Service,
    db: &mut Connection,
    caller: &Caller,
    job: &Standing,
    spec: &JobSpec,
) -> Result<()> {
    if !matches!(job.state, JobState::Queued | JobState::Suspended) {
        return Err(wrong_state(job, "Its queue can change only while it waits."));
    }
    let mut spec = JobSpec { flavour: None, ..spec.clone() };
    spec.roles.values_mut().for_each(|role| role.flavour = None);
    let terms = Terms::load(service, db, caller, &job.owner, std::slice::from_ref(&spec)).await?;
    if terms.queue(spec.queue()).is_some() && !caller.has(Role::Submit, spec.queue()) {
        return Err(Error::needs_role(Role::Submit, spec.queue()));
    }
    terms.queue(spec.queue()).map_or(Ok(()), super::submit::check_open)?;
    terms.settle(&mut spec)?;
    Ok(())
}

pub(super) fn wrong_state(job: &Standing, advice: &str) -> Error {
    Error::Conflict { code: "wrong_state", detail: format!("The job is {}. {advice}", job.state) }
}
