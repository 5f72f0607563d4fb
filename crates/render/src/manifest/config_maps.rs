//! Copies the ConfigMaps that come with a manifest.
//!
//! Each run gets its own copies, so that two jobs whose files use the same names do not meet.

use std::collections::HashMap;

use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::quoted;
use serde_json::{Value, json};

use crate::context::Context;
use crate::json::Json;
use crate::kinds::Overrides;
use crate::policy::{names_config_map, shape};

const SHAPE: &str = "apiVersion kind metadata!:metadata data:map binaryData:map immutable:bool";

/// The name that a run's copy of a ConfigMap gets.
struct Renaming {
    new_name: String,
    /// Whether the manifest refers to the ConfigMap.
    is_used: bool,
}

/// Returns copies of the ConfigMaps that `object` refers to, and points its references at them.
pub fn copy(
    object: &mut Value,
    spec: &JobSpec,
    context: &Context<'_>,
    overrides: &mut Overrides,
) -> Result<Vec<Value>, ValidationErrors> {
    let config_maps = read(spec)?;
    if config_maps.is_empty() {
        return Ok(Vec::new());
    }
    let mut renamings = HashMap::new();
    for (index, config_map) in config_maps.iter().enumerate() {
        let renaming = Renaming {
            new_name: format!("{}-config-{index}", context.run.object_name()),
            is_used: false,
        };
        // Of two ConfigMaps with one name, the first is used.
        renamings.entry(name_of(config_map)).or_insert(renaming);
    }
    rename_references(&mut object["spec"], "", &mut renamings);

    let mut copies = Vec::new();
    for mut config_map in config_maps {
        let old_name = name_of(&config_map);
        let shown = quoted(&old_name);
        match renamings.remove(&old_name) {
            Some(renaming) if renaming.is_used => {
                overrides.warn(format!(
                    "The ConfigMap {shown} is copied for each run, under a name of its own."
                ));
                config_map["apiVersion"] = "v1".into();
                config_map["kind"] = "ConfigMap".into();
                config_map["metadata"] = json!({"name": renaming.new_name});
                copies.push(config_map);
            }
            _ => overrides.warn(format!(
                "The ConfigMap {shown} is left out, since the job does not refer to it."
            )),
        }
    }
    Ok(copies)
}

fn read(spec: &JobSpec) -> Result<Vec<Value>, ValidationErrors> {
    let mut errors = ValidationErrors::default();
    let mut config_maps = Vec::new();
    for (index, given) in spec.config_maps.iter().enumerate() {
        let mut of_config_map = ValidationErrors::default();
        config_maps.push(shape::conform(given, SHAPE, &mut of_config_map));
        errors.nest(&format!("configMaps[{index}]"), of_config_map);
    }
    errors.into_result()?;
    Ok(config_maps)
}

fn name_of(config_map: &Value) -> String {
    config_map.at("/metadata/name").text().to_owned()
}

/// Renames the references inside the field `parent`. `renamings` is keyed by the old names.
fn rename_references(value: &mut Value, parent: &str, renamings: &mut HashMap<String, Renaming>) {
    match value {
        Value::Array(items) => {
            for item in items {
                rename_references(item, parent, renamings);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                if names_config_map(parent, key)
                    && let Some(old_name) = field.as_str()
                    && let Some(renaming) = renamings.get_mut(old_name)
                {
                    renaming.is_used = true;
                    *field = renaming.new_name.as_str().into();
                } else {
                    rename_references(field, key, renamings);
                }
            }
        }
        _ => {}
    }
}
