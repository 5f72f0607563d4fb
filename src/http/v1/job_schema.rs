//! Builds the JSON Schema with which editors check job files, from the OpenAPI document.
//!
//! The OpenAPI document describes a job as the server writes it. A job file may use short forms and
//! may not have unknown fields, so each schema is adapted to those rules of input.

use serde_json::{Map, Value, json};

use super::document::document;

const OPENAPI_SCHEMAS: &str = "#/components/schemas/";

/// Returns the schema as indented JSON.
pub fn job_schema() -> String {
    let mut definitions = collect_definitions();
    add_short_forms(&mut definitions);
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Regatta job",
        // A job file may also hold a Kubernetes manifest, which is not checked.
        "if": {"required": ["apiVersion", "kind"]},
        "else": {"$ref": "#/definitions/JobSpec"},
        "definitions": definitions,
    });
    format!("{schema:#}\n")
}

/// Collects and adapts the schema of `JobSpec`, and all those that it leads to.
fn collect_definitions() -> Map<String, Value> {
    let openapi: Value = serde_json::from_str(&document()).unwrap_or_default();
    let mut definitions = Map::new();
    let mut pending = vec!["JobSpec".to_owned()];
    while let Some(name) = pending.pop() {
        if !definitions.contains_key(&name) {
            let mut schema = openapi["components"]["schemas"][&name].clone();
            adapt_to_input(&mut schema, &mut pending);
            definitions.insert(name, schema);
        }
    }
    definitions
}

fn add_short_forms(definitions: &mut Map<String, Value>) {
    let priority_names = ["very-low", "low", "normal", "high", "very-high"];
    let short_forms = [
        ("Priority", json!({"enum": priority_names})),
        ("JobArray", json!({"type": ["integer", "array"]})),
        ("Dependency", json!({"type": "string"})),
        ("File", json!({"type": "string"})),
    ];
    for (name, short_form) in short_forms {
        if let Some(definition) = definitions.get_mut(name) {
            let long_form = definition.take();
            *definition = json!({"anyOf": [short_form, long_form]});
        }
    }
}

/// Adapts a schema and those within it. The names of those that it refers to go into `referenced`.
fn adapt_to_input(schema: &mut Value, referenced: &mut Vec<String>) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    if let Some(Value::String(target)) = keywords.get_mut("$ref")
        && let Some(name) = target.strip_prefix(OPENAPI_SCHEMAS)
    {
        referenced.push(name.to_owned());
        *target = format!("#/definitions/{name}");
    }
    // Input takes any scalar where it expects text.
    if is_free_text(keywords) {
        let scalars = json!(["string", "number", "boolean", "null"]);
        keywords.insert("type".to_owned(), scalars);
    }
    // Input refuses unknown fields.
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".to_owned(), false.into());
    }

    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for property in properties.values_mut() {
                    adapt_to_input(property, referenced);
                }
            }
            ("oneOf" | "anyOf" | "allOf", Value::Array(choices)) => {
                for choice in choices {
                    adapt_to_input(choice, referenced);
                }
            }
            ("items" | "additionalProperties", inner) => adapt_to_input(inner, referenced),
            _ => {}
        }
    }
}

fn is_free_text(keywords: &Map<String, Value>) -> bool {
    let Some(json_type) = keywords.get("type") else {
        return false;
    };
    let is_text = *json_type == "string" || *json_type == json!(["string", "null"]);
    is_text && !keywords.contains_key("enum")
}
