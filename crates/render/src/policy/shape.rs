//! Checks a manifest's field names and types, and gives each scalar the type that its field has.
//!
//! A *shape* lists the fields of a map, with white space between them:
//!
//! | Notation | Meaning |
//! |---|---|
//! | `name` | The field holds text. |
//! | `name:int` | The field has this type. |
//! | `name{a b}` | The field is a map with the fields `a` and `b`. |
//! | `name[]`, `name[]:int`, `name[]{a b}` | The field is a list of one of the above. |
//! | `name!`, `name!:int` | The field is required. |
//! | `*{a b}` | A field of any name has this shape. |
//! | `+container` | All fields that are not listed are those of this type. |
//!
//! The types are `int`, `bool`, `map`, `any`, and those of Kubernetes that `conform_typed` lists.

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

/// Returns the value with its scalars converted and without the fields that the shape lacks.
pub fn conform(value: &Value, shape: &str, errors: &mut ValidationErrors) -> Value {
    conform_map(value, shape, "", errors)
}

/// One field of a shape.
struct Field<'a> {
    name: &'a str,
    is_required: bool,
    /// The notation for the field's value, such as `:int` or `[]{a b}`.
    shape: &'a str,
}

impl<'a> Field<'a> {
    fn parse(text: &'a str) -> Self {
        let end_of_name = text.find(['!', ':', '{', '[']).unwrap_or(text.len());
        let (name, rest) = text.split_at(end_of_name);
        Self {
            name,
            is_required: rest.starts_with('!'),
            shape: rest.trim_start_matches('!'),
        }
    }

    fn matches(&self, key: &str) -> bool {
        self.name == key || self.name == "*"
    }
}

/// Splits a shape at the white space that is outside braces.
fn parse_fields(shape: &str) -> Vec<Field<'_>> {
    let mut depth = 0_i32;
    let is_gap = move |character: char| {
        match character {
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        depth == 0 && character.is_whitespace()
    };
    shape
        .split(is_gap)
        .filter(|text| !text.is_empty())
        .map(Field::parse)
        .collect()
}

fn conform_map(value: &Value, shape: &str, path: &str, errors: &mut ValidationErrors) -> Value {
    let Some(given) = value.as_object() else {
        errors.add(path, "must be a map of keys and values");
        return json!({});
    };
    let fields = parse_fields(shape);
    let base_type = fields.iter().find_map(|field| field.name.strip_prefix('+'));
    let mut conformed = Map::new();
    let mut unlisted = Map::new();
    for (key, child) in given {
        if child.is_null() {
            continue;
        }
        if let Some(field) = fields.iter().find(|field| field.matches(key)) {
            let child = conform_value(child, field.shape, &child_path(path, key), errors);
            conformed.insert(key.clone(), child);
        } else if base_type.is_some() {
            unlisted.insert(key.clone(), child.clone());
        } else if !errors.is_full() {
            let names: Vec<&str> = fields.iter().map(|field| field.name).collect();
            errors.add(child_path(path, key), unknown("field", key, &names));
        }
    }
    for field in &fields {
        if field.is_required && !conformed.contains_key(field.name) {
            errors.add(join_path(path, field.name), "is required");
        }
    }
    if let Some(base_type) = base_type
        && let Value::Object(typed) = conform_typed(&unlisted.into(), base_type, path, errors)
    {
        for (key, child) in typed {
            // Decoding gives an empty name to a container that had none.
            if key != "name" || child != "" {
                conformed.insert(key, child);
            }
        }
    }
    conformed.into()
}

/// The key is cut, since it can be as long as the body and is copied for everything below it.
fn child_path(path: &str, key: &str) -> String {
    join_path(path, &shorten(key, LONGEST_FIELD))
}

fn conform_value(value: &Value, shape: &str, path: &str, errors: &mut ValidationErrors) -> Value {
    if errors.is_full() {
        // The job is refused, and no further error would be shown.
        return value.clone();
    }
    if let Some(item_shape) = shape.strip_prefix("[]") {
        return conform_list(value, item_shape, path, errors);
    }
    if let Some(rest) = shape.strip_prefix('{')
        && let Some(fields) = rest.strip_suffix('}')
    {
        return conform_map(value, fields, path, errors);
    }
    conform_typed(value, shape.trim_start_matches(':'), path, errors)
}

fn conform_list(value: &Value, shape: &str, path: &str, errors: &mut ValidationErrors) -> Value {
    let Some(items) = value.as_array() else {
        errors.add(path, "must be a list");
        return json!([]);
    };
    items
        .iter()
        .enumerate()
        .map(|(index, item)| conform_value(item, shape, &format!("{path}[{index}]"), errors))
        .collect()
}

/// Converts a value by decoding it as the type with this name.
fn conform_typed(value: &Value, name: &str, path: &str, errors: &mut ValidationErrors) -> Value {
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
        "serviceSpec" => typed::<core::ServiceSpec>(value),
        "jobSpec" => typed::<batch::JobSpec>(value),
        other => Err(ValidationErrors::of(
            "",
            format!("has the type {other}, which this server does not know"),
        )),
    };
    // Later checks still see a value that is wrong, so that the user hears of all errors at once.
    errors.take(path, result).unwrap_or_else(|| value.clone())
}
