//! Accepting jobs.

mod expand;
mod terms;

use expand::{Expanded, Known};
use serde_json::{Value, json};
pub(super) use terms::{Terms, surroundings};

use super::jobs::{Access, authorise};
use super::{Error, Result, Service, off_thread, sha256};
use crate::model::access::{Caller, Role};
use crate::model::cluster::ClusterInfo;
use crate::model::input::{Node, decode};
use crate::model::job::{DryRun, Job, JobState, Provenance};
use crate::model::names;
use crate::model::queue::{DEFAULT_CLUSTER, Queue, QueueState};
use crate::model::run::RunId;
use crate::model::spec::JobSpec;
use crate::model::submission::Submission;
use crate::runtime;
use crate::store::jobs::{NewJob, Request};
use crate::store::{self, audit, clusters, gates, job_search, jobs};

const LONGEST_KEY: usize = 255;

pub struct Submitted {
    pub jobs: Vec<Job>,
    /// An earlier request with the same key made them.
    pub replayed: bool,
}

impl Service {
    pub async fn submit(&self, caller: &Caller, submission: Submission, key: Option<&str>) -> Result<Submitted> {
        let request = request(caller, key, || json!(submission.jobs))?;
        self.accept(caller, submission, request, |_| {}).await
    }

    /// For a job that has come through another API.
    pub async fn submit_translated(&self, caller: &Caller, spec: JobSpec, provenance: Provenance) -> Result<Submitted> {
        if let Some(alias) = &provenance.alias {
            names::dns_label(alias).map_err(|message| Error::invalid("id", message))?;
            if names::is_job_id(alias) {
                return Err(Error::invalid("id", "looks like one that the server makes; choose another"));
            }
        }
        self.accept(caller, Submission::of(vec![spec]), None, |jobs| jobs[0].provenance = provenance).await
    }

    /// The id of the job with this alias, or else the name as it is.
    pub async fn resolve_alias(&self, name: &str) -> Result<String> {
        Ok(jobs::with_alias(&mut *self.store.main.acquire().await?, name).await?.unwrap_or_else(|| name.to_owned()))
    }

    /// Submits a job again as the caller's, with `overrides` merged into its spec.
    pub async fn rerun(&self, caller: &Caller, id: &str, overrides: Node, key: Option<&str>) -> Result<Submitted> {
        authorise(caller, id, jobs::standing(&mut *self.store.main.acquire().await?, id).await?, Access::Read)?;
        self.rerun_all(caller, vec![id.to_owned()], overrides, key.map(|key| (key, json!(id)))).await
    }

    /// `key` comes with what the request named.
    pub(super) async fn rerun_all(
        &self,
        caller: &Caller,
        ids: Vec<String>,
        overrides: Node,
        key: Option<(&str, Value)>,
    ) -> Result<Submitted> {
        let (key, named) = key.unzip();
        let request = request(caller, key, || json!([named, decode::<Value>(&overrides).ok()]))?;
        let old = job_search::get(&mut *self.store.main.acquire().await?, &ids, false).await?;
        let (ids, specs): (Vec<_>, Vec<_>) = old.into_iter().map(|job| (job.id, job.spec)).unzip();
        let changed = |spec: JobSpec| {
            // What it waited for has happened once, or never will.
            let mut spec = Node::from(&json!(JobSpec { depends_on: Vec::new(), ..spec }));
            // The stored spec has both, and a new value for one would contradict the other.
            for (given, outdated) in [("flavour", "resources"), ("resources", "flavour")] {
                if overrides.get(given).is_some_and(|value| !value.is_null()) {
                    spec.remove(outdated);
                }
            }
            spec.merge(overrides.clone());
            decode(&spec)
        };
        let submission = Submission::of(specs.into_iter().map(changed).collect::<std::result::Result<_, _>>()?);
        let link = |jobs: &mut [NewJob]| {
            jobs.iter_mut().filter(|job| is_shown(job)).zip(ids).for_each(|(job, old)| job.rerun_of = Some(old))
        };
        self.accept(caller, submission, request, link).await
    }

    /// Checks jobs and renders their first runs, and stores nothing.
    pub async fn dry_run(&self, caller: &Caller, submission: Submission) -> Result<DryRun> {
        let (terms, Expanded { jobs, .. }) = self.prepare(caller, submission).await?;
        let clusters = clusters::named(&mut *self.store.main.acquire().await?, None).await?;
        let installation = self.installation.clone();
        let owner = caller.name.clone();
        off_thread(move || {
            let mut dry_run = DryRun::default();
            for job in jobs.into_iter().filter(is_shown) {
                let preferred = terms.queue(job.spec.queue()).and_then(|queue| queue.clusters.first());
                let cluster =
                    clusters.iter().find(|cluster| preferred.is_none_or(|name| *name == cluster.settings.name));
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
                    cluster: cluster.map_or(DEFAULT_CLUSTER, |cluster| &cluster.settings.name),
                    namespace: namespace
                        .or(cluster.map(|cluster| cluster.settings.namespace.as_str()))
                        .unwrap_or("default"),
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
        request: Option<Request>,
        finish: impl FnOnce(&mut [NewJob]),
    ) -> Result<Submitted> {
        if let Some(earlier) = self.replay(request.as_ref()).await? {
            return Ok(earlier);
        }
        let (_, Expanded { jobs: mut new, edges, .. }) = self.prepare(caller, submission).await?;
        finish(&mut new);
        let mut tx = self.store.main.begin().await?;
        let created_at = match jobs::insert(&mut tx, &caller.name, &new, request.as_ref()).await {
            Ok(time) => time,
            Err(error) if store::is_duplicate(&error) => {
                // The same request arrived twice at once, and the other has just committed.
                tx.rollback().await?;
                if let Some(alias) = &new[0].provenance.alias {
                    return Err(Error::exists("job", alias));
                }
                return self.replay(request.as_ref()).await?.ok_or_else(|| Error::Unavailable(error.to_string()));
            }
            Err(error) => {
                return Err(Error::on_broken_reference(error, || Error::invalid("queue", "has just been deleted")));
            }
        };
        let ids: Vec<_> = new.iter().map(|job| job.id.clone()).collect();
        if !edges.is_empty() {
            let deleted = || Error::invalid("dependsOn", "names a job that has just been deleted");
            gates::insert_edges(&mut tx, &edges).await.map_err(|error| Error::on_broken_reference(error, deleted))?;
        }
        audit::record_many(&mut tx, &caller.name, "job.submit", &ids, json!({})).await?;
        tx.commit().await?;
        self.signals.jobs_changed();

        let view = |NewJob { id, spec, requests, warnings, reason, array, rerun_of, provenance, .. }| Job {
            alias: provenance.alias,
            origin: provenance.origin,
            array,
            endpoints: Vec::new(),
            stale_since: None,
            name: spec.name.clone().unwrap_or_else(|| id.clone()),
            id,
            queue: spec.queue().to_owned(),
            owner: caller.name.clone(),
            job_set: spec.job_set.clone(),
            state: JobState::Queued,
            reason,
            priority: spec.priority,
            labels: spec.labels.clone(),
            annotations: spec.annotations.clone(),
            requests,
            attempts: 0,
            exit_code: None,
            failure: None,
            rerun_of,
            created_at,
            started_at: None,
            finished_at: None,
            spec,
            warnings,
        };
        Ok(Submitted { jobs: new.into_iter().filter(is_shown).map(view).collect(), replayed: false })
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

    async fn prepare(&self, caller: &Caller, submission: Submission) -> Result<(Terms, Expanded)> {
        let mut db = self.store.main.acquire().await?;
        let terms = Terms::load(&mut db, caller, &caller.name, &submission.jobs).await?;
        for queue in submission.jobs.iter().filter_map(|job| terms.queue(job.queue())) {
            if !caller.has(Role::Submit, &queue.name) {
                return Err(Error::needs_role(Role::Submit, &queue.name));
            }
            check_open(queue)?;
        }
        let known = Known::load(&mut db, caller, &submission.jobs).await?;
        drop(db);
        Ok(off_thread(move || expand::expand(submission, &terms, known).map(|expanded| (terms, expanded))).await??)
    }
}

/// An array is answered with its first job.
fn is_shown(job: &NewJob) -> bool {
    job.array.as_ref().is_none_or(|place| place.index == 0)
}

pub(super) fn check_open(queue: &Queue) -> Result<()> {
    let closed = || Error::Conflict {
        code: "queue_closed",
        detail: format!("Queue {} is closed and takes no new jobs. Choose another.", queue.name),
    };
    if queue.state == QueueState::Closed { Err(closed()) } else { Ok(()) }
}

/// The digest is of the parsed request, so that a repeat need not be the same byte for byte.
fn request(caller: &Caller, key: Option<&str>, content: impl FnOnce() -> Value) -> Result<Option<Request>> {
    let Some(key) = key else { return Ok(None) };
    if key.is_empty() || key.len() > LONGEST_KEY {
        return Err(Error::invalid("Idempotency-Key", format!("must have 1 to {LONGEST_KEY} characters")));
    }
    let key = sha256(format!("{}\n{key}", caller.name).as_bytes());
    Ok(Some(Request { key, digest: sha256(content().to_string().as_bytes()) }))
}
