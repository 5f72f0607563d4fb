//! Submitting stored jobs again, with changes.

use regatta_model::auth::Caller;
use regatta_model::input::{Document, decode};
use regatta_model::job::spec::JobSpec;
use regatta_model::job::submission::Submission;
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::MAX_REQUEST_MEMORY;
use serde_json::{Value, json};

use super::{Submitted, request};
use crate::app::auth::authorize::Action;
use crate::app::jobs::Jobs;
use crate::app::shared::memory;
use crate::app::{Error, Result};
use crate::db::jobs::search::{self, Detail};
use crate::db::jobs::submissions::NewJob;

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
        self.rerun_all(
            caller,
            vec![id.to_owned()],
            overrides,
            key.map(|key| (key, json!(id))),
        )
        .await
    }

    /// `key` comes with what the request named.
    pub async fn rerun_all(
        &self,
        caller: &Caller,
        ids: Vec<String>,
        overrides: Document,
        key: Option<(&str, Value)>,
    ) -> Result<Submitted> {
        let needed = self.footprint_of(&ids).await? + ids.len() * overrides.size().memory();
        if ids.len() > 1 && needed > MAX_REQUEST_MEMORY {
            let message = format!(
                "the {} jobs with their changes take more than 128 MiB; rerun them one by one",
                ids.len()
            );
            return Err(Error::invalid("", message));
        }
        memory::reserve(2 * needed).await?;
        let (key, named) = key.unzip();
        let request = request(
            &caller.name,
            key,
            &json!([named, decode::<Value>(&overrides).ok()]),
        )?;
        let old = search::get(&mut *self.db.main.acquire().await?, &ids, Detail::Whole).await?;
        let old_ids = Vec::from_iter(old.iter().map(|job| job.id.clone()));
        let changed = move || {
            old.into_iter()
                .map(|job| with_overrides(job.spec, &overrides))
                .collect()
        };
        let specs: std::result::Result<Vec<JobSpec>, ValidationErrors> =
            memory::compute(changed).await?;
        let link = |jobs: &mut [NewJob]| {
            let firsts = jobs.iter_mut().filter(|job| job.is_first_of_family());
            firsts
                .zip(old_ids)
                .for_each(|(job, old_id)| job.rerun_of = Some(old_id));
        };
        self.accept(caller, Submission::of(specs?), request, link)
            .await
    }
}

fn with_overrides(
    spec: JobSpec,
    overrides: &Document,
) -> std::result::Result<JobSpec, ValidationErrors> {
    // What it waited for has happened once, or never will.
    let mut spec = Document::from(&json!(JobSpec {
        depends_on: Vec::new(),
        ..spec
    }));
    // The stored spec has both, and a new value for one would contradict the other.
    for (given, outdated) in [("flavour", "resources"), ("resources", "flavour")] {
        if overrides.get(given).is_some_and(|value| !value.is_null()) {
            spec.remove(outdated);
        }
    }
    spec.merge(overrides.clone());
    decode(&spec)
}
