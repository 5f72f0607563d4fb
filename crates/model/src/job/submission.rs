//! Turns the documents of a request into jobs.

use serde_json::Value;

use super::spec::{JobSpec, MAX_PARTS};
use super::{Batch, MAX_BATCH};
use crate::input::{Document, decode};
use crate::names;
use crate::problem::ValidationErrors;
use crate::units::size::{MAX_REQUEST_MEMORY, Size};

/// The most text that the copies of a request's ConfigMaps, one for each job, may come to.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// Jobs that are accepted or refused together.
#[derive(Debug)]
pub struct Submission {
    pub jobs: Vec<JobSpec>,
    origins: Vec<Origin>,
}

/// How errors point at a job as the user wrote it.
#[derive(Debug, Default)]
struct Origin {
    path: String,
    is_bare_manifest: bool,
}

impl Submission {
    pub fn of(jobs: Vec<JobSpec>) -> Self {
        Self {
            origins: jobs.iter().map(|_| Origin::default()).collect(),
            jobs,
        }
    }

    /// About how much memory the jobs of these documents will take, each with its copy of the ConfigMaps.
    pub fn memory_needed(documents: &[Document]) -> Result<usize, ValidationErrors> {
        let (items, _) = items_of(documents)?;
        check_batch_length(items.len())?;
        let (config_maps, jobs): (Vec<&Document>, Vec<&Document>) = items
            .iter()
            .partition(|item| kind_of(item) == Some("ConfigMap"));
        let total = |items: &[&Document]| {
            items
                .iter()
                .map(|item| item.size())
                .fold(Size::default(), Size::plus)
        };
        let copies = total(&config_maps).times(jobs.len().max(1));
        let needed = total(&jobs).plus(copies).memory();
        if needed > MAX_REQUEST_MEMORY {
            let with = if config_maps.is_empty() {
                ""
            } else {
                ", each with a copy of the ConfigMaps,"
            };
            return Err(ValidationErrors::of(
                "",
                format!("the jobs{with} take more than 128 MiB of memory; send fewer jobs at once"),
            ));
        }
        Ok(needed)
    }

    /// Reads exactly one job.
    pub fn single(documents: &[Document]) -> Result<Self, ValidationErrors> {
        let submission = Self::batch(documents)?;
        match submission.jobs.len() {
            1 => Ok(submission),
            count => Err(ValidationErrors::of(
                "",
                format!("the body holds {count} jobs; send them to /jobs/batch"),
            )),
        }
    }

    /// Reads `{jobs: [...]}`, a list of jobs, or a job per document. A job may be a Kubernetes manifest, and any
    /// ConfigMaps among them go with the manifests.
    pub fn batch(documents: &[Document]) -> Result<Self, ValidationErrors> {
        let (items, is_list) = items_of(documents)?;
        check_batch_length(items.len())?;
        let is_numbered = is_list
            || items
                .iter()
                .filter(|item| !matches!(kind_of(item), Some("ConfigMap" | "Secret")))
                .count()
                > 1;
        let (mut submission, mut config_maps, mut faults) = (
            Self {
                jobs: Vec::new(),
                origins: Vec::new(),
            },
            Vec::new(),
            ValidationErrors::default(),
        );
        for (index, item) in items.iter().enumerate() {
            let path = if is_numbered {
                format!("jobs[{index}]")
            } else {
                String::new()
            };
            let job = match kind_of(item) {
                Some("ConfigMap") => {
                    config_maps.extend(faults.take(&path, decode::<Value>(item)));
                    continue;
                }
                Some("Secret") => Err(ValidationErrors::of(
                    "kind",
                    "a Secret is not stored with a job; put its values in /secrets, and name them in `secrets`",
                )),
                Some(_) => decode(item).map(|manifest| JobSpec {
                    manifest: Some(manifest),
                    ..JobSpec::default()
                }),
                None => decode(item),
            };
            if let Some(job) = faults.take(&path, job) {
                submission.jobs.push(with_manifests_metadata(job));
                submission.origins.push(Origin {
                    path,
                    is_bare_manifest: kind_of(item).is_some(),
                });
            } else if faults.is_full() {
                break;
            }
        }
        faults.into_result()?;
        if submission.jobs.is_empty() {
            return Err(ValidationErrors::of(
                "",
                "the body holds no job; send at least `image` and `command`, and with curl use --data-binary",
            ));
        }
        submission.share_out(&config_maps).map(|()| submission)
    }

    fn share_out(&mut self, config_maps: &[Value]) -> Result<(), ValidationErrors> {
        if config_maps.is_empty() {
            return Ok(());
        }
        if self.jobs.iter().all(|job| job.manifest.is_none()) {
            return Err(ValidationErrors::of(
                "kind",
                "a ConfigMap goes only with a manifest; send files in `files`",
            ));
        }
        if config_maps.len() > MAX_PARTS {
            return Err(ValidationErrors::of(
                "configMaps",
                format!("a job can have {MAX_PARTS}; remove some"),
            ));
        }
        let copies = config_maps
            .iter()
            .map(Size::of)
            .fold(Size::default(), Size::plus)
            .times(self.jobs.len());
        if copies.bytes > MAX_COPIED_BYTES {
            return Err(ValidationErrors::of(
                "",
                "a copy of the ConfigMaps for each job comes to more than 64 MiB; send fewer jobs at once",
            ));
        }
        self.jobs
            .iter_mut()
            .filter(|job| job.manifest.is_some())
            .for_each(|job| job.config_maps.extend_from_slice(config_maps));
        Ok(())
    }

    /// Turns the faults of one job into faults of the request.
    pub fn locate(&self, index: usize, faults: ValidationErrors) -> ValidationErrors {
        let (origin, mut located) = (&self.origins[index], ValidationErrors::default());
        located.nest(
            &origin.path,
            if origin.is_bare_manifest {
                faults.unnest("manifest")
            } else {
                faults
            },
        );
        located
    }
}

fn check_batch_length(items: usize) -> Result<(), ValidationErrors> {
    if items > MAX_BATCH {
        return Err(ValidationErrors::of(
            "jobs",
            format!("a batch holds at most {MAX_BATCH} jobs; send it in parts"),
        ));
    }
    Ok(())
}

fn kind_of(document: &Document) -> Option<&str> {
    document
        .get("apiVersion")
        .and(document.get("kind"))
        .and_then(Document::as_str)
}

/// Also says whether they were written as a list.
fn items_of(documents: &[Document]) -> Result<(&[Document], bool), ValidationErrors> {
    let [document] = documents else {
        return Ok((documents, false));
    };
    match (
        document,
        document.get("jobs"),
        document
            .get("items")
            .filter(|_| kind_of(document) == Some("List")),
    ) {
        (Document::List(items), ..) | (.., Some(Document::List(items))) => Ok((items, true)),
        (Document::Map(entries), Some(Document::List(items)), _) => {
            let emptied = entries
                .iter()
                .map(|(key, _)| (key.clone(), Document::List(Vec::new())));
            decode::<Batch>(&Document::Map(emptied.collect())).map(|_| (items.as_slice(), true))
        }
        (_, Some(_), _) => Err(ValidationErrors::of("jobs", "must be a list of jobs")),
        _ => Ok((documents, false)),
    }
}

/// A manifest's name and labels are the job's too, so that it can be found by them.
fn with_manifests_metadata(mut job: JobSpec) -> JobSpec {
    let Some(metadata) = job.manifest.as_ref().map(|manifest| &manifest["metadata"]) else {
        return job;
    };
    let name = metadata["name"].as_str().or(metadata["generateName"]
        .as_str()
        .map(|stem| stem.trim_end_matches('-')));
    job.name = job.name.take().or(name
        .filter(|name| names::free_text(name, 256).is_ok())
        .map(str::to_owned));
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        if let Some(value) = value
            .as_str()
            .filter(|value| names::user_key(key).and(names::label_value(value)).is_ok())
        {
            job.labels
                .entry(key.clone())
                .or_insert_with(|| value.to_owned());
        }
    }
    job
}
