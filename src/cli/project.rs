//! `.regatta.yaml`, which gives defaults to the jobs that are submitted from a project's folder.

use std::path::Path;

use anyhow::{Context, anyhow};
use regatta_model::input::{self, Document};
use regatta_model::job::spec::JobSpec;
use serde_json::{Value, json};

use super::code;
use super::input::read_file;
use super::output::note;

const FILE_NAME: &str = ".regatta.yaml";

/// Reads the file of the current folder, or of the nearest one above it within its repository.
pub fn defaults() -> anyhow::Result<Option<Value>> {
    let here = std::env::current_dir()?;
    let depth = here
        .ancestors()
        .position(|folder| folder.join(".git").exists());
    let mut folders = here.ancestors().take(depth.unwrap_or(0) + 1);
    let Some(folder) = folders.find(|folder| folder.join(FILE_NAME).is_file()) else {
        return Ok(None);
    };
    let path = folder.join(FILE_NAME);
    let spec = read_spec(&path).with_context(|| path.display().to_string())?;
    note(format!("using the defaults in {}", path.display()));
    Ok(Some(given_fields(&spec, folder)))
}

fn read_spec(path: &Path) -> anyhow::Result<JobSpec> {
    let documents = input::parse(&read_file(path)?).map_err(|error| anyhow!("{error}"))?;
    match documents.first() {
        Some(document) if !document.is_null() => Ok(input::decode(document)?),
        _ => Ok(JobSpec::default()),
    }
}

/// Returns the fields that a job sets, with the path of its `code` resolved against `folder`.
pub fn given_fields(spec: &JobSpec, folder: &Path) -> Value {
    let mut fields = json!(spec);
    remove_defaults(&mut fields, &json!(JobSpec::default()));
    if let Some(code) = code::folder_in(&fields) {
        fields["code"] = folder.join(code).to_string_lossy().into();
    }
    fields
}

fn remove_defaults(value: &mut Value, defaults: &Value) {
    if let Value::Object(fields) = value {
        fields.retain(|key, field| defaults.get(key) != Some(field));
        for (key, field) in fields {
            if defaults[key].is_object() {
                remove_defaults(field, &defaults[key]);
            }
        }
    }
}

/// Lists the jobs of a file that are no manifests, in their order.
pub fn jobs_as_written(documents: &[Document]) -> Vec<&Document> {
    let mut jobs = Vec::new();
    for document in documents {
        match document.get("jobs").unwrap_or(document) {
            Document::List(items) => jobs.extend(items),
            job => jobs.push(job),
        }
    }
    let has = |job: &Document, field: &str| job.get(field).is_some_and(|value| !value.is_null());
    jobs.retain(|job| !job.is_null() && !has(job, "kind") && !has(job, "manifest"));
    jobs
}

/// Returns the defaults without those that a job turns off, as with `checkpoints: false`. Such a
/// field is in the job as it was written, but not among those that it is `given`.
pub fn left_open(defaults: &Value, written: &Document, given: &Value) -> Value {
    let mut open = defaults.clone();
    if let Value::Object(fields) = &mut open {
        fields.retain(|field, _| written.get(field).is_none() || !given[field].is_null());
    }
    open
}

/// Lays a job's fields over others, map by map.
pub fn overlaid(base: &Value, over: &Value) -> anyhow::Result<Value> {
    let mut merged = Document::from(base);
    // A flavour and resources would contradict each other.
    for [given, displaced] in [["flavour", "resources"], ["resources", "flavour"]] {
        if !over[given].is_null() {
            merged.remove(displaced);
        }
    }
    merged.merge(Document::from(over));
    Ok(input::decode(&merged)?)
}
