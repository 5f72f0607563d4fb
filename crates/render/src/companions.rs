//! The ConfigMap and the Secret that carry a run's files and stored secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;
use serde_json::{Map, Value, json};

use crate::context::Context;

pub fn files_name(run: &RunId) -> String {
    format!("{}-files", run.object_name())
}

pub fn file_key(index: usize) -> String {
    format!("file-{index}")
}

pub fn secret_name(run: &RunId) -> String {
    format!("{}-secrets", run.object_name())
}

pub fn secret_key(index: usize) -> String {
    format!("secret-{index}")
}

/// Makes whichever of the two objects the job needs.
pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Vec<Value>, ValidationErrors> {
    let mut objects = Vec::new();
    let files = encoded_files(spec)?;
    if !files.is_empty() {
        objects.push(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": files_name(context.run)},
            "immutable": true,
            "binaryData": files,
        }));
    }
    let secrets = encoded_secrets(spec, context)?;
    if !secrets.is_empty() {
        objects.push(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret_name(context.run)},
            "immutable": true,
            "data": secrets,
        }));
    }
    Ok(objects)
}

fn encoded_files(spec: &JobSpec) -> Result<Map<String, Value>, ValidationErrors> {
    let mut data = Map::new();
    for (index, (path, file)) in spec.files.iter().enumerate() {
        let bytes = file
            .bytes()
            .map_err(|message| ValidationErrors::of(format!("files.{path}"), message))?;
        data.insert(file_key(index), STANDARD.encode(bytes).into());
    }
    Ok(data)
}

fn encoded_secrets(
    spec: &JobSpec,
    context: &Context<'_>,
) -> Result<Map<String, Value>, ValidationErrors> {
    let mut data = Map::new();
    for (index, secret) in spec.secrets.iter().enumerate() {
        if !secret.is_stored() {
            continue;
        }
        let Some(value) = secret_value(index, context) else {
            let message = format!(
                "the secret {} is gone, or was stored under another key; store it again",
                quoted(&secret.name)
            );
            return Err(ValidationErrors::of(format!("secrets[{index}]"), message));
        };
        data.insert(secret_key(index), STANDARD.encode(value).into());
    }
    Ok(data)
}

/// Returns the value of one of the job's secrets. It is empty when rendering without values.
fn secret_value<'a>(index: usize, context: &Context<'a>) -> Option<&'a str> {
    let Some(values) = context.secret_values else {
        return Some("");
    };
    let value = values.get(index)?.as_ref()?;
    Some(&value.0)
}
