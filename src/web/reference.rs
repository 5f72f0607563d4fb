//! The OpenAPI document as a page.

use std::collections::BTreeMap;

use maud::{Markup, html};
use regatta_model::auth::Caller;
use serde_json::Value;

use super::layout;
use super::parts::table;
use super::request::Visit;

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// With `code` in backticks.
pub fn prose(value: &Value) -> Markup {
    html! { @for (index, part) in text(value).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn kind(schema: &Value) -> Markup {
    let choices = items(&schema["oneOf"])
        .iter()
        .filter(|choice| choice["type"] != "null");
    let own = items(&schema["type"]).first().unwrap_or(&schema["type"]);
    html! {
        @if let Some((_, name)) = text(&schema["$ref"]).rsplit_once('/') { a href={ "#" (name) } { (name) } }
        @else if schema["oneOf"].is_array() { @for (index, choice) in choices.enumerate() { @if index > 0 { " or " } (kind(choice)) } }
        @else if schema["enum"].is_array() { @for word in items(&schema["enum"]) { code { (text(word)) } " " } }
        @else if own == "array" { "list of " (kind(&schema["items"])) }
        @else if schema["additionalProperties"].is_object() { "map of " (kind(&schema["additionalProperties"])) }
        @else { (schema["format"].as_str().unwrap_or(text(own))) }
    }
}

fn operation(method: &str, path: &str, operation: &Value) -> Markup {
    let parameters = html! {
        @for parameter in items(&operation["parameters"]) {
            tr { td { code { (text(&parameter["name"])) } } td { (text(&parameter["in"])) } td { (kind(&parameter["schema"])) } td { (prose(&parameter["description"])) } }
        }
    };
    let (answers, refusals): (Vec<_>, Vec<_>) =
        entries(&operation["responses"]).partition(|(status, _)| status.starts_with('2'));
    html! {
        details id=(text(&operation["operationId"])) {
            summary { span.method { (method.to_uppercase()) } code { (path) } " " span.hint { (text(&operation["summary"])) } }
            p { (prose(&operation["description"])) }
            @if !items(&operation["parameters"]).is_empty() { (table(&["Parameter", "In", "Type", "Meaning"], parameters)) }
            @for (_, content) in entries(&operation["requestBody"]["content"]).take(1) {
                p { "Body: " (kind(&content["schema"])) }
                @if let Some(example) = content.get("example") { pre { (format!("{example:#}")) } }
            }
            @for (status, answer) in answers { p { (status) ": " (prose(&answer["description"])) @for (form, content) in entries(&answer["content"]) { " " (kind(&content["schema"])) " as " code { (form) } } } }
            p.hint { "A " a href="#Problem" { "Problem" } " with " (Vec::from_iter(refusals.iter().map(|(status, _)| status.as_str())).join(", ")) "." }
        }
    }
}

fn schema(name: &str, schema: &Value) -> Markup {
    let parts = || [schema].into_iter().chain(items(&schema["allOf"]));
    let rows = html! {
        @for (field, property) in parts().flat_map(|part| entries(&part["properties"])) {
            @let described = [property].into_iter().chain(items(&property["oneOf"])).find_map(|part| part.get("description"));
            tr { td { code { (field) } } td { (kind(property)) } td { (prose(described.unwrap_or(&Value::Null))) } }
        }
    };
    html! {
        section.card id=(name) {
            h3 { (name) }
            p { (prose(&schema["description"])) @for base in parts().filter(|part| part.get("$ref").is_some()) { " It has the fields of " (kind(base)) "." } }
            @if rows.0.is_empty() { p { (kind(schema)) } } @else { (table(&["Field", "Type", "Meaning"], rows)) }
            @if let Some(example) = schema.get("example") { pre { (example) } }
        }
    }
}

pub fn page(visit: Visit<Option<Caller>>, document: &str) -> Markup {
    let (document, mut by_tag) = (
        serde_json::from_str::<Value>(document).unwrap_or_default(),
        BTreeMap::<_, Vec<_>>::new(),
    );
    for (path, item) in entries(&document["paths"]) {
        for (method, own) in entries(item) {
            let tag = text(&own["tags"][0]);
            by_tag
                .entry((tag != "jobs", tag))
                .or_default()
                .push(operation(method, path, own));
        }
    }
    let body = html! {
        .heading { h1 { "API" } .actions { a.button href="/openapi.json" { "OpenAPI document" } a.button href="/job.schema.json" { "Schema for job files" } } }
        p { "Send a token as " code { "Authorization: Bearer TOKEN" } ". Bodies are JSON or YAML, and lists come in pages." }
        @for ((_, tag), operations) in by_tag { section.card { h2.tag { (tag) } @for operation in operations { (operation) } } }
        h2 { "Schemas" }
        @for (name, own) in entries(&document["components"]["schemas"]) { (schema(name, own)) }
    };
    layout::page(visit.caller.as_ref(), "/docs", "API", body)
}
