//! Accepting jobs.

mod context;
mod dependencies;
mod dry_run;
mod expand;
mod intake;
mod rerun;

use std::sync::Arc;

use aws_lc_rs::digest;
pub use context::{SubmitContext, run_settings};
use dependencies::Known;
pub use dry_run::RenderedObjects;
use expand::Expanded;
pub use intake::Intake;
use regatta_model::auth::Caller;
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::job::{Job, JobState, Provenance};
use regatta_model::queue::{Queue, QueueState};
use regatta_model::{DateTime, names};
use serde::Serialize;

use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::jobs::Jobs;
use crate::app::shared::crypto::sha256;
use crate::app::shared::memory;
use crate::app::{Error, Result};
use crate::db::jobs;
use crate::db::jobs::submissions::{self, Accepted, NewJob, Request};

const LONGEST_KEY: usize = 255;

pub struct Submitted {
    pub jobs: Vec<Job>,
    /// An earlier request with the same key made them.
    pub replayed: bool,
}

/// A submission that has passed every check.
struct Prepared {
    terms: SubmitContext,
    expanded: Expanded,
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
        let (request, submission) =
            memory::compute(move || (request(&user, key.as_deref(), &submission.jobs), submission))
                .await?;
        self.accept(caller, submission, request?, |_| {}).await
    }

    /// For a job that has come through another API.
    pub async fn submit_translated(
        &self,
        caller: &Caller,
        spec: JobSpec,
        provenance: Provenance,
    ) -> Result<Submitted> {
        if let Some(alias) = &provenance.alias {
            names::dns_label(alias).map_err(|message| Error::invalid("id", message))?;
            if names::is_job_id(alias) {
                return Err(Error::invalid(
                    "id",
                    "looks like one that the server makes; choose another",
                ));
            }
        }
        self.accept(caller, Submission::of(vec![spec]), None, |jobs| {
            jobs[0].provenance = provenance
        })
        .await
    }

    /// The id of the job with this alias, or else the name as it is.
    pub async fn resolve_alias(&self, name: &str) -> Result<String> {
        Ok(jobs::with_alias(&mut *self.db.main.acquire().await?, name)
            .await?
            .unwrap_or_else(|| name.to_owned()))
    }

    async fn accept(
        &self,
        caller: &Caller,
        submission: Submission,
        request: Option<Request>,
        finish: impl FnOnce(&mut [NewJob]),
    ) -> Result<Submitted> {
        let mut expanded = match self.prepare(caller, submission).await {
            Ok(prepared) => prepared.expanded,
            // A repeat gets the first answer, even if its queue has closed since.
            Err(error) => return self.replay(request.as_ref()).await?.ok_or(error),
        };
        finish(&mut expanded.jobs);
        let accepted = Accepted {
            owner: caller.name.clone(),
            jobs: expanded.jobs,
            request,
        };
        let (accepted, time) = self.commit(accepted, &expanded.edges).await?;
        let Some(created_at) = time else {
            drop(accepted.jobs);
            let gone = || Error::unavailable("the request's earlier jobs have just been deleted");
            return self
                .replay(accepted.request.as_ref())
                .await?
                .ok_or_else(gone);
        };
        let jobs = memory::compute(move || {
            let Accepted {
                owner, mut jobs, ..
            } = accepted;
            // An array is answered with its first job.
            jobs.retain(NewJob::is_first_of_family);
            jobs.into_iter()
                .map(|job| view(job, &owner, created_at))
                .collect()
        });
        Ok(Submitted {
            jobs: jobs.await?,
            replayed: false,
        })
    }

    async fn replay(&self, request: Option<&Request>) -> Result<Option<Submitted>> {
        let Some(request) = request else {
            return Ok(None);
        };
        let earlier =
            submissions::of_request(&mut *self.db.main.acquire().await?, &request.key).await?;
        let (ids, digests): (Vec<_>, Vec<_>) = earlier.into_iter().unzip();
        match digests.first() {
            None => Ok(None),
            Some(digest) if *digest == request.digest => {
                let jobs = self.load_jobs(&ids).await?;
                Ok(Some(Submitted {
                    jobs,
                    replayed: true,
                })
                .filter(|found| !found.jobs.is_empty()))
            }
            Some(_) => Err(Error::Conflict {
                code: "idempotency_key_reused",
                detail: format!(
                    "This Idempotency-Key made job {} from a different request. Use a new key.",
                    ids[0]
                ),
            }),
        }
    }

    /// Rights are checked before anything is looked up, reserved or rendered for the jobs.
    async fn prepare(&self, caller: &Caller, submission: Submission) -> Result<Prepared> {
        let mut terms = SubmitContext::current(self, caller).await?;
        for queue in submission
            .jobs
            .iter()
            .filter_map(|job| terms.queue(job.queue()))
        {
            authorize(caller, Action::Submit, Resource::Queue(&queue.name))?;
            check_open(queue)?;
        }
        let (needed, submission) =
            memory::compute(move || (expand::memory_needed(&submission), submission)).await?;
        memory::reserve(needed).await?;

        let in_known_queues = Vec::from_iter(
            submission
                .jobs
                .iter()
                .filter(|job| terms.queue(job.queue()).is_some()),
        );
        let mut known = Known::default();
        if in_known_queues
            .iter()
            .any(|job| !job.secrets.is_empty() || !job.depends_on.is_empty())
        {
            let mut connection = self.db.main.acquire().await?;
            terms
                .load_secrets(&mut connection, &caller.name, &in_known_queues)
                .await?;
            known = Known::load(&mut connection, caller, &in_known_queues).await?;
        }
        memory::compute(move || {
            Ok(Prepared {
                expanded: expand::expand(submission, &terms, known)?,
                terms,
            })
        })
        .await?
    }
}

/// A job as it is just after it has been stored. It is the first of its family.
fn view(job: NewJob, owner: &str, created_at: DateTime) -> Job {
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
        array: job.array,
        rerun_of: job.rerun_of,
        alias: job.provenance.alias,
        origin: job.provenance.origin,
        created_at,
        started_at: None,
        finished_at: None,
        spec,
        warnings: family.warnings,
    }
}

pub fn check_open(queue: &Queue) -> Result<()> {
    let closed = || Error::Conflict {
        code: "queue_closed",
        detail: format!(
            "Queue {} is closed and takes no new jobs. Choose another.",
            queue.name
        ),
    };
    if queue.state == QueueState::Closed {
        Err(closed())
    } else {
        Ok(())
    }
}

/// The digest is of the parsed request, so that a repeat need not be the same byte for byte.
fn request(user: &str, key: Option<&str>, content: &impl Serialize) -> Result<Option<Request>> {
    let Some(key) = key else { return Ok(None) };
    if key.is_empty() || key.len() > LONGEST_KEY {
        return Err(Error::invalid(
            "Idempotency-Key",
            format!("must have 1 to {LONGEST_KEY} characters"),
        ));
    }
    let mut digester = Digester(digest::Context::new(&digest::SHA256));
    serde_json::to_writer(&mut digester, content).map_err(Error::internal)?;
    Ok(Some(Request {
        key: sha256(format!("{user}\n{key}").as_bytes()),
        digest: digester.0.finish().as_ref().to_vec(),
    }))
}

/// Hashes a request without holding its text.
struct Digester(digest::Context);

impl std::io::Write for Digester {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        self.0.update(text);
        Ok(text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
