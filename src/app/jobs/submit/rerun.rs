//! Submitting stored jobs again, with changes.

use regatta_model::auth::Caller;
use regatta_model::input::{Document, decode};
use regatta_model::job::Job;
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::MAX_REQUEST_MEMORY;
use serde_json::{Value, json};

use super::idempotency::identify;
use super::{Source, Submitted};
use crate::app::auth::authorize::Action;
use crate::app::jobs::Jobs;
use crate::app::shared::memory;
use crate::app::{Error, Result};
use crate::db::jobs::search::{self, Detail};

impl Jobs {
    /// Submits a job again as the caller's, with `overrides` merged into its spec.
    pub async fn rerun(
        &self,
        caller: &Caller,
        id: &str,
        overrides: Document,
        key: Option<&str>,
    ) -> Result<Submitted> {
        self.check_access(caller, id, Action::Read).await?;
        let ids = vec![id.to_owned()];
        self.rerun_all(caller, ids, overrides, key, json!(id)).await
    }

    /// Reruns jobs that the caller is known to have the right to read.
    ///
    /// `target` is the job or the set that the request named. A repeat is recognised by that, since
    /// the ids of a set's failed jobs differ from one request to the next.
    pub(in crate::app::jobs) async fn rerun_all(
        &self,
        caller: &Caller,
        ids: Vec<String>,
        overrides: Document,
        key: Option<&str>,
        target: Value,
    ) -> Result<Submitted> {
        let needed = self.footprint_of(caller, &ids).await? + ids.len() * overrides.size().memory();
        if ids.len() > 1 && needed > MAX_REQUEST_MEMORY {
            let message = format!(
                "the {} jobs with their changes take more than 128 MiB; rerun them one by one",
                ids.len()
            );
            return Err(Error::invalid("", message));
        }
        memory::reserve(2 * needed).await?;

        let content = json!([target, decode::<Value>(&overrides).ok()]);
        let idempotency = identify(&caller.name, key, &content)?;
        drop(content);

        let mut connection = self.db.main.acquire().await?;
        let old_jobs = search::get(&mut connection, &ids, Detail::Whole).await?;
        drop(connection);

        let source = Source::Rerun(old_jobs.iter().map(|job| job.id.clone()).collect());
        let specs = memory::compute(move || new_specs(old_jobs, &overrides)).await??;
        self.accept(caller, Submission::of(specs), idempotency, source)
            .await
    }
}

fn new_specs(
    old_jobs: Vec<Job>,
    overrides: &Document,
) -> std::result::Result<Vec<JobSpec>, ValidationErrors> {
    old_jobs
        .into_iter()
        .map(|job| with_overrides(job.spec, overrides))
        .collect()
}

fn with_overrides(
    mut spec: JobSpec,
    overrides: &Document,
) -> std::result::Result<JobSpec, ValidationErrors> {
    // What the old job waited for has happened already, or never will.
    spec.depends_on.clear();
    spec.not_before = None;
    spec.resume_from = None;
    let is_overridden = |field: &str| overrides.get(field).is_some_and(|value| !value.is_null());
    if is_overridden("queue") && !is_overridden("resumeFrom") {
        spec.checkpoint_volume = None;
    }
    let mut document = Document::from(&json!(spec));
    drop(spec);

    // A stored spec has both fields, and a new value for one would contradict the other.
    if is_overridden("flavour") {
        document.remove("resources");
    }
    if is_overridden("resources") {
        document.remove("flavour");
    }
    document.merge(overrides.clone());
    decode(&document)
}
