//! Programs that were written or generated from a released OpenAPI document keep working.

mod checker;

use serde_json::{Value, json};

use super::{Release, checkout, read};
use crate::support::assert_holds;

/// Another test holds that the committed document is the one that the server serves.
#[test]
fn the_openapi_document_keeps_what_released_ones_promise() {
    let current: Value =
        serde_json::from_str(&read(&checkout().join("openapi/openapi.json"))).unwrap();
    for release in Release::all() {
        let released: Value = release.json("openapi.json");
        release.assert_unbroken(&checker::breaks(&released, &current));
    }
}

/// One route, whose request and response have schemas of their own.
fn sample() -> Value {
    let reference = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    let operation = json!({
        "operationId": "submit",
        "parameters": [
            {"in": "query", "name": "queue", "required": false, "schema": {"type": "string"}},
        ],
        "requestBody": {"content": {"application/json": {"schema": reference("Spec")}}},
        "responses": {
            "201": {"content": {"application/json": {"schema": reference("Job")}}},
            "404": {"$ref": "#/components/responses/missing"},
        },
    });
    let spec = json!({
        "type": "object",
        "required": ["image"],
        "properties": {
            "image": {"type": "string"},
            "command": {
                "oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
            },
            "replicas": {
                "type": ["integer", "null"],
                "format": "int32",
                "minimum": 0,
                "default": 1,
            },
            "pull": {"type": "string", "enum": ["always", "never"]},
        },
    });
    let own_fields = json!({
        "type": "object",
        "required": ["state"],
        "properties": {
            "state": {"type": "string", "enum": ["queued", "ended"]},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
            "parent": {"oneOf": [reference("Job"), {"type": "null"}]},
        },
    });
    json!({
        "paths": {"/jobs": {"post": operation}},
        "components": {
            "responses": {"missing": {"content": {"text/plain": {"schema": {"type": "string"}}}}},
            "schemas": {
                "Spec": spec,
                "Named": {
                    "type": "object",
                    "required": ["id"],
                    "properties": {"id": {"type": "string"}},
                },
                "Job": {"allOf": [reference("Named"), own_fields]},
            },
        },
    })
}

const ROUTE: &str = "/paths/~1jobs/post";
const SPEC: &str = "/components/schemas/Spec";
const NAMED: &str = "/components/schemas/Named";
const JOB: &str = "/components/schemas/Job/allOf/1";

/// Sets one field of the sample, or removes it if `value` is null, and gives the breaks that the
/// checker finds.
fn breaks_after(base: &str, path: &str, value: Value) -> String {
    let pointer = format!("{base}/{path}");
    let (parent, field) = pointer.rsplit_once('/').unwrap();
    let mut changed = sample();
    let fields = changed
        .pointer_mut(parent)
        .unwrap()
        .as_object_mut()
        .unwrap();
    if value.is_null() {
        fields.remove(field).unwrap();
    } else {
        fields.insert(field.to_owned(), value);
    }
    checker::breaks(&sample(), &changed).join("\n")
}

#[test]
fn the_checker_notices_what_is_removed() {
    for (base, path, expected) in [
        ("/paths", "~1jobs/post", "post /jobs: the route is gone"),
        (ROUTE, "parameters", "query parameter queue: it is gone"),
        (ROUTE, "requestBody", "request application/json: it is gone"),
        (ROUTE, "responses/404", "response 404: it is gone"),
        (
            "/components/responses/missing",
            "content",
            "response 404 text/plain: it is gone",
        ),
        (SPEC, "properties/command", ".command: it is gone"),
        (NAMED, "properties/id", ".id: it is gone"),
        (JOB, "properties/labels", ".labels: it is gone"),
        (
            JOB,
            "properties/state/enum",
            ".state: it is no longer a closed list",
        ),
        (JOB, "required", ".state: it is now optional"),
        (
            "/components",
            "schemas/Named",
            "schema Named: its name is gone",
        ),
    ] {
        assert_holds(&breaks_after(base, path, Value::Null), expected);
    }
}

#[test]
fn the_checker_notices_what_changes_its_meaning() {
    let tenant =
        json!([{"in": "query", "name": "tenant", "required": true, "schema": {"type": "string"}}]);
    for (base, path, value, expected) in [
        (
            ROUTE,
            "operationId",
            json!("create"),
            "its operationId has changed",
        ),
        (
            ROUTE,
            "parameters",
            tenant,
            "query parameter tenant: it is now required",
        ),
        (
            ROUTE,
            "parameters/0/required",
            json!(true),
            "query parameter queue: it is now required",
        ),
        (
            ROUTE,
            "parameters/0/schema/type",
            json!("integer"),
            "it no longer takes the type \"string\"",
        ),
        (
            ROUTE,
            "requestBody/required",
            json!(true),
            "request: it is now required",
        ),
        (
            SPEC,
            "required",
            json!(["image", "pull"]),
            ".pull: it is now required",
        ),
        (
            SPEC,
            "properties/command",
            json!({"type": "string"}),
            "it no longer takes the type \"array\"",
        ),
        (
            SPEC,
            "properties/command/oneOf/1/items/type",
            json!("integer"),
            ".command items: it no longer takes",
        ),
        (
            SPEC,
            "properties/replicas/type",
            json!("integer"),
            "it no longer takes the type \"null\"",
        ),
        (
            SPEC,
            "properties/replicas/format",
            json!("int64"),
            "its format has changed",
        ),
        (
            SPEC,
            "properties/replicas/default",
            json!(2),
            "default was 1, and is 2",
        ),
        (
            SPEC,
            "properties/replicas/minimum",
            json!(1),
            "its minimum is narrower",
        ),
        (
            SPEC,
            "properties/image/maxLength",
            json!(100),
            "its maxLength is narrower",
        ),
        (
            SPEC,
            "properties/image/pattern",
            json!("^a"),
            "its pattern is narrower",
        ),
        (
            SPEC,
            "properties/image/enum",
            json!(["busybox"]),
            "it is now a closed list",
        ),
        (
            SPEC,
            "properties/pull/enum",
            json!(["always"]),
            "the value \"never\" is gone",
        ),
        (
            NAMED,
            "properties/id/type",
            json!("integer"),
            "it can now have the type \"integer\"",
        ),
        (
            NAMED,
            "properties/id/type",
            json!(["string", "null"]),
            "it can now have the type \"null\"",
        ),
        (
            JOB,
            "properties/labels/additionalProperties/type",
            json!("number"),
            "it can now have the type \"number\"",
        ),
        (
            JOB,
            "properties/state/enum",
            json!(["queued"]),
            "the value \"ended\" is gone",
        ),
        (
            JOB,
            "properties/state/enum",
            json!(["queued", "held", "ended"]),
            "its closed list gains \"held\"",
        ),
    ] {
        assert_holds(&breaks_after(base, path, value), expected);
    }
}

#[test]
fn the_checker_allows_additions() {
    for (base, path, value) in [
        ("/paths", "~1jobs/get", json!({"operationId": "list"})),
        (ROUTE, "summary", json!("Submit a job")),
        (ROUTE, "responses/429", json!({"description": "Busy"})),
        (SPEC, "required", json!([])),
        (SPEC, "properties/timeout", json!({"type": "string"})),
        (SPEC, "properties/image/type", json!(["string", "object"])),
        (
            SPEC,
            "properties/pull/enum",
            json!(["always", "never", "once"]),
        ),
        (SPEC, "properties/replicas/minimum", json!(-1)),
        (JOB, "required", json!(["state", "labels"])),
        (JOB, "properties/owner", json!({"type": "string"})),
    ] {
        assert_eq!(breaks_after(base, path, value), "", "{path}");
    }
}
