//! The ConfigMap and the Secret that carry a run's files and stored secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regatta_model::job::run::RunId;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;
use serde_json::{Map, Value, json};

use crate::Context;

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

pub fn render(spec: &JobSpec, context: &Context<'_>) -> Result<Vec<Value>, ValidationErrors> {
    let mut objects = Vec::new();
    if !spec.files.is_empty() {
        let mut data = Map::new();
        for (index, (path, file)) in spec.files.iter().enumerate() {
            let bytes = file
                .bytes()
                .map_err(|message| ValidationErrors::of(format!("files.{path}"), message))?;
            data.insert(file_key(index), STANDARD.encode(bytes).into());
        }
        let metadata = json!({"name": files_name(context.run)});
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": true, "binaryData": data}));
    }
    let mut data = Map::new();
    for (index, secret) in spec
        .secrets
        .iter()
        .enumerate()
        .filter(|(_, secret)| secret.is_stored())
    {
        let value = match context.secret_values.map(|values| values.get(index)) {
            None => "",
            Some(Some(Some(value))) => &value.0,
            Some(_) => {
                let message = format!(
                    "the secret {} is gone, or was stored under another key; store it again",
                    quoted(&secret.name)
                );
                return Err(ValidationErrors::of(format!("secrets[{index}]"), message));
            }
        };
        data.insert(secret_key(index), STANDARD.encode(value).into());
    }
    if !data.is_empty() {
        let metadata = json!({"name": secret_name(context.run)});
        objects
            .push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": true, "data": data}));
    }
    Ok(objects)
}
