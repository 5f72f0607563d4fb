//! Turns the documents of a request into jobs.
//!
//! A request holds *items*, each of which is a job spec, a Kubernetes manifest or an *attachment*,
//! which is a ConfigMap or a Service. A manifest becomes a job of its own, and gets a copy of every
//! attachment.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::spec::{JobSpec, LONGEST_NAME, MAX_PARTS};
use super::{Batch, MAX_BATCH, exported};
use crate::input::{Document, decode};
use crate::names;
use crate::problem::ValidationErrors;
use crate::units::size::{MAX_REQUEST_MEMORY, Size, json_bytes};

/// The most text that the copies of a request's attachments, one for each job, may come to.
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
    /// Says what was dropped from the manifest as it was read.
    warning: Option<String>,
}

impl Submission {
    pub fn of(jobs: Vec<JobSpec>) -> Self {
        Self {
            origins: jobs.iter().map(|_| Origin::default()).collect(),
            jobs,
        }
    }

    /// Estimates how much memory the jobs of these documents will take, each with its copy of the
    /// attachments. It refuses a request that would take too much.
    pub fn memory_needed(documents: &[Document]) -> Result<usize, ValidationErrors> {
        let items = Items::find(documents)?;
        items.check_length()?;

        let mut job_count: usize = 0;
        let mut size_of_jobs = Size::default();
        let mut size_of_attachments = Size::default();
        let mut has_attachments = false;
        for item in items.documents {
            if Attachment::of(item).is_some() {
                has_attachments = true;
                size_of_attachments = size_of_attachments.plus(item.size());
            } else {
                job_count += 1;
                size_of_jobs = size_of_jobs.plus(item.size());
            }
        }

        let size_of_copies = size_of_attachments.times(job_count.max(1));
        let needed = size_of_jobs.plus(size_of_copies).memory();
        if needed > MAX_REQUEST_MEMORY {
            let subject = if has_attachments {
                "the jobs, each with a copy of the ConfigMaps and Services,"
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
    /// manifest, and any attachments among them go with the manifests.
    pub fn batch(documents: &[Document]) -> Result<Self, ValidationErrors> {
        let items = Items::find(documents)?;
        items.check_length()?;
        let are_numbered = items.are_numbered();

        let mut submission = Self::of(Vec::new());
        let mut attachments = Attachments::default();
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
            let item = items.with_type(item);
            match decode_item(&item) {
                Ok(Item::Job(mut job)) => {
                    let manifest = job.manifest.as_mut();
                    let warning = manifest.and_then(exported::remove_clusters_marks);
                    adopt_manifest_metadata(&mut job);
                    submission.jobs.push(*job);
                    submission.origins.push(Origin {
                        path,
                        is_bare_manifest: kind_of(&item).is_some(),
                        warning,
                    });
                }
                Ok(Item::Attachment(kind, object)) => attachments.add(kind, object),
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
        attachments.copy_to(&mut submission.jobs)?;
        Ok(submission)
    }

    /// Takes the warning that reading the job at `index` gave, if it gave one.
    pub fn take_warning(&mut self, index: usize) -> Option<String> {
        self.origins[index].warning.take()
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

/// The kinds of object that go with the manifests of a request.
#[derive(Clone, Copy)]
enum Attachment {
    ConfigMap,
    Service,
}

impl Attachment {
    fn of(document: &Document) -> Option<Self> {
        // Other groups have kinds called Service too.
        let is_core = document.get("apiVersion")?.as_str() == Some("v1");
        match kind_of(document)? {
            "ConfigMap" => Some(Self::ConfigMap),
            "Service" if is_core => Some(Self::Service),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Attachments {
    config_maps: Vec<Value>,
    services: Vec<Value>,
}

impl Attachments {
    fn add(&mut self, kind: Attachment, mut object: Value) {
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("managedFields");
        }
        match kind {
            Attachment::ConfigMap => self.config_maps.push(object),
            Attachment::Service => self.services.push(object),
        }
    }

    /// Gives each job that has a manifest a copy of the attachments.
    fn copy_to(&self, jobs: &mut [JobSpec]) -> Result<(), ValidationErrors> {
        let has_manifest = jobs.iter().any(|job| job.manifest.is_some());
        if !has_manifest && !self.config_maps.is_empty() {
            let message = "a ConfigMap goes only with a manifest; send files in `files`";
            return Err(ValidationErrors::of("kind", message));
        }
        if !has_manifest && !self.services.is_empty() {
            let message = "a Service goes only with a manifest; list the job's `ports`";
            return Err(ValidationErrors::of("kind", message));
        }
        let mut bytes_per_job = 0;
        for (field, objects) in [
            ("configMaps", &self.config_maps),
            ("services", &self.services),
        ] {
            if objects.len() > MAX_PARTS {
                let message = format!("a job can have {MAX_PARTS}; remove some");
                return Err(ValidationErrors::of(field, message));
            }
            bytes_per_job += objects.iter().map(json_bytes).sum::<usize>();
        }
        if bytes_per_job.saturating_mul(jobs.len()) > MAX_COPIED_BYTES {
            return Err(ValidationErrors::of(
                "",
                "a copy of the ConfigMaps and Services for each job comes to more than 64 MiB; \
                 send fewer jobs at once",
            ));
        }
        for job in jobs.iter_mut().filter(|job| job.manifest.is_some()) {
            job.config_maps.extend_from_slice(&self.config_maps);
            job.services.extend_from_slice(&self.services);
        }
        Ok(())
    }
}

/// The items of a request, before they are decoded.
struct Items<'a> {
    documents: &'a [Document],
    /// The document that lists the items, unless they were written as separate documents.
    list: Option<&'a Document>,
}

impl<'a> Items<'a> {
    /// Finds the items, in whichever of the accepted forms they were sent.
    fn find(documents: &'a [Document]) -> Result<Self, ValidationErrors> {
        if let [document] = documents
            && let Some(listed) = listed_items(document)?
        {
            return Ok(Self {
                documents: listed,
                list: Some(document),
            });
        }
        Ok(Self {
            documents,
            list: None,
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

    /// Gives an item of a typed list, such as a `JobList`, the type that an API server leaves out.
    fn with_type(&self, item: &'a Document) -> Cow<'a, Document> {
        let Some(list) = self.list else {
            return Cow::Borrowed(item);
        };
        let item_kind = kind_of(list).and_then(|kind| kind.strip_suffix("List"));
        let item_kind = item_kind.unwrap_or_default();
        if item_kind.is_empty() || kind_of(item).is_some() {
            return Cow::Borrowed(item);
        }
        let api_version = list.get("apiVersion").and_then(Document::as_str);
        let mut typed = item.clone();
        typed.merge(Document::from(
            &json!({"apiVersion": api_version, "kind": item_kind}),
        ));
        Cow::Owned(typed)
    }

    /// Whether errors need an index to say which job they are about.
    fn are_numbered(&self) -> bool {
        let jobs = self
            .documents
            .iter()
            .filter(|item| Attachment::of(item).is_none() && kind_of(item) != Some("Secret"));
        self.list.is_some() || jobs.count() > 1
    }
}

/// Returns the items of a plain list, of a Kubernetes list or of `{jobs: [...]}`. Any other
/// document is an item itself, and gives `None`.
fn listed_items(document: &Document) -> Result<Option<&[Document]>, ValidationErrors> {
    let entries = match document {
        Document::List(items) => return Ok(Some(items.as_slice())),
        Document::Map(entries) => entries,
        _ => return Ok(None),
    };
    if kind_of(document).is_some_and(|kind| kind.ends_with("List"))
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
    Attachment(Attachment, Value),
}

fn decode_item(document: &Document) -> Result<Item, ValidationErrors> {
    if let Some(kind) = Attachment::of(document) {
        return Ok(Item::Attachment(kind, decode(document)?));
    }
    let job: JobSpec = match kind_of(document) {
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
