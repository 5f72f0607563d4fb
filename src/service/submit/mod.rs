//! Accepting jobs.

mod expand;
mod intake;
mod terms;

use expand::{Expanded, Known};
pub(super) use intake::Intake;
use serde::Serialize;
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
use crate::store::submissions::{self, Accepted, NewJob, Request};
use crate::store::{clusters, job_search, jobs};

const LONGEST_KEY: usize = 255;

pub struct Submitted {
    pub jobs: Vec<Job>,
    /// An earlier request with the same key made them.
    pub replayed: bool,
}

impl Service {
    pub async fn submit(&self, caller: &Caller, submission: Submission, key: Option<&str>) -> Result<Submitted> {
        let request = request(caller, key, &submission.jobs)?;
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
        let request = request(caller, key, &json!([named, decode::<Value>(&overrides).ok()]))?;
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
        let Expanded { jobs: mut new, edges, .. } = match self.prepare(caller, submission).await {
            Ok((_, expanded)) => expanded,
            // A repeat gets the first answer, even if its queue has closed since.
            Err(error) => return self.replay(request.as_ref()).await?.ok_or(error),
        };
        finish(&mut new);
        let accepted = Accepted { owner: caller.name.clone(), jobs: new, request };
        let (Accepted { jobs: new, request, .. }, time) = self.commit(accepted, &edges).await?;
        let Some(created_at) = time else {
            let gone = || Error::Unavailable("the request's earlier jobs have just been deleted".to_owned());
            return self.replay(request.as_ref()).await?.ok_or_else(gone);
        };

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
        let (ids, digests): (Vec<_>, Vec<_>) =
            submissions::of_request(&mut db, &request.key).await?.into_iter().unzip();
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
        let is_independent = submission.jobs.iter().all(|job| job.depends_on.is_empty());
        let (terms, known) = match Terms::at_hand(self, caller, &submission.jobs).filter(|_| is_independent) {
            Some(terms) => (terms, Known::default()),
            None => {
                let mut db = self.store.main.acquire().await?;
                let terms = Terms::load(self, &mut db, caller, &caller.name, &submission.jobs).await?;
                (terms, Known::load(&mut db, caller, &submission.jobs).await?)
            }
        };
        for queue in submission.jobs.iter().filter_map(|job| terms.queue(job.queue())) {
            if !caller.has(Role::Submit, &queue.name) {
                return Err(Error::needs_role(Role::Submit, &queue.name));
            }
            check_open(queue)?;
        }
        let is_light = matches!(submission.jobs.as_slice(), [job] if job.array.is_none() && job.manifest.is_none() && job.framework.is_none());
        let work = move || expand::expand(submission, &terms, known).map(|expanded| (terms, expanded));
        Ok(if is_light { work() } else { off_thread(work).await? }?)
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
fn request(caller: &Caller, key: Option<&str>, content: &impl Serialize) -> Result<Option<Request>> {
    let Some(key) = key else { return Ok(None) };
    if key.is_empty() || key.len() > LONGEST_KEY {
        return Err(Error::invalid("Idempotency-Key", format!("must have 1 to {LONGEST_KEY} characters")));
    }
    let key = sha256(format!("{}\n{key}", caller.name).as_bytes());
    Ok(Some(Request {
        key,
        digest: sha256(&serde_json::to_vec(content).map_err(|error| Error::Internal(error.to_string()))?),
    }))
}
