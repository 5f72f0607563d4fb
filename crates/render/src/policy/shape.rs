//! Checks the field names and types of a manifest, and gives each scalar the type that its field has.
//!
//! A shape lists fields with spaces between them: `name` is text, `name:int` has a type, `name{...}` has fields,
//! and `name[]...` is a list of those. `!` after a name requires it, `*` stands for any name, and `+type` among the
//! fields takes all others as that type's. The types are `int`, `bool`, `map`, `any`, and Kubernetes' own below.

use k8s_openapi::api::batch::v1 as batch;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regatta_model::StringMap;
use regatta_model::input::{Document, decode};
use regatta_model::problem::{LONGEST_FIELD, ValidationErrors, join_path};
use regatta_model::text::{shorten, unknown};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// The value as it should be, without what is wrong in it.
pub fn conform(value: &Value, fields: &str, faults: &mut ValidationErrors) -> Value {
    object(value, fields, "", faults)
}

/// Splits at the spaces that are outside braces.
fn split(fields: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_gap = move |c: char| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0 && c.is_whitespace()
    };
    fields.split(is_gap).filter(|field| !field.is_empty())
}

fn object(value: &Value, fields: &str, path: &str, faults: &mut ValidationErrors) -> Value {
    let Some(given) = value.as_object() else {
        faults.add(path, "must be a map of keys and values");
        return json!({});
    };
    let known: Vec<_> = split(fields)
        .map(|field| field.split_at(field.find(['!', ':', '{', '[']).unwrap_or(field.len())))
        .collect();
    let base = known.iter().find_map(|(name, _)| name.strip_prefix('+'));
    let (mut result, mut others) = (Map::new(), Map::new());
    for (key, child) in given.iter().filter(|(_, child)| !child.is_null()) {
        // A key can be as long as the body, and its path is copied for everything below it.
        let child_path = || join_path(path, &shorten(key, LONGEST_FIELD));
        match known.iter().find(|(name, _)| name == key || *name == "*") {
            Some((_, shape)) => {
                result.insert(
                    key.clone(),
                    any(child, shape.trim_start_matches('!'), &child_path(), faults),
                );
            }
            None if base.is_some() => drop(others.insert(key.clone(), child.clone())),
            None if faults.is_full() => {}
            None => faults.add(
                child_path(),
                unknown(
                    "field",
                    key,
                    &Vec::from_iter(known.iter().map(|(name, _)| name)),
                ),
            ),
        }
    }
    for (name, _) in known
        .iter()
        .filter(|(name, shape)| shape.starts_with('!') && !result.contains_key(*name))
    {
        faults.add(join_path(path, name), "is required");
    }
    if let Some(Value::Object(typed)) = base.map(|base| leaf(&others.into(), base, path, faults)) {
        result.extend(
            typed
                .into_iter()
                .filter(|(key, value)| key != "name" || value != ""),
        );
    }
    result.into()
}

fn any(value: &Value, shape: &str, path: &str, faults: &mut ValidationErrors) -> Value {
    if faults.is_full() {
        // The job is refused, and no further fault would be shown.
        value.clone()
    } else if let Some(item) = shape.strip_prefix("[]") {
        let Some(items) = value.as_array() else {
            faults.add(path, "must be a list");
            return json!([]);
        };
        items
            .iter()
            .enumerate()
            .map(|(index, value)| any(value, item, &format!("{path}[{index}]"), faults))
            .collect()
    } else if let Some(fields) = shape
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
    {
        object(value, fields, path, faults)
    } else {
        leaf(value, shape.trim_start_matches(':'), path, faults)
    }
}

fn leaf(value: &Value, name: &str, path: &str, faults: &mut ValidationErrors) -> Value {
    fn typed<T: DeserializeOwned + Serialize>(value: &Value) -> Result<Value, ValidationErrors> {
        decode::<T>(&Document::from(value)).map(|typed| json!(typed))
    }

    let result = match name {
        "any" => return value.clone(),
        "" => typed::<String>(value),
        "int" => typed::<i32>(value),
        "bool" => typed::<bool>(value),
        "map" => typed::<StringMap>(value),
        "metadata" => typed::<ObjectMeta>(value),
        "pod" => typed::<core::PodTemplateSpec>(value),
        "podSpec" => typed::<core::PodSpec>(value),
        "container" => typed::<core::Container>(value),
        "env" => typed::<core::EnvVar>(value),
        "envFrom" => typed::<core::EnvFromSource>(value),
        "volume" => typed::<core::Volume>(value),
        "mount" => typed::<core::VolumeMount>(value),
        "resources" => typed::<core::ResourceRequirements>(value),
        "toleration" => typed::<core::Toleration>(value),
        "affinity" => typed::<core::Affinity>(value),
        "security" => typed::<core::SecurityContext>(value),
        "podSecurity" => typed::<core::PodSecurityContext>(value),
        "jobSpec" => typed::<batch::JobSpec>(value),
        other => Err(ValidationErrors::of(
            "",
            format!("has the type {other}, which this server does not know"),
        )),
    };
    // The checks that follow still see what is there, so that the user hears of all faults at once.
    faults.take(path, result).unwrap_or_else(|| value.clone())
}
