//! Accepting jobs.
//!
//! A submission goes through three steps:
//!
//! 1. It is prepared. Rights are checked, memory is reserved, and what the jobs refer to is read
//!    from the database ([`context`], [`dependencies`]).
//! 2. It is expanded. Each job is validated and planned, arrays become their members, and
//!    dependencies become edges ([`expand`]). A dry run stops here, and renders the result.
//! 3. It is stored, whole or not at all ([`intake`]).
//!
//! A request with an idempotency key that has been stored before gets the earlier jobs instead
//! ([`idempotency`]).

mod context;
mod dependencies;
mod dry_run;
mod expand;
mod idempotency;
mod intake;
mod plan_cache;
mod rerun;

use std::sync::Arc;

pub use context::{SubmitContext, run_settings};
use dependencies::KnownJobs;
pub use dry_run::{RenderedObjects, assume_operator};
use expand::Expanded;
pub use intake::Intake;
use intake::StoreResult;
use regatta_model::auth::Caller;
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::job::{Job, JobState, Provenance};
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::{Queue, QueueState};
use regatta_model::{DateTime, names};

use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::jobs::Jobs;
use crate::app::jobs::limits::JobCap;
use crate::app::shared::memory;
use crate::app::{Error, Result};
use crate::db::clusters::{self, AgentSetting};
use crate::db::jobs;
use crate::db::jobs::submissions::{Accepted, Idempotency, NewJob};

pub struct Submitted {
    pub jobs: Vec<Job>,
    /// This is true if an earlier request with the same key made the jobs.
    pub replayed: bool,
}

/// A submission that has passed every check.
struct Prepared {
    context: SubmitContext,
    expanded: Expanded,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Storing,
    DryRun,
}

/// Where the jobs of a submission come from, which is stored with them.
enum Source {
    Direct,
    /// The one job has come through another API.
    Translated(Provenance),
    /// Each spec is a rerun of the stored job whose id is at the same place in this list.
    Rerun(Vec<String>),
}

impl Source {
    fn record_in(self, jobs: &mut [NewJob]) {
        match self {
            Self::Direct => {}
            Self::Translated(provenance) => jobs[0].provenance = provenance,
            Self::Rerun(old_ids) => {
                let firsts = jobs.iter_mut().filter(|job| job.is_first_of_family());
                for (job, old_id) in firsts.zip(old_ids) {
                    job.rerun_of = Some(old_id);
                }
            }
        }
    }
}

impl Jobs {
    pub async fn submit(
        &self,
        caller: &Caller,
        submission: Submission,
        key: Option<&str>,
    ) -> Result<Submitted> {
        let user = caller.name.clone();
        let key = key.map(str::to_owned);
        let (identified, submission) = memory::compute(move || {
            let identified = idempotency::identify(&user, key.as_deref(), &submission.jobs);
            (identified, submission)
        })
        .await?;
        self.accept(caller, submission, identified?, Source::Direct)
            .await
    }

    /// Checks a submission just as [`Self::submit`] would, and stores nothing.
    pub async fn check_submission(&self, caller: &Caller, submission: Submission) -> Result<()> {
        self.prepare(caller, submission, Purpose::Storing)
            .await
            .map(drop)
    }

    /// Submits a job that has come through another API.
    pub async fn submit_translated(
        &self,
        caller: &Caller,
        spec: JobSpec,
        provenance: Provenance,
    ) -> Result<Submitted> {
        if let Some(alias) = &provenance.alias {
            names::dns_label(alias).map_err(|message| Error::invalid("id", message))?;
            if names::is_job_id(alias) {
                let message = "looks like one that the server makes; choose another";
                return Err(Error::invalid("id", message));
            }
        }
        let submission = Submission::of(vec![spec]);
        let source = Source::Translated(provenance);
        self.accept(caller, submission, None, source).await
    }

    /// Returns the id of the job that has this alias, or else the name as it is.
    pub async fn resolve_alias(&self, name: &str) -> Result<String> {
        let mut connection = self.db.main.acquire().await?;
        let id = jobs::with_alias(&mut connection, name).await?;
        Ok(id.unwrap_or_else(|| name.to_owned()))
    }

    async fn accept(
        &self,
        caller: &Caller,
        submission: Submission,
        idempotency: Option<Idempotency>,
        source: Source,
    ) -> Result<Submitted> {
        let Prepared {
            context,
            mut expanded,
        } = match self.prepare(caller, submission, Purpose::Storing).await {
            Ok(prepared) => prepared,
            // A repeat gets the first answer, even if its queue has closed since.
            Err(error) => {
                return self
                    .replay(caller, idempotency.as_ref())
                    .await?
                    .ok_or(error);
            }
        };
        source.record_in(&mut expanded.jobs);
        let firsts = expanded.jobs.iter().filter(|job| job.is_first_of_family());
        let caps = firsts
            .filter_map(|job| JobCap::of(context.queue(job.family.first.queue())?))
            .collect();
        drop(context);
        let accepted = Accepted {
            owner: caller.name.clone(),
            jobs: expanded.jobs,
            idempotency,
        };

        let StoreResult {
            accepted,
            stored_at,
        } = self.store(accepted, &expanded.edges, &caps).await?;
        let Some(stored_at) = stored_at else {
            // The new jobs make way in memory for the earlier ones.
            drop(accepted.jobs);
            let earlier = self.replay(caller, accepted.idempotency.as_ref()).await?;
            let message = "the request's earlier jobs have just been deleted";
            return earlier.ok_or_else(|| Error::unavailable(message));
        };
        let jobs = memory::compute(move || answer(accepted, stored_at)).await?;
        Ok(Submitted {
            jobs,
            replayed: false,
        })
    }

    /// Checks and expands a submission. Rights are checked before anything is looked up, reserved
    /// or rendered for its jobs.
    async fn prepare(
        &self,
        caller: &Caller,
        mut submission: Submission,
        purpose: Purpose,
    ) -> Result<Prepared> {
        let mut context = SubmitContext::current(self, caller).await?;
        context.name_only_queue(&mut submission.jobs);
        for spec in &submission.jobs {
            // An unknown queue is reported later, with the job's other errors.
            if let Some(queue) = context.queue(spec.queue()) {
                check_may_submit(caller, queue)?;
            }
        }

        let (needed, submission) = memory::compute(move || {
            let needed = expand::memory_needed(&submission);
            (needed, submission)
        })
        .await?;
        memory::reserve(needed).await?;

        let known_jobs = self
            .look_up_references(caller, &mut context, &submission)
            .await?;
        if purpose == Purpose::DryRun {
            context.assume_snapshots(&submission.jobs);
        }
        self.check_agent_is_allowed(&context, &submission).await?;
        memory::compute(move || {
            let expanded = expand::expand(submission, &context, known_jobs)?;
            Ok(Prepared { context, expanded })
        })
        .await?
    }

    /// Refuses a job that needs the agent, if all clusters of its queue have that turned off.
    async fn check_agent_is_allowed(
        &self,
        context: &SubmitContext,
        submission: &Submission,
    ) -> Result<()> {
        if submission
            .jobs
            .iter()
            .all(|spec| spec.field_needing_agent().is_none())
        {
            return Ok(());
        }
        let all = clusters::agent_settings(&mut *self.db.main.acquire().await?).await?;
        for (index, spec) in submission.jobs.iter().enumerate() {
            let (Some(field), Some(queue)) =
                (spec.field_needing_agent(), context.queue(spec.queue()))
            else {
                continue;
            };
            let is_used = |cluster: &&AgentSetting| {
                queue.clusters.is_empty() || queue.clusters.contains(&cluster.name)
            };
            let mut used = all.iter().filter(is_used).peekable();
            if used.peek().is_some() && used.all(|cluster| cluster.is_turned_off) {
                let message = format!(
                    "needs Regatta's agent, and each cluster of queue {} has `agent: false`",
                    queue.name
                );
                return Err(submission
                    .locate(index, ValidationErrors::of(field, message))
                    .into());
            }
        }
        Ok(())
    }

    /// Loads the secrets that a submission names into the context, and returns the stored jobs that
    /// it names. Most submissions name neither, and take no connection.
    async fn look_up_references(
        &self,
        caller: &Caller,
        context: &mut SubmitContext,
        submission: &Submission,
    ) -> Result<KnownJobs> {
        // The caller's rights have been checked only for the jobs whose queue exists.
        let specs: Vec<_> = submission
            .jobs
            .iter()
            .filter(|spec| context.queue(spec.queue()).is_some())
            .collect();
        if specs.iter().any(|spec| spec.notify.is_some()) {
            context.notification_settings = Some(self.events.notification_settings(caller).await?);
        }
        let has_references = specs.iter().any(|spec| {
            !spec.secrets.is_empty()
                || !spec.depends_on.is_empty()
                || spec.receives_files()
                || context::depends_on_clusters(spec)
        });
        if !has_references {
            return Ok(KnownJobs::default());
        }
        let mut connection = self.db.main.acquire().await?;
        context
            .load_secrets(&mut connection, &caller.name, &specs)
            .await?;
        context.load_snapshots(&mut connection, &specs).await?;
        context.load_clusters(&mut connection, &specs).await?;
        KnownJobs::load(&mut connection, caller, &specs).await
    }
}

/// Checks that the caller may submit to the queue, and that the queue takes new jobs.
pub fn check_may_submit(caller: &Caller, queue: &Queue) -> Result<()> {
    authorize(caller, Action::Submit, Resource::Queue(&queue.name))?;
    if queue.state == QueueState::Closed {
        return Err(Error::Conflict {
            code: "queue_closed",
            detail: format!(
                "Queue {} is closed and takes no new jobs. Choose another.",
                queue.name
            ),
        });
    }
    Ok(())
}

/// Describes the jobs that have just been stored, without reading them back. An array is answered
/// with its first job.
fn answer(accepted: Accepted, created_at: DateTime) -> Vec<Job> {
    let mut jobs = accepted.jobs;
    // The others are dropped first, so that each family has one owner and need not be cloned.
    jobs.retain(NewJob::is_first_of_family);
    jobs.into_iter()
        .map(|job| describe(job, &accepted.owner, created_at))
        .collect()
}

/// Describes the first job of a family as it is just after it has been stored.
fn describe(job: NewJob, owner: &str, created_at: DateTime) -> Job {
    let family = Arc::unwrap_or_clone(job.family);
    let spec = family.first;
    Job {
        name: job.name.unwrap_or_else(|| job.id.clone()),
        id: job.id,
        queue: spec.queue().to_owned(),
        owner: owner.to_owned(),
        job_set: spec.job_set.clone(),
        state: JobState::Queued,
        reason: job.reason,
        priority: spec.priority,
        labels: spec.labels.clone(),
        annotations: spec.annotations.clone(),
        requests: family.requests,
        attempts: 0,
        exit_code: None,
        failure: None,
        endpoints: Vec::new(),
        stale_since: None,
        held_until: None,
        progress: None,
        array: job.array,
        parameters: spec.parameter_values(),
        rerun_of: job.rerun_of,
        alias: job.provenance.alias,
        origin: job.provenance.origin,
        created_at,
        started_at: None,
        finished_at: None,
        ran_seconds: None,
        running_since: None,
        spec,
        warnings: family.warnings,
    }
}
