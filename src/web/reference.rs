//! The API's reference page, which is rendered from the OpenAPI document.

use std::collections::BTreeMap;
use std::iter;

use maud::{Markup, html};
use regatta_model::auth::Caller;
use serde_json::Value;

use super::layout;
use super::parts::{prose, table};
use super::request::PageRequest;

/// The operations with this tag come first. The other tags follow in alphabetical order.
const FIRST_TAG: &str = "jobs";

pub fn page(request: PageRequest<Option<Caller>>, document: &str) -> Markup {
    let document: Value = serde_json::from_str(document).unwrap_or_default();
    let mut operations = operations_by_tag(&document);
    let first_operations = operations.remove(FIRST_TAG);
    let body = html! {
        .heading {
            h1 { "API" }
            .actions {
                a.button href="/openapi.json" { "OpenAPI document" }
                a.button href="/job.schema.json" { "Schema for job files" }
            }
        }
        section.card {
            p {
                "Make a token under " a href="/tokens" { "your account" } ", or get one from "
                a href="#login" { code { "POST /api/v1/login" } }
                ". The examples below expect these two variables:"
            }
            pre { "export REGATTA_URL=" span data-origin {} "\nexport REGATTA_TOKEN=rgt_…" }
            p { "Bodies are JSON or YAML, and lists come in pages." }
        }
        @if let Some(tagged) = &first_operations {
            (tag_section(FIRST_TAG, tagged))
        }
        @for (tag, tagged) in &operations {
            (tag_section(tag, tagged))
        }
        h2 { "Schemas" }
        @for (name, schema) in entries(&document["components"]["schemas"]) {
            (schema_section(name, schema))
        }
    };
    layout::page(request.caller.as_ref(), "/docs", "API", body)
}

fn operations_by_tag(document: &Value) -> BTreeMap<&str, Vec<Markup>> {
    let mut by_tag: BTreeMap<&str, Vec<Markup>> = BTreeMap::new();
    for (path, path_item) in entries(&document["paths"]) {
        for (method, operation) in entries(path_item) {
            let tag = text(&operation["tags"][0]);
            let details = operation_details(document, method, path, operation);
            by_tag.entry(tag).or_default().push(details);
        }
    }
    by_tag
}

fn tag_section(tag: &str, operations: &[Markup]) -> Markup {
    html! {
        section.card {
            h2.tag { (tag) }
            @for operation in operations {
                (operation)
            }
        }
    }
}

fn operation_details(document: &Value, method: &str, path: &str, operation: &Value) -> Markup {
    let parameters = items(&operation["parameters"]);
    // A body is the same in every media type, so the first one stands for all.
    let body = entries(&operation["requestBody"]["content"]).next();
    html! {
        details id=(text(&operation["operationId"])) {
            summary {
                span.method { (method.to_uppercase()) }
                code { (path) }
                " "
                span.hint { (text(&operation["summary"])) }
            }
            p { (description(operation)) }
            @if !parameters.is_empty() {
                (parameter_table(parameters))
            }
            @if let Some((_, content)) = body {
                p { "Body: " (type_name(&content["schema"])) }
            }
            pre.example tabindex="0" { (curl_example(document, method, path, operation)) }
            (response_list(&operation["responses"]))
        }
    }
}

/// Writes a command for the operation, with words in capitals for what the reader has to fill in.
fn curl_example(document: &Value, method: &str, path: &str, operation: &Value) -> String {
    let mut url = path.to_owned();
    for parameter in items(&operation["parameters"]) {
        let name = text(&parameter["name"]);
        if parameter["in"] == "path" {
            url = url.replace(&format!("{{{name}}}"), &name.to_uppercase());
        } else if parameter["in"] == "query" && parameter["required"] == true {
            let separator = if url.contains('?') { '&' } else { '?' };
            url += &format!("{separator}{name}={}", name.to_uppercase());
        }
    }
    let mut lines = vec![match method {
        "get" => format!("curl \"$REGATTA_URL{url}\""),
        _ => format!("curl -X {} \"$REGATTA_URL{url}\"", method.to_uppercase()),
    }];
    if text(&operation["operationId"]) != "login" {
        lines.push(r#"-H "Authorization: Bearer $REGATTA_TOKEN""#.to_owned());
    }
    if let Some((_, content)) = entries(&operation["requestBody"]["content"]).next() {
        let reference = text(&content["schema"]["$ref"]).trim_start_matches('#');
        let schema = document.pointer(reference).unwrap_or(&Value::Null);
        lines.push(match content.get("example").or(schema.get("example")) {
            Some(example) => format!("-d '{}'", format!("{example:#}").replace('\'', r"'\''")),
            None => "--data-binary @FILE".to_owned(),
        });
    }
    lines.join(" \\\n  ")
}

fn name_cell(name: &str, is_required: bool) -> Markup {
    html! {
        td.figure {
            code { (name) }
            @if is_required { " " small.required { "required" } }
        }
    }
}

fn parameter_table(parameters: &[Value]) -> Markup {
    let rows = html! {
        @for parameter in parameters {
            tr {
                (name_cell(text(&parameter["name"]), parameter["required"] == true))
                td { (text(&parameter["in"])) }
                td { (type_name(&parameter["schema"])) }
                td.sentence { (description(parameter)) }
            }
        }
    };
    table(&["Parameter", "In", "Type", "Meaning"], rows)
}

/// Describes each successful response. Errors all have one form, so only their statuses are listed.
fn response_list(responses: &Value) -> Markup {
    let mut successes = Vec::new();
    let mut error_statuses = Vec::new();
    for (status, response) in entries(responses) {
        if status.starts_with('2') {
            successes.push(success_response(status, response));
        } else {
            error_statuses.push(status.as_str());
        }
    }
    html! {
        @for success in successes {
            (success)
        }
        p.hint {
            "A "
            a href="#Problem" { "Problem" }
            " with " (error_statuses.join(", ")) "."
        }
    }
}

fn success_response(status: &str, response: &Value) -> Markup {
    html! {
        p {
            (status) ": " (description(response))
            @for (media_type, content) in entries(&response["content"]) {
                " " (type_name(&content["schema"])) " as "
                code { (media_type) }
            }
        }
    }
}

fn schema_section(name: &str, schema: &Value) -> Markup {
    let parts: Vec<&Value> = iter::once(schema).chain(items(&schema["allOf"])).collect();
    let rows = html! {
        @for part in &parts {
            @for (field, property) in entries(&part["properties"]) {
                tr {
                    (name_cell(field, items(&part["required"]).iter().any(|name| name == field)))
                    td { (type_name(property)) }
                    td.sentence { (property_description(property)) }
                }
            }
        }
    };
    let has_fields = !rows.0.is_empty();
    html! {
        section.card id=(name) {
            h3 { (name) }
            p {
                (description(schema))
                @for part in &parts {
                    @if part.get("$ref").is_some() {
                        " It has the fields of " (type_name(part)) "."
                    }
                }
            }
            @if has_fields {
                (table(&["Field", "Type", "Meaning"], rows))
            } @else {
                p { (type_name(schema)) }
            }
            @if let Some(example) = schema.get("example") {
                pre { (example) }
            }
        }
    }
}

/// Says in a few words which values a schema allows.
fn type_name(schema: &Value) -> Markup {
    // A nullable type is written as a list, such as `["string", "null"]`.
    let base_type = items(&schema["type"]).first().unwrap_or(&schema["type"]);
    let choices = items(&schema["oneOf"])
        .iter()
        .filter(|choice| choice["type"] != "null");
    html! {
        @if let Some((_, name)) = text(&schema["$ref"]).rsplit_once('/') {
            a href={ "#" (name) } { (name) }
        } @else if schema["oneOf"].is_array() {
            @for (index, choice) in choices.enumerate() {
                @if index > 0 { " or " }
                (type_name(choice))
            }
        } @else if schema["enum"].is_array() {
            @for word in items(&schema["enum"]) {
                code { (text(word)) }
                " "
            }
        } @else if base_type == "array" {
            "list of " (type_name(&schema["items"]))
        } @else if schema["additionalProperties"].is_object() {
            "map of " (type_name(&schema["additionalProperties"]))
        } @else {
            (schema["format"].as_str().unwrap_or(text(base_type)))
        }
    }
}

fn description(object: &Value) -> Markup {
    prose(text(&object["description"]))
}

/// An optional reference is written as a `oneOf`, and its description is on one of the choices.
fn property_description(property: &Value) -> Markup {
    let described = iter::once(property)
        .chain(items(&property["oneOf"]))
        .find(|part| part.get("description").is_some());
    description(described.unwrap_or(property))
}

// These accessors treat a value that is missing, or of another type, as empty.

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
