//! Turns the documents of a request into jobs.
//!
//! A request holds *items*, each of which is a job spec, a Kubernetes manifest or a ConfigMap. A
//! manifest becomes a job of its own, and gets a copy of every ConfigMap.

use serde_json::Value;

use super::spec::{JobSpec, LONGEST_NAME, MAX_PARTS};
use super::{Batch, MAX_BATCH};
use crate::input::{Document, decode};
use crate::names;
use crate::problem::ValidationErrors;
use crate::units::size::{MAX_REQUEST_MEMORY, Size, json_bytes};

/// The most text that the copies of a request's ConfigMaps, one for each job, may come to.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// Jobs that are accepted or refused together.
#[derive(Debug)]
pub struct Submission {
    pub jobs: Vec<JobSpec>,
    /// Each job has its origin at the same index.
    origins: Vec<Origin>,
}

/// How errors point at a job as the user wrote it.
#[derive(Debug, Default)]
struct Origin {
    /// The path is `jobs[2]`, for example, or empty if the request holds only this job.
    path: String,
    /// The user sent a manifest by itself, and so never wrote the field `manifest`.
    is_bare_manifest: bool,
}

impl Submission {
    pub fn of(jobs: Vec<JobSpec>) -> Self {
        Self {
            origins: jobs.iter().map(|_| Origin::default()).collect(),
            jobs,
        }
    }

    /// Estimates how much memory the jobs of these documents will take, each with its copy of the
    /// ConfigMaps. It refuses a request that would take too much.
    pub fn memory_needed(documents: &[Document]) -> Result<usize, ValidationErrors> {
        let items = Items::find(documents)?;
        items.check_length()?;

        let mut job_count: usize = 0;
        let mut size_of_jobs = Size::default();
        let mut size_of_config_maps = Size::default();
        let mut has_config_maps = false;
        for item in items.documents {
            if kind_of(item) == Some("ConfigMap") {
                has_config_maps = true;
                size_of_config_maps = size_of_config_maps.plus(item.size());
            } else {
                job_count += 1;
                size_of_jobs = size_of_jobs.plus(item.size());
            }
        }

        let size_of_copies = size_of_config_maps.times(job_count.max(1));
        let needed = size_of_jobs.plus(size_of_copies).memory();
        if needed > MAX_REQUEST_MEMORY {
            let subject = if has_config_maps {
                "the jobs, each with a copy of the ConfigMaps,"
            } else {
                "the jobs"
            };
            return Err(ValidationErrors::of(
                "",
                format!("{subject} take more than 128 MiB of memory; send fewer jobs at once"),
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

    /// Reads `{jobs: [...]}`, a list of jobs, or a job per document. A job may be a Kubernetes
    /// manifest, and any ConfigMaps among them go with the manifests.
    pub fn batch(documents: &[Document]) -> Result<Self, ValidationErrors> {
        let items = Items::find(documents)?;
        items.check_length()?;
        let are_numbered = items.are_numbered();

        let mut submission = Self::of(Vec::new());
        let mut config_maps = Vec::new();
        let mut errors = ValidationErrors::default();
        for (index, item) in items.documents.iter().enumerate() {
            if errors.is_full() {
                break;
            }
            let path = if are_numbered {
                format!("jobs[{index}]")
            } else {
                String::new()
            };
            match decode_item(item) {
                Ok(Item::Job(job)) => {
                    submission.jobs.push(*job);
                    submission.origins.push(Origin {
                        path,
                        is_bare_manifest: kind_of(item).is_some(),
                    });
                }
                Ok(Item::ConfigMap(config_map)) => config_maps.push(config_map),
                Err(found) => errors.nest(&path, found),
            }
        }
        errors.into_result()?;

        if submission.jobs.is_empty() {
            return Err(ValidationErrors::of(
                "",
                "the body holds no job; send at least `image` and `command`, \
                 and with curl use --data-binary",
            ));
        }
        submission.attach_config_maps(&config_maps)?;
        Ok(submission)
    }

    /// Gives each job that has a manifest a copy of the ConfigMaps.
    fn attach_config_maps(&mut self, config_maps: &[Value]) -> Result<(), ValidationErrors> {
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
        let bytes_per_job: usize = config_maps.iter().map(json_bytes).sum();
        if bytes_per_job.saturating_mul(self.jobs.len()) > MAX_COPIED_BYTES {
            return Err(ValidationErrors::of(
                "",
                "a copy of the ConfigMaps for each job comes to more than 64 MiB; \
                 send fewer jobs at once",
            ));
        }
        for job in &mut self.jobs {
            if job.manifest.is_some() {
                job.config_maps.extend_from_slice(config_maps);
            }
        }
        Ok(())
    }

    /// Turns the errors of the job at `index` into errors of the request, with the paths that the
    /// user wrote.
    pub fn locate(&self, index: usize, mut errors: ValidationErrors) -> ValidationErrors {
        let origin = &self.origins[index];
        if origin.is_bare_manifest {
            errors = errors.unnest("manifest");
        }
        let mut located = ValidationErrors::default();
        located.nest(&origin.path, errors);
        located
    }
}

/// The items of a request, before they are decoded.
struct Items<'a> {
    documents: &'a [Document],
    /// The items were written as a list, and not as separate documents.
    is_list: bool,
}

impl<'a> Items<'a> {
    /// Finds the items, in whichever of the accepted forms they were sent.
    fn find(documents: &'a [Document]) -> Result<Self, ValidationErrors> {
        if let [document] = documents
            && let Some(listed) = listed_items(document)?
        {
            return Ok(Self {
                documents: listed,
                is_list: true,
            });
        }
        Ok(Self {
            documents,
            is_list: false,
        })
    }

    fn check_length(&self) -> Result<(), ValidationErrors> {
        if self.documents.len() > MAX_BATCH {
            return Err(ValidationErrors::of(
                "jobs",
                format!("a batch holds at most {MAX_BATCH} jobs; send it in parts"),
            ));
        }
        Ok(())
    }

    /// Whether errors need an index to say which job they are about.
    fn are_numbered(&self) -> bool {
        let jobs = self
            .documents
            .iter()
            .filter(|item| !matches!(kind_of(item), Some("ConfigMap" | "Secret")));
        self.is_list || jobs.count() > 1
    }
}

/// Returns the items of a plain list, of a Kubernetes `List` or of `{jobs: [...]}`. Any other
/// document is an item itself, and gives `None`.
fn listed_items(document: &Document) -> Result<Option<&[Document]>, ValidationErrors> {
    let entries = match document {
        Document::List(items) => return Ok(Some(items.as_slice())),
        Document::Map(entries) => entries,
        _ => return Ok(None),
    };
    if kind_of(document) == Some("List")
        && let Some(Document::List(items)) = document.get("items")
    {
        return Ok(Some(items.as_slice()));
    }
    match document.get("jobs") {
        Some(Document::List(items)) => {
            // Decoding the keys without their values reports any unknown field beside `jobs`.
            let keys_only = entries
                .iter()
                .map(|(key, _)| (key.clone(), Document::List(Vec::new())))
                .collect();
            decode::<Batch>(&Document::Map(keys_only))?;
            Ok(Some(items.as_slice()))
        }
        Some(_) => Err(ValidationErrors::of("jobs", "must be a list of jobs")),
        None => Ok(None),
    }
}

/// Returns the `kind` of a document that is a Kubernetes object.
fn kind_of(document: &Document) -> Option<&str> {
    document.get("apiVersion")?;
    document.get("kind")?.as_str()
}

enum Item {
    Job(Box<JobSpec>),
    ConfigMap(Value),
}

fn decode_item(document: &Document) -> Result<Item, ValidationErrors> {
    let mut job: JobSpec = match kind_of(document) {
        Some("ConfigMap") => return decode(document).map(Item::ConfigMap),
        Some("Secret") => {
            return Err(ValidationErrors::of(
                "kind",
                "a Secret is not stored with a job; put its values in /secrets, \
                 and name them in `secrets`",
            ));
        }
        Some(_) => JobSpec {
            manifest: Some(decode(document)?),
            ..JobSpec::default()
        },
        None => decode(document)?,
    };
    adopt_manifest_metadata(&mut job);
    Ok(Item::Job(Box::new(job)))
}

/// Gives a job the name and labels of its manifest, so that it can be found by them. The job's own
/// come first, and any that would not be valid for a job are left out.
fn adopt_manifest_metadata(job: &mut JobSpec) {
    let Some(manifest) = &job.manifest else {
        return;
    };
    let metadata = &manifest["metadata"];
    if job.name.is_none()
        && let Some(name) = object_name(metadata)
        && names::free_text(name, LONGEST_NAME).is_ok()
    {
        job.name = Some(name.to_owned());
    }

    let Some(labels) = metadata["labels"].as_object() else {
        return;
    };
    for (key, value) in labels {
        if let Some(value) = value.as_str()
            && names::user_label(key, value).is_ok()
        {
            job.labels
                .entry(key.clone())
                .or_insert_with(|| value.to_owned());
        }
    }
}

fn object_name(metadata: &Value) -> Option<&str> {
    if let Some(name) = metadata["name"].as_str() {
        return Some(name);
    }
    let stem = metadata["generateName"].as_str()?;
    Some(stem.trim_end_matches('-'))
}
