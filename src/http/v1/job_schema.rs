//! A JSON Schema for job files, made from the OpenAPI document's, for editors.

use serde_json::{Map, Value, json};

const PREFIX: &str = "#/components/schemas/";

pub fn job_schema() -> String {
    let document: Value = serde_json::from_str(&super::document::document()).unwrap_or_default();
    let (mut definitions, mut wanted) = (Map::new(), vec!["JobSpec".to_owned()]);
    while let Some(name) = wanted.pop() {
        if !definitions.contains_key(&name) {
            let mut schema = document["components"]["schemas"][&name].clone();
            for_files(&mut schema, &mut wanted);
            definitions.insert(name, schema);
        }
    }
    // The short forms that input may take.
    let names = json!({"enum": ["very-low", "low", "normal", "high", "very-high"]});
    for (name, short) in [
        ("Priority", names),
        ("JobArray", json!({"type": ["integer", "array"]})),
        ("Dependency", json!({"type": "string"})),
        ("File", json!({"type": "string"})),
    ] {
        definitions
            .entry(name)
            .and_modify(|long| *long = json!({"anyOf": [short, long]}));
    }
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Regatta job",
        "if": {"required": ["apiVersion", "kind"]},
        "else": {"$ref": "#/definitions/JobSpec"},
        "definitions": definitions,
    });
    format!("{schema:#}\n")
}

/// Input refuses unknown fields, and takes any scalar for text. Notes the schemas that this one refers to.
fn for_files(schema: &mut Value, wanted: &mut Vec<String>) {
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    if let Some(name) = fields
        .get("$ref")
        .and_then(|target| target.as_str()?.strip_prefix(PREFIX))
        .map(str::to_owned)
    {
        fields.insert("$ref".to_owned(), format!("#/definitions/{name}").into());
        wanted.push(name);
    }
    if fields
        .get("type")
        .is_some_and(|kind| *kind == "string" || *kind == json!(["string", "null"]))
        && !fields.contains_key("enum")
    {
        fields.insert(
            "type".to_owned(),
            json!(["string", "number", "boolean", "null"]),
        );
    }
    if fields.contains_key("properties") {
        fields.insert("additionalProperties".to_owned(), false.into());
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => properties
                .values_mut()
                .for_each(|property| for_files(property, wanted)),
            ("oneOf" | "anyOf" | "allOf", Value::Array(choices)) => choices
                .iter_mut()
                .for_each(|choice| for_files(choice, wanted)),
            ("items" | "additionalProperties", part) => for_files(part, wanted),
            _ => {}
        }
    }
}
