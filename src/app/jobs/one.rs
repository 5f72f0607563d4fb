//! Reading, changing, cancelling and deleting one job.

use regatta_model::auth::Caller;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::job::spec::{JobSpec, Priority};
use regatta_model::job::{Job, JobPatch, JobState};
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::Queue;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::size::Size;
use serde_json::json;

use super::Jobs;
use super::listing::COPIES;
use super::submit::SubmitContext;
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::app::shared::memory;
use crate::app::{Error, Result, scheduling};
use crate::db::auth::audit;
use crate::db::catalogue::queues;
use crate::db::jobs::search::Detail;
use crate::db::jobs::{self, Change, Standing, gates, search};
use crate::db::{Connection, Transaction, runs};

impl Jobs {
    /// Checks the caller's rights without taking any lock.
    pub async fn check_access(
        &self,
        caller: &Caller,
        id: &str,
        action: Action,
    ) -> Result<Standing> {
        authorize_job(
            caller,
            action,
            id,
            jobs::standing(&mut *self.db.main.acquire().await?, id).await?,
        )
    }

    /// Locks a job that the caller may change, with memory reserved for answering with it.
    pub async fn begin_change(&self, caller: &Caller, id: &str) -> Result<(Transaction, Standing)> {
        self.check_access(caller, id, Action::Change).await?;
        memory::reserve(COPIES * self.footprint_of(&[id.to_owned()]).await?).await?;
        let mut tx = self.db.main.begin().await?;
        // The job may have moved to another queue since the first check.
        let job = authorize_job(caller, Action::Change, id, jobs::lock(&mut tx, id).await?)?;
        Ok((tx, job))
    }

    pub async fn job(&self, caller: &Caller, id: &str) -> Result<Job> {
        self.check_access(caller, id, Action::Read).await?;
        self.load_jobs(&[id.to_owned()])
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("job", id))
    }

    pub async fn update_job(&self, caller: &Caller, id: &str, patch: JobPatch) -> Result<Job> {
        if patch.queue.is_some() {
            // A job that moves is rendered again, and memory for that cannot be waited for under its lock.
            self.check_access(caller, id, Action::Change).await?;
            let spec = self.job(caller, id).await?.spec;
            memory::reserve(
                memory::compute(move || {
                    regatta_render::planning_memory(&spec, Size::estimate(&spec))
                })
                .await?,
            )
            .await?;
        }
        let (mut tx, job) = self.begin_change(caller, id).await?;
        let old = jobs::spec(&mut tx, id).await?;
        let mut spec = old.clone();
        patch.apply_to(&mut spec);
        spec.validate().into_result()?;
        regatta_render::check_update(
            &old,
            &spec,
            matches!(job.state, JobState::Queued | JobState::Suspended),
        )?;
        if job.state.is_final() && (spec.priority, spec.timeout) != (old.priority, old.timeout) {
            return Err(wrong_state(
                &job,
                "Only its labels and annotations can still change.",
            ));
        }
        if spec.queue != old.queue {
            check_move(self, &mut tx, caller, &job, &spec).await?;
        }
        if spec.annotations != old.annotations {
            for queue in queues::named(&mut tx, Some(&[spec.queue().to_owned()])).await? {
                regatta_render::check_new_annotations(&old, &spec, &queue)?;
            }
        }
        if spec.priority > old.priority {
            queues::named(&mut tx, Some(&[spec.queue().to_owned()]))
                .await?
                .iter()
                .try_for_each(|queue| check_priority(caller, queue, spec.priority))?;
        }
        if spec != old {
            let changes = json!(patch);
            let fields: Vec<_> = changes
                .as_object()
                .into_iter()
                .flat_map(|fields| fields.keys().cloned())
                .collect();
            let what = Reason::new(
                ReasonCode::Updated,
                format!("{} changed its {}.", caller.name, fields.join(", ")),
            );
            jobs::update_spec(&mut tx, id, &spec, &what).await?;
            runs::revise(&mut tx, id).await?;
            audit::record(&mut tx, &caller.name, "job.update", id, changes).await?;
        }
        self.commit_change(tx, id).await
    }

    /// Stores the wish to cancel. A job with a run stays `stopping` until its pods are gone.
    pub async fn cancel_job(&self, caller: &Caller, id: &str) -> Result<Job> {
        let (mut tx, job) = self.begin_change(caller, id).await?;
        if !job.state.is_final() && job.cancellation.is_none() {
            let reason = Reason::new(
                ReasonCode::Cancelled,
                format!("Cancelled by {}.", caller.name),
            );
            cancel(&mut tx, &[id.to_owned()], job.state, &reason).await?;
            audit::record(&mut tx, &caller.name, "job.cancel", id, json!({})).await?;
        }
        self.commit_change(tx, id).await
    }

    pub async fn delete_job(&self, caller: &Caller, id: &str) -> Result<()> {
        let job = self.check_access(caller, id, Action::Change).await?;
        if !job.state.is_final() {
            return Err(wrong_state(&job, "Cancel it and let it end first."));
        }
        self.events.queue_calls_for_all_events().await?;
        let mut tx = self.db.main.begin().await?;
        let job = authorize_job(caller, Action::Change, id, jobs::lock(&mut tx, id).await?)?;
        if !gates::is_watched(&mut tx, id).await? {
            return remove(tx, caller, id, &job).await;
        }
        // Other jobs have yet to hear of its end. That needs the scheduler's lock, which is taken before any job's.
        tx.rollback().await?;
        let (mut tx, _turn) = self.scheduler_lock.begin(caller).await?;
        let job = authorize_job(caller, Action::Change, id, jobs::lock(&mut tx, id).await?)?;
        scheduling::pass_on_endings(&mut tx, Some(id)).await?;
        remove(tx, caller, id, &job).await
    }

    pub async fn commit_change(&self, mut tx: Transaction, id: &str) -> Result<Job> {
        let job = search::get(&mut tx, &[id.to_owned()], Detail::Whole)
            .await?
            .pop();
        let job = job.ok_or_else(|| Error::not_found("job", id))?;
        tx.commit().await?;
        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        self.signals.log_changed(id);
        Ok(job)
    }
}

/// The job is locked, and has ended.
async fn remove(mut tx: Transaction, caller: &Caller, id: &str, job: &Standing) -> Result<()> {
    jobs::delete_ended(&mut tx, id).await?;
    audit::record(
        &mut tx,
        &caller.name,
        "job.delete",
        id,
        json!({"owner": job.owner, "queue": job.queue}),
    )
    .await?;
    Ok(tx.commit().await?)
}

/// The jobs are locked, and all in the state `from`.
pub async fn cancel(
    tx: &mut Transaction,
    ids: &[String],
    from: JobState,
    reason: &Reason,
) -> Result<()> {
    jobs::note_cancellation(tx, ids, reason).await?;
    if matches!(from, JobState::Queued | JobState::Suspended) {
        jobs::change(
            tx,
            ids,
            Change {
                from,
                to: JobState::Cancelled,
                reason,
            },
        )
        .await?;
    } else {
        runs::request_stop(
            tx,
            ids,
            &Outcome::new(Verdict::Cancelled, reason.code.clone(), &reason.message),
        )
        .await?;
        jobs::change(
            tx,
            ids,
            Change {
                from,
                to: JobState::Stopping,
                reason,
            },
        )
        .await?;
    }
    Ok(())
}

pub fn check_priority(
    caller: &Caller,
    queue: &Queue,
    priority: Priority,
) -> std::result::Result<(), ValidationErrors> {
    match queue.max_priority.filter(|most| {
        priority > *most && authorize(caller, Action::Change, Resource::Queue(&queue.name)).is_err()
    }) {
        Some(most) => Err(ValidationErrors::of(
            "priority",
            format!(
                "is {}, and queue {} allows {}; only its managers can go higher",
                priority.0, queue.name, most.0
            ),
        )),
        None => Ok(()),
    }
}

/// A moved job has to meet its new queue's terms, at the size that it already has.
async fn check_move(
    jobs: &Jobs,
    connection: &mut Connection,
    caller: &Caller,
    job: &Standing,
    spec: &JobSpec,
) -> Result<()> {
    if !matches!(job.state, JobState::Queued | JobState::Suspended) {
        return Err(wrong_state(
            job,
            "Its queue can change only while it waits.",
        ));
    }
    let mut spec = JobSpec {
        flavour: None,
        ..spec.clone()
    };
    spec.roles.values_mut().for_each(|role| role.flavour = None);
    let mut terms = SubmitContext::new(jobs, caller, jobs.db.catalogue.current(connection).await?);
    if let Some(queue) = terms.queue(spec.queue()) {
        authorize(caller, Action::Submit, Resource::Queue(&queue.name))?;
        super::submit::check_open(queue)?;
    }
    terms.load_secrets(connection, &job.owner, &[&spec]).await?;
    memory::compute(move || terms.settle(&mut spec)).await??;
    Ok(())
}

pub fn wrong_state(job: &Standing, advice: &str) -> Error {
    Error::Conflict {
        code: "wrong_state",
        detail: format!("The job is {}. {advice}", job.state),
    }
}
