//! Accepting jobs.

mod terms;

use serde_json::json;
pub(super) use terms::{Terms, surroundings};

use super::jobs::{Access, authorise};
use super::{Error, Result, Service, off_thread, sha256};
use crate::model::access::{Caller, Role};
use crate::model::cluster::ClusterInfo;
use crate::model::input::{Node, decode};
use crate::model::job::{DryRun, Job, JobState, Reason};
use crate::model::names;
use crate::model::problem::Faults;
use crate::model::queue::DEFAULT_CLUSTER;
use crate::model::run::RunId;
use crate::model::submission::Submission;
use crate::runtime;
use crate::store::jobs::{NewJob, Request};
use crate::store::{self, audit, clusters, job_search, jobs};

const LONGEST_KEY: usize = 255;

pub struct Submitted {
    pub jobs: Vec<Job>,
    /// An earlier request with the same key made them.
    pub replayed: bool,
}

impl Service {
    pub async fn submit(&self, caller: &Caller, submission: Submission, key: Option<&str>) -> Result<Submitted> {
        let request = request(caller, key, || json!(submission.jobs))?;
        self.accept(caller, submission, None, request).await
    }

    /// Submits a job again as the caller's, with `overrides` merged into its spec.
    pub async fn rerun(&self, caller: &Caller, id: &str, overrides: Node, key: Option<&str>) -> Result<Submitted> {
        let mut db = self.store.main.acquire().await?;
        authorise(caller, id, jobs::standing(&mut db, id).await?, Access::Read)?;
        let mut spec = Node::from(&json!(jobs::spec(&mut db, id).await?));
        drop(db);
        // The stored spec has both, and a new value for one would contradict the other.
        for (given, outdated) in [("flavour", "resources"), ("resources", "flavour")] {
            if overrides.get(given).is_some_and(|value| !value.is_null()) {
                spec.remove(outdated);
            }
        }
        let request = request(caller, key, || json!([id, decode::<serde_json::Value>(&overrides).ok()]))?;
        spec.merge(overrides);
        self.accept(caller, Submission::of(decode(&spec)?), Some(id), request).await
    }

    /// Checks jobs and renders their first runs, and stores nothing.
    pub async fn dry_run(&self, caller: &Caller, submission: Submission) -> Result<DryRun> {
        let (terms, jobs) = self.prepare(caller, submission).await?;
        let clusters = clusters::all(&mut *self.store.main.acquire().await?).await?;
        let installation = self.installation.clone();
        let owner = caller.name.clone();
        off_thread(move || {
            let cluster = clusters.first();
            let mut dry_run = DryRun::default();
            for job in jobs {
                // A job that the cluster cannot run yet is shown as it would be once its operator is installed.
                let info = cluster.map(|cluster| cluster.info.clone()).unwrap_or_default();
                let info = if job.demand.is_served_by(&info) {
                    info
                } else {
                    ClusterInfo { kinds: job.demand.kinds.clone(), local: false, ..info }
                };
                let namespace = terms.queue(job.spec.queue()).and_then(|queue| queue.namespace.as_deref());
                let context = runtime::Context {
                    run: &RunId { job: job.id, attempt: 1 },
                    owner: &owner,
                    installation: &installation,
                    cluster: cluster.map_or(DEFAULT_CLUSTER, |cluster| &cluster.name),
                    namespace: namespace.or(cluster.map(|cluster| cluster.namespace.as_str())).unwrap_or("default"),
                    secret_values: None,
                    info: &info,
                    surroundings: &terms.surroundings(&job.spec),
                };
                let rendered = runtime::render(&job.spec, &context)?;
                dry_run.objects.extend(rendered.workloads.into_iter().chain(rendered.companions));
                dry_run.warnings.extend(job.warnings);
            }
            Ok(dry_run)
        })
        .await?
    }

    async fn accept(
        &self,
        caller: &Caller,
        submission: Submission,
        rerun_of: Option<&str>,
        request: Option<Request>,
    ) -> Result<Submitted> {
        if let Some(earlier) = self.replay(request.as_ref()).await? {
            return Ok(earlier);
        }
        let (_, new) = self.prepare(caller, submission).await?;
        let reason = Reason::new("queued", "Waiting in its queue.");
        let mut tx = self.store.main.begin().await?;
        let created_at = match jobs::insert(&mut tx, &caller.name, &new, &reason, rerun_of, request.as_ref()).await {
            Ok(time) => time,
            Err(error) if store::is_duplicate(&error) => {
                // The same request arrived twice at once, and the other has just committed.
                tx.rollback().await?;
                return self.replay(request.as_ref()).await?.ok_or_else(|| Error::Unavailable(error.to_string()));
            }
            Err(error) => {
                return Err(Error::on_broken_reference(error, || Error::invalid("queue", "has just been deleted")));
            }
        };
        let ids: Vec<_> = new.iter().map(|job| job.id.clone()).collect();
        let detail = rerun_of.map_or_else(|| json!({}), |id| json!({"rerunOf": id}));
        audit::record_many(&mut tx, &caller.name, "job.submit", &ids, detail).await?;
        tx.commit().await?;
        self.signals.jobs_changed();

        let view = |NewJob { id, spec, requests, warnings, .. }| Job {
            endpoints: Vec::new(),
            name: spec.name.clone().unwrap_or_else(|| id.clone()),
            id,
            queue: spec.queue().to_owned(),
            owner: caller.name.clone(),
            job_set: spec.job_set.clone(),
            state: JobState::Queued,
            reason: reason.clone(),
            priority: spec.priority,
            labels: spec.labels.clone(),
            annotations: spec.annotations.clone(),
            requests,
            attempts: 0,
            exit_code: None,
            failure: None,
            rerun_of: rerun_of.map(str::to_owned),
            created_at,
            started_at: None,
            finished_at: None,
            spec,
            warnings,
        };
        Ok(Submitted { jobs: new.into_iter().map(view).collect(), replayed: false })
    }

    async fn replay(&self, request: Option<&Request>) -> Result<Option<Submitted>> {
        let Some(request) = request else { return Ok(None) };
        let mut db = self.store.main.acquire().await?;
        let (ids, digests): (Vec<_>, Vec<_>) = jobs::of_request(&mut db, &request.key).await?.into_iter().unzip();
        match digests.first() {
            None => Ok(None),
            Some(digest) if *digest == request.digest => {
                let jobs = job_search::get(&mut db, &ids, false).await?;
                Ok(Some(Submitted { jobs, replayed: true }).filter(|found| !found.jobs.is_empty()))
            }
            Some(_) => Err(Error::Conflict {
                code: "idempotency_key_reused",
                detail: format!("This Idempotency-Key made job {} from a different request. Use a new key.", ids[0]),
            }),
        }
    }

    async fn prepare(&self, caller: &Caller, mut submission: Submission) -> Result<(Terms, Vec<NewJob>)> {
        let terms = Terms::load(&mut *self.store.main.acquire().await?, caller, &caller.name, &submission.jobs).await?;
        for queue in submission.jobs.iter().filter_map(|job| terms.queue(job.queue())) {
            if !caller.has(Role::Submit, &queue.name) {
                return Err(Error::needs_role(Role::Submit, &queue.name));
            }
        }
        off_thread(move || {
            let (mut new, mut faults) = (Vec::new(), Faults::default());
            for (index, mut spec) in std::mem::take(&mut submission.jobs).into_iter().enumerate() {
                match terms.settle(&mut spec) {
                    Ok(plan) => new.push(NewJob {
                        id: names::new_job_id(),
                        spec,
                        requests: plan.requests,
                        demand: plan.demand,
                        warnings: plan.warnings,
                    }),
                    Err(found) => faults.nest("", submission.locate(index, found)),
                }
                if faults.is_full() {
                    break;
                }
            }
            faults.into_result()?;
            Ok((terms, new))
        })
        .await?
    }
}

/// The digest is of the parsed request, so that a repeat need not be the same byte for byte.
fn request(caller: &Caller, key: Option<&str>, content: impl FnOnce() -> serde_json::Value) -> Result<Option<Request>> {
    let Some(key) = key else { return Ok(None) };
    if key.is_empty() || key.len() > LONGEST_KEY {
        return Err(Error::invalid("Idempotency-Key", format!("must have 1 to {LONGEST_KEY} characters")));
    }
    let key = sha256(format!("{}\n{key}", caller.name).as_bytes());
    Ok(Some(Request { key, digest: sha256(content().to_string().as_bytes()) }))
}
